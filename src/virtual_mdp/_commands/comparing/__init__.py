"""`vmdp diff`."""
