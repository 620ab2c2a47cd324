"""GRIB 1 and 2 as sources."""
