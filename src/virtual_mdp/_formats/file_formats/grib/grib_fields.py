"""Finding the fields of a GRIB file from the headers of its messages, without reading their packed values.

Fields are of one *sort* if their headers are the same bytes, but for the date of their run and the scaling of
their values. An archive has few sorts, however many years it holds, and ecCodes is asked once about each.
"""

import datetime
import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...._core.errors import DataError
from ...._core.waiting import MOST_REQUESTS, side_by_side
from ...._storage.files import File, Span
from .grib_sections import (
    BITMAP,
    DATA,
    END_MARK,
    GRID,
    HEAD_LENGTH,
    IDENTIFICATION,
    INDICATOR_LENGTH,
    NO_BITMAP,
    PACKING,
    PRODUCT,
    START_MARK,
    message_of,
    message_of_one_field,
    sections_by_field,
)

_READ_AHEAD, _MOST_READ_AHEAD = 4096, 2**22
# A server sends a message of this size in less time than it takes to ask for the next header.
_SMALL_MESSAGE, _MANY_SMALL_MESSAGES = 2**16, 2**20
_MOST_GUESSES = 64
# Finding the start of a stretch takes the bytes of about one message.
_FIELDS_TO_JUDGE_BY, _FEWEST_FIELDS_PER_STRETCH = 4, 32

_DATE_LENGTH, _RUN_IN_GRIB2 = 7, 12
# The product templates that are known to have no other date, and where those of sums have that of their end.
_UNDATED_PRODUCTS = (0, 1, 2, 15, 32, 40, 41, 48)
_END_IN_PRODUCT = {8: 34, 11: 37, 12: 36}
# Simple, complex, IEEE, JPEG, PNG and CCSDS packing in GRIB2, and GRIB1's types of grid that have rows.
_PACKINGS_OF_POINTS = (0, 2, 3, 4, 40, 41, 42)
_GRIDS_OF_ROWS = (0, 1, 3, 4, 5, 10, 14)
# In GRIB1: flags of the product section, those of the data section, and the flag in the length of a message.
_HAS_GRID, _HAS_BITMAP = 0x80, 0x40
_IS_SPECTRAL, _IS_COMPLEX, _UNUSED_BITS = 0x80, 0x40, 0x0F
_IS_LARGE, _UNIT_OF_LARGE = 0x800000, 120
_GRIB1_ZEROS = b"\x00\x00\x0c\x08" + bytes(8)
_EPOCH = datetime.datetime(1970, 1, 1)


class StoredField(NamedTuple):
    offset: int  # of its message
    length: int  # of its message
    number: int  # among the fields of its message
    sort: bytes  # a hash
    #: In seconds since 1970. It is None where the date is part of the sort, since more may depend on it.
    run: int | None
    #: The indicator and the sections that `stand_in` needs, or none if its packed values tell of its grid.
    headers: tuple[bytes, ...]

    @property
    def end(self) -> int:
        return self.offset + self.length

    def whole(self, file: File) -> bytes:
        """Read the field as a message of its own."""
        (message,) = file.read([(self.offset, self.end)])
        return message_of_one_field(message, self.number) if message[7] == 2 else message

    def stand_in(self, file: File) -> bytes:
        """Return a message that says the same of its product and its grid. As a rule its values are zero."""
        if not self.headers:
            return self.whole(file)
        indicator, *sections = self.headers
        if indicator[7] == 1:
            product, grid = sections
            body = b"".join([product[:7], bytes([_HAS_GRID]), product[8:], grid, _GRIB1_ZEROS, END_MARK])
            return START_MARK + (8 + len(body)).to_bytes(3) + b"\x01" + body
        zeros = b"\x00\x00\x00\x15\x05" + _point_count(sections[-2]) + bytes(12)
        return message_of(indicator, [*sections, zeros, NO_BITMAP, b"\x00\x00\x00\x05\x07"])

    def with_date_in_sort(self) -> "StoredField":
        return self._replace(sort=_hash([self.sort, repr(self.run).encode()]), run=None)


