"""Finding the labels of one datastore among those of another, along one dimension.

Each search gives a position for every wanted label, or -1 where there is none. Nothing is found among labels
of another kind or calendar, or among labels that repeat. Unless `exact` is set, the rounding that another
format or program leaves is forgiven.
"""

import numpy as np
import pandas as pd

from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._plan.axis import Axis
from ..._plan.features import GRID
from ..._plan.plan import Plan
from ..label_arrays import label_kind

# Two programs that work out the same latitudes differ by some metres, or about this many degrees.
_SAME_COORDINATE = 1e-4


def match_labels(wanted: Plan, among: Plan, dim: str, *, exact: bool = False) -> Array:
    """Find the labels along `dim`. Grid points go by their coordinates, as `grid_index` only counts them."""
    if dim == GRID:
        return _same_points(wanted, among) if exact else _similar_points(wanted, among)
    return match_axes(wanted.axis(dim), among.axis(dim), exact=exact)


def match_axes(wanted: Axis, among: Axis, *, exact: bool = False) -> Array:
    """Find the labels of an axis. Times are rounded to whole seconds, unless `exact` is set."""
    if label_kind(wanted.values) != label_kind(among.values):
        return np.full(len(wanted.values), -1)
    return _find(*(pd.Index(axis.numbers if exact else axis.comparable) for axis in (wanted, among)))


def refuse_repeated_labels(plan: Plan, dim: str, key: str) -> None:
    """Raise if a label along `dim` occurs twice. A search would find nothing, as if all were lacking."""
    axis = plan.axis(dim)
    if len(repeats := np.flatnonzero(pd.Index(axis.comparable).duplicated())):
        raise ConfigError(
            f"{key} cannot match the {dim} labels of {plan.name}, which has {axis.text(repeats[0])} more "
            "than once.",
            "Give each its own label in the source of that data.",
        )


def _same_points(wanted: Plan, among: Plan) -> Array:
    """Find the points that are equal in every coordinate that identifies them."""
    names = wanted.grid.identifying
    if set(names) != set(among.grid.identifying):
        return np.full(wanted.grid.size, -1)
    if wanted.grid.digest == among.grid.digest:
        return np.arange(wanted.grid.size)
    return _find(
        *(pd.MultiIndex.from_arrays([plan.coords[name].values for name in names]) for plan in (wanted, among))
    )


def _similar_points(wanted: Plan, among: Plan) -> Array:
    """Find the points that agree on both axes, or else in every coordinate that both grids have."""
    names = shared_coordinates(wanted, among)
    if not names:
        return np.full(wanted.grid.size, -1)
    if all(_are_close(wanted.coords[name].values, among.coords[name].values) for name in names):
        return np.arange(wanted.grid.size)
    if wanted.grid.axes and set(wanted.grid.axes) == set(among.grid.axes):
        names = list(wanted.grid.axes)
    labels = ([in_float32(plan.coords[name].values) for name in names] for plan in (wanted, among))
    return _find(*map(pd.MultiIndex.from_arrays, labels))


def _find(wanted: pd.Index, among: pd.Index) -> Array:
    return np.asarray(among.get_indexer(wanted)) if among.is_unique else np.full(len(wanted), -1)


def _are_close(one: Array, other: Array) -> bool:
    are_numbers = one.dtype.kind == other.dtype.kind == "f" and one.shape == other.shape
    return are_numbers and np.allclose(one, other, rtol=0, atol=_SAME_COORDINATE)


def shared_coordinates(first: Plan, second: Plan) -> list[str]:
    """Name the coordinates that identify the points of both grids."""
    return [name for name in first.grid.identifying if name in second.grid.identifying]


def in_float32(values: Array) -> Array:
    """Round floats to 32 bits, since one format keeps coordinates in those, and another in 64."""
    return values.astype(np.float32) if values.dtype.kind == "f" else values
