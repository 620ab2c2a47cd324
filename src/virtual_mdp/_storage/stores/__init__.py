"""The containers that a zarr dataset can be in: a directory, a zip archive, references or Icechunk."""
