"""Comparing and concatenating the small arrays that label data: coordinates and statistics."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import Array


def label_kind(values: Array) -> str:
    """Return a text that is equal for two arrays only if their labels can be compared.

    It tells apart the dates of each calendar, durations, and everything else.
    """
    return times.calendar_of(values) if times.is_dates(values) else str(times.is_temporal(values))


def same_labels(first: xr.DataArray | xr.Variable | None, second: xr.DataArray | xr.Variable | None) -> bool:
    """Tell whether both arrays exist and are equal. Floats are compared in the coarser of their dtypes."""
    if first is None or second is None or first.shape != second.shape:
        return False
    left, right = first.values, second.values
    if times.is_temporal(left) or times.is_temporal(right):
        return label_kind(left) == label_kind(right) and np.array_equal(times.ticks(left), times.ticks(right))
    if left.dtype.kind == right.dtype.kind == "f":
        coarser = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
        return np.array_equal(left.astype(coarser), right.astype(coarser), equal_nan=True)
    return np.array_equal(left, right)


def same_values(first: xr.Variable, second: xr.Variable | None) -> bool:
    """Compare as `same_labels` does, in any order of dimensions. It is quick where both share one array."""
    if first is second:
        return True
    if second is None or set(first.dims) != set(second.dims):
        return False
    return first.data is second.data or same_labels(first, second.transpose(*first.dims))


def nearly_same(first: xr.Variable, second: xr.Variable | None) -> bool:
    """Compare as `same_values` does, but forgive the rounding that different software leaves in a grid.

    That is two float32 steps of the largest label, and at most a tenth of the usual spacing.
    """
    if same_values(first, second):
        return True
    if second is None or first.sizes != second.sizes or not first.dtype.kind == second.dtype.kind == "f":
        return False
    left, right = first.values.astype(np.float64), second.transpose(*first.dims).values
    finite = left[np.isfinite(left)]
    tolerance = 2 * np.finfo(np.float32).eps * np.abs(finite).max(initial=0)
    if len(steps := np.abs(np.diff(finite))) and steps.any():
        tolerance = min(tolerance, np.median(steps[steps > 0]) / 10)
    return np.allclose(left, right, rtol=0, atol=tolerance, equal_nan=True)


def side_by_side(parts: Sequence[xr.Variable | None], dim: str, counts: Sequence[int]) -> xr.Variable:
    """Concatenate along `dim`, on which the parts have the lengths `counts`.

    A part that is None gives blanks, and a part that lacks `dim` is repeated along it.
    """
    present = [part.to_base_variable() for part in parts if part is not None]
    most_dims_first = sorted(present, key=lambda part: -part.ndim)
    sizes = {name: size for part in most_dims_first for name, size in part.sizes.items()}
    if dim not in sizes:
        sizes = {dim: 0, **sizes}
    model = present[0].isel({dim: slice(0)}, missing_dims="ignore").set_dims({**sizes, dim: 0})
    arrays = [
        _blanks(model, dim, count)
        if part is None
        else part.to_base_variable().set_dims({**sizes, dim: count}).values
        for part, count in zip(parts, counts, strict=True)
    ]
    return xr.Variable(model.dims, np.concatenate(arrays, model.dims.index(dim)), present[0].attrs)


def _blanks(model: xr.Variable, dim: str, count: int) -> Array:
    """Return `count` missing values along `dim`, for an array like `model`."""
    shape = [count if name == dim else size for name, size in model.sizes.items()]
    if model.dtype.kind in "USOT":
        return np.full(shape, "", model.dtype)
    if model.dtype.kind in "mM":
        return np.full(shape, "NaT", model.dtype)
    # Integers and booleans have no blank of their own.
    return np.full(shape, np.nan, np.float64 if model.dtype.kind in "biu" else model.dtype)
