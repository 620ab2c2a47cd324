"""The file name suffixes of every format that virtual-mdp reads or writes, in lower case.

The formats in `_formats.registry` declare their suffixes from this table. It lies below them because
configs, stores and globs also have to tell data by its name, and may not import a format.
"""

# Files that hold their arrays themselves.
NETCDF = (".nc", ".nc4", ".cdf", ".h5")
GRIB = (".grib", ".grib1", ".grib2", ".grb", ".grb2")

# The containers of a zarr dataset.
ZARR = ".zarr"
ZIP = ".zip"
KERCHUNK_JSON = ".json"
KERCHUNK_PARQUET = (".parquet", ".parq")
KERCHUNK = (KERCHUNK_JSON, *KERCHUNK_PARQUET)
ICECHUNK = ".icechunk"

#: The directory that holds the builds of a config.
BUILDS = ".vmdp"

#: A name that ends in one of these is taken for a zarr dataset without a look at it. An Icechunk repository
#: is not among them, since it is known by its content.
STORES = (ZARR, ZIP, *KERCHUNK)
#: A name that ends in one of these is never that of a directory.
SINGLE_FILES = (*NETCDF, *GRIB, KERCHUNK_JSON, ZIP)
