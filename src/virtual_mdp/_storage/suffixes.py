"""The file name suffixes of zarr's containers and of builds, in lower case.

Those of source files are declared by their formats, and collected in `_formats.registry`.
"""

# The containers of a zarr dataset.
ZARR = ".zarr"
ZIP = ".zip"
KERCHUNK_JSON = ".json"
KERCHUNK_PARQUET = (".parquet", ".parq")
KERCHUNK = (KERCHUNK_JSON, *KERCHUNK_PARQUET)
ICECHUNK = ".icechunk"

#: The directory that holds the builds of a config.
BUILDS = ".vmdp"

#: A checkpoint of neural-lam.
CHECKPOINT = ".ckpt"

#: A name that ends in one of these is taken for a zarr dataset without a look at it. An Icechunk repository
#: is not among them, since it is known by its content.
STORES = (ZARR, ZIP, *KERCHUNK)
