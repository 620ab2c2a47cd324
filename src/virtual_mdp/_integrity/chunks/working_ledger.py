"""A build's survey of the chunks that it uses: every seal as it is now, and the checksums under those seals.

A checksum is taken from an earlier build or from the cache if the chunk still has the seal that it had
then. The others come with the pass that measures the data, which so reads each chunk once, or else from a
pass of their own that decodes nothing.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ..._core.arrays import Array, as_array
from ..._core.digests import digest, mix
from ..._core.errors import ChangedError, DataError, StaleBuildError
from ..._core.process import looking_at, network_pool
from ..._core.tasks import Runner
from ..._plan.chunking.stored_arrays import ChunkedArray, Source
from ..._plan.features import Feature, FieldIds, Stored
from ..._plan.used_runs import LeadingDims, used_runs
from ..._storage.disk.cache import Cache
from ..._storage.disk.cache_tables import Table, positions_in
from ..._storage.disk.npz import write_npz
from ..checksums import UNKNOWN
from ..ledger import Ledger, LedgerCheck, source_key
from ..stamps import Stamp, settle
from .chunk import ABSENT, Chunk, ChunkChecksums
from .chunk_index import ChunkIndex
from .ledger_checks import source_names

_BY_CHUNK = np.dtype(
    [
        *((name, "<u8") for name in ("key", "address", "lasting", "with_ctime", "seal")),
        *((name, "<i8") for name in ("size", "filled_steps")),
        ("is_absent", "?"),
    ]
)
_TASK_BYTES, _TASK_CHUNKS = 2**29, 2048
_FIRST_SAMPLE = 16

_ChunkSlabs = tuple[ChunkedArray, int, list[int]]


class WorkingLedger:
    def __init__(self, cache: Cache, runner: Runner, earlier: Ledger | None = None) -> None:
        """`earlier` is the ledger of the build that this one is to replace."""
        self.cache, self.runner, self.chunk_index = cache, runner, ChunkIndex()
        self._earlier = earlier
        self._source_names: dict[Source, str] = {}
        self._source_keys: dict[Source, int] = {}
        self._chunks = np.empty(0, _BY_CHUNK)
        self._checksums = np.empty(0, np.uint64)  # by piece
        self._values = np.empty(0, np.uint64)  # by piece, in chunks that have room for more time steps

    def add(self, features: Sequence[Feature], names: Mapping[Source, str] | None = None) -> None:
        """Look at the stamps of all the chunks behind `features`, whose sources must be new to the survey."""
        runs, first_chunk, first_slab = list(used_runs(features)), len(self.chunk_index), len(self._checksums)
        names = source_names(features) if names is None else names
        self._source_names.update(names)
        self._source_keys.update({source: source_key(name) for source, name in names.items()})
        self.chunk_index.add(runs)
        unsettled: list[Stamp] = []
        looks = looking_at(lambda row: self._look(row, unsettled), range(first_chunk, len(self.chunk_index)))
        self._chunks = np.concatenate([self._chunks, np.fromiter(looks, _BY_CHUNK)])
        settle(unsettled)
        self.__dict__.pop("_rows_by_address", None)

        is_absent = self.chunk_index.by_slab(self._chunks["is_absent"])[first_slab:]
        self._checksums = np.concatenate([self._checksums, np.where(is_absent, np.uint64(ABSENT), UNKNOWN)])
        self._values = np.concatenate([self._values, np.zeros(len(is_absent), np.uint64)])
        of_bases = (check.ledger for used in runs for check in used.run.ledger_checks)
        ledgers = filter(None, dict.fromkeys([self._earlier, *of_bases])) if self.cache.is_trusted else ()
        self._recall(list(ledgers), first_slab)

    def _look(self, row: int, unsettled: list[Stamp]) -> tuple[int, ...]:
        (source, array, *_), number = self.chunk_index.member(row), self.chunk_index.number(row)
        filled_steps, salt = array.filled_steps(number), self._source_keys[source]
        try:
            chunk = Chunk(array, number)
            stamp_hash, stamp, size, is_absent = chunk.stamp()
        except DataError:
            # The read that follows fails too, and can name the feature and the time.
            indices = array.chunk_indices(number)
            key, address = array.chunk_key(indices) ^ salt, array.chunk_address(indices)
            return key, address, UNKNOWN, UNKNOWN, UNKNOWN, 0, filled_steps, False
        if stamp and stamp.seconds_to_settle:
            unsettled.append(stamp)
        key = array.chunk_key(chunk.indices) ^ salt
        return (
            key,
            chunk.address,
            stamp_hash.lasting,
            stamp_hash.with_ctime,
            stamp_hash.to_record,
            size,
            filled_steps,
            is_absent,
        )

    # What was known before

    def _recall(self, ledgers: Sequence[Ledger], first_slab: int) -> None:
        """Take the checksums that ledgers and the cache have under the chunks' present seals.

        They disagree once a forced build has met other bytes under an old stamp. Such a piece is read again.
        """
        has_stamp = self.chunk_index.by_slab(self._chunks["seal"]) != UNKNOWN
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

    def _stamped_ids(self, slab_rows: Array, column: str = "seal") -> Array:
        return mix(
            self._chunks[column][self.chunk_index.chunk_rows(slab_rows)], self.chunk_index.slabs[slab_rows]
        )

    def _in_ledger(self, ledger: Ledger, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield some of the pieces' rows, with their checksums. A damaged ledger has none."""
        try:
            columns = ledger.columns
        except StaleBuildError:
            return
        for positions in positions_in(_by_slab_ids(columns, "seals"), self._ids_under_either_hash(rows)):
            yield rows[positions >= 0], columns["checksums"][positions[positions >= 0]]

    def _in_cache(self, slab_rows: Array) -> Iterator[tuple[Array, Array]]:
        for table, rows in self._by_table(slab_rows).items():
            for checksums, is_found in zip(*table.find(self._ids_under_either_hash(rows)), strict=True):
                yield rows[is_found], checksums[is_found, 0]

    def _ids_under_either_hash(self, slab_rows: Array) -> Array:
        return np.stack(
            [self._stamped_ids(slab_rows, stamp_hash) for stamp_hash in ("lasting", "with_ctime")]
        )

    def _by_table(self, slab_rows: Array) -> dict[Table, Array]:
        """A table per variable keeps a look-up from loading the checksums of unrelated data."""
        members = self.chunk_index.footprints.members
        names = list(dict.fromkeys(source.variable_name for source in self._source_names))
        numbers = {source: names.index(source.variable_name) for source in self._source_names}
        first_units = self.chunk_index.first_units
        member_rows = np.searchsorted(first_units, self.chunk_index.units[slab_rows], "right") - 1
        used, inverse = np.unique(member_rows, return_inverse=True)
        table_numbers = np.array([numbers[members[row].source] for row in used.tolist()], int)[inverse]
        return {
            Table(self.cache, f"checksums/{digest(names[number])}", "<u8", 1): slab_rows[
                table_numbers == number
            ]
            for number in np.unique(table_numbers).tolist()
        }

    # Taking checksums

    @cached_property
    def _rows_by_address(self) -> dict[int, list[int]]:
        """Two inputs may read the same chunk."""
        rows = defaultdict(list)
        for row, address in enumerate(self._chunks["address"].tolist()):
            rows[address].append(row)
        return rows

    def record(self, checksums_read: Iterable[ChunkChecksums]) -> None:
        """Take in what a read saw. Raises if that is not what the survey saw, or knew."""
        learnt = [
            slab_row
            for sighting in checksums_read
            for chunk_row in self._rows_by_address[sighting.address]
            for slab_row in self._take_in(sighting, chunk_row)
        ]
        for table, rows in self._by_table(np.array(learnt, int)).items():
            table.add(self._stamped_ids(rows), self._checksums[rows])

    def _take_in(self, sighting: ChunkChecksums, chunk_row: int) -> list[int]:
        """Return the rows of the pieces whose checksums are new, and can be cached under a seal."""
        stamp_hash = int(self._chunks["seal"][chunk_row])
        if stamp_hash != UNKNOWN and not sighting.stamp_hash.matches(stamp_hash):
            raise ChangedError(
                f"{sighting.name} changed during the build.", "Build again once it is fully written."
            )
        seen, learnt = dict(zip(sighting.slabs, sighting.checksums, strict=True)), []
        first_row = int(self.chunk_index.starts[chunk_row])
        for slab_row, slab in enumerate(self.chunk_index.slabs_of(chunk_row), first_row):
            known = int(self._checksums[slab_row])
            if slab not in seen or seen[slab] == known:
                continue
            if known != UNKNOWN:
                raise ChangedError(
                    f"{sighting.name} has other bytes than before, under the same size and mtime: it "
                    "is damaged, or its mtime was put back.",
                    "Restore it or, to take it as it is, run `vmdp build` with --force.",
                )
            self._checksums[slab_row] = seen[slab]
            learnt.append(slab_row)
        return [] if stamp_hash == UNKNOWN else learnt

    def complete(self, features: Sequence[Feature] | None = None, steps: Array | None = None) -> None:
        """Take the checksums that are still unknown: by default all, else those behind some fields."""
        if features is None:
            self._take_checksums(self._chunks_lacking(np.arange(len(self._checksums))))
            return
        rows = [np.empty(0, int)]
        for used in used_runs(features):
            wanted = used.steps
            if steps is not None and used.feature.along:
                wanted = np.unique(as_array(used.links.used)[np.isin(used.links.users, steps)])
            if len(wanted):
                footprints = self.chunk_index.footprints.of(used.run, used.leading, wanted)
                rows += [
                    self._chunks_lacking(self.chunk_index.rows_of(footprint)) for footprint in footprints
                ]
        self._take_checksums(np.unique(np.concatenate(rows)))

    def _chunks_lacking(self, slab_rows: Array) -> Array:
        return np.unique(self.chunk_index.chunk_rows(slab_rows[self._checksums[slab_rows] == UNKNOWN]))

    def _take_checksums(self, chunk_rows: Array) -> None:
        if not len(chunk_rows):
            return
        by_bytes = np.cumsum(self._chunks["size"][chunk_rows]) // _TASK_BYTES
        longest = min(_TASK_CHUNKS, -(-len(chunk_rows) // self.runner.workers))
        edges = np.flatnonzero(np.diff(by_bytes + np.arange(len(chunk_rows)) // longest)) + 1
        tasks = (
            [(*self.chunk_index.place(row), self.chunk_index.slabs_of(row)) for row in rows.tolist()]
            for rows in np.split(chunk_rows, edges)
        )
        for _, checksums_read in self.runner.run(
            _sight_all, tasks, title="Checksums", total=len(chunk_rows), unit="chunks", weight=len
        ):
            self.record(checksums_read)

    def _complete_values(self) -> None:
        """Appending rewrites a chunk that has room left, so of those few the values are hashed too."""
        table = Table(self.cache, "values", "<u8", 1)
        has_room = self.chunk_index.by_slab(self._chunks["filled_steps"]) > 0
        if not len(rows := np.flatnonzero(has_room & (self._values == UNKNOWN))):
            return
        chunk_rows = self.chunk_index.chunk_rows(rows)
        signatures = np.array([self.chunk_index.member(row).signature for row in chunk_rows.tolist()])
        filled_steps = self._chunks["filled_steps"][chunk_rows]
        ids = mix(self._checksums[rows], signatures, self.chunk_index.slabs[rows], filled_steps)
        values, found = table.find(ids)
        self._values[rows[found]] = values[found, 0]
        for row in np.unique(chunk_rows[~found]).tolist():
            chunk, slabs = self.chunk_index.chunk(row), self.chunk_index.slabs_of(row)
            fetched = chunk.fetch(chunk.array.spans_of(slabs))
            self.record([chunk.sighting(fetched, slabs)])
            steps = chunk.array.filled_steps(chunk.number)
            self._values[self.chunk_index.slab_rows(row)] = chunk.values_checksums(fetched, slabs, steps)
        if not found.all():
            table.add(ids[~found], self._values[rows[~found]])

    # What follows from the checksums

    def field_ids(self, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds:
        """Give each field a number that follows from its stored bytes."""
        return self.chunk_index.field_ids(self._checksums, run, leading, steps)

    @property
    def libraries(self) -> set[str]:
        return {member.array.codec.library for member in self.chunk_index.footprints.members} - {""}

    def agrees_with(self, ledger: Ledger) -> bool:
        """Tell whether every piece is what the ledger's build was made from. It stops at the first change."""
        columns, chunk_index = ledger.columns, self.chunk_index
        ids = mix(chunk_index.by_slab(self._chunks["key"]), chunk_index.slabs)
        theirs = positions_in(_by_slab_ids(columns, "keys"), ids)
        if (theirs < 0).any():
            return False
        recorded = columns["checksums"][theirs]
        lacking, sample, passed = self._chunks_lacking(np.arange(len(theirs))), _FIRST_SAMPLE, set[int]()
        while True:
            differing = np.flatnonzero((self._checksums != recorded) & (self._checksums != UNKNOWN))
            for row in set(chunk_index.chunk_rows(differing).tolist()) - passed:
                if not self._was_appended_to(row, ledger):
                    return False
                passed.add(row)
            if not len(lacking):
                break
            self._take_checksums(lacking[:sample])
            lacking, sample = lacking[sample:], 16 * sample
        filled_steps = np.repeat(columns["filled_steps"], np.diff(columns["starts"]))[theirs]
        is_same = (self._checksums == recorded) & (
            filled_steps == chunk_index.by_slab(self._chunks["filled_steps"])
        )
        self._values[is_same] = columns["values"][theirs[is_same]]
        return True

    def _was_appended_to(self, row: int, ledger: Ledger) -> bool:
        array, number = self.chunk_index.place(row)
        entry = LedgerCheck(ledger, self._source_names[self.chunk_index.member(row).source]).row(
            array.chunk_key(array.chunk_indices(number))
        )
        if entry is None or not entry.filled_steps:
            return False
        chunk, slabs = self.chunk_index.chunk(row), self.chunk_index.slabs_of(row)
        fetched = chunk.fetch(array.spans_of(slabs))
        self.record([chunk.sighting(fetched, slabs)])
        return chunk.holds(entry, fetched, slabs)

    def has_the_stamps_of(self, ledger: Ledger) -> bool:
        """Tell whether a ledger that the survey agrees with also has the chunks' present seals."""
        recorded = ledger.columns["seals"][positions_in(ledger.columns["keys"], self._chunks["key"])]
        return bool(((recorded == self._chunks["lasting"]) | (recorded == self._chunks["with_ctime"])).all())

    def write(self, path: Path) -> None:
        self.complete()
        self._complete_values()
        order = np.argsort(self._chunks["key"])
        chunks, counts = self._chunks[order], np.diff(self.chunk_index.starts)[order]
        starts = np.concatenate([[0], np.cumsum(counts)])
        slab_order = np.repeat(self.chunk_index.starts[order] - starts[:-1], counts) + np.arange(starts[-1])
        columns = {
            "keys": chunks["key"],
            "seals": chunks["seal"],
            "sizes": chunks["size"],
            "filled_steps": chunks["filled_steps"],
            "starts": starts,
            "pieces": self.chunk_index.slabs[slab_order].astype(np.uint32),
            "checksums": self._checksums[slab_order],
            "values": self._values[slab_order],
        }
        write_npz(path, None, columns)


def _by_slab_ids(columns: Mapping[str, Array], by_chunk: str) -> Array:
    return mix(np.repeat(columns[by_chunk], np.diff(columns["starts"])), columns["pieces"])


def _sight_all(chunks: Sequence[_ChunkSlabs]) -> list[ChunkChecksums]:
    return list((network_pool().map if chunks[0][0].is_remote else map)(_sight, chunks))


def _sight(wanted: _ChunkSlabs) -> ChunkChecksums:
    array, number, slabs = wanted
    try:
        chunk = Chunk(array, number)
        return chunk.sighting(chunk.fetch(array.spans_of(slabs)), slabs)
    except DataError as error:
        raise DataError(
            f"Cannot read {array.name.shown}: {error.finding}.",
            "Restore or rebuild that data, or leave it out.",
        ) from None
