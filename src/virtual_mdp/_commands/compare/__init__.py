"""`vmdp diff` and `vmdp dedupe`, which compare two datastores."""
