"""Deciding which chunks of an export can refer to stored chunks, and which have to be copied."""