class _Headers:
    """Reads a file from header to header, with few requests and few bytes of packed values."""

    def __init__(self, file: File, start: bytes) -> None:
        """`start` is as many of its first bytes as are at hand."""
        self._file, self.size = file, file.stamp().size
        self._parts = [(0, start)]
        self._last_length, self._repeats = 0, 0
        # Thousands of messages may repeat a section of many kilobytes.
        self._sections: dict[bytes, bytes] = {}

    @property
    def takes_a_request_each(self) -> bool:
        """Whether the latest messages are neither small nor of one length."""
        return self._last_length > _SMALL_MESSAGE and not self._repeats

    def read(self, start: int, stop: int) -> bytes:
        if stop > self.size:
            raise _damaged(f"it ends before byte {stop}")
        if start == stop:
            return b""
        first, part = self._part_with(start, stop, _READ_AHEAD)
        return part[start - first : stop - first]

    def section(self, start: int, stop: int) -> bytes:
        section = self.read(start, stop)
        return self._sections.setdefault(section, section)

    def next_message(self, start: int) -> int | None:
        """Find where the next message begins. As in ecCodes, anything may lie before it."""
        ahead = _READ_AHEAD
        while start + len(START_MARK) <= self.size:
            first, part = self._part_with(start, start + len(START_MARK), ahead)
            if (found := part.find(START_MARK, start - first)) >= 0:
                return first + found
            start, ahead = first + len(part) - len(START_MARK) + 1, min(4 * ahead, _MOST_READ_AHEAD)
        return None

    def pass_message(self, offset: int, length: int) -> None:
        """Check that a message ends where it says. The same request brings the next header, or several."""
        self._repeats = self._repeats + 1 if length == self._last_length else 0
        self._last_length, end = length, offset + length
        start = end - len(END_MARK)
        if self._file.remote and end <= self.size and not self._held(start, end):
            if length <= _SMALL_MESSAGE:
                self._fetch([(start, start + _MANY_SMALL_MESSAGES)])
            else:
                # Without compression, messages tend to be of one length. A wrong guess costs only time.
                guesses = range(start, self.size, length)[: 1 + min(self._repeats, _MOST_GUESSES)]
                self._fetch([(guess, guess + _READ_AHEAD) for guess in guesses])
        if length < INDICATOR_LENGTH or self.read(start, end) != END_MARK:
            raise _damaged(f"the message at byte {offset} does not end where it says")

    def _held(self, start: int, stop: int) -> tuple[int, bytes] | None:
        for first, part in self._parts:
            if first <= start and stop <= first + len(part):
                return first, part
        return None

    def _part_with(self, start: int, stop: int, ahead: int) -> tuple[int, bytes]:
        if held := self._held(start, stop):
            return held
        return self._fetch([(start, stop + ahead)])

    def _fetch(self, spans: list[Span]) -> tuple[int, bytes]:
        """Read these spans, and return the first with its position."""
        spans = [(start, min(stop, self.size)) for start, stop in spans]
        new = list(zip((start for start, _ in spans), self._file.read(spans), strict=True))
        # The header before a bitmap is still needed, and so are the guesses further on.
        before = [(first, part) for first, part in self._parts if first < spans[0][0]]
        later = [(first, part) for first, part in self._parts if first > spans[-1][0]]
        self._parts = [*before[-1:], *new, *later]
        return new[0]


def fields_of(file: File, start: bytes) -> list[StoredField]:
    """List all the fields of a file that begins with the bytes `start`."""
    headers, fields = _Headers(file, start), list[StoredField]()
    for message in _messages(headers, 0, headers.size):
        fields += message
        if file.remote and len(fields) >= _FIELDS_TO_JUDGE_BY and headers.takes_a_request_each:
            _add_in_stretches(fields, file, headers)
            break
    return fields


def _add_in_stretches(fields: list[StoredField], file: File, headers: _Headers) -> None:
    """Add the remaining fields. Only a header tells where the next is, so many stretches are walked at once.

    A stretch starts amid packed values, which may look like anything. So what was found there counts only if
    it begins where the fields before it lead.
    """
    first = fields[-1].end
    length = max(
        _FEWEST_FIELDS_PER_STRETCH * first // len(fields), (headers.size - first) // MOST_REQUESTS + 1
    )
    stretches = [(start, start + length) for start in range(first, headers.size, length)]

    def walk(reader: _Headers, start: int, stop: int) -> list[StoredField]:
        return [stored for message in _messages(reader, start, stop) for stored in message]

    def attempt(stretch: Span) -> list[StoredField]:
        try:
            return walk(_Headers(file, b""), *stretch)
        except DataError:
            return []

    for (_, stop), found in zip(stretches, side_by_side(attempt, stretches), strict=True):
        position = fields[-1].end
        fits = found and (found[0].offset == position or found[0].offset == headers.next_message(position))
        fields += found if fits else walk(headers, position, stop)


def _messages(headers: _Headers, start: int, stop: int) -> Iterator[list[StoredField]]:
    """Yield the fields of each message that begins from `start` on, and before `stop`."""
    while start < stop and (offset := headers.next_message(start)) is not None and offset < stop:
        indicator = headers.read(offset, offset + INDICATOR_LENGTH)
        if indicator[7] not in (1, 2):
            raise _damaged(f"the message at byte {offset} is of edition {indicator[7]}")
        fields = (_grib1_fields if indicator[7] == 1 else _grib2_fields)(headers, offset, indicator)
        headers.pass_message(offset, fields[0].length)
        yield fields
        start = fields[0].end


