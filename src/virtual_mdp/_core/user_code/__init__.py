"""Knowing which of a user's code this process runs, which is not always what the files say now."""
