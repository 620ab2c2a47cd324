"""The sections of a GRIB2 message, which may hold several fields.

A message is an indicator of 16 bytes, numbered sections, and an end mark. Each field ends with a section of
data. A later field repeats only the sections that differ, which ecCodes follows only within a file.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from ...._storage.files import Bytes, Span

START_MARK, END_MARK = b"GRIB", b"7777"
INDICATOR_LENGTH = 16
IDENTIFICATION, LOCAL, GRID, PRODUCT, PACKING, BITMAP, DATA = range(1, 8)
#: A section begins with its length in four bytes, and its number in a fifth.
HEAD_LENGTH = 5
NO_BITMAP = b"\x00\x00\x00\x06\x06\xff"
_SAME_BITMAP_AS_BEFORE = b"\x06\xfe"

#: Gives the bytes of a message from one position up to another.
Read: TypeAlias = Callable[[int, int], Bytes]


def sections_by_field(read: Read, length: int) -> Iterator[dict[int, Span]]:
    """For each field of a message, yield where its sections lie, by number. Stop at one that cannot be."""
    latest: dict[int, Span] = {}
    bitmap: Span | None = None
    start, end = INDICATOR_LENGTH, length - len(END_MARK)
    while start + HEAD_LENGTH <= end:
        head = read(start, start + HEAD_LENGTH + 1)
        stop, number = start + int.from_bytes(head[:4]), head[4]
        if not start + HEAD_LENGTH <= stop <= end:
            return
        if head[4:] != _SAME_BITMAP_AS_BEFORE:
            latest[number] = start, stop
            bitmap = latest[number] if number == BITMAP and head != NO_BITMAP else bitmap
        elif bitmap:
            # Fields without any bitmap may lie in between.
            latest[BITMAP] = bitmap
        if number == DATA:
            yield dict(sorted(latest.items()))
        start = stop


def message_of(indicator: Bytes, sections: Iterable[Bytes]) -> bytes:
    """Put sections together as a message, which takes its discipline from `indicator`."""
    parts = [*sections, END_MARK]
    return b"".join([indicator[:8], (INDICATOR_LENGTH + sum(map(len, parts))).to_bytes(8), *parts])


def sections_of(message: bytes, number: int) -> dict[int, memoryview]:
    """Return the sections of one field of a GRIB2 message, or none if it has no such field."""
    view = memoryview(message)
    fields = sections_by_field(lambda start, stop: view[start:stop], len(view))
    spans = next(itertools.islice(fields, number, None), {})
    return {section: view[start:stop] for section, (start, stop) in spans.items()}


def message_of_one_field(message: bytes, number: int) -> bytes:
    """Cut one field out of a GRIB2 message, as a whole message of its own. It is empty if there is none."""
    sections = sections_of(message, number).values()
    if INDICATOR_LENGTH + sum(map(len, sections)) + len(END_MARK) == len(message):
        return message
    return message_of(message, sections) if sections else b""
