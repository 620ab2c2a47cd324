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

Where the files also tile other dimensions, such as lead times, those are dealt out together with time. A
*cell* is then one position along each of these dimensions.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, Indices, as_array, compose
from ..features import IndexMap, Selection, Stored
from .stored_arrays import ChunkedArray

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
    """The cells of a run that lie in one array of its source. Positions count only those cells."""

    array: ChunkedArray
    where: Array  # which of the time steps that were asked for
    places: Mapping[str, Array]  # the same for any other dimension that was dealt out
    _source_axes: tuple[int, ...]  # for each of the array's axes
    _run: Stored
    _in_member: Mapping[int, IndexMap | int]  # by the array's axis, what takes the place of the run's own

    def _indices(self, run: Stored) -> Iterator[tuple[int, IndexMap | int]]:
        for axis, source_axis in enumerate(self._source_axes):
            yield axis, self._in_member.get(axis, run.axes[source_axis])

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
    """Finds which array of its source holds each of some time steps of a stored run, and where in it."""

    def __init__(
        self, run: Stored, along: str | None, steps: Indices, selection: Selection | None = None
    ) -> None:
        """`steps` count from the start of the run. A run without time has just the step 0.

        `selection` narrows the other dimensions that are dealt out, which are otherwise whole.
        """
        self._run, series_axes = run, run.source.series_axes
        positions = {str(along): steps}
        for index in (run.axes[axis] for axis in series_axes):
            if isinstance(index, IndexMap) and index.dim not in positions:
                positions[index.dim] = (selection or {}).get(index.dim, range(len(index.indices)))
        #: The dimensions that are dealt out, with time first.
        self.dims = tuple(positions)
        #: For each cell, the number of the source's array that holds it.
        self.members: Array = np.zeros([len(wanted) for wanted in positions.values()], int)
        #: By the source's axis, each cell's index in its array. Axes that are the same for all are left out.
        self.indices: dict[int, Array] = {}
        for axis, index in enumerate(run.axes):
            if isinstance(index, IndexMap) and index.dim in positions:
                shape = [-1 if dim == index.dim else 1 for dim in self.dims]
                self.indices[axis] = as_array(compose(index.indices, positions[index.dim])).reshape(shape)
        if series_axes:
            wanted = [np.asarray(self.indices.get(axis, run.axes[axis])) for axis in series_axes]
            self.members[...], within = run.source.find(wanted)
            self.indices.update(zip(series_axes, within, strict=True))
            shape = list(self.members.shape)
            self.indices = {axis: np.broadcast_to(indices, shape) for axis, indices in self.indices.items()}

    def segments(self) -> Iterator[Segment]:
        members = self.members.ravel()
        if members.min() == members.max():
            yield self._segment([np.arange(length) for length in self.members.shape])
            return
        order = np.argsort(members, kind="stable")
        for numbers in np.split(order, np.flatnonzero(np.diff(members[order])) + 1):
            cells = np.unravel_index(numbers, self.members.shape)
            block = [np.unique(places) for places in cells]
            if math.prod(map(len, block)) == len(numbers):
                yield self._segment(block)
            else:
                # Another file has taken over some of this one's cells.
                yield from (self._segment(list(cell[:, None])) for cell in np.transpose(cells))

    def joined_segments(self) -> Iterator[tuple[Segment, list[ChunkedArray]]]:
        """Like `segments`, but each may span all arrays of one layout, and comes with that of each time step.

        So an archive with a file for each step is addressed all at once.
        """
        if len(self.dims) > 1 or not self._run.source.series_axes:
            yield from ((segment, [segment.array] * len(segment.where)) for segment in self.segments())
            return
        members = [self._run.source.member(number) for number in self.members.tolist()]
        by_layout: dict[Hashable, list[int]] = defaultdict(list)
        for step, (array, source_axes) in enumerate(members):
            by_layout[array.shape, array.chunks, array.order, source_axes].append(step)
        for steps in by_layout.values():
            yield self.in_a_row((np.array(steps),)), [members[step][0] for step in steps]

    def _segment(self, block: Sequence[Array]) -> Segment:
        """Make the segment of a block of cells in one array, given by their places along each of `dims`."""
        first = tuple(int(places[0]) for places in block)
        in_member: dict[int, IndexMap | int] = {}
        for axis, indices in self.indices.items():
            index = self._run.axes[axis]
            if isinstance(index, IndexMap):
                number = self.dims.index(index.dim)
                line: tuple[Any, ...] = (*first[:number], block[number], *first[number + 1 :])
                in_member[axis] = IndexMap(index.dim, indices[line])
            else:
                in_member[axis] = int(indices[first])
        places = dict(zip(self.dims[1:], block[1:], strict=True))
        return self._in_array(int(self.members[first]), block[0], places, in_member)

    def in_a_row(self, cells: tuple[Array, ...]) -> Segment:
        """Make one segment of any cells, lined up as if they were time steps.

        Their arrays must be laid out like that of the first.
        """
        in_member = {axis: IndexMap(self.dims[0], indices[cells]) for axis, indices in self.indices.items()}
        return self._in_array(int(self.members[cells][0]), cells[0], {}, in_member)

    def _in_array(
        self, member: int, where: Array, places: Mapping[str, Array], indices: Mapping[int, IndexMap | int]
    ) -> Segment:
        """Make a segment from `indices` by the source's axis. Several of the array's axes may share one."""
        array, source_axes = self._run.source.member(member)
        in_member: dict[int, IndexMap | int] = {}
        for source_axis, index in indices.items():
            axes = [axis for axis, other in enumerate(source_axes) if other == source_axis]
            parts = _unravelled(index, [array.shape[axis] for axis in axes])
            in_member.update(zip(axes, parts, strict=True))
        return Segment(array, where, places, source_axes, self._run, in_member)


def _unravelled(index: IndexMap | int, shape: Sequence[int]) -> list[IndexMap | int]:
    """Split an index that counts through all combinations of some axes into one for each."""
    if len(shape) < 2:
        return [index] * len(shape)
    if isinstance(index, int):
        return [int(part) for part in np.unravel_index(index, shape)]
    return [IndexMap(index.dim, part) for part in np.unravel_index(as_array(index.indices), shape)]
