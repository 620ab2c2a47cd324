"""Partial reads of Blosc 1 frames.

A frame is a 16-byte header, an int32 offset per block, and blocks that are compressed independently.
Any choice of its blocks behind a new header is again a frame, which Blosc decodes.
"""

import functools
import struct
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Array
from .._core.errors import DataError
from .._integrity.checksums import checksum, combined_checksum
from .._integrity.stamps import Stamp
from .._storage.blobs import Blob, TableCache, merge_spans
from .._storage.disk.atomic import unique_name
from .._storage.files import Bytes, Span
from .codec import Codec, Configs, Fetched

_HEADER = struct.Struct("<4B3i")
_LENGTH = struct.Struct("<i")
_UNCOMPRESSED = 0x2  # a bit of the flags
_SMALLEST_USUAL_BLOCK = 32768
# python-blosc2 decodes a fifth faster than numcodecs, but takes longer to import and to start on a frame.
_SMALLEST_FOR_BLOSC2 = 1 << 18
# A guess follows this many of the latest tables, and is wider at either end by one part in so many.
_MODEL_TABLES, _GUESS_MARGIN = 8, 16
_tables = TableCache(20_000)


class _OffsetTable(NamedTuple):
    prefix: tuple[int, ...]  # version, codec version, flags, type size
    size: int  # when decoded
    block_size: int
    starts: Array  # of each block, within the frame
    stops: Array

    @property
    def uncompressed(self) -> bool:
        return bool(self.prefix[2] & _UNCOMPRESSED)

    def is_like(self, other: Self) -> bool:
        has_same_header = (self.prefix, self.block_size) == (other.prefix, other.block_size)
        return has_same_header and np.array_equal([self.starts, self.stops], [other.starts, other.stops])


