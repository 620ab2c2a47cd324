"""The one pass over the data, which fills the cache."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._core.arrays import Array
from .._integrity.chunks.chunk import ChunkChecksums
from .._integrity.chunks.field_ids import FieldIdentifier, Fields
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.plan import Plan
from .._reading.batches import Batching, batchings, in_stored_order, narrowed
from .._reading.pointwise import check_pointwise
from .._reading.reader import Reader
from .._storage.disk.cache import Cache
from .._storage.disk.cache_tables import Table
from . import moments

# A task is what a kill can lose. Each reads the steps before its first again, for their differences.
_MOST_BATCHES_PER_TASK = 256
_FEWEST_BATCHES_PER_TASK = 8
_TASK_BYTES = 2 * 2**30


@dataclass(frozen=True)
class _MomentsTask:
    reader: Reader  # of just these features and steps
    columns: list[int]
    steps: Array
    batch_lengths: list[int]
    highest_order: int
    repeated: int  # steps at its start that belong to the task before


def moments_table(cache: Cache, series: str, order: int) -> Table:
    return Table(cache, f"moments/{series}-{order}", "<f8", 5)


def unbroken_steps(plan: Plan, along: str | None) -> Array:
    """Count, for each time step, how many come before it without a gap. Without time there is one step."""
    return _steps_since_a_gap(plan.size(along), plan.gaps) if along else np.zeros(1, int)


def _steps_since_a_gap(length: int, gaps: Array) -> Array:
    starts = np.zeros(length, int)
    starts[gaps + 1] = gaps + 1
    lengths: Array = np.arange(length) - np.maximum.accumulate(starts)
    return lengths


def fill_cache(
    reader: Reader,
    missing: Mapping[int, Array],
    identifier: FieldIdentifier,
    unbroken: Array,
    highest_order: int,
    ledger: WorkingLedger,
) -> None:
    """Read fields and cache their moments. `missing` marks, by column, the time steps that lack them."""
    features, runner = tuple(reader.features[column] for column in missing), ledger.runner
    reader = replace(reader, features=features)
    check_pointwise(reader)
    # Moments do not depend on the order of the points, and the stored one spares a transposition.
    reader = in_stored_order(reader)
    is_missing = list(missing.values())
    groups = [
        (batching, np.flatnonzero(np.logical_or.reduce([is_missing[column] for column in batching.columns])))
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
    for task, (found, checksums_read) in results:
        # Moments are named by the checksums of the very bytes that they were taken from.
        ledger.record(checksums_read)
        read_before = _steps_since_a_gap(len(task.steps), np.flatnonzero(np.diff(task.steps) > 1))
        history = np.minimum(read_before, unbroken[task.steps])
        for position, column in enumerate(task.columns):
            _keep(
                found[:, :, position], identifier.fields(features[column], task.steps), history, ledger.cache
            )


def _keep(found: Array, fields: Fields, history: Array, cache: Cache) -> None:
    """Cache one feature's moments, but for differences that reach further back than a step's `history`."""
    assert fields.is_known.all()
    for order, (series, rows) in itertools.product(range(len(found)), fields.families):
        if len(kept := rows.start + np.flatnonzero(history[rows] >= order)):
            moments_table(cache, series, order).add(fields.of_differences(order)[kept], found[order, kept])


def _tasks(
    reader: Reader, batching: Batching, steps: Array, unbroken: Array, order: int, share: int
) -> Iterator[_MomentsTask]:
    """Cut the `steps` of one batching into tasks, at least `share` of them if there are enough batches."""
    batches = list(batching.batches(steps))
    batch_bytes = batching.step_bytes * len(steps) // len(batches)
    size = min(_MOST_BATCHES_PER_TASK, max(_FEWEST_BATCHES_PER_TASK, _TASK_BYTES // batch_bytes))
    size = math.ceil(len(batches) / max(share, math.ceil(len(batches) / size)))
    for start in range(0, len(batches), size):
        new = np.concatenate(batches[start : start + size])
        earlier = [new[unbroken[new] >= lag] - lag for lag in range(1, order + 1)]
        needed = np.unique(np.concatenate([new, *earlier]))
        lengths = [len(batch) for batch in batching.batches(needed)]
        yield _MomentsTask(
            narrowed(reader, batching.columns, needed),
            batching.columns,
            needed,
            lengths,
            order,
            len(needed) - len(new),
        )


def _moments_of(task: _MomentsTask) -> tuple[Array, list[ChunkChecksums]]:
    """Read a task's fields, and return their moments and the checksums of what was read.

    The moments are shaped (order, time, feature, other leading dimensions..., 5), and ignore gaps.
    """
    reader, along = task.reader, task.reader.features[0].along
    shape = tuple(size for dim, size in reader.sizes.items() if dim != along)
    count = len(task.columns)
    found = np.empty((task.highest_order + 1, len(task.steps), count, *shape[:-1], 5))
    stream = moments.Stream((count, *shape), reader.features[0].dtype, task.highest_order)
    start, checksums_read = 0, list[ChunkChecksums]()
    for length in task.batch_lengths:
        selection = {along: range(start, start + length)} if along else None
        values = reader.read(selection, by_feature=True, threads=1, checksums_read=checksums_read)
        values = np.moveaxis(values if along else values[None], -1, 1)
        with np.errstate(all="ignore"):
            for step in range(length):
                stream.add(values[step], found[:, start + step])
        start += length
    return found, checksums_read
