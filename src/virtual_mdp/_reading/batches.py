"""Cutting a pass over the data into pieces that follow the chunks, so that each is decoded once."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.arrays import Array, as_array, compose
from .._plan.cutting import take_from
from .._plan.features import Feature, IndexMap, Stored
from .._plan.stored_arrays import ChunkedArray
from .jobs import Schedule
from .reader import Reader

BATCH_BYTES = 32 * 2**20
# Above this, a source chunk is rather decoded twice than all of its steps held at once.
MOST_BATCH_BYTES = 2**30


@dataclass(frozen=True)
class Batching:
    columns: list[int]
    breaks: Array  # positions in time at which a read may start at no extra cost
    step_bytes: int
    steps: int  # that fit the budget for one read

    def batches(self, steps: Array) -> Iterator[Array]:
        """Cut rising `steps` into reads, only at breaks."""
        blocks = np.searchsorted(self.breaks, steps, "right")
        edges = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(steps)]
        start = 0
        for edge, following in itertools.pairwise(edges[1:]):
            if following - start > self.steps:
                yield steps[start:edge]
                start = edge
        if len(steps):
            yield steps[start:]


def batchings(reader: Reader, together: bool = False) -> list[Batching]:
    """Group the features that share chunks which can only be decoded whole; or take them all `together`."""
    along = reader.features[0].along
    length = reader.sizes[along] if along else 1
    feature_bytes = math.prod(reader.sizes.values()) // length * reader.features[0].dtype.itemsize
    known: dict[object, Array] = {}
    breaks = [_breaks(feature, length, known) for feature in reader.features]
    groups = [list(range(len(reader.features)))]
    if not together:
        groups = []
        for sharing in _sharing_chunks(reader):
            longest = int(np.diff(np.flatnonzero(breaks[sharing[0]]), append=length).max())
            fits = groups and (len(groups[-1]) + len(sharing)) * feature_bytes * longest <= BATCH_BYTES
            if fits and np.array_equal(breaks[groups[-1][0]], breaks[sharing[0]]):
                groups[-1] += sharing
            else:
                groups.append(sharing)
    found = []
    for group in groups:
        shared = np.logical_and.reduce([breaks[column] for column in group])
        # Chunkings that never line up would make one read of everything.
        finest = max((breaks[column] for column in group), key=lambda own: -own.sum())
        shared = finest if shared.sum() * 4 < finest.sum() else shared
        step_bytes = feature_bytes * len(group)
        found.append(Batching(group, np.flatnonzero(shared), step_bytes, max(1, BATCH_BYTES // step_bytes)))
    return found


def batch_bytes(reader: Reader) -> int:
    """The memory that reading all features side by side takes, if no source chunk is decoded twice."""
    (batching,) = batchings(reader, together=True)
    along = reader.features[0].along
    return (
        int(np.diff(batching.breaks, append=reader.sizes[along] if along else 1).max()) * batching.step_bytes
    )


def narrowed(reader: Reader, columns: Sequence[int], steps: Array) -> Reader:
    """A reader of just these features and time steps, small enough to send to a worker."""
    features, along = [reader.features[column] for column in columns], reader.features[0].along
    if along is None:
        return replace(reader, features=tuple(features))
    time = reader.time and replace(reader.time, values=reader.time.values[steps])
    return Reader(
        reader.category, take_from(features, along, steps), {**reader.sizes, along: len(steps)}, time
    )


def in_stored_order(reader: Reader) -> Reader:
    """The same points, in the order in which the first stored feature has them."""
    dim = list(reader.sizes)[-1]
    runs = (run for feature in reader.features for run in feature.all_runs())
    first = next((run for run in runs if isinstance(run, Stored)), None)
    maps = [axis for axis in (first.axes if first else ()) if isinstance(axis, IndexMap) and axis.dim == dim]
    if len(maps) < 2:
        return reader
    order = np.lexsort([as_array(one.indices) for one in reversed(maps)])
    return replace(reader, features=take_from(reader.features, dim, order))


def _sharing_chunks(reader: Reader) -> list[list[int]]:
    first = {dim: range(1) for dim in reader.sizes}
    numbered = [replace(feature, name=str(column)) for column, feature in enumerate(reader.features)]
    group_of = {column: {column} for column in range(len(numbered))}
    for job in Schedule(replace(reader, features=tuple(numbered)).request(first)).jobs:
        if _is_decoded_whole(job.array):
            merged = set().union(*(group_of[int(feature.name)] for feature, _ in job.fields()))
            group_of.update(dict.fromkeys(merged, merged))
    return [list(group) for group in dict.fromkeys(tuple(sorted(group)) for group in group_of.values())]


def _is_decoded_whole(array: ChunkedArray) -> bool:
    """A chunk that fits one read is as well decoded whole; a larger one only if it must be."""
    return array.codec.granule is None or array.chunk_bytes <= BATCH_BYTES


def _breaks(feature: Feature, length: int, known: dict[object, Array]) -> Array:
    """For each time step, whether it shares no chunk with the one before."""
    if feature.along is None:
        return np.ones(length, bool)
    parts = []
    for run in feature.runs:
        if isinstance(run, Stored):
            maps = tuple(
                axis if isinstance(axis, IndexMap) and axis.dim == feature.along else None
                for axis in run.axes
            )
            if (run.source, maps) not in known:
                known[run.source, maps] = _stored_breaks(run, maps)
            parts.append(known[run.source, maps])
        else:
            inputs = [
                _breaks(one, run.length, known) for one in run.inputs.values() if isinstance(one, Feature)
            ]
            parts.append(np.logical_and.reduce([np.ones(run.length, bool), *inputs]))
    return np.concatenate(parts)


def _stored_breaks(run: Stored, maps: Sequence[IndexMap | None]) -> Array:
    series_axis = run.source.series_axis
    series = None if series_axis is None else maps[series_axis]
    numbers, files = np.arange(run.length), np.zeros(run.length, int)
    for file, part in enumerate(run.source.parts(series.indices if series else range(1))):
        where = np.arange(run.length) if part.where is None else part.where
        indices = {
            own: part.indices if axis == series_axis else as_array(compose(one.indices, where))
            for own, axis in enumerate(part.axes)
            if (one := maps[axis])
        }
        if indices and _is_decoded_whole(part.array):
            numbers[where], files[where] = part.array.address(indices)[0], file + 1
    return np.concatenate([[True], (np.diff(numbers) != 0) | (np.diff(files) != 0)])
