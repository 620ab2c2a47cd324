"""Stored arrays, and which of their chunks holds a value."""
