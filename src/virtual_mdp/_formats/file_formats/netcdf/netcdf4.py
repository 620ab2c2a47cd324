"""NetCDF4: names and coordinates as xarray gives them, and byte ranges from HDF5's chunk index."""

import functools
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import xarray as xr

from ...._core.arrays import Array
from ...._core.errors import require
from ...._core.type_aliases import JsonObject
from ...._storage.blobs import open_stream
from ...._storage.files import File
from ...cf.coordinates import check_lengths
from ...cf.default_fill import layout_entry
from ...cf.groups import no_such_group, with_inherited
from ...scan import Scan, ScanRequest, scan_dataset
from .hdf5_chunks import HdfVariable
from .hdf5_scouting import scouted
from .unwritten_parts import AmendedValues, label_dims, never_written, without_default_fills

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
    """Scan a file whose HDF5 content begins at byte `start`, as `find_hdf5` gives it."""
    h5py = require("h5py", "netcdf", f"Reading {file.name}")
    h5netcdf = require("h5netcdf", "netcdf", f"Reading {file.name}")
    metadata = scouted(h5py, file, start, request) if file.remote else file
    with (
        h5py.File(open_stream(metadata, start), "r") as hdf,
        h5netcdf.File(
            open_stream(metadata, start), "r", phony_dims="sort", decode_vlen_strings=True
        ) as netcdf,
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
            return {**layout, **layout_entry(raw.variables[name])}, table

        for dim in label_dims(raw, request):
            # HDF5 would give its fill value for the others, and a zero passes for a time or a place.
            if not stored(dim).is_fully_written:
                raise never_written(dim, stored(dim).unwritten())
        written = without_default_fills(_without_made_up_values(raw, stored), request)
        return replace(scan_dataset(written, request, locate), groups=groups)


def _groups_below(group: Any, path: str) -> Iterator[str]:
    """Yield the paths of all groups below an `h5netcdf.Group`."""
    for name, child in group.groups.items():
        yield posixpath.join(path, name)
        yield from _groups_below(child, posixpath.join(path, name))


def _without_made_up_values(raw: xr.Dataset, stored: Callable[[str], HdfVariable]) -> xr.Dataset:
    """Give the variables missing values, and not HDF5's fill value, where they have no storage."""

    def amend(name: str, values: Array, key: tuple[Any, ...]) -> None:
        variable, dataset = raw.variables[name], stored(name)
        if dataset.is_fully_written:
            return
        unwritten = xr.Variable(variable.dims, dataset.unwritten())[key].values
        if dataset.missing_values:
            values[unwritten] = dataset.missing_values[0]
        # A scalar such as a grid mapping is there only for its attributes.
        elif unwritten.any() and (variable.ndim or "units" in variable.attrs):
            raise never_written(name, dataset.unwritten())

    variables = {}
    for name, variable in raw.variables.items():
        if variable.dtype.kind in "iuf" and variable.dims != (name,):
            variable = AmendedValues(variable, functools.partial(amend, str(name))).as_variable()
        variables[name] = variable
    return xr.Dataset(variables, attrs=raw.attrs)
