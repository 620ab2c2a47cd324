"""Telling the gaps in time that the data has from those that a config has made on purpose."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._config.references import Use
from .._core import times
from .._core.arrays import Array
from .._datastore.datastore import Datastore
from .._plan.plan import Plan


class Gap(NamedTuple):
    """The first and the last of the steps that are missing."""

    start: str
    end: str
    step_count: int


def gaps_in_the_data(datastore: Datastore) -> list[Gap]:
    plan = datastore.plan
    if plan.time_dim is None or not plan.time_step:
        return []
    axis, step = plan.axis(plan.time_dim), plan.time_step
    sources = (member for member in datastore.family(Use.VALUES) if not member.bases)
    spans = sorted(span for source in sources for span in _unbroken_spans(source.plan))
    gaps = []
    for before in plan.gaps.tolist():
        first = int(axis.numbers[before]) + step
        last = max(first, int(axis.numbers[before + 1]) - step)
        if first < axis.numbers[before + 1]:
            gaps += [
                _gap(start, end, step, axis.values) for start, end in _uncovered(first, last, step, spans)
            ]
    return gaps


def _gap(first: int, last: int, step: int, like: Array) -> Gap:
    labels = times.like(np.array([first, last]), like)
    return Gap(times.label_text(labels, 0), times.label_text(labels, 1), (last - first) // step + 1)


def _unbroken_spans(plan: Plan) -> Iterator[tuple[int, int]]:
    """Yield the first tick of each stretch without a gap, and the tick at which the next step was due."""
    if plan.time_dim is not None and plan.time_step:
        for ticks in np.split(plan.axis(plan.time_dim).numbers, plan.gaps + 1):
            yield int(ticks[0]), int(ticks[-1]) + plan.time_step


def _uncovered(first: int, last: int, step: int, spans: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield the ends of each stretch of the steps from `first` to `last` that no span has."""
    for start, stop in spans:
        if first < start and first <= last:
            yield first, min(last, first + (start - 1 - first) // step * step)
        if first < stop:
            first += math.ceil((stop - first) / step) * step
    if first <= last:
        yield first, last
