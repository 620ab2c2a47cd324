"""NetCDF4: names and coordinates as xarray gives them, and byte ranges from HDF5's chunk index."""

import functools
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from .._core.arrays import Array
from .._core.errors import DataError, require
from .._core.library_internals import index_by_axis, lazily_indexed
from .._core.type_aliases import JsonObject
from .._storage.blobs import open_stream
from .._storage.files import File
from .groups import in_group, no_such_group, with_inherited
from .hdf5_chunks import HdfVariable
from .scan import Scan, ScanRequest, check_lengths, scan_dataset

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512


def find_hdf5(file: File, start: bytes) -> int | None:
    """Find where HDF5 begins: at 0, or after a user block whose size is a power of two.

    `start` is the first bytes of the file.
    """
    if start.startswith(HDF5_SIGNATURE):
        return 0
    last = max(file.stamp().size - len(HDF5_SIGNATURE), 0)
    offsets = [2**power for power in range(last.bit_length()) if 2**power >= _SMALLEST_USER_BLOCK]
    found = file.read([(offset, offset + len(HDF5_SIGNATURE)) for offset in offsets]) if offsets else []
    return offsets[found.index(HDF5_SIGNATURE)] if HDF5_SIGNATURE in found else None


def scan_netcdf4(file: File, start: int, request: ScanRequest) -> Scan:
    """`start` is what `find_hdf5` gave. The libraries are shown only what follows any user block."""
    h5py = require("h5py", "netcdf", f"Reading {file.name}")
    h5netcdf = require("h5netcdf", "netcdf", f"Reading {file.name}")
    with (
        h5py.File(open_stream(file, start), "r") as hdf,
        h5netcdf.File(open_stream(file, start), "r", phony_dims="sort", decode_vlen_strings=True) as netcdf,
    ):
        groups = tuple(_groups_below(netcdf, ""))
        if request.group and request.group not in groups:
            raise no_such_group(file.name, request.group, groups)

        @functools.cache
        def open_group(path: str) -> xr.Dataset:
            group = hdf[f"/{path}"]
            shapes = {name: getattr(group.get(name), "shape", None) for name in group}
            check_lengths({name: max(shape) for name, shape in shapes.items() if shape})
            store = xr.backends.H5NetCDFStore(netcdf, group=path or None, mode="r")
            return xr.open_dataset(store, decode_cf=False, create_default_indexes=False)

        raw, paths = with_inherited(request.group, lambda path: path in ("", *groups), open_group)

        def stored(name: str) -> HdfVariable:
            group = hdf[f"/{posixpath.dirname(paths[name])}"]
            # NetCDF hides a variable that shares its name with a dimension, without being its coordinate.
            dataset = group.get(f"_nc4_non_coord_{name}", group[name])
            return HdfVariable(name, dataset, raw.variables[name].shape, file, start)

        def locate(name: str) -> tuple[JsonObject, Array]:
            layout, table = stored(name).locate()
            return in_group(layout, request.group), table

        _check_labels_are_written(raw, request, stored)
        return replace(scan_dataset(_without_made_up_values(raw, stored), request, locate), groups=groups)


def _groups_below(group: Any, path: str) -> Iterator[str]:
    """`group` is an `h5netcdf.Group`."""
    for name, child in group.groups.items():
        yield posixpath.join(path, name)
        yield from _groups_below(child, posixpath.join(path, name))


def _check_labels_are_written(
    raw: xr.Dataset, request: ScanRequest, stored: Callable[[str], HdfVariable]
) -> None:
    """HDF5 would give its fill value for the others, and a zero passes for a time or a place."""
    of_variables = (str(dim) for name in request.variables if name in raw for dim in raw.variables[name].dims)
    for dim in dict.fromkeys((*request.frame_dims, *request.level_dims, *of_variables)):
        labels = raw.variables.get(dim)
        if labels is None or labels.dims != (dim,) or (labels.size == 1 and dim not in request.frame_dims):
            continue
        if not stored(dim).is_fully_written:
            raise _never_written(stored(dim))


def _never_written(variable: HdfVariable) -> DataError:
    unwritten = variable.unwritten()
    return DataError(
        f"{unwritten.sum():,} of the {unwritten.size:,} values of its {variable.name} were never written"
    )


def _without_made_up_values(raw: xr.Dataset, stored: Callable[[str], HdfVariable]) -> xr.Dataset:
    variables = {}
    for name, variable in raw.variables.items():
        if variable.dtype.kind in "iuf" and variable.dims != (name,):
            values = _WrittenValues(variable, functools.partial(stored, str(name)))
            variable = xr.Variable(variable.dims, lazily_indexed(values), variable.attrs, variable.encoding)
        variables[name] = variable
    return xr.Dataset(variables, attrs=raw.attrs)


class _WrittenValues(BackendArray):
    """A variable that has missing values, and not HDF5's fill value, where it was never written."""

    def __init__(self, variable: xr.Variable, find_stored: Callable[[], HdfVariable]) -> None:
        self._variable, self._find_stored = variable, find_stored
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: object) -> Any:
        return index_by_axis(key, self.shape, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        values, stored = np.array(self._variable[key].values), self._find_stored()
        if stored.is_fully_written:
            return values
        unwritten = xr.Variable(self._variable.dims, stored.unwritten())[key].values
        if stored.missing_values:
            values[unwritten] = stored.missing_values[0]
        # A scalar such as a grid mapping is there only for its attributes.
        elif unwritten.any() and (self.shape or "units" in self._variable.attrs):
            raise _never_written(stored)
        return values
