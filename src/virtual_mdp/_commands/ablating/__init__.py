"""`vmdp ablate`."""
