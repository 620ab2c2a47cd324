"""The chunk index: a list of all the chunks, and the slabs in them, that some features are read from."""

from collections.abc import Iterable

import numpy as np

from ..._core.arrays import Array, distinct
from ..._core.digests import mix
from ..._plan.chunking.absent_chunks import absence_is_fill
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import FieldIds, Stored
from ..._plan.used_runs import LeadingDims, UsedRun
from ..checksums import UNKNOWN
from .chunk import ABSENT, Chunk
from .slab_numbers import FieldSlabs, Member, SlabNumbering


class ChunkIndex:
    """Two tables in the order of serials: one with a row for each slab in use, and one for their chunks."""

    def __init__(self, runs: Iterable[UsedRun] = ()) -> None:
        self.numbering = SlabNumbering()
        self._serials = np.empty(0, np.int64)  # by slab
        self.slabs = np.empty(0, np.int64)  # by slab: its number in its chunk
        self.starts = np.zeros(1, np.int64)  # by chunk, and one more: the row of its first slab
        self.member_numbers = np.empty(0, np.int64)  # by chunk: its array's position in `numbering.members`
        self._numbers = np.empty(0, np.int64)  # by chunk: its number in that array
        self.add(runs)

    def __len__(self) -> int:
        """The number of chunks."""
        return len(self._numbers)

    def add(self, runs: Iterable[UsedRun]) -> None:
        """Add rows at the end for the slabs that `runs` use. All runs of a source must come in one call."""
        parts = [
            distinct(fields.serials)
            for used in runs
            for fields in self.numbering.of(used.run, used.leading, used.steps)
        ]
        if not parts:
            return
        self._serials = np.concatenate([self._serials, distinct(np.concatenate(parts))])
        members = self.numbering.members
        first_serials = np.array([member.first_serial for member in members])
        member_of_slab = np.searchsorted(first_serials, self._serials, "right") - 1
        slabs_per_chunk = np.array([member.array.slabs_per_chunk for member in members])[member_of_slab]
        numbers, self.slabs = np.divmod(self._serials - first_serials[member_of_slab], slabs_per_chunk)
        firsts = np.flatnonzero(np.diff(self._serials - self.slabs, prepend=-1))
        self.starts = np.append(firsts, len(self._serials))
        self.member_numbers, self._numbers = member_of_slab[firsts], numbers[firsts]

    def member(self, chunk_row: int) -> Member:
        return self.numbering.members[int(self.member_numbers[chunk_row])]

    def place(self, chunk_row: int) -> tuple[ChunkedArray, int]:
        """Return a chunk's array, and its number there."""
        return self.member(chunk_row).array, int(self._numbers[chunk_row])

    def key(self, chunk_row: int) -> int:
        """Return the key under which a `LedgerCheck` finds a chunk."""
        array, number = self.place(chunk_row)
        return array.chunk_key(array.chunk_indices(number))

    def chunk(self, chunk_row: int) -> Chunk:
        return Chunk(*self.place(chunk_row))

    def slab_rows(self, chunk_row: int) -> slice:
        return slice(int(self.starts[chunk_row]), int(self.starts[chunk_row + 1]))

    def slabs_of(self, chunk_row: int) -> list[int]:
        slabs: list[int] = self.slabs[self.slab_rows(chunk_row)].tolist()
        return slabs

    def rows_of(self, fields: FieldSlabs) -> Array:
        """Return the rows of the fields' slabs, shaped like their serials."""
        return np.searchsorted(self._serials, fields.serials)

    def chunk_rows(self, slab_rows: Array) -> Array:
        return np.searchsorted(self.starts, slab_rows, "right") - 1

    def by_slab(self, by_chunk: Array) -> Array:
        """Repeat each chunk's value for all its slabs."""
        return np.repeat(by_chunk, np.diff(self.starts))

    def field_ids(self, by_slab: Array, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds:
        """Make the ids of a run's fields from a hash of each slab, such as its checksum, or UNKNOWN."""
        ids, is_known = np.empty(0, np.uint64), np.ones(len(steps), bool)
        for fields in self.numbering.of(run, leading, steps):
            hashes = self._without_lost(by_slab, self.rows_of(fields), run)
            of_tiles = mix(hashes, np.arange(hashes.shape[-1])).sum(-1, dtype=np.uint64)
            if not ids.size:
                ids = np.empty(fields.shape, np.uint64)
            ids[fields.rows] = mix(fields.placement, of_tiles)
            is_known[fields.where[~hashes.reshape(len(hashes), -1).all(1)]] = False
        return FieldIds(ids, is_known)

    def _without_lost(self, by_slab: Array, rows: Array, run: Stored) -> Array:
        """Return the hashes in `rows`, with UNKNOWN for lost chunks.

        Otherwise cached moments of the fill value would stand in for the read that reports the loss.
        """
        hashes = by_slab[rows]
        if not run.fill_missing and (is_absent := hashes == np.uint64(ABSENT)).any():
            chunk_rows = self.chunk_rows(rows)
            lost = [row for row in np.unique(chunk_rows[is_absent]).tolist() if self.is_lost_if_absent(row)]
            hashes[np.isin(chunk_rows, lost)] = UNKNOWN
        return hashes

    def is_lost_if_absent(self, chunk_row: int) -> bool:
        """Tell whether the chunk's absence would mean lost data, and not a chunk of fill values."""
        array, number = self.place(chunk_row)
        return not absence_is_fill(array, array.chunk_indices(number), fill_missing=False)
