"""NetCDF 3 and 4 as sources."""
