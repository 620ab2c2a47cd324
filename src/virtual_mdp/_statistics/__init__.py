"""Exact statistics for any subset, merged from moments that are computed once per field."""