def _grib2_fields(headers: _Headers, offset: int, indicator: bytes) -> list[StoredField]:
    def read(start: int, stop: int) -> bytes:
        return headers.read(offset + start, offset + stop)

    length, fields, end = int.from_bytes(indicator[8:]), list[StoredField](), 0
    for spans in sections_by_field(read, length):
        if not {IDENTIFICATION, GRID, PRODUCT, PACKING, BITMAP} <= spans.keys() or max(spans) > DATA:
            raise _damaged(f"the message at byte {offset} lacks a section, or has an unknown one")
        sections = {
            number: headers.section(offset + start, offset + stop)
            for number, (start, stop) in spans.items()
            if number < PACKING
        }
        run, undated = _without_dates(sections)
        packing, has_bitmap = read(*spans[PACKING]), spans[BITMAP][1] - spans[BITMAP][0] > len(NO_BITMAP)
        has_all_points = has_bitmap or packing[HEAD_LENGTH:9] == _point_count(sections[GRID])
        is_usual = has_all_points and int.from_bytes(packing[9:11]) in _PACKINGS_OF_POINTS
        sort = _hash([indicator[:8], *undated, b"" if is_usual else packing])
        kept = (indicator[:8], *sections.values()) if is_usual else ()
        fields.append(StoredField(offset, length, len(fields), sort, run, kept))
        end = spans[DATA][1]
    # Only padding may follow the last field.
    if not fields or read(end, length - len(END_MARK)).strip(b"\0"):
        raise _damaged(f"the sections of the message at byte {offset} do not add up")
    return fields


def _point_count(grid: bytes) -> bytes:
    return grid[6:10]


def _without_dates(sections: dict[int, bytes]) -> tuple[int | None, Iterable[bytes]]:
    """Return a GRIB2 field's run, and its sections without that. A sum's end is counted from the run."""
    product, template = sections[PRODUCT], int.from_bytes(sections[PRODUCT][7:9])
    run, identification = _cut_date(sections[IDENTIFICATION], _RUN_IN_GRIB2)
    end = run if template in _UNDATED_PRODUCTS else None
    if template in _END_IN_PRODUCT:
        end, product = _cut_date(product, _END_IN_PRODUCT[template])
    if run is None or end is None:
        return None, sections.values()
    undated = {**sections, IDENTIFICATION: identification, PRODUCT: product}
    return run, [*undated.values(), str(end - run).encode()]


def _cut_date(section: bytes, start: int) -> tuple[int | None, bytes]:
    date = section[start : start + _DATE_LENGTH]
    return _seconds(int.from_bytes(date[:2]), *date[2:]), section[:start] + section[start + _DATE_LENGTH :]


def _seconds(*parts: int) -> int | None:
    """Count the seconds from 1970 to a year, month, day and so on, if that is a date."""
    try:
        return int((datetime.datetime(*parts) - _EPOCH).total_seconds())  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def _grib1_fields(headers: _Headers, offset: int, indicator: bytes) -> list[StoredField]:
    """Its sections are the product, perhaps a grid, perhaps a bitmap, and the data. Each has its length."""
    position = offset + 8

    def take(is_there: int, most: int = 2**24) -> bytes:
        """Move past a section, and return at most so many of its first bytes."""
        nonlocal position
        start, length = position, int.from_bytes(headers.read(position, position + 3)) if is_there else 0
        position += length
        return headers.section(start, start + min(length, most)) if is_there else b""

    if len(product := take(True)) < 28:
        raise _damaged(f"the message at byte {offset} has no product definition")
    grid, bitmap = take(product[7] & _HAS_GRID), take(product[7] & _HAS_BITMAP, most=6)
    data = headers.read(position, position + 11)
    length, data_length = int.from_bytes(indicator[4:7]), int.from_bytes(data[:3])
    if length & _IS_LARGE and data_length < _UNIT_OF_LARGE:
        # ECMWF's way to state a length that three bytes cannot hold.
        length = (length - _IS_LARGE) * _UNIT_OF_LARGE - data_length + len(END_MARK)
        data_length = offset + length - len(END_MARK) - position
    is_usual = (
        len(grid) >= 32
        and position + data_length + len(END_MARK) == offset + length
        and _fills_rows(grid, bitmap, data, data_length)
    )
    year, century = product[12], product[24]
    run = _seconds(100 * (century - 1) + year, *product[13:17]) if year <= 100 else None
    undated = product if run is None else product[:12] + product[17:24] + product[25:]
    # ecCodes counts the points of a reduced grid by its values. The scaling has no bearing on that.
    sizes = [] if is_usual else [indicator[:8], bitmap, data[:4], data[10:]]
    kept = (indicator[:8], product, grid) if is_usual else ()
    return [StoredField(offset, length, 0, _hash([b"GRIB1", undated, grid, *sizes]), run, kept)]


def _fills_rows(grid: bytes, bitmap: bytes, data: bytes, data_length: int) -> bool:
    """Tell whether a GRIB1 grid has rows of one length, and whether all that shows of its values agrees."""
    columns, rows = int.from_bytes(grid[6:8]), int.from_bytes(grid[8:10])
    flags, bits = data[3], data[10]
    if grid[5] not in _GRIDS_OF_ROWS or 0xFFFF in (columns, rows) or flags & _IS_SPECTRAL:
        return False
    if bitmap:
        return len(bitmap) == 6 and 8 * (int.from_bytes(bitmap[:3]) - 6) - bitmap[3] == columns * rows
    if flags & _IS_COMPLEX or not bits:
        return True
    return (8 * (data_length - 11) - (flags & _UNUSED_BITS)) // bits == columns * rows


def _hash(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(len(part).to_bytes(4) + part for part in parts)).digest()


def _damaged(reason: str) -> DataError:
    return DataError(f"it is damaged or cut short ({reason})")
