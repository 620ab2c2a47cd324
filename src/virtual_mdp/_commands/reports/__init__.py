"""The commands that only look at a datastore: `info`, `verify`, `audit`, `plot` and `dependents`."""
