"""The one pass over the data, which fills the cache."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._core.arrays import Array
from .._core.tasks import Runner
from .._reading.batches import Batching, batchings, narrowed
from .._reading.pointwise import check_pointwise
from .._reading.reader import Reader
from . import moments
from .cache import MomentsCache
from .identity import Fields

# A task is what a kill can lose. Each reads the steps before its first again, for their differences.
_MOST_BATCHES_PER_TASK = 256
_FEWEST_BATCHES_PER_TASK = 8
_TASK_BYTES = 2 * 2**30
_CACHED_POINTS = 1 << 16


@dataclass(frozen=True)
class _Task:
    reader: Reader  # of just these features and steps
    columns: list[int]
    steps: Array
    batch_lengths: list[int]
    highest_order: int
    repeated: int  # steps at its start that belong to the task before


def unbroken_steps(length: int, gaps: Array) -> Array:
    """For each time step, how many come before it without a gap."""
    starts = np.zeros(length, int)
    starts[gaps + 1] = gaps + 1
    lengths: Array = np.arange(length) - np.maximum.accumulate(starts)
    return lengths


def fill_cache(
    reader: Reader,
    missing: Mapping[int, Array],
    fields: "Mapping[int, Fields]",
    unbroken: Array,
    highest_order: int,
    cache: MomentsCache,
    runner: Runner,
) -> None:
    """`missing` says, by column, which time steps lack moments."""
    columns = list(missing)
    reader = replace(reader, features=tuple(reader.features[column] for column in columns))
    check_pointwise(reader)
    groups = [
        (batching, np.flatnonzero(np.logical_or.reduce([missing[columns[own]] for own in batching.columns])))
        for batching in batchings(reader)
    ]
    total = sum(len(batching.columns) * len(steps) for batching, steps in groups)
    share = math.ceil(runner.workers / len(groups))
    tasks = (task for group in groups for task in _tasks(reader, *group, unbroken, highest_order, share))
    results = runner.run(
        _moments_of,
        tasks,
        title=f"Moments of {reader.category}",
        total=total,
        unit="fields",
        weight=lambda task: len(task.columns) * (len(task.steps) - task.repeated),
    )
    for task, found in results:
        read_before = unbroken_steps(len(task.steps), np.flatnonzero(np.diff(task.steps) > 1))
        history = np.minimum(read_before, unbroken[task.steps])
        for position, own in enumerate(task.columns):
            named = fields[columns[own]]
            nearby = named._replace(ids=named.ids[task.steps])
            for order in range(highest_order + 1):
                ids = nearby.of_differences(order)
                for series, run in named.series:
                    kept = (history >= order) & (task.steps >= run.start) & (task.steps < run.stop)
                    if kept.any():
                        cache.add(series, order, ids[kept], found[position, order][kept])


def _tasks(
    reader: Reader, batching: Batching, steps: Array, unbroken: Array, order: int, share: int
) -> Iterator[_Task]:
    batches = list(batching.batches(steps))
    batch_bytes = batching.step_bytes * len(steps) // len(batches)
    size = min(_MOST_BATCHES_PER_TASK, max(_FEWEST_BATCHES_PER_TASK, _TASK_BYTES // batch_bytes))
    size = math.ceil(len(batches) / max(share, math.ceil(len(batches) / size)))
    for start in range(0, len(batches), size):
        own = np.concatenate(batches[start : start + size])
        earlier = [own[unbroken[own] >= lag] - lag for lag in range(1, order + 1)]
        needed = np.unique(np.concatenate([own, *earlier]))
        lengths = [len(batch) for batch in batching.batches(needed)]
        yield _Task(
            narrowed(reader, batching.columns, needed),
            batching.columns,
            needed,
            lengths,
            order,
            len(needed) - len(own),
        )


def _moments_of(task: _Task) -> Array:
    """Shaped (feature, order, time, other leading dimensions..., 5). Differences across a gap are dropped later."""
    reader, along = task.reader, task.reader.features[0].along
    *leading, points = reader.sizes.values()
    others = leading[1:] if along else leading
    found = np.zeros((len(task.columns), task.highest_order + 1, len(task.steps), *others, 5))
    # A few fields at a time, so that all the arithmetic on them happens in the processor's cache.
    at_once = max(1, _CACHED_POINTS // (points * math.prod(others)))
    latest: dict[tuple[int, int], Array] = {}
    start = 0
    for length in task.batch_lengths:
        values = reader.read(
            {along: range(start, start + length)} if along else None, by_feature=True, threads=1
        )
        values = values if along else values[None]
        with np.errstate(all="ignore"):
            for column, first in (
                (c, f) for c in range(len(task.columns)) for f in range(0, length, at_once)
            ):
                block = values[first : first + at_once, ..., column].astype(np.float64)
                for order in range(task.highest_order + 1):
                    found[column, order, start + first :][: len(block)] = moments.of_fields(block)
                    if order < task.highest_order:
                        before, latest[column, order] = latest.get((column, order), block[0]), block[-1]
                        block = _differences(before, block)
        start += length
    return found


def _differences(before: Array, block: Array) -> Array:
    differences = np.empty_like(block)
    np.subtract(block[0], before, out=differences[0])
    np.subtract(block[1:], block[:-1], out=differences[1:])
    return differences
