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
    """Points are the same if they agree in every coordinate that both grids have."""
    names = [name for name in first.grid.identifying if name in second.grid.identifying]
    if not names:
        return None
    one, other = (
        pd.MultiIndex.from_arrays([_rounded(plan.coords[name].values) for name in names])
        for plan in (first, second)
    )
    return one, other


def _rounded(values: Array) -> Array:
    # One format keeps coordinates in 32 bits, and another in 64.
    return values.astype(np.float32) if values.dtype.kind == "f" else values


def cut_to(first: Plan, second: Plan, matches: dict[str, Match]) -> tuple[Plan, Plan]:
    """A dimension with no common label stays as it is."""
    for dim, found in matches.items():
        if len(found.first):
            first, second = take(first, dim, found.first), take(second, dim, found.second)
    return first, second
