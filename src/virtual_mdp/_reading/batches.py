"""Cutting a pass over the data into reads that follow the chunks: by features, by members and in time."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._plan.features import Feature, IndexMap, Stored, stored_runs
from .breaks import breaks_by_feature, fine_breaks, shared_breaks
from .reader import Reader
from .shared_chunks import Footprint, footprint_of, is_tangled, joined

BATCH_BYTES = 32 * 2**20
#: What lies between two breaks is read at once up to this size, and otherwise in pieces.
MOST_BATCH_BYTES = 2**30
MEMBERS = "ensemble_member"

#: Takes a reader's number and a column. Features for which it gives the same are always read together.
Bond = Callable[[int, int], Hashable]


@dataclass(frozen=True)
class Batching:
    """Some features that are read side by side, and where their reads are best cut."""

    readers: dict[int, Reader]  # of just these features, by the number of the reader that they come from
    columns: dict[int, list[int]]  # their positions in that
    breaks: Array  # positions in time at which a read is best started
    is_break: Array  # by time step: whether it is a break of every one of the features
    step_bytes: int  # of the values and their operands
    #: Whether reads that start at breaks may still need the same chunks.
    is_tangled: bool
    members: range | None = None  # None stands for all

    @property
    def stretch_bytes(self) -> int:
        """The memory that reading from one break to the next takes at most."""
        return int(np.diff(self.breaks, append=len(self.is_break)).max()) * self.step_bytes

    @property
    def read_bytes(self) -> int:
        """The memory that one read takes at most."""
        return min(self.stretch_bytes, max(MOST_BATCH_BYTES, self.step_bytes))

    def batches(self, steps: Array) -> list[Array]:
        """Cut rising `steps` at breaks, into batches that are no larger than they have to be."""
        blocks = np.searchsorted(self.breaks, steps, "right")
        edges = [0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(steps)]
        return np.split(steps, _packed(edges, BATCH_BYTES // self.step_bytes)[1:]) if len(steps) else []

    def read_starts(self, batch: Array) -> Array:
        """Return the time steps at which the reads of a batch start. Only a very large one has several."""
        return batch[:: math.ceil(len(batch) / math.ceil(len(batch) * self.step_bytes / MOST_BATCH_BYTES))]

    def by_members(self, unit: int) -> Iterator["Batching"]:
        """Split it along the members, at multiples of `unit`, if it is too large and their chunks allow."""
        sizes = {reader.sizes[MEMBERS] if has_members(reader) else 0 for reader in self.readers.values()}
        if self.stretch_bytes <= MOST_BATCH_BYTES or len(sizes) > 1 or not (size := sizes.pop()):
            yield self
            return
        of_readers = (fine_breaks(reader, MEMBERS).tolist() for reader in self.readers.values())
        edges = [*sorted(set(range(0, size, unit)).intersection(*of_readers)), size]
        starts = _packed(edges, MOST_BATCH_BYTES * size // self.stretch_bytes)
        for start, stop in itertools.pairwise([*starts, size]):
            step_bytes = math.ceil(self.step_bytes * (stop - start) / size)
            yield replace(self, members=range(start, stop), step_bytes=step_bytes)


def has_members(reader: Reader) -> bool:
    return MEMBERS in list(reader.sizes)[:-1]


def _packed(edges: Sequence[int], most: int) -> list[int]:
    """Choose starts among `edges`, whose last is the end, that are at most `most` apart where they can be."""
    starts = [edges[0]]
    for edge, following in itertools.pairwise(edges[1:]):
        if following - starts[-1] > most:
            starts.append(edge)
    return starts


class _Column(NamedTuple):
    number: int  # of its reader
    column: int
    is_break: Array
    step_bytes: int
    footprint: Footprint
    bond: Hashable


def batchings(readers: Sequence[Reader], bond: Bond | None = None, together: bool = False) -> list[Batching]:
    """Group the features of readers with the same time steps, so that no two groups share a chunk.

    With `together`, all of them make one group if that fits in memory.
    """
    columns = [
        _Column(
            number,
            column,
            is_break,
            _step_bytes(reader, feature),
            footprint_of(feature),
            bond(number, column) if bond else (number, column),
        )
        for number, reader in enumerate(readers)
        for column, (feature, is_break) in enumerate(
            zip(reader.features, breaks_by_feature(reader), strict=True)
        )
    ]
    groups: list[list[_Column]] = []
    for loose in [columns] if together else _joined(columns, lambda footprint: footprint.loose):
        # Chunks that can be decoded in parts are rather read feature by feature than in pieces of time.
        fits = _batching(readers, loose).stretch_bytes <= MOST_BATCH_BYTES
        groups += [loose] if fits else _joined(loose, lambda footprint: footprint.tight)
    return [_batching(readers, group) for group in _merged(readers, groups)]


def _joined(
    columns: list[_Column], keys_of: Callable[[Footprint], frozenset[Hashable]]
) -> list[list[_Column]]:
    keys = [[("bond", each.bond), *keys_of(each.footprint)] for each in columns]
    return [[columns[position] for position in positions] for positions in joined(keys)]


def _batching(readers: Sequence[Reader], group: Sequence[_Column]) -> Batching:
    by_reader = {number: list(own) for number, own in itertools.groupby(group, lambda each: each.number)}
    columns = {number: [each.column for each in own] for number, own in by_reader.items()}
    breaks = [each.is_break for each in group]
    return Batching(
        {number: readers[number].narrowed(columns=own) for number, own in columns.items()},
        columns,
        shared_breaks(breaks),
        np.logical_and.reduce(breaks),
        sum(each.step_bytes for each in group),
        is_tangled([each.footprint for each in own] for own in by_reader.values()),
    )


def _merged(readers: Sequence[Reader], groups: Sequence[list[_Column]]) -> list[list[_Column]]:
    """Join neighbouring groups, as long as they break alike and fit a batch."""
    merged: list[list[_Column]] = []
    likeness_before, room = None, 0
    for group in groups:
        batching = _batching(readers, group)
        likeness = list(batching.readers), batching.is_tangled, batching.is_break.tobytes()
        if likeness != likeness_before or batching.stretch_bytes > room:
            merged.append([])
            likeness_before, room = likeness, BATCH_BYTES
        merged[-1] += group
        room -= batching.stretch_bytes
    return [sorted(group, key=lambda each: (each.number, each.column)) for group in merged]


def _step_bytes(reader: Reader, feature: Feature) -> int:
    """Return the bytes of a feature in a time step, with those of the stored fields that it is made from."""
    values = float(math.prod(size for dim, size in reader.sizes.items() if dim != feature.along))
    operands = (operand for run in feature.runs for operand in run.operands.values())
    values += sum(map(_values_in, stored_runs(operands))) / feature.length
    return max(1, math.ceil(values)) * feature.dtype.itemsize


def _values_in(run: Stored) -> int:
    return math.prod(
        {index.dim: len(index.indices) for index in run.axes if isinstance(index, IndexMap)}.values()
    )


def fits_side_by_side(reader: Reader) -> bool:
    """Tell whether all features can be read at once from each break to the next."""
    longest = np.diff(shared_breaks(breaks_by_feature(reader)), append=reader.features[0].length).max()
    return bool(
        longest * sum(_step_bytes(reader, feature) for feature in reader.features) <= MOST_BATCH_BYTES
    )
