"""Pure functions from Plan to Plan. They compose index maps, so any chain of them reads as fast as one."""
