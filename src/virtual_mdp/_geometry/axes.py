"""The cells along one axis of a grid, of which a selection may have left some out."""

import numpy as np

from .._core.arrays import Array

# A step is a hole if it is this many times its neighbours: on a smooth axis, and on an erratic one.
_HOLE_IF_SMOOTH, _HOLE_IF_ERRATIC = 1.9, 4.5


def holes(steps: Array) -> Array:
    """Tell for each distance between neighbouring labels whether labels were left out there."""
    if len(steps) < 2:
        return np.zeros(len(steps), bool)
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
