"""The lazy array of one feature over y and x. It reads only the points of the cells that are selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from .._core.arrays import Array
from .._core.library_internals import index_by_axis, loaded_along_with, with_leading_axis
from .._plan.features import GRID, ordered_dims
from .._plan.transforms.transform import Transform

# Features that are read together are in memory twice for a moment.
_MOST_BYTES_TOGETHER = 2**28


@dataclass(frozen=True, eq=False)
class UnstackedArray(BackendArray):
    source: xr.Variable  # over `grid_index`
    feature_dim: str | None  # of the source, if it holds several features
    column: int
    points: Array  # each cell's `grid_index`, or -1 for none
    dtype: np.dtype[Any]
    transform: Transform | None  # to be undone
    masks: Mapping[str, Array]  # those that transforms name

    @property
    def leading_dims(self) -> tuple[str, ...]:
        return ordered_dims([dim for dim in self.source.dims if dim != self.feature_dim], None)[:-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(self.source.sizes[dim] for dim in self.leading_dims), *self.points.shape)

    def __getitem__(self, key: object) -> Any:
        """Return the selected values. Within `Dataset.load`, also load the source's other features there.

        xarray would read them one by one, and so fetch and decode the chunks that they share for each.
        """
        others = [
            (variable, array)
            for variable, array in loaded_along_with(key)
            if isinstance(array, UnstackedArray) and array is not self and self._is_read_with(array)
        ]
        if others:
            others = others[: _MOST_BYTES_TOGETHER // max(1, others[0][0].nbytes)]
        if not others:
            return index_by_axis(key, self.shape, lambda key: self._read([self], key)[0])
        arrays = [self, *(array for _, array in others)]
        read = partial(self._read, arrays)
        values = index_by_axis(with_leading_axis(key), (len(arrays), *self.shape), lambda key: read(key[1:]))
        for number, (variable, _) in enumerate(others, start=1):
            variable.data = values[number, ...]
        return values[0, ...]

    def _is_read_with(self, other: "UnstackedArray") -> bool:
        return other.source is self.source and other.points is self.points and other.dtype == self.dtype

    def _read(self, arrays: Sequence["UnstackedArray"], key: tuple[Any, ...]) -> Array:
        """Read some features of the source, which come along the first axis."""
        dims = self.leading_dims
        leading, (*rows, columns) = key[: len(dims)], key[len(dims) :]
        points = np.asarray(self.points[tuple(rows)][..., columns])
        wanted, places = _wanted(points)
        stacked = self._stacked(
            [array.column for array in arrays], dict(zip(dims, leading, strict=True)), wanted
        )
        values = np.empty((*stacked.shape[:-1], *points.shape), self.dtype)
        for number, array in enumerate(arrays if stacked.size else ()):
            field = stacked[number]
            if array.transform:
                field = array.transform.undo(field, {name: mask[wanted] for name, mask in self.masks.items()})
            values[number] = field.take(places, axis=-1, mode="clip")
        if (is_hole := points < 0).any():
            values[..., is_hole] = np.array("NaT" if self.dtype.kind in "Mm" else np.nan, self.dtype)
        return values

    def _stacked(self, columns: list[int], leading: Mapping[str, Any], wanted: slice | Array) -> Array:
        """Read over (feature, ..., point). Transposing the source while it is lazy would slow its reads."""
        features = {self.feature_dim: columns} if self.feature_dim else {}
        part = self.source.isel({**leading, GRID: wanted, **features})
        order = [part.dims.index(dim) for dim in (*features, *leading, GRID) if dim in part.dims]
        values = part.values.transpose(order)
        return values if features else values[None]


def _wanted(points: Array) -> tuple[slice | Array, Array]:
    """Return the points to read, in rising order, and each cell's place among them. A hole's is any."""
    present = points[points >= 0]
    if not present.size:
        return slice(0), points
    first, stop = int(present.min()), int(present.max()) + 1
    # Whole rows need no sorting, which would take ten times as long as reading them.
    if stop - first == present.size:
        return slice(first, stop), points - first
    wanted = np.unique(present)
    return wanted, np.searchsorted(wanted, points)
