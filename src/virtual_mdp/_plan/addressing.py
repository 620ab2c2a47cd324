"""From a stored run's positions to the chunks that hold them. Nothing else makes that step.

An *address* is a chunk's number in its array, and an element's offset in that chunk once it is decoded.
Both are sums of one term per axis, so each dimension of the Plan can be addressed by itself:

    address(time step, point) = fixed_address + addresses("time") + addresses("grid_index")

A source may be a series of arrays, such as one per file. So time steps are first dealt out to *segments*:

    steps asked for      0   1   2   3
    series axis          4   5   6   7      the run's map, over all the files
    member               1   1   2   2      source.find
    index in it          1   2   0   1
                        '-----' '-----'
                        segment segment
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Indices, as_array, compose
from .features import IndexMap
from .stored_arrays import ChunkedArray
from .stored_run import Stored

#: The axes of an array that follow one dimension of the Plan, each with its map.
AxisMaps = tuple[tuple[int, IndexMap], ...]


class Addresses(NamedTuple):
    """What each of some positions adds to a chunk's number, and to the offset within that chunk."""

    chunks: Array
    offsets: Array


def addresses(array: ChunkedArray, maps: AxisMaps, positions: Indices) -> Addresses:
    chunks, offsets = np.zeros((2, len(positions)), np.int64)
    for axis, index_map in maps:
        chunk_term, offset_term = array.address(axis, as_array(compose(index_map.indices, positions)))
        chunks += chunk_term
        offsets += offset_term
    return Addresses(chunks, offsets)


@dataclass(frozen=True)
class Segment:
    """Those of some time steps of a run that lie in one array. Along time, its positions count just those."""

    array: ChunkedArray
    where: Array  # which of the time steps that were asked for
    _source_axes: tuple[int, ...]  # for each of the array's axes
    _run: Stored
    _in_member: Mapping[int, IndexMap | int]  # by the source's axis, what takes the place of the run's own

    def _indices(self, run: Stored) -> Iterator[tuple[int, IndexMap | int]]:
        return enumerate(self._in_member.get(axis, run.axes[axis]) for axis in self._source_axes)

    def maps(self, dim: str) -> AxisMaps:
        indices = self._indices(self._run)
        return tuple(
            (axis, index) for axis, index in indices if isinstance(index, IndexMap) and index.dim == dim
        )

    def addresses(self, dim: str, positions: Indices) -> Addresses:
        return addresses(self.array, self.maps(dim), positions)

    def fixed_indices(self, run: Stored | None = None) -> dict[int, int]:
        """Return the indices that pick the feature, by axis. `run` may be any with the same shared axes."""
        return {axis: index for axis, index in self._indices(run or self._run) if isinstance(index, int)}

    def fixed_address(self, run: Stored | None = None) -> tuple[int, int]:
        terms = [self.array.address(axis, index) for axis, index in self.fixed_indices(run).items()]
        return sum(chunk for chunk, _ in terms), sum(offset for _, offset in terms)


class Placement:
    """Where some time steps of a stored run lie. Any number of its source's axes may follow time."""

    def __init__(self, run: Stored, along: str | None, steps: Indices) -> None:
        """`steps` count from the start of the run. A run without time has just the step 0."""
        self._run, self._along = run, str(along)
        self._by_step = {
            axis: as_array(compose(index.indices, steps))
            for axis, index in enumerate(run.axes)
            if isinstance(index, IndexMap) and index.dim == along
        }
        self._fixed: dict[int, int] = {}
        #: For each step, the number of the source's array that holds it.
        self.members: Array = np.zeros(len(steps), int)
        series_axis = run.source.series_axis
        if series_axis is None:
            return
        if isinstance(index := run.axes[series_axis], int):
            members, within = run.source.find(np.array([index]))
            self.members[:], self._fixed[series_axis] = members, int(within[0])
        else:
            self.members, self._by_step[series_axis] = run.source.find(self._by_step[series_axis])

    def segments(self) -> Iterator[Segment]:
        members = self.members
        if members.min() == members.max():
            yield self.segment(np.arange(len(members)))
            return
        order = np.argsort(members, kind="stable")
        yield from map(self.segment, np.split(order, np.flatnonzero(np.diff(members[order])) + 1))

    def segment(self, where: Array) -> Segment:
        """Its array is that of the first step. Any others must lie in arrays that are laid out alike."""
        array, source_axes = self._run.source.member(int(self.members[where[0]]))
        along_time = {axis: IndexMap(self._along, indices[where]) for axis, indices in self._by_step.items()}
        return Segment(array, where, source_axes, self._run, {**along_time, **self._fixed})
