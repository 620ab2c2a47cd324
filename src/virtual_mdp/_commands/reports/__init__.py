"""The commands that look at a datastore and change nothing: `info`, `verify`, `audit`, `plot` and `dependents`."""
