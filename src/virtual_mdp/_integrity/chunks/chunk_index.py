"""A list of all the chunks, and the pieces of them, that some features are read from."""

from collections.abc import Iterable

import numpy as np

from ..._core.arrays import Array, distinct
from ..._core.digests import mix
from ..._plan.chunking.absent_chunks import absence_is_fill
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import FieldIds, Stored
from ..._plan.used_runs import LeadingDims, UsedRun
from .chunk import ABSENT, Chunk
from .slab_numbers import FieldSlabs, Member, SlabNumbering


class ChunkIndex:
    """The pieces that some runs use, each once, and their chunks. Both are listed in the order of units."""

    def __init__(self) -> None:
        self.footprints = SlabNumbering()
        self.units = np.empty(0, np.int64)
        self.slabs = np.empty(0, np.int64)
        self.first_units = np.empty(0, np.int64)  # by member
        self.starts = np.zeros(1, np.int64)  # by chunk, and one more: the row of its first piece
        self._members = np.empty(0, np.int64)  # by chunk
        self._numbers = np.empty(0, np.int64)

    def __len__(self) -> int:
        """The number of chunks."""
        return len(self._numbers)

    def add(self, runs: Iterable[UsedRun]) -> None:
        """The runs of one source must all come in the same call."""
        parts = [
            distinct(footprint.units)
            for used in runs
            for footprint in self.footprints.of(used.run, used.leading, used.steps)
        ]
        if not parts:
            return
        self.units = np.concatenate([self.units, distinct(np.concatenate(parts))])
        members = self.footprints.members
        self.first_units = first_units = np.array([member.first_unit for member in members])
        member_of_slab = np.searchsorted(first_units, self.units, "right") - 1
        slabs_per_chunk = np.array([member.array.slabs_per_chunk for member in members])[member_of_slab]
        numbers, self.slabs = np.divmod(self.units - first_units[member_of_slab], slabs_per_chunk)
        firsts = np.flatnonzero(np.diff(self.units - self.slabs, prepend=-1))
        self.starts = np.append(firsts, len(self.units))
        self._members, self._numbers = member_of_slab[firsts], numbers[firsts]

    def member(self, chunk_row: int) -> Member:
        return self.footprints.members[int(self._members[chunk_row])]

    def place(self, chunk_row: int) -> tuple[ChunkedArray, int]:
        return self.member(chunk_row).array, self.number(chunk_row)

    def number(self, chunk_row: int) -> int:
        """The chunk's number in its array."""
        return int(self._numbers[chunk_row])

    def chunk(self, chunk_row: int) -> Chunk:
        return Chunk(*self.place(chunk_row))

    def slab_rows(self, chunk_row: int) -> slice:
        return slice(int(self.starts[chunk_row]), int(self.starts[chunk_row + 1]))

    def slabs_of(self, chunk_row: int) -> list[int]:
        slabs: list[int] = self.slabs[self.slab_rows(chunk_row)].tolist()
        return slabs

    def rows_of(self, footprint: FieldSlabs) -> Array:
        """The rows of a footprint's pieces."""
        return np.searchsorted(self.units, footprint.units)

    def chunk_rows(self, slab_rows: Array) -> Array:
        return np.searchsorted(self.starts, slab_rows, "right") - 1

    def by_slab(self, by_chunk: Array) -> Array:
        return np.repeat(by_chunk, np.diff(self.starts))

    def field_ids(self, by_slab: Array, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds:
        """Give each field a number that follows from those of its pieces, where 0 stands for unknown."""
        ids, is_known = np.empty(0, np.uint64), np.ones(len(steps), bool)
        for footprint in self.footprints.of(run, leading, steps):
            numbers = self._without_lost(by_slab, self.rows_of(footprint), run)
            of_tiles = mix(numbers, np.arange(numbers.shape[-1])).sum(-1, dtype=np.uint64)
            if not ids.size:
                ids = np.empty(footprint.shape, np.uint64)
            ids[footprint.rows] = mix(footprint.placement, of_tiles)
            is_known[footprint.where[~numbers.reshape(len(numbers), -1).all(1)]] = False
        return FieldIds(ids, is_known)

    def _without_lost(self, by_slab: Array, rows: Array, run: Stored) -> Array:
        """A lost piece is unknown, so that no cached measurement of its fill value stands in for a read."""
        numbers = by_slab[rows]
        if not run.fill_missing and (is_absent := numbers == np.uint64(ABSENT)).any():
            chunk_rows = self.chunk_rows(rows)
            lost = [row for row in np.unique(chunk_rows[is_absent]).tolist() if self.is_lost_if_absent(row)]
            numbers[np.isin(chunk_rows, lost)] = 0
        return numbers

    def is_lost_if_absent(self, chunk_row: int) -> bool:
        array, number = self.place(chunk_row)
        return not absence_is_fill(array, array.chunk_indices(number), fill_missing=False)
