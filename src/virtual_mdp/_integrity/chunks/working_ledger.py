"""The ledger that is being made: each chunk's present stamp, and its checksums as they become known.

A checksum is taken from an earlier ledger or from the cache, if the chunk still has the stamp that it had
then. The others come from the pass that measures or copies the data, so that each chunk is read only once.
Any that are left come from a pass of their own, which decodes nothing.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ..._codecs.codec import Fetched
from ..._core.arrays import Array, as_array, spans_spelled_out
from ..._core.digests import digest, mix
from ..._core.errors import ChangedError, DataError, StaleBuildError
from ..._core.tasks import Runner
from ..._core.waiting import Once
from ..._plan.chunking.stored_arrays import ChunkedArray, Source
from ..._plan.features import Feature, FieldIds, Stored
from ..._plan.used_runs import LeadingDims, used_runs
from ..._storage.disk.cache import Cache
from ..._storage.disk.cache_tables import Table, positions_in
from ..._storage.disk.npz import write_npz
from ..checksums import UNKNOWN
from ..ledger import Ledger, LedgerCheck, ledger_key
from ..stamps import Stamp, settle
from .chunk import ABSENT, Chunk, ChunkChecksums
from .chunk_index import ChunkIndex
from .chunk_stamps import looking_at_chunks
from .ledger_checks import source_names
from .remote_chunks import Wanted, fetched_ahead

_BY_CHUNK = np.dtype(
    [
        *((name, "<u8") for name in ("key", "address", "without_ctime", "with_ctime", "stamp_hash")),
        *((name, "<i8") for name in ("size", "filled_steps")),
        ("is_absent", "?"),
    ]
)
_TASK_BYTES, _TASK_CHUNKS = 2**29, 2048
_FIRST_SAMPLE = 16

_ChunkSlabs = tuple[ChunkedArray, int, list[int]]  # an array, a chunk's number, and some of its slabs


class WorkingLedger:
    """A build writes it as its ledger. `audit` and studies make one just for its field ids."""

    def __init__(self, cache: Cache, runner: Runner, earlier: Ledger | None = None) -> None:
        """`earlier` is the ledger of the build that this one is to replace."""
        self.cache, self.runner = cache, runner
        self._index, self._earlier = ChunkIndex(), earlier
        self._source_names: dict[Source, str] = {}
        # These have the rows of the index.
        self._chunks = np.empty(0, _BY_CHUNK)
        self._checksums = np.empty(0, np.uint64)  # by slab
        self._values = np.empty(0, np.uint64)  # by slab, in chunks that have room for more time steps

    def add(self, features: Sequence[Feature], names: Mapping[Source, str] | None = None) -> None:
        """Take the stamps of all the chunks behind `features`, and look up the checksums known under them.

        None of their sources may have been added before. `names` are by default the `source_names`.
        """
        runs, first_chunk, first_slab = list(used_runs(features)), len(self._index), len(self._checksums)
        self._source_names.update(source_names(features) if names is None else names)
        self._index.add(runs)
        rows, unsettled = range(first_chunk, len(self._index)), list[Stamp]()
        stamped = looking_at_chunks(lambda row: self._stamp(row, unsettled), self._index, rows)
        self._chunks = np.concatenate([self._chunks, np.fromiter(stamped, _BY_CHUNK)])
        settle(unsettled)
        self.__dict__.pop("_rows_by_address", None)

        is_absent = self._index.by_slab(self._chunks["is_absent"])[first_slab:]
        self._checksums = np.concatenate([self._checksums, np.where(is_absent, np.uint64(ABSENT), UNKNOWN)])
        self._values = np.concatenate([self._values, np.zeros(len(is_absent), np.uint64)])
        of_bases = (check.ledger for used in runs for check in used.run.ledger_checks)
        ledgers = filter(None, dict.fromkeys([self._earlier, *of_bases])) if self.cache.is_trusted else ()
        self._recall(list(ledgers), first_slab)

    def _stamp(self, row: int, unsettled: list[Stamp]) -> tuple[int, ...]:
        """Return a chunk's row of `_BY_CHUNK`. If its file was written just now, add to `unsettled`."""
        array, number = self._index.place(row)
        filled_steps, source = array.filled_steps(number), self._source_names[self._index.member(row).source]
        try:
            chunk = Chunk(array, number)
            stamp_hash, stamp, size, is_absent = chunk.stamp()
        except DataError:
            # The read that follows fails too, and can name the feature and the time.
            indices = array.chunk_indices(number)
            key, address = ledger_key(source, array.chunk_key(indices)), array.chunk_address(indices)
            return key, address, UNKNOWN, UNKNOWN, UNKNOWN, 0, filled_steps, False
        if stamp and stamp.seconds_to_settle:
            unsettled.append(stamp)
        hashes = stamp_hash.without_ctime, stamp_hash.with_ctime, stamp_hash.to_record
        key = ledger_key(source, array.chunk_key(chunk.indices))
        return key, chunk.address, *hashes, size, filled_steps, is_absent

    # Looking up the checksums that were taken before

    def _recall(self, ledgers: Sequence[Ledger], first_slab: int) -> None:
        """Take over the checksums that ledgers and the cache have under the chunks' present stamps.

        They disagree once a forced build has met other bytes under an old stamp. Such a slab is read again.
        """
        has_stamp = self._index.by_slab(self._chunks["stamp_hash"]) != UNKNOWN
        rows = first_slab + np.flatnonzero(((self._checksums == UNKNOWN) & has_stamp)[first_slab:])
        if not len(rows):
            return
        is_disputed = np.zeros(len(self._checksums), bool)
        in_ledgers = (record for ledger in ledgers for record in self._in_ledger(ledger, rows))
        for known_rows, checksums in itertools.chain(in_ledgers, self._in_cache(rows)):
            before = self._checksums[known_rows]
            is_disputed[known_rows] |= (before != UNKNOWN) & (before != checksums)
            self._checksums[known_rows] = checksums
        self._checksums[is_disputed] = UNKNOWN

    def _in_ledger(self, ledger: Ledger, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield those of the slabs' rows that a ledger has, with their checksums. A damaged one has none."""
        try:
            columns = ledger.columns
        except StaleBuildError:
            return
        for positions in positions_in(_slab_ids(columns, "seals"), self._ids_under_either_hash(rows)):
            yield rows[positions >= 0], columns["checksums"][positions[positions >= 0]]

    def _in_cache(self, slab_rows: Array) -> Iterator[tuple[Array, Array]]:
        for table, rows in self._by_table(slab_rows):
            for checksums, is_found in zip(*table.find(self._ids_under_either_hash(rows)), strict=True):
                yield rows[is_found], checksums[is_found, 0]

    def _stamped_ids(self, slab_rows: Array, column: str) -> Array:
        """Return the ids under which checksums are kept: a hash of the chunk's stamp hash and the slab."""
        return mix(self._chunks[column][self._index.chunk_rows(slab_rows)], self._index.slabs[slab_rows])

    def _ids_under_either_hash(self, slab_rows: Array) -> Array:
        return np.stack([self._stamped_ids(slab_rows, column) for column in ("without_ctime", "with_ctime")])

    def _by_table(self, slab_rows: Array) -> Iterator[tuple[Table, Array]]:
        """Split the rows among the cache's tables. With one per variable, no look-up loads unrelated data."""
        members = self._index.numbering.members
        names = list(dict.fromkeys(source.variable_name for source in self._source_names))
        numbers = {source: names.index(source.variable_name) for source in self._source_names}
        member_numbers = self._index.member_numbers[self._index.chunk_rows(slab_rows)]
        used, inverse = np.unique(member_numbers, return_inverse=True)
        table_numbers = np.array([numbers[members[each].source] for each in used.tolist()], int)[inverse]
        for number in np.unique(table_numbers).tolist():
            table = Table(self.cache, f"checksums/{digest(names[number])}", "<u8", 1)
            yield table, slab_rows[table_numbers == number]

    # Taking checksums

    @cached_property
    def _rows_by_address(self) -> dict[int, list[int]]:
        """The rows of each chunk. It has several if several inputs read it."""
        rows = defaultdict(list)
        for row, address in enumerate(self._chunks["address"].tolist()):
            rows[address].append(row)
        return rows

    def record(self, checksums_read: Iterable[ChunkChecksums]) -> None:
        """Take in the checksums from a read, and cache them. Raise if a stamp or a known checksum differs."""
        learnt = [
            slab_row
            for read in checksums_read
            for chunk_row in self._rows_by_address[read.address]
            for slab_row in self._take_in(read, chunk_row)
        ]
        for table, rows in self._by_table(np.array(learnt, int)):
            table.add(self._stamped_ids(rows, "stamp_hash"), self._checksums[rows])

    def _take_in(self, read: ChunkChecksums, chunk_row: int) -> list[int]:
        """Record one chunk's checksums. Return the rows of those that are new and can be cached."""
        stamp_hash = int(self._chunks["stamp_hash"][chunk_row])
        # On S3, a file that is deleted and put back has its old stamp.
        was_gone = ABSENT in read.checksums and not self._chunks["is_absent"][chunk_row]
        if stamp_hash != UNKNOWN and (was_gone or not self._still_has(stamp_hash, read, chunk_row)):
            raise ChangedError(
                f"{read.name} changed during the build.", "Build again once it is fully written."
            )
        seen, learnt = dict(zip(read.slabs, read.checksums, strict=True)), []
        # Another input may read the same chunk with another axis for its time.
        has_same_steps = read.filled_steps == self._chunks["filled_steps"][chunk_row]
        values = dict(zip(read.slabs, read.values, strict=True)) if read.values and has_same_steps else {}
        first_row = int(self._index.starts[chunk_row])
        for slab_row, slab in enumerate(self._index.slabs_of(chunk_row), first_row):
            known = int(self._checksums[slab_row])
            if slab in values:
                self._values[slab_row] = values[slab]
            if slab not in seen or seen[slab] == known:
                continue
            if known != UNKNOWN:
                raise ChangedError(
                    f"{read.name} has other bytes than before, under the same size and mtime: it "
                    "is damaged, or its mtime was put back.",
                    "Restore it or, to take it as it is, run `vmdp build` with --force.",
                )
            self._checksums[slab_row] = seen[slab]
            learnt.append(slab_row)
        return [] if stamp_hash == UNKNOWN else learnt

    def _still_has(self, stamp_hash: int, read: ChunkChecksums, chunk_row: int) -> bool:
        if read.stamp_hash.matches(stamp_hash):
            return True
        # A server may describe a file in another way along with its bytes than when it is asked about it.
        chunk = self._index.chunk(chunk_row)
        return chunk.is_remote and chunk.stamp(after_reading=True).stamp_hash.matches(stamp_hash)

    def complete(self, features: Sequence[Feature] | None = None, steps: Array | None = None) -> None:
        """Take the checksums that are still unknown: by default all, else those behind some fields."""
        if features is None:
            self._take_checksums(self._chunks_lacking(np.arange(len(self._checksums))))
        else:
            self._take_checksums(self._lacking_behind(features, steps))

    def may_be_unchanged(self, feature: Feature, steps: Array) -> bool:
        """Tell whether a chunk of these fields has a new stamp, but was full in the earlier ledger."""
        try:
            columns = self._earlier.columns if self._earlier else None
        except StaleBuildError:
            return False
        keys = self._chunks["key"][self._lacking_behind([feature], steps)]
        return columns is not None and bool(
            np.isin(keys, columns["keys"][columns["filled_steps"] == 0]).any()
        )

    def _lacking_behind(self, features: Sequence[Feature], steps: Array | None) -> Array:
        """Return the rows of the chunks behind some fields that still lack a checksum."""
        rows = [np.empty(0, int)]
        for used in used_runs(features):
            wanted = used.steps
            if steps is not None and used.feature.along:
                wanted = np.unique(as_array(used.links.used)[np.isin(used.links.users, steps)])
            if len(wanted):
                for fields in self._index.numbering.of(used.run, used.leading, wanted):
                    rows.append(self._chunks_lacking(self._index.rows_of(fields)))
        return np.unique(np.concatenate(rows))

    def _chunks_lacking(self, slab_rows: Array) -> Array:
        """Return the rows of the chunks in which one of these slabs has no checksum yet."""
        return np.unique(self._index.chunk_rows(slab_rows[self._checksums[slab_rows] == UNKNOWN]))

    def _take_checksums(self, chunk_rows: Array) -> None:
        if not len(chunk_rows):
            return
        by_bytes = np.cumsum(self._chunks["size"][chunk_rows]) // _TASK_BYTES
        longest = min(_TASK_CHUNKS, -(-len(chunk_rows) // self.runner.workers))
        edges = np.flatnonzero(np.diff(by_bytes + np.arange(len(chunk_rows)) // longest)) + 1
        tasks = (
            [(*self._index.place(row), self._index.slabs_of(row)) for row in rows.tolist()]
            for rows in np.split(chunk_rows, edges)
        )
        for _, checksums_read in self.runner.run(
            _checksums_of_all, tasks, title="Checksums", total=len(chunk_rows), unit="chunks", weight=len
        ):
            self.record(checksums_read)

    def _fetch_and_record(self, chunk_row: int) -> tuple[Chunk, Fetched | None, list[int]]:
        """Return a chunk, the bytes of its slabs that are in use, and those slabs."""
        chunk, slabs = self._index.chunk(chunk_row), self._index.slabs_of(chunk_row)
        fetched = chunk.fetch(chunk.array.spans_of(slabs))
        self.record([chunk.stamped_checksums(fetched, slabs)])
        return chunk, fetched, slabs

    def _complete_values(self) -> None:
        """Take checksums of the decoded values of the few chunks with room left, which appending rewrites."""
        table = Table(self.cache, "values", "<u8", 1)
        has_room = self._index.by_slab(self._chunks["filled_steps"]) > 0
        if not len(rows := np.flatnonzero(has_room)):
            return
        chunk_rows = self._index.chunk_rows(rows)
        signatures = np.array([self._index.member(row).signature for row in chunk_rows.tolist()])
        filled_steps = self._chunks["filled_steps"][chunk_rows]
        ids = mix(self._checksums[rows], signatures, self._index.slabs[rows], filled_steps)
        values, found = table.find(ids)
        is_taken = found & (self._values[rows] == UNKNOWN)
        self._values[rows[is_taken]] = values[is_taken, 0]
        for row in np.unique(chunk_rows[self._values[rows] == UNKNOWN]).tolist():
            chunk, fetched, slabs = self._fetch_and_record(row)
            steps = chunk.array.filled_steps(chunk.number)
            self._values[self._index.slab_rows(row)] = chunk.values_checksums(fetched, slabs, steps)
        if not found.all():
            table.add(ids[~found], self._values[rows[~found]])

    # Using the checksums

    def field_ids(self, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds:
        """Return the ids of a stored run's fields, as far as their checksums are known."""
        return self._index.field_ids(self._checksums, run, leading, steps)

    @property
    def libraries(self) -> set[str]:
        """The versions of those packages that decode its chunks and whose upgrade might change the values."""
        return {member.array.codec.library for member in self._index.numbering.members} - {""}

    def agrees_with(self, ledger: Ledger) -> bool:
        """Tell whether every slab is as `ledger` recorded it, or was only appended to.

        Chunks with new stamps are read in ever larger batches, so that a change is usually found early.
        """
        columns, index = ledger.columns, self._index
        ids = mix(index.by_slab(self._chunks["key"]), index.slabs)
        theirs = positions_in(_slab_ids(columns, "keys"), ids)
        if (theirs < 0).any():
            return False
        recorded = columns["checksums"][theirs]
        lacking, sample, passed = self._chunks_lacking(np.arange(len(theirs))), _FIRST_SAMPLE, set[int]()
        while True:
            differing = np.flatnonzero((self._checksums != recorded) & (self._checksums != UNKNOWN))
            for row in set(index.chunk_rows(differing).tolist()) - passed:
                if not self._was_appended_to(row, ledger):
                    return False
                passed.add(row)
            if not len(lacking):
                break
            self._take_checksums(lacking[:sample])
            lacking, sample = lacking[sample:], 16 * sample
        filled_steps = np.repeat(columns["filled_steps"], np.diff(columns["starts"]))[theirs]
        is_same = (self._checksums == recorded) & (
            filled_steps == index.by_slab(self._chunks["filled_steps"])
        )
        self._values[is_same] = columns["values"][theirs[is_same]]
        return True

    def _was_appended_to(self, row: int, ledger: Ledger) -> bool:
        check = LedgerCheck(ledger, self._source_names[self._index.member(row).source])
        recorded = check.row(self._index.key(row))
        if recorded is None or not recorded.filled_steps:
            return False
        chunk, fetched, slabs = self._fetch_and_record(row)
        return chunk.holds(recorded, fetched, slabs)

    def has_the_stamps_of(self, ledger: Ledger) -> bool:
        """Tell whether a ledger that this one agrees with also has the chunks' present stamps."""
        chunks = self._chunks
        recorded = ledger.columns["seals"][positions_in(ledger.columns["keys"], chunks["key"])]
        return bool(((recorded == chunks["without_ctime"]) | (recorded == chunks["with_ctime"])).all())

    def write(self, path: Path) -> None:
        """Take the remaining checksums, and write the file that `Ledger` reads."""
        self.complete()
        self._complete_values()
        order = np.argsort(self._chunks["key"])
        chunks, counts = self._chunks[order], np.diff(self._index.starts)[order]
        starts = np.concatenate([[0], np.cumsum(counts)])
        slab_order = spans_spelled_out(self._index.starts[order], counts)
        columns = {
            "keys": chunks["key"],
            "seals": chunks["stamp_hash"],
            "sizes": chunks["size"],
            "filled_steps": chunks["filled_steps"],
            "starts": starts,
            "pieces": self._index.slabs[slab_order].astype(np.uint32),
            "checksums": self._checksums[slab_order],
            "values": self._values[slab_order],
        }
        write_npz(path, None, columns)


def _slab_ids(columns: Mapping[str, Array], by_chunk: str) -> Array:
    """Give each slab of a stored ledger an id, from its number and its chunk's value in one column."""
    return mix(np.repeat(columns[by_chunk], np.diff(columns["starts"])), columns["pieces"])


def _checksums_of_all(chunks: Sequence[_ChunkSlabs]) -> list[ChunkChecksums]:
    if not any(array.has_remote_chunks for array, _, _ in chunks):
        return [_checksums_of(each, None) for each in chunks]
    wanted = (Wanted(each, *each[:2], partial(each[0].spans_of, each[2])) for each in chunks)
    return [get_checksums() for _, get_checksums in fetched_ahead(wanted, _checksums_of)]


def _checksums_of(wanted: _ChunkSlabs, located: Once[Chunk] | None) -> ChunkChecksums:
    array, number, slabs = wanted
    try:
        chunk = located.result() if located else Chunk(array, number)
        chunk.note_stamps()
        return chunk.stamped_checksums(chunk.fetch(array.spans_of(slabs)), slabs)
    except DataError as error:
        raise DataError(
            f"Cannot read {array.name.shown}: {error.finding}.",
            "Restore or rebuild that data, or leave it out.",
        ) from None
