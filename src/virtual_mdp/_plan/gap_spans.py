"""Comparing the gaps in time of several Plans. A gap's *span* is the ticks of the steps on its two sides."""

from collections.abc import Sequence

import numpy as np

from .._core.arrays import Array
from .plan import Plan


def gap_spans(plan: Plan) -> Array:
    """Return the span of each gap, shaped (gap, 2)."""
    ticks = _ticks(plan)
    return np.stack([ticks[plan.gaps], ticks[plan.gaps + 1]], 1)


def spans_between(parts: Sequence[Plan]) -> Array:
    """Return the gaps that concatenating the parts leaves between them."""
    ends = np.array(sorted((ticks[0], ticks[-1]) for ticks in map(_ticks, parts) if len(ticks)), np.int64)
    seams = ends.ravel()[1:-1].reshape(-1, 2)
    return np.asarray(seams[seams[:, 1] - seams[:, 0] > (parts[0].time_step or 0)])


def overlap(spans: Array, others: Sequence[Array]) -> Array:
    """Tell for each of `spans` whether it shares some time with any of the others."""
    starts, ends = np.sort(np.concatenate(others), axis=0).T
    return np.searchsorted(starts, spans[:, 1]) > np.searchsorted(ends, spans[:, 0], "right")


def _ticks(plan: Plan) -> Array:
    return plan.axis(plan.time_dim).numbers if plan.time_dim and plan.time_step else np.empty(0, np.int64)
