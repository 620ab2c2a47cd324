"""What `transform:` does to a feature's values, and how that is undone.

`arithmetic` has a class for each step, `transform` the record that a feature carries, and `in_datasets` the
form in which an xarray Dataset carries those records.
"""
