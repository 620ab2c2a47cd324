"""Finding the planes and coordinates of a NetCDF file that were never written, by their default fill."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from ...._core.arrays import Array
from ...._core.errors import DataError
from ...._core.library_internals import index_by_axis, lazily_indexed
from ...._storage.files import File
from ...cf.default_fill import default_fill, unstated_fill
from ...scan import ScanRequest

#: In a layout's `amendments`: absent chunks are missing values, which the file's fill value does not say.
UNWRITTEN = "unwritten"


def without_unwritten_planes(table: Array, file: File, dtype: np.dtype[Any]) -> Array:
    """Mark the last planes of an unchunked variable as absent, as far as they are all default fill value.

    Such a variable has all its storage from the start, so only its values tell. If it is complete, this reads
    a single value.
    """
    if (fill := default_fill(dtype)) is None:
        return table
    pattern, table = np.array(fill, dtype).tobytes(), table.copy()
    for row in table[::-1]:
        start, stop = int(row[0]), int(row[0] + row[1])
        if start == stop or file.read([(stop - len(pattern), stop)]) != [pattern]:
            break
        if file.read([(start, stop)])[0] != pattern * ((stop - start) // len(pattern)):
            break
        row[:2] = -1, 0
    return table


def label_dims(raw: xr.Dataset, request: ScanRequest) -> Iterator[str]:
    """Name the dimensions whose labels the input relies on."""
    of_variables = (str(dim) for name in request.variables if name in raw for dim in raw.variables[name].dims)
    for dim in dict.fromkeys((*request.frame_dims, *request.level_dims, *of_variables)):
        labels = raw.variables.get(dim)
        if labels is not None and labels.dims == (dim,) and (labels.size > 1 or dim in request.frame_dims):
            yield dim


def never_written(name: str, unwritten: Array) -> DataError:
    return DataError(f"{unwritten.sum():,} of the {unwritten.size:,} values of its {name} were never written")


def without_default_fills(raw: xr.Dataset, request: ScanRequest) -> xr.Dataset:
    """Make default fill values in coordinates missing. Among a dimension's own labels, refuse them."""
    for dim in label_dims(raw, request):
        labels = raw.variables[dim]
        if (fill := unstated_fill(labels)) is not None and (unwritten := labels.values == fill).any():
            raise never_written(dim, unwritten)
    variables = {}
    for name, variable in raw.variables.items():
        fill = unstated_fill(variable)
        # A scalar such as a grid mapping is there only for its attributes.
        if fill is not None and variable.dims != (name,) and (variable.ndim or "units" in variable.attrs):
            values = AmendedValues(variable, functools.partial(_as_missing, str(name), variable, fill))
            variable = values.as_variable()
        variables[name] = variable
    return xr.Dataset(variables, attrs=raw.attrs)


def _as_missing(name: str, variable: xr.Variable, fill: float, values: Array, key: object) -> None:
    if (unwritten := values == fill).any():
        if values.dtype.kind != "f" and "missing_value" not in variable.attrs:
            raise never_written(name, unwritten)
        values[unwritten] = (
            np.nan if values.dtype.kind == "f" else np.ravel(variable.attrs["missing_value"])[0]
        )


class AmendedValues(BackendArray):
    """A variable whose values `amend` changes in place as they are read. It is also given their selection."""

    def __init__(self, variable: xr.Variable, amend: Callable[[Array, tuple[Any, ...]], None]) -> None:
        self._variable, self._amend = variable, amend
        self.shape, self.dtype = variable.shape, variable.dtype

    def as_variable(self) -> xr.Variable:
        variable = self._variable
        return xr.Variable(variable.dims, lazily_indexed(self), variable.attrs, variable.encoding)

    def __getitem__(self, key: object) -> Any:
        return index_by_axis(key, self.shape, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        values = np.array(self._variable[key].values)
        self._amend(values, key)
        return values
