"""Writing files: zarr datasets of a Plan's small variables and its data, and pictures."""
