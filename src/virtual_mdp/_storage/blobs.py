"""A blob is one stored object, such as a chunk: a whole file, or a window into one."""

import io
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from .._core.errors import DataError
from .._core.process import PerProcess, process_lock
from .._core.waiting import Once
from .files import AbsentError, Bytes, File, Span

T = TypeVar("T")
# Reading across a hole this small costs less than another request.
_LOCAL_HOLE, REMOTE_HOLE = 4096, 65536


def merge_spans(spans: Sequence[Span], hole: int = 0) -> list[Span]:
    """Sort spans, and join those that overlap or are at most `hole` bytes apart."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1] + hole:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return merged


@dataclass(frozen=True)
class Blob:
    file: File
    offset: int = 0
    length: int | None = None  # None stands for all of the file
    promised: bool = False  # an index lists it, so its absence cannot mean "all fill value"

    @property
    def name(self) -> str:
        return self.file.name

    def window(self, offset: int, length: int) -> "Blob":
        return Blob(self.file, self.offset + offset, length, promised=True)

    def size(self) -> int:
        if self.length is not None:
            return self.length
        with self._absence_as_damage():
            return self.file.stamp().size

    def head(self, count: int | None = None) -> bytes:
        """Read at most `count` bytes from the start, and by default all."""
        with self._absence_as_damage():
            if self.length is None:
                return self.file.head(count)
            length = self.length if count is None else min(count, self.length)
            return self.file.read([(self.offset, self.offset + length)])[0] if length else b""

    def read(self, spans: Sequence[Span]) -> list[Bytes]:
        """Read these byte ranges with as few requests as is worthwhile."""
        merged = merge_spans(spans, REMOTE_HOLE if self.file.remote else _LOCAL_HOLE)
        if merged[0][0] < 0 or (self.length is not None and merged[-1][1] > self.length):
            raise DataError(f"{self.name} is cut short, or its index points outside it")
        with self._absence_as_damage():
            parts = self.file.read([(self.offset + start, self.offset + stop) for start, stop in merged])
        found: dict[Span, Bytes] = {}
        position = 0
        for start, stop in sorted(spans):
            while stop > merged[position][1]:
                position += 1
            shift = merged[position][0]
            found[start, stop] = memoryview(parts[position])[start - shift : stop - shift]
        return [found[span] for span in spans]

    def holding(self, spans: Sequence[Span]) -> Self:
        """Start to fetch these ranges, as `File.holding` does. They may reach beyond either end."""
        end = math.inf if self.length is None else self.length
        within = [
            (self.offset + max(start, 0), self.offset + int(min(stop, end)))
            for start, stop in merge_spans(spans, REMOTE_HOLE)
            if start < end
        ]
        return replace(self, file=self.file.holding(within))

    @contextmanager
    def _absence_as_damage(self) -> Iterator[None]:
        """Keep a promised blob that is absent from being read as fill values."""
        try:
            yield
        except AbsentError as error:
            if self.promised:
                raise DataError(error.cause) from None
            raise


class TableCache:
    """The latest offset tables read from servers, each of which costs a round trip."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._tables: PerProcess[OrderedDict[Hashable, Once[Any]]] = PerProcess()

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """Return the table. If several threads lack it at once, one loads it and the others wait."""
        tables = self._tables.get(OrderedDict)
        with process_lock(self):
            table: Once[T] = tables.setdefault(key, Once(load))
            tables.move_to_end(key)
            if len(tables) > self._capacity:
                tables.popitem(last=False)
        try:
            return table.result()
        except BaseException:
            self.forget(key)
            raise

    def forget(self, key: Hashable) -> None:
        with process_lock(self):
            self._tables.get(OrderedDict).pop(key, None)


class _Seekable(io.RawIOBase):
    def __init__(self, file: File, start: int) -> None:
        self._file, self._start, self._size, self._position = file, start, file.stamp().size - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        if stop <= self._position:
            return 0
        data = self._file.read([(self._start + self._position, self._start + stop)])[0]
        buffer[: len(data)] = data
        self._position = stop
        return len(data)


def open_stream(file: File, start: int = 0) -> io.BufferedReader:
    """Return a file object of the bytes from `start` on, for libraries that parse headers."""
    return io.BufferedReader(_Seekable(file, start), 262144 if file.remote else 16384)
