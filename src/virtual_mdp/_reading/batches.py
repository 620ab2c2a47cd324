"""Cutting a pass over the data into reads that follow the chunks, so that each is decoded once."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.arrays import Array, as_array
from .._plan.features import IndexMap, stored_runs
from .._plan.runs.cutting import cut_features
from .breaks import breaks_by_feature, is_decoded_whole, shared_breaks
from .reader import Reader
from .schedule import Schedule

BATCH_BYTES = 32 * 2**20
# Above this, a source chunk is rather decoded twice than all of its steps held at once.
MOST_BATCH_BYTES = 2**30


@dataclass(frozen=True)
class Batching:
    """Some features that are read side by side, and where their reads are best cut in time."""

    columns: list[int]
    breaks: Array  # positions in time at which a read may start at no extra cost
    step_bytes: int
    steps: int  # how many fit the budget for one read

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
    field_bytes = _values_in_a_step(reader) * reader.features[0].dtype.itemsize
    breaks = breaks_by_feature(reader)
    groups = [list(range(len(breaks)))] if together else _groups_that_fit(reader, breaks, field_bytes)
    return [_batching(columns, [breaks[column] for column in columns], field_bytes) for columns in groups]


def _time_steps(reader: Reader) -> int:
    along = reader.features[0].along
    return reader.sizes[along] if along else 1


def _values_in_a_step(reader: Reader) -> int:
    """Count one feature's values in a time step, or its input's if that has more, as before `coarsen`."""
    along, counts = reader.features[0].along, [math.prod(reader.sizes.values()) // _time_steps(reader)]
    for run in stored_runs(reader.features):
        sizes = {index.dim: len(index.indices) for index in run.axes if isinstance(index, IndexMap)}
        counts.append(math.prod(size for dim, size in sizes.items() if dim != along))
    return max(counts)


def _groups_that_fit(reader: Reader, breaks: Sequence[Array], field_bytes: int) -> list[list[int]]:
    """Join the features that share chunks into larger groups, as long as they break alike and fit a read."""
    groups: list[list[int]] = []
    for sharing in _sharing_chunks(reader):
        is_break = breaks[sharing[0]]
        longest = int(np.diff(np.flatnonzero(is_break), append=len(is_break)).max())
        fits = groups and (len(groups[-1]) + len(sharing)) * field_bytes * longest <= BATCH_BYTES
        if fits and np.array_equal(breaks[groups[-1][0]], is_break):
            groups[-1] += sharing
        else:
            groups.append(sharing)
    return groups


def _batching(columns: list[int], breaks: Sequence[Array], field_bytes: int) -> Batching:
    step_bytes = field_bytes * len(columns)
    return Batching(columns, shared_breaks(breaks), step_bytes, max(1, BATCH_BYTES // step_bytes))


def batch_bytes(reader: Reader) -> int:
    """Return the memory that reading all features side by side takes, if no chunk is decoded twice."""
    (batching,) = batchings(reader, together=True)
    return int(np.diff(batching.breaks, append=_time_steps(reader)).max()) * batching.step_bytes


def narrowed(reader: Reader, columns: Sequence[int], steps: Array) -> Reader:
    """Return a reader of just these features and time steps, which is small enough to send to a worker."""
    features, along = [reader.features[column] for column in columns], reader.features[0].along
    if along is None:
        return replace(reader, features=tuple(features))
    time = reader.time and replace(reader.time, values=reader.time.values[steps])
    sizes = {**reader.sizes, along: len(steps)}
    return Reader(reader.category, cut_features(features, along, steps), sizes, time)


def in_stored_order(reader: Reader) -> Reader:
    """Return a reader of the same points, in the order in which the first stored run has them."""
    dim, size = list(reader.sizes.items())[-1]
    first = next(stored_runs(reader.features), None)
    indices = first.axes if first else ()
    maps = [index for index in indices if isinstance(index, IndexMap) and index.dim == dim]
    # A run that mixes points may have operands on another grid.
    if len(maps) < 2 or len(maps[0].indices) != size:
        return reader
    order = np.lexsort([as_array(index_map.indices) for index_map in reversed(maps)])
    return replace(reader, features=cut_features(reader.features, dim, order))


def _sharing_chunks(reader: Reader) -> list[list[int]]:
    """Group the columns that lie in the same chunks, as the first point of the first field shows."""
    first_point = {dim: range(1) for dim in reader.sizes}
    numbered = [replace(feature, name=str(column)) for column, feature in enumerate(reader.features)]
    group_of = {column: {column} for column in range(len(numbered))}
    for job in Schedule(replace(reader, features=tuple(numbered)).request(first_point)).jobs:
        if is_decoded_whole(job.array):
            merged = set().union(*(group_of[int(feature.name)] for feature, _ in job.fields()))
            group_of.update(dict.fromkeys(merged, merged))
    return [list(group) for group in dict.fromkeys(tuple(sorted(group)) for group in group_of.values())]
