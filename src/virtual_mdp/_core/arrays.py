"""Indices along an axis, held as a range where they are evenly spaced and as an array otherwise."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = range | Array


def as_array(indices: Indices) -> Array:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    return indices


def compact(indices: Indices) -> Indices:
    """Return a range if the indices rise evenly, so that they cost no memory and read as a slice."""
    if isinstance(indices, range):
        if indices.step > 0:
            return indices
        indices = as_array(indices)
    if len(indices) == 0:
        return range(0)
    first, last = int(indices[0]), int(indices[-1])
    step = int(indices[1]) - first if len(indices) > 1 else 1
    if step > 0 and last - first == step * (len(indices) - 1) and (np.diff(indices) == step).all():
        return range(first, last + 1, step)
    return indices


def as_indexer(indices: Indices) -> slice | Array:
    indices = compact(indices)
    return slice(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def compose(outer: Indices, inner: Indices) -> Indices:
    """Return `outer[inner]`, without turning a range in `outer` into an array first."""
    if isinstance(inner, range) and inner.step > 0:
        return outer[inner.start : inner.stop : inner.step]
    inner = as_array(inner)
    return outer.start + inner * outer.step if isinstance(outer, range) else outer[inner]


def spans_spelled_out(starts: Array, counts: Array) -> Array:
    """List the indices of each span in turn: starts [7, 2] with counts [2, 3] give [7, 8, 2, 3, 4]."""
    indices: Array = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return indices


def distinct(numbers: Array) -> Array:
    """Like `np.unique`, but much faster on numbers that already come in long rising stretches."""
    ordered = np.sort(numbers, axis=None, kind="stable")
    return np.compress(np.diff(ordered, prepend=-1) != 0, ordered)


def stretches(indices: Array) -> list[Array]:
    """Split rising indices wherever one is skipped."""
    return np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(indices) else []
