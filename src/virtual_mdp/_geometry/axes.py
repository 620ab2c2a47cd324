"""The cells along one axis of a grid, of which a selection may have left some out."""

import numpy as np

from .._core.arrays import Array

# A step is a hole if it is this many times its neighbours: on a smooth axis, and on an erratic one.
_HOLE_IF_SMOOTH, _HOLE_IF_ERRATIC = 1.9, 4.5
# Between two equal steps, less is enough.
_HOLE_IF_EVEN = 1.4


def holes(steps: Array, is_selected: Array | bool = False) -> Array:
    """Tell for each distance between neighbouring labels whether labels were left out there.

    Three equal distances in a row count as a part of the axis with a coarser spacing, unless `is_selected`
    says that a selection made them.
    """
    if len(steps) < 3:
        return _is_long(steps) if len(steps) == 2 else np.zeros(len(steps), bool)
    before, inner, after = steps[:-2], steps[1:-1], steps[2:]
    is_between_equals = np.isclose(before, after, rtol=0.02)
    is_even = np.convolve(is_between_equals & np.isclose(before, inner, rtol=0.02), np.ones(3)) > 0
    stands_out = np.pad(is_between_equals & (inner > _HOLE_IF_EVEN * before), 1) & is_even.any()
    return np.asarray((_is_long(steps) | stands_out) & (~is_even | is_selected))


def _is_long(steps: Array) -> Array:
    """Mark the steps that are a multiple of the shortest or, on an uneven axis, far above those beside."""
    multiples = steps / steps.min()
    if (np.abs(multiples - np.round(multiples)) < 0.02 * multiples).all():
        return np.asarray(multiples > 1.5)
    is_smooth = np.median(np.abs(np.log(steps[1:] / steps[:-1]))) < 0.1
    nearer = np.minimum(np.append(steps[1:], np.inf), np.insert(steps[:-1], 0, np.inf))
    factor = _HOLE_IF_SMOOTH if is_smooth else _HOLE_IF_ERRATIC
    return np.asarray(steps > factor * np.maximum(nearer, np.median(steps)))


def cell_bounds(centres: Array) -> Array:
    """Give the two ends of the cell around each of at least two centres, which rise or fall.

    A cell reaches half way to its neighbour. At an edge or a hole, it is as wide as on its other side.
    """
    steps = np.diff(centres)
    usual = np.sign(steps[0]) * np.abs(steps).min()
    steps = np.where(holes(np.abs(steps)), np.nan, steps)
    before, after = np.insert(steps, 0, np.nan), np.append(steps, np.nan)
    before, after = np.where(np.isnan(before), after, before), np.where(np.isnan(after), before, after)
    return np.stack(
        [centres - np.nan_to_num(before, nan=usual) / 2, centres + np.nan_to_num(after, nan=usual) / 2], -1
    )


def latitude_bounds(latitudes: Array) -> Array:
    """Give `cell_bounds` for latitudes. The outermost cells of a Gaussian grid are extended to the poles."""
    bounds = cell_bounds(latitudes)
    is_at_a_pole = 90 - np.abs(bounds) < 0.4 * np.abs(np.diff(bounds))
    is_outermost = (bounds == bounds.min()) | (bounds == bounds.max())
    return np.clip(np.where(is_at_a_pole & is_outermost, 90 * np.sign(bounds), bounds), -90, 90)
