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

from .._core.arrays import Array, as_array
from .._core.checksums import UNKNOWN
from .._core.digests import digest, mix
from .._core.errors import ChangedError, DataError, StaleBuildError
from .._core.process import looking_at, network_pool
from .._core.tasks import Runner
from .._plan.chunking.stored_arrays import ChunkedArray, Source
from .._plan.features import Feature, FieldIds, Stored
from .._plan.ledger import Guard, Ledger, source_salt
from .._reading.chunks import ABSENT, Chunk, Sighting
from .._reading.footprints import LeadingDims, used_runs
from .._reading.inventory import Inventory
from .._storage.disk.cache import Cache
from .._storage.disk.npz import write_npz
from .._storage.stamps import Stamp, settle
from .tables import Table, positions_in

_BY_CHUNK = np.dtype(
    [
        *((name, "<u8") for name in ("key", "address", "lasting", "with_ctime", "seal")),
        *((name, "<i8") for name in ("size", "filled_steps")),
        ("is_absent", "?"),
    ]
)
_TASK_BYTES, _TASK_CHUNKS = 2**29, 2048
_FIRST_SAMPLE = 16

_ChunkPieces = tuple[ChunkedArray, int, list[int]]


class Survey:
    def __init__(self, cache: Cache, runner: Runner, earlier: Ledger | None = None) -> None:
        """`earlier` is the ledger of the build that this one is to replace."""
        self.cache, self.runner, self.inventory = cache, runner, Inventory()
        self._earlier = earlier
        self._source_names: dict[Source, str] = {}
        self._salts: dict[Source, int] = {}
        self._chunks = np.empty(0, _BY_CHUNK)
        self._checksums = np.empty(0, np.uint64)  # by piece
        self._values = np.empty(0, np.uint64)  # by piece, in chunks that have room for more time steps

    def add(self, features: Sequence[Feature], source_names: Mapping[Source, str]) -> None:
        """Look at the stamps of all the chunks behind `features`, whose sources must be new to the survey."""
        runs, first_chunk, first_piece = list(used_runs(features)), len(self.inventory), len(self._checksums)
        self._source_names.update(source_names)
        self._salts.update({source: source_salt(name) for source, name in source_names.items()})
        self.inventory.add(runs)
        unsettled: list[Stamp] = []
        looks = looking_at(lambda row: self._look(row, unsettled), range(first_chunk, len(self.inventory)))
        self._chunks = np.concatenate([self._chunks, np.fromiter(looks, _BY_CHUNK)])
        settle(unsettled)
        self.__dict__.pop("_rows_by_address", None)

        is_absent = self.inventory.by_piece(self._chunks["is_absent"])[first_piece:]
        self._checksums = np.concatenate([self._checksums, np.where(is_absent, np.uint64(ABSENT), UNKNOWN)])
        self._values = np.concatenate([self._values, np.zeros(len(is_absent), np.uint64)])
        of_bases = (guard.ledger for used in runs for guard in used.run.guards)
        ledgers = filter(None, dict.fromkeys([self._earlier, *of_bases])) if self.cache.is_trusted else ()
        self._recall(list(ledgers), first_piece)

    def _look(self, row: int, unsettled: list[Stamp]) -> tuple[int, ...]:
        (source, array, *_), number = self.inventory.member(row), self.inventory.number(row)
        filled_steps, salt = array.filled_steps(number), self._salts[source]
        try:
            chunk = Chunk(array, number)
            seal, stamp, size, is_absent = chunk.look()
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
            seal.lasting,
            seal.with_ctime,
            seal.to_record,
            size,
            filled_steps,
            is_absent,
        )

    # What was known before

    def _recall(self, ledgers: Sequence[Ledger], first_piece: int) -> None:
        """Take the checksums that ledgers and the cache have under the chunks' present seals.

        They disagree once a forced build has met other bytes under an old stamp. Such a piece is read again.
        """
        has_seal = self.inventory.by_piece(self._chunks["seal"]) != UNKNOWN
        rows = first_piece + np.flatnonzero(((self._checksums == UNKNOWN) & has_seal)[first_piece:])
        if not len(rows):
            return
        is_disputed = np.zeros(len(self._checksums), bool)
        in_ledgers = (record for ledger in ledgers for record in self._in_ledger(ledger, rows))
        for known_rows, checksums in itertools.chain(in_ledgers, self._in_cache(rows)):
            before = self._checksums[known_rows]
            is_disputed[known_rows] |= (before != UNKNOWN) & (before != checksums)
            self._checksums[known_rows] = checksums
        self._checksums[is_disputed] = UNKNOWN

    def _sealed_ids(self, piece_rows: Array, seal: str = "seal") -> Array:
        return mix(
            self._chunks[seal][self.inventory.chunk_rows(piece_rows)], self.inventory.pieces[piece_rows]
        )

    def _in_ledger(self, ledger: Ledger, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield some of the pieces' rows, with their checksums. A damaged ledger has none."""
        try:
            columns = ledger.columns
        except StaleBuildError:
            return
        for positions in positions_in(_by_piece_ids(columns, "seals"), self._under_either_seal(rows)):
            yield rows[positions >= 0], columns["checksums"][positions[positions >= 0]]

    def _in_cache(self, piece_rows: Array) -> Iterator[tuple[Array, Array]]:
        for table, rows in self._by_table(piece_rows).items():
            for checksums, is_found in zip(*table.find(self._under_either_seal(rows)), strict=True):
                yield rows[is_found], checksums[is_found, 0]

    def _under_either_seal(self, piece_rows: Array) -> Array:
        return np.stack([self._sealed_ids(piece_rows, seal) for seal in ("lasting", "with_ctime")])

    def _by_table(self, piece_rows: Array) -> dict[Table, Array]:
        """A table per variable keeps a look-up from loading the checksums of unrelated data."""
        members = self.inventory.footprints.members
        names = list(dict.fromkeys(source.variable_name for source in self._source_names))
        numbers = {source: names.index(source.variable_name) for source in self._source_names}
        first_units = self.inventory.first_units
        member_rows = np.searchsorted(first_units, self.inventory.units[piece_rows], "right") - 1
        used, inverse = np.unique(member_rows, return_inverse=True)
        table_numbers = np.array([numbers[members[row].source] for row in used.tolist()], int)[inverse]
        return {
            Table(self.cache, f"checksums/{digest(names[number])}", "<u8", 1): piece_rows[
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

    def record(self, sightings: Iterable[Sighting]) -> None:
        """Take in what a read saw. Raises if that is not what the survey saw, or knew."""
        learnt = [
            piece_row
            for sighting in sightings
            for chunk_row in self._rows_by_address[sighting.address]
            for piece_row in self._take_in(sighting, chunk_row)
        ]
        for table, rows in self._by_table(np.array(learnt, int)).items():
            table.add(self._sealed_ids(rows), self._checksums[rows])

    def _take_in(self, sighting: Sighting, chunk_row: int) -> list[int]:
        """Return the rows of the pieces whose checksums are new, and can be cached under a seal."""
        seal = int(self._chunks["seal"][chunk_row])
        if seal != UNKNOWN and not sighting.seal.matches(seal):
            raise ChangedError(
                f"{sighting.name} changed during the build.", "Build again once it is fully written."
            )
        seen, learnt = dict(zip(sighting.pieces, sighting.checksums, strict=True)), []
        first_row = int(self.inventory.starts[chunk_row])
        for piece_row, piece in enumerate(self.inventory.pieces_of(chunk_row), first_row):
            known = int(self._checksums[piece_row])
            if piece not in seen or seen[piece] == known:
                continue
            if known != UNKNOWN:
                raise ChangedError(
                    f"{sighting.name} has other bytes than before, under the same size and mtime: it "
                    "is damaged, or its mtime was put back.",
                    "Restore it or, to take it as it is, run `vmdp build` with --force.",
                )
            self._checksums[piece_row] = seen[piece]
            learnt.append(piece_row)
        return [] if seal == UNKNOWN else learnt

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
                footprints = self.inventory.footprints.of(used.run, used.leading, wanted)
                rows += [self._chunks_lacking(self.inventory.rows_of(footprint)) for footprint in footprints]
        self._take_checksums(np.unique(np.concatenate(rows)))

    def _chunks_lacking(self, piece_rows: Array) -> Array:
        return np.unique(self.inventory.chunk_rows(piece_rows[self._checksums[piece_rows] == UNKNOWN]))

    def _take_checksums(self, chunk_rows: Array) -> None:
        if not len(chunk_rows):
            return
        by_bytes = np.cumsum(self._chunks["size"][chunk_rows]) // _TASK_BYTES
        longest = min(_TASK_CHUNKS, -(-len(chunk_rows) // self.runner.workers))
        edges = np.flatnonzero(np.diff(by_bytes + np.arange(len(chunk_rows)) // longest)) + 1
        tasks = (
            [(*self.inventory.place(row), self.inventory.pieces_of(row)) for row in rows.tolist()]
            for rows in np.split(chunk_rows, edges)
        )
        for _, sightings in self.runner.run(
            _sight_all, tasks, title="Checksums", total=len(chunk_rows), unit="chunks", weight=len
        ):
            self.record(sightings)

    def _complete_values(self) -> None:
        """Appending rewrites a chunk that has room left, so of those few the values are hashed too."""
        table = Table(self.cache, "values", "<u8", 1)
        has_room = self.inventory.by_piece(self._chunks["filled_steps"]) > 0
        if not len(rows := np.flatnonzero(has_room & (self._values == UNKNOWN))):
            return
        chunk_rows = self.inventory.chunk_rows(rows)
        signatures = np.array([self.inventory.member(row).signature for row in chunk_rows.tolist()])
        filled_steps = self._chunks["filled_steps"][chunk_rows]
        ids = mix(self._checksums[rows], signatures, self.inventory.pieces[rows], filled_steps)
        values, found = table.find(ids)
        self._values[rows[found]] = values[found, 0]
        for row in np.unique(chunk_rows[~found]).tolist():
            chunk, pieces = self.inventory.chunk(row), self.inventory.pieces_of(row)
            fetched = chunk.fetch(chunk.array.spans_of(pieces))
            self.record([chunk.sighting(fetched, pieces)])
            steps = chunk.array.filled_steps(chunk.number)
            self._values[self.inventory.piece_rows(row)] = chunk.values_checksums(fetched, pieces, steps)
        if not found.all():
            table.add(ids[~found], self._values[rows[~found]])

    # What follows from the checksums

    def field_ids(self, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds:
        """Give each field a number that follows from its stored bytes."""
        return self.inventory.field_ids(self._checksums, run, leading, steps)

    @property
    def libraries(self) -> set[str]:
        return {member.array.codec.library for member in self.inventory.footprints.members} - {""}

    def agrees_with(self, ledger: Ledger) -> bool:
        """Tell whether every piece is what the ledger's build was made from. It stops at the first change."""
        columns, inventory = ledger.columns, self.inventory
        ids = mix(inventory.by_piece(self._chunks["key"]), inventory.pieces)
        theirs = positions_in(_by_piece_ids(columns, "keys"), ids)
        if (theirs < 0).any():
            return False
        recorded = columns["checksums"][theirs]
        lacking, sample, passed = self._chunks_lacking(np.arange(len(theirs))), _FIRST_SAMPLE, set[int]()
        while True:
            differing = np.flatnonzero((self._checksums != recorded) & (self._checksums != UNKNOWN))
            for row in set(inventory.chunk_rows(differing).tolist()) - passed:
                if not self._was_appended_to(row, ledger):
                    return False
                passed.add(row)
            if not len(lacking):
                break
            self._take_checksums(lacking[:sample])
            lacking, sample = lacking[sample:], 16 * sample
        filled_steps = np.repeat(columns["filled_steps"], np.diff(columns["starts"]))[theirs]
        is_same = (self._checksums == recorded) & (
            filled_steps == inventory.by_piece(self._chunks["filled_steps"])
        )
        self._values[is_same] = columns["values"][theirs[is_same]]
        return True

    def _was_appended_to(self, row: int, ledger: Ledger) -> bool:
        array, number = self.inventory.place(row)
        entry = Guard(ledger, self._source_names[self.inventory.member(row).source]).entry(
            array.chunk_key(array.chunk_indices(number))
        )
        if entry is None or not entry.filled_steps:
            return False
        chunk, pieces = self.inventory.chunk(row), self.inventory.pieces_of(row)
        fetched = chunk.fetch(array.spans_of(pieces))
        self.record([chunk.sighting(fetched, pieces)])
        return chunk.holds(entry, fetched, pieces)

    def has_the_seals_of(self, ledger: Ledger) -> bool:
        """Tell whether a ledger that the survey agrees with also has the chunks' present seals."""
        recorded = ledger.columns["seals"][positions_in(ledger.columns["keys"], self._chunks["key"])]
        return bool(((recorded == self._chunks["lasting"]) | (recorded == self._chunks["with_ctime"])).all())

    def write_ledger(self, path: Path) -> None:
        self.complete()
        self._complete_values()
        order = np.argsort(self._chunks["key"])
        chunks, counts = self._chunks[order], np.diff(self.inventory.starts)[order]
        starts = np.concatenate([[0], np.cumsum(counts)])
        piece_order = np.repeat(self.inventory.starts[order] - starts[:-1], counts) + np.arange(starts[-1])
        columns = {
            "keys": chunks["key"],
            "seals": chunks["seal"],
            "sizes": chunks["size"],
            "filled_steps": chunks["filled_steps"],
            "starts": starts,
            "pieces": self.inventory.pieces[piece_order].astype(np.uint32),
            "checksums": self._checksums[piece_order],
            "values": self._values[piece_order],
        }
        write_npz(path, None, columns)


def _by_piece_ids(columns: Mapping[str, Array], by_chunk: str) -> Array:
    return mix(np.repeat(columns[by_chunk], np.diff(columns["starts"])), columns["pieces"])


def _sight_all(chunks: Sequence[_ChunkPieces]) -> list[Sighting]:
    return list((network_pool().map if chunks[0][0].is_remote else map)(_sight, chunks))


def _sight(wanted: _ChunkPieces) -> Sighting:
    array, number, pieces = wanted
    try:
        chunk = Chunk(array, number)
        return chunk.sighting(chunk.fetch(array.spans_of(pieces)), pieces)
    except DataError as error:
        raise DataError(
            f"Cannot read {array.name.shown}: {error.finding}.",
            "Restore or rebuild that data, or leave it out.",
        ) from None
