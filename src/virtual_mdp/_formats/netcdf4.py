"""NetCDF4: names and coordinates as xarray gives them, and byte ranges from HDF5's chunk index."""

import contextlib
import math
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import DataError, require
from .._storage.blobs import open_stream
from .._storage.files import File
from .scan import Scan, ScanRequest, check_chunk_count, check_lengths, contiguous, decode, scan_dataset

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
_REWRITE = "Rewrite it with deflate or no compression, for instance by `nccopy -d 1`"


def scan_netcdf4(file: File, wanted: ScanRequest) -> Scan:
    h5py, _ = (require(module, "netcdf", f"Reading {file.name}") for module in ("h5py", "h5netcdf"))

    def source() -> Any:
        return open_stream(file)

    with h5py.File(source(), "r") as hdf, contextlib.ExitStack() as stack:
        shapes = {name: getattr(hdf.get(name), "shape", None) for name in hdf}
        check_lengths({name: max(shape) for name, shape in shapes.items() if shape})
        raw = stack.enter_context(
            xr.open_dataset(source(), engine="h5netcdf", decode_cf=False, phony_dims="sort")
        )

        def locate(name: str) -> tuple[dict[str, Any], Array]:
            # NetCDF hides a variable that shares its name with a dimension, without being its coordinate.
            dataset = hdf.get(f"_nc4_non_coord_{name}", hdf[name])
            return _locate(name, dataset, raw.variables[name].shape)

        return scan_dataset(raw, decode(raw), wanted, locate)


def _locate(name: str, dataset: Any, shape: tuple[int, ...]) -> tuple[dict[str, Any], Array]:
    settings = dataset.id.get_create_plist()
    codecs: list[dict[str, Any]] = []
    for number, _, _, title in map(settings.get_filter, range(settings.get_nfilters())):
        if number not in _FILTERS:
            raise DataError(
                f"its variable {name} uses the unsupported HDF5 filter {title.decode() or number}. {_REWRITE}"
            )
        codecs.append(
            {"id": _FILTERS[number], **({"elementsize": dataset.dtype.itemsize} if number == 2 else {})}
        )
    if dataset.chunks is None:
        if dataset.id.get_offset() is None:
            raise DataError(f"its variable {name} was never written, or is stored in its header. {_REWRITE}")
        chunks, table = contiguous(shape, dataset.dtype.itemsize, dataset.id.get_offset())
    else:
        chunks = dataset.chunks
        counts = [-(-size // extent) for size, extent in zip(shape, chunks, strict=True)]
        check_chunk_count(counts)
        table = np.tile(np.array([-1, 0, 0]), (math.prod(counts), 1))
        found: list[Any] = []
        dataset.id.chunk_iter(found.append)
        if any(chunk.filter_mask for chunk in found):
            raise DataError(f"its variable {name} has chunks that skip a filter. {_REWRITE}")
        if found:
            rows = np.ravel_multi_index(
                tuple((np.array([chunk.chunk_offset for chunk in found]) // chunks).T), counts
            )
            table[rows, :2] = [(chunk.byte_offset, chunk.size) for chunk in found]
    layout = {
        "format": "netcdf",
        "chunks": chunks,
        "dtype": dataset.dtype.str,
        "codecs": codecs,
        "fill": dataset.fillvalue,
    }
    return layout, table
