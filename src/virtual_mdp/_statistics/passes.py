"""The one pass over the data, which fills the cache."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, as_array
from .._integrity.chunks.chunk import ChunkChecksums
from .._integrity.chunks.field_ids import FieldIdentifier, Fields
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.features import Feature, IndexMap, stored_runs
from .._plan.plan import Plan
from .._plan.runs.cutting import cut_features
from .._reading.batches import MEMBERS
from .._reading.pass_tasks import Part, Pass, Portion, Task
from .._reading.reader import Reader
from .._storage.disk.cache import Cache
from .._storage.disk.cache_tables import Table
from . import moments


class Unmeasured(NamedTuple):
    """The fields of one reader that the cache has no moments of."""

    reader: Reader
    identifier: FieldIdentifier
    is_missing: Mapping[int, Array]  # by column, and then by time step


class _Alike(NamedTuple):
    """Some features that lack the same time steps, and whose points are stored in the same order."""

    portion: Portion
    reader: Reader  # with their points in the Plan's order
    identifier: FieldIdentifier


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
    unmeasured: Sequence[Unmeasured], unbroken: Array, highest_order: int, ledger: WorkingLedger
) -> None:
    """Read fields and cache their moments. The readers have the same time steps, and share one pass."""
    alikes = [alike for each in unmeasured for alike in _alikes(each, unbroken, highest_order)]
    portions = [alike.portion for alike in alikes]
    measuring = Pass(
        portions, ledger.runner, overlap=highest_order, takes_checksums=True, tries_functions=True
    )
    for task, (found, checksums_read) in measuring.run(partial(_moments_of, highest_order), "Moments of"):
        # Moments are named by the checksums of the very bytes that they were taken from.
        ledger.record(checksums_read)
        for part, of_part in zip(task.parts, found, strict=True):
            _, reader, identifier = alikes[part.number]
            features: Sequence[Feature] = [reader.features[column] for column in part.columns]
            if task.members:
                # The checksums of the other members may not be known yet.
                features = cut_features(features, MEMBERS, task.members)
                identifier = FieldIdentifier(
                    {**reader.sizes, MEMBERS: len(task.members)}, features[0].along, ledger
                )
            read_before = _steps_since_a_gap(len(part.steps), np.flatnonzero(np.diff(part.steps) > 1))
            history = np.minimum(read_before, unbroken[part.steps])
            for position, feature in enumerate(features):
                fields = identifier.fields(feature, part.steps)
                _keep(of_part[..., position, :], fields, history, ledger.cache)


def _alikes(unmeasured: Unmeasured, unbroken: Array, highest_order: int) -> Iterator[_Alike]:
    reader, by_likeness = unmeasured.reader, dict[tuple[Hashable, tuple[IndexMap, ...]], list[int]]()
    for column, is_missing in unmeasured.is_missing.items():
        likeness = is_missing.tobytes(), _maps_of_points(reader, reader.features[column])
        by_likeness.setdefault(likeness, []).append(column)
    for (_, maps), columns in by_likeness.items():
        new = np.flatnonzero(unmeasured.is_missing[columns[0]])
        steps = np.unique(
            np.concatenate([new[unbroken[new] >= lag] - lag for lag in range(highest_order + 1)])
        )
        features = tuple(reader.features[column] for column in columns)
        # Reading the points in their stored order spares a transposition. Each feature has its own, since
        # the last bits of a sum must not depend on which other features lack their moments.
        if maps:
            order = np.lexsort([as_array(index_map.indices) for index_map in reversed(maps)])
            as_stored = cut_features(features, maps[0].dim, order)
        portion = Portion(replace(reader, features=as_stored if maps else features), steps)
        yield _Alike(portion, replace(reader, features=features), unmeasured.identifier)


def _maps_of_points(reader: Reader, feature: Feature) -> tuple[IndexMap, ...]:
    """Return the maps of the stored axes that a feature's points are stacked from, if there are several."""
    dim, size = list(reader.sizes.items())[-1]
    first = next(stored_runs([feature]), None)
    maps = tuple(
        index for index in (first.axes if first else ()) if isinstance(index, IndexMap) and index.dim == dim
    )
    # A run that mixes points may have operands on another grid.
    return maps if len(maps) > 1 and len(maps[0].indices) == size and dim != feature.along else ()


def _keep(found: Array, fields: Fields, history: Array, cache: Cache) -> None:
    """Cache one feature's moments, but for differences that reach further back than a step's `history`."""
    assert fields.is_known.all()
    for order, (series, rows) in itertools.product(range(len(found)), fields.families):
        if len(kept := rows.start + np.flatnonzero(history[rows] >= order)):
            moments_table(cache, series, order).add(fields.of_differences(order)[kept], found[order, kept])


def _moments_of(highest_order: int, task: Task) -> tuple[list[Array], list[ChunkChecksums]]:
    """Read a task's fields, and return the moments of each part and the checksums of what was read.

    The moments are shaped (order, time, other leading dimensions..., feature, 5), and ignore gaps.
    """
    streams = {part.number: _stream_for(part, highest_order) for part in task.parts}
    found: dict[int, list[Array]] = {part.number: [] for part in task.parts}
    for part, read in task.in_order():
        with_time = ... if part.reader.features[0].along else None
        found[part.number].append(streams[part.number].add(task.read(part, read)[with_time].swapaxes(-1, -2)))
    return [np.concatenate(by_read, 1) for by_read in found.values()], task.checksums_read


def _stream_for(part: Part, highest_order: int) -> moments.Stream:
    first = part.reader.features[0]
    *others, points = (size for dim, size in part.reader.sizes.items() if dim != first.along)
    return moments.Stream((*others, len(part.columns), points), first.dtype, highest_order)
