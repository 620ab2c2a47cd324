"""Knowing that data is the same: by the stamps and checksums of its stored bytes, never by its metadata."""
