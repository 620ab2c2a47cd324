"""Files that are read by byte range. None holds a handle, so all can be pickled and forked."""

import errno
import os
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .._core.errors import DataError
from .._integrity.checksums import checksum
from .._integrity.stamps import Stamp

Span: TypeAlias = tuple[int, int]
Bytes: TypeAlias = bytes | memoryview


class AbsentError(DataError):
    """The storage says that there is no such file. A refusal or a failure is never this."""


class ReplacedError(DataError):
    """A file is no longer the one whose index said where to read."""


class RefusedError(DataError):
    """A server does not allow the request."""


class File(ABC):
    remote = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The path or URL, without credentials."""

    @property
    def identity(self) -> Hashable:
        """What tells it from other files, as a key for a cache."""
        return self

    @abstractmethod
    def read(self, spans: Sequence[Span]) -> list[bytes]:
        """Read exactly these byte ranges, or raise DataError."""

    @abstractmethod
    def head(self, count: int | None = None) -> bytes:
        """Read at most `count` bytes from the start, and by default all."""

    @abstractmethod
    def stamp(self) -> Stamp: ...

    def holding(self, spans: Sequence[Span | None]) -> "File":
        """Start to fetch these ranges, and return a file on which a read within one costs no new request.

        They may reach beyond its end, and None is all of it. Any failure shows in that read. The result is
        for one use, since it does not see later changes.
        """
        return self

    def pinned_to(self, stamp: Stamp) -> "File":
        """Return a file that raises ReplacedError under another stamp, if it may be read much later."""
        return self

    def stamp_after_reading(self) -> Stamp:
        """Return a stamp that shows any write before the reads from a file that `holding` gave."""
        return self.stamp()

    def stamps_of_reads(self) -> frozenset[Stamp]:
        """Return the stamps that a server has sent along with the bytes of a file that `holding` gave."""
        return frozenset()

    def _require_complete(self, spans: Sequence[Span], parts: list[bytes]) -> list[bytes]:
        for (start, stop), part in zip(spans, parts, strict=True):
            if len(part) != stop - start:
                raise DataError(f"{self.name} is cut short: it ends before byte {stop}")
        return parts


@dataclass(frozen=True)
class LocalFile(File):
    path: str

    @property
    def name(self) -> str:
        return self.path

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        return self._require_complete(spans, self._read_up_to_end(spans))

    def head(self, count: int | None = None) -> bytes:
        return self._read_up_to_end([(0, sys.maxsize if count is None else count)])[0]

    def _read_up_to_end(self, spans: Sequence[Span], may_retry: bool = True) -> list[bytes]:
        try:
            # Without O_NONBLOCK, opening a FIFO would wait for a writer for ever.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise DataError(f"{self.path} is not a regular file")
                return [_read(descriptor, start, min(stop, status.st_size)) for start, stop in spans]
            finally:
                os.close(descriptor)
        except OSError as error:
            # NFS says so of a file that another node replaced. Its path leads to the new one.
            if error.errno == errno.ESTALE and may_retry:
                return self._read_up_to_end(spans, may_retry=False)
            raise self._failure(error) from error

    def stamp(self) -> Stamp:
        try:
            return Stamp.of(os.stat(self.path))
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> DataError:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            if os.path.islink(self.path):
                return DataError(f"{self.path} is a link to a file that is gone")
            return AbsentError(f"{self.path} is missing")
        return DataError(f"{self.path} cannot be read ({error.strerror})")


def _read(descriptor: int, start: int, stop: int) -> bytes:
    parts = []
    # One call returns at most 2 GiB, and less on some network file systems.
    while start < stop and (part := os.pread(descriptor, stop - start, start)):
        parts.append(part)
        start += len(part)
    return b"".join(parts)


class MemoryFile(File):
    """Bytes that have no file of their own."""

    def __init__(self, label: str, data: bytes) -> None:
        self._label, self._data = label, data

    @property
    def name(self) -> str:
        return self._label

    @property
    def data(self) -> bytes:
        return self._data

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        return self._require_complete(spans, [self.data[start:stop] for start, stop in spans])

    def head(self, count: int | None = None) -> bytes:
        return self.data[:count]

    def stamp(self) -> Stamp:
        return Stamp(len(self.data), f"{checksum(self.data):x}")
