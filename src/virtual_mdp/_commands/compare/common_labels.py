"""Cutting two Plans down to the labels that both have."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._core import times
from ..._core.arrays import Array
from ..._operations.label_arrays import label_kind
from ..._operations.take import take
from ..._plan.features import GRID
from ..._plan.plan import Plan


class Match(NamedTuple):
    """The positions of the labels that both have along a dimension, in the order of the first."""

    first: Array
    second: Array


def match(first: Plan, second: Plan, dim: str) -> Match:
    if first.label_digest(dim) == second.label_digest(dim):
        return Match(np.arange(first.size(dim)), np.arange(first.size(dim)))
    indexes = _points(first, second) if dim == GRID else _labels(first, second, dim)
    if indexes is None or not indexes[1].is_unique:
        return Match(np.empty(0, int), np.empty(0, int))
    positions = indexes[1].get_indexer(indexes[0])
    return Match(np.flatnonzero(positions >= 0), positions[positions >= 0])


def _labels(first: Plan, second: Plan, dim: str) -> tuple[pd.Index, pd.Index] | None:
    axes = first.axis(dim), second.axis(dim)
    if label_kind(axes[0].values) != label_kind(axes[1].values):
        return None
    if times.is_dates(axes[0].values) and len({times.calendar_of(axis.values) for axis in axes}) > 1:
        return None
    return pd.Index(axes[0].comparable), pd.Index(axes[1].comparable)


def _points(first: Plan, second: Plan) -> tuple[pd.Index, pd.Index] | None:
    """Points are the same if they agree on both axes, or else in every coordinate that both grids have."""
    names = shared_coordinates(first, second)
    if not names:
        return None
    if all(_are_close(first.coords[name].values, second.coords[name].values) for name in names):
        return pd.RangeIndex(first.size(GRID)), pd.RangeIndex(first.size(GRID))
    if first.grid.axes and set(first.grid.axes) == set(second.grid.axes):
        names = list(first.grid.axes)
    one, other = (
        pd.MultiIndex.from_arrays([rounded(plan.coords[name].values) for name in names])
        for plan in (first, second)
    )
    return one, other


def shared_coordinates(first: Plan, second: Plan) -> list[str]:
    return [name for name in first.grid.identifying if name in second.grid.identifying]


def _are_close(one: Array, other: Array) -> bool:
    """Two programs that work out the same latitudes differ by some metres."""
    are_numbers = one.dtype.kind == other.dtype.kind == "f" and one.shape == other.shape
    return are_numbers and np.allclose(one, other, rtol=0, atol=1e-4)


def rounded(values: Array) -> Array:
    # One format keeps coordinates in 32 bits, and another in 64.
    return values.astype(np.float32) if values.dtype.kind == "f" else values


def cut_to(first: Plan, second: Plan, matches: dict[str, Match]) -> tuple[Plan, Plan]:
    """A dimension with no common label stays as it is."""
    for dim, found in matches.items():
        if len(found.first):
            first, second = take(first, dim, found.first), take(second, dim, found.second)
    return first, second
