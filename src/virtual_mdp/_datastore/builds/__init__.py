"""Reading what `vmdp build` stores in `<name>.vmdp/`."""
