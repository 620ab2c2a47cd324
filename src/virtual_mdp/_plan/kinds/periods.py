"""Telling a total from a running total, by the periods over which its values are summed."""

from dataclasses import replace

import numpy as np

from ..._core import times
from ..._core.arrays import Array
from .kind import Kind, Resets


def summed_over(kind: Kind, starts: Array, ends: Array) -> Kind:
    """Return `kind` as a total or a running total, given each value's period in ticks, in order of time."""
    lengths = np.unique(ends - starts)
    if len(lengths) == 1 and lengths[0] > 0:
        return replace(kind, name="total", period=int(lengths[0]))
    # Months differ in length.
    if lengths[0] > 0 and np.array_equal(starts[1:], ends[:-1]):
        return replace(kind, name="total", period=None)
    return replace(kind, name="running_total", resets=resets_of(ends, starts))


def resets_of(ends: Array, starts: Array) -> Resets:
    """Say when a running total starts again. Each of its values is of the ticks from a start to an end."""
    distinct = np.unique(starts)
    if len(distinct) == 1:
        return "never"
    period = int(np.gcd.reduce(np.diff(distinct)))
    is_by_the_clock = times.DAY % period == 0 and ((ends - 1) // period * period == starts).all()
    return period if is_by_the_clock else "irregularly"


def resets_text(resets: Resets | None) -> str:
    return (
        f"every {times.duration_text(resets)}"
        if isinstance(resets, int)
        else "with each run, or with each entry of `concat`"
    )