def _table_length(head: bytes) -> int:
    """Check a frame's header, and return the length of the header and the offset table together."""
    if len(head) < _HEADER.size:
        raise DataError("it is shorter than a Blosc header")
    version, _, flags, type_size, size, block_size, stored_size = _HEADER.unpack_from(head)
    if version != 2 or type_size == 0 or not 0 < block_size <= size:
        raise DataError("its Blosc header is not valid")
    length: int = _HEADER.size + (0 if flags & _UNCOMPRESSED else 4 * -(-size // block_size))
    if stored_size < length or (flags & _UNCOMPRESSED and stored_size != length + size):
        raise DataError("its Blosc header is not valid")
    return length


def offset_table(head: bytes, found_size: int | None = None, wanted_size: int | None = None) -> _OffsetTable:
    """Read the start of a frame, and check every number in it before any reaches C.

    Where they are known, `found_size` is the length of the whole frame, and `wanted_size` that of its values.
    """
    length = _table_length(head)
    if len(head) < length:
        raise DataError("it ends within its Blosc offset table")
    *prefix, size, block_size, stored_size = _HEADER.unpack_from(head)
    starts = np.frombuffer(head[_HEADER.size : length], "<i4")
    # Threaded writers store blocks in the order in which they finish.
    order = np.argsort(starts)
    stops = np.empty_like(starts)
    stops[order[:-1]] = starts[order[1:]]
    stops[order[-1:]] = stored_size
    if len(starts) and (starts[order[0]] != length or (stops.astype(np.int64) - starts <= 4).any()):
        raise DataError("its Blosc offset table is not valid")
    if found_size not in (None, stored_size):
        raise DataError(f"it has {found_size} bytes, but its Blosc header says {stored_size}")
    if wanted_size not in (None, size):
        raise DataError(f"it holds {size} bytes, not {wanted_size}")
    return _OffsetTable(tuple(prefix), size, block_size, starts, stops)


@contextmanager
def _blaming(blob: Blob) -> Iterator[None]:
    """Make a DataError that is raised in the block say which blob is damaged."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{blob.name} is damaged: {error.finding}") from None


def _is_one_block(block: Bytes) -> bool:
    """Tell whether the lengths of a block's parts add up, as they do not if a wrong table cut it out."""
    position = 0
    while position + 4 < len(block):
        (length,) = _LENGTH.unpack_from(block, position)
        if length <= 0:
            return False
        position += 4 + length
    return position == len(block)


def _usual_table_length(size: int) -> int:
    """Return how many bytes hold the header and the table, unless the blocks are unusually small."""
    return _HEADER.size + 4 * (size // _SMALLEST_USUAL_BLOCK + 1)


def _block_ranges(table: _OffsetTable, spans: list[Span]) -> list[tuple[int, int]]:
    """List the ranges of the numbers of those blocks that are needed to decode `spans`."""
    width = table.block_size
    ranges = merge_spans([(start // width, -(-stop // width)) for start, stop in spans])
    if ranges[0][0] * width + width > table.size:
        # A frame needs one full block, so the short last one takes its neighbour along.
        return [(ranges[0][0] - 1, ranges[0][1])]
    return ranges


def _places(table: _OffsetTable, spans: list[Span]) -> list[Span]:
    """List the stretches of a frame that hold what is needed to decode `spans`."""
    if table.uncompressed:
        return [(start + _HEADER.size, stop + _HEADER.size) for start, stop in spans]
    ranges = _block_ranges(table, spans)
    return [
        (int(table.starts[first:last].min()), int(table.stops[first:last].max())) for first, last in ranges
    ]


def _likely_places(others: Sequence[_OffsetTable], spans: list[Span]) -> list[Span]:
    """Guess where a frame has the blocks of `spans`, from the tables of other chunks of its array.

    Fields compress about as well at one time as at another. A wrong guess only costs its bytes, and none is
    made where the others differ so much that it would fetch twice what is needed.
    """
    if not others:
        return []
    by_table = [_places(table, spans) for table in others]
    widened = [
        (start - (stop - start) // _GUESS_MARGIN, stop + (stop - start) // _GUESS_MARGIN)
        for places in by_table
        for start, stop in places
    ]
    guess, needed = merge_spans(widened), merge_spans(by_table[-1])
    is_close = sum(stop - start for start, stop in guess) <= 2 * sum(stop - start for start, stop in needed)
    return guess if is_close else []


def _fetch_uncompressed(blob: Blob, table: _OffsetTable, spans: list[Span]) -> Fetched:
    """Fetch spans of a frame that did not compress, whose values lie right behind its header."""
    parts = blob.read(_places(table, spans))
    size = sum(map(len, parts))
    header = _HEADER.pack(*table.prefix, size, min(size, table.block_size), size + _HEADER.size)
    return Fetched(blob, b"".join([header, *parts]), spans)


@dataclass(frozen=True)
class Blosc(Codec):
    configs: Configs
    #: Offset tables are remembered under this, so a dataset that is opened again starts with none.
    _opening: str = field(default_factory=unique_name, compare=False, repr=False)
    granule = 131072

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        spans = merge_spans(spans)
        if size <= 2 * _SMALLEST_USUAL_BLOCK or sum(stop - start for start, stop in spans) > 0.9 * size:
            whole = super().fetch(blob, size, spans)
            with _blaming(blob):
                offset_table(whole.data, len(whole.data), size)
            return whole
        if not blob.file.remote:
            return self._fetch_blocks(blob, self._read_table(blob, size, blob.size()), spans)
        # The key must not keep alive any bytes that the blob holds.
        key = (self._opening, blob.file.identity, blob.offset, blob.length, size)
        try:
            return self._fetch_from_server(blob, size, spans, key)
        except DataError:
            _tables.forget(key)
            raise

    def _fetch_from_server(self, blob: Blob, size: int, spans: list[Span], key: Hashable) -> Fetched:
        """Fetch blocks in one round trip if their table is known, or is much like those of other chunks."""
        head = (0, _usual_table_length(size))
        others: deque[_OffsetTable] = _tables.get((self._opening, size), lambda: deque(maxlen=_MODEL_TABLES))

        held = blob.holding([])

        def load() -> tuple[_OffsetTable, frozenset[Stamp]]:
            nonlocal held
            held = held.holding([head, *_likely_places(list(others), spans)])
            others.append(table := self._read_table(held, size, blob.length))
            return table, held.file.stamps_of_reads()

        table, stamps = _tables.get(key, load)
        if table.uncompressed:
            # Raw bytes would not show that the table is of an earlier file.
            held = held.holding([head, *_places(table, spans)])
            table = self._read_table(held, size, blob.length)
        fetched = self._fetch_blocks(held, table, spans)
        if len(stamps | held.file.stamps_of_reads()) > 1:
            # Other blocks of the same lengths would fit too. But the file may only have been copied.
            _tables.forget(key)
            if not table.is_like(self._read_table(blob, size, blob.length)):
                raise DataError(f"{blob.name} was replaced after its offset table was read")
        return fetched

    def checksums(self, fetched: Fetched, spans: Sequence[Span]) -> list[int]:
        """Hash block by block, so that neither the other blocks nor their order in the frame matter."""
        table, frame, spans = offset_table(fetched.data), memoryview(fetched.data), fetched.within(spans)
        if table.uncompressed:
            return [checksum(frame[_HEADER.size + start : _HEADER.size + stop]) for start, stop in spans]
        limits = zip(table.starts.tolist(), table.stops.tolist(), strict=True)
        blocks, width = [checksum(frame[start:stop]) for start, stop in limits], table.block_size
        return [
            combined_checksum([*table.prefix, width, *blocks[start // width : -(-stop // width)]])
            for start, stop in spans
        ]

    def inspect(self, blob: Blob, size: int) -> None:
        self._read_table(blob, size, blob.size())

    def _read_table(self, blob: Blob, size: int, stored_size: int | None) -> _OffsetTable:
        head = blob.head(_usual_table_length(size))
        with _blaming(blob):
            length = _table_length(head)
        head = blob.head(length) if length > len(head) else head
        with _blaming(blob):
            return offset_table(head, stored_size, size)

    def _fetch_blocks(self, blob: Blob, table: _OffsetTable, spans: list[Span]) -> Fetched:
        if table.uncompressed:
            return _fetch_uncompressed(blob, table, spans)
        width, block_ranges = table.block_size, _block_ranges(table, spans)
        numbers = [number for first, last in block_ranges for number in range(first, last)]
        blocks = blob.read(
            list(zip(table.starts[numbers].tolist(), table.stops[numbers].tolist(), strict=True))
        )
        if not all(map(_is_one_block, blocks)):
            raise DataError(f"{blob.name} is damaged or was replaced: its blocks do not fit its offset table")
        covered = [(first * width, min(last * width, table.size)) for first, last in block_ranges]
        offsets = np.cumsum([_HEADER.size + 4 * len(blocks), *map(len, blocks)])
        size = sum(stop - start for start, stop in covered)
        header = _HEADER.pack(*table.prefix, size, width, int(offsets[-1]))
        return Fetched(blob, b"".join([header, offsets[:-1].astype("<i4").tobytes(), *blocks]), covered)

    def _decode(self, fetched: Fetched) -> Array:
        # `fetch` has checked this frame, or built it.
        decoded = np.empty(fetched.size, np.uint8) if fetched.destination is None else fetched.destination
        if fetched.size >= _SMALLEST_FOR_BLOSC2:
            _blosc2().decompress2(fetched.data, decoded, nthreads=1)
        else:
            from numcodecs import blosc

            blosc.decompress(fetched.data, decoded)
        return decoded


@functools.cache
def _blosc2() -> Any:
    import blosc2

    # By default it holds the GIL, and threads would take turns.
    blosc2.set_releasegil(True)
    return blosc2
