"""NetCDF4: names and coordinates as xarray gives them, and byte ranges from HDF5's chunk index."""

from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import DataError, require
from .._core.type_aliases import JsonObject
from .._storage.blobs import open_stream
from .._storage.files import File
from .scan import (
    Scan,
    ScanRequest,
    check_chunk_count,
    check_lengths,
    chunk_counts,
    contiguous,
    scan_dataset,
    table_of_absent_chunks,
)

# numcodecs' names for HDF5's filters, by their registered numbers.
_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
_REWRITE = "Rewrite it with deflate or no compression, for instance by `nccopy -d 1`"
#: An `h5py.Dataset`. h5py ships no types.
_HdfDataset: TypeAlias = Any


def scan_netcdf4(file: File, request: ScanRequest) -> Scan:
    h5py = require("h5py", "netcdf", f"Reading {file.name}")
    require("h5netcdf", "netcdf", f"Reading {file.name}")
    with h5py.File(open_stream(file), "r") as hdf:
        shapes = {name: getattr(hdf.get(name), "shape", None) for name in hdf}
        check_lengths({name: max(shape) for name, shape in shapes.items() if shape})
        with xr.open_dataset(open_stream(file), engine="h5netcdf", decode_cf=False, phony_dims="sort") as raw:

            def locate(name: str) -> tuple[JsonObject, Array]:
                # NetCDF hides a variable that shares its name with a dimension, without being its coordinate.
                dataset = hdf.get(f"_nc4_non_coord_{name}", hdf[name])
                return _locate(name, dataset, raw.variables[name].shape)

            return scan_dataset(raw, request, locate)


def _locate(name: str, dataset: _HdfDataset, shape: tuple[int, ...]) -> tuple[JsonObject, Array]:
    codecs = _codecs(name, dataset)
    if dataset.chunks is not None:
        chunks, table = dataset.chunks, _chunk_table(name, dataset, shape)
    elif (offset := dataset.id.get_offset()) is not None:
        chunks, table = contiguous(shape, dataset.dtype.itemsize, offset)
    else:
        raise DataError(f"its variable {name} was never written, or is stored in its header. {_REWRITE}")
    layout = {
        "format": "netcdf",
        "chunks": chunks,
        "dtype": dataset.dtype.str,
        "codecs": codecs,
        "fill": dataset.fillvalue,
    }
    return layout, table


def _codecs(name: str, dataset: _HdfDataset) -> list[JsonObject]:
    """Describe the variable's filters as numcodecs does, in the order of encoding."""
    settings = dataset.id.get_create_plist()
    codecs: list[JsonObject] = []
    for number, _, _, title in map(settings.get_filter, range(settings.get_nfilters())):
        if number not in _FILTERS:
            raise DataError(
                f"its variable {name} uses the unsupported HDF5 filter {title.decode() or number}. {_REWRITE}"
            )
        if _FILTERS[number] == "shuffle":
            codecs.append({"id": "shuffle", "elementsize": dataset.dtype.itemsize})
        else:
            codecs.append({"id": _FILTERS[number]})
    return codecs


def _chunk_table(name: str, dataset: _HdfDataset, shape: tuple[int, ...]) -> Array:
    counts = chunk_counts(shape, dataset.chunks)
    check_chunk_count(counts)
    table = table_of_absent_chunks(counts)
    written: list[Any] = []
    dataset.id.chunk_iter(written.append)
    if any(chunk.filter_mask for chunk in written):
        raise DataError(f"its variable {name} has chunks that skip a filter. {_REWRITE}")
    if written:
        chunk_indices = np.array([chunk.chunk_offset for chunk in written]) // dataset.chunks
        rows = np.ravel_multi_index(tuple(chunk_indices.T), counts)
        table[rows, :2] = [(chunk.byte_offset, chunk.size) for chunk in written]
    return table
