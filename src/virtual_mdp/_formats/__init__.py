"""Formats, one module each. Nothing else knows them."""
