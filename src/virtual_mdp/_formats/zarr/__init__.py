"""zarr, formats 2 and 3: as a source, and as what every base is stored in."""
