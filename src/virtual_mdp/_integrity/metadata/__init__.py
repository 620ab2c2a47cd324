"""Checks that the metadata from which a dataset or file was opened still holds."""
