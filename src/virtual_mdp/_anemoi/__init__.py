"""`vmdp://`: any datastore as a zarr group in the layout of anemoi-datasets. Nothing here imports anemoi."""
