"""Writing zarr: a Plan's small variables, and copies of its data."""
