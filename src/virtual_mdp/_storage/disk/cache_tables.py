"""Tables in the cache, from 64-bit ids to rows of numbers.

Each finished task adds a file, with a checksum in its name. So a killed build loses only its running tasks.
"""

import contextlib
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..._core.arrays import Array
from ..._core.errors import VirtualMDPError
from .atomic import unique_name, write_file
from .cache import Cache

_MOST_FILES = 16  # before they are merged; clusters limit the number of files
# Reading a table merges its files too, unless they are so few and small that this would cost more.
_FEW_FILES, _FEW_ROWS = 2, 1000
_MOST_LISTINGS = 5

Rows = tuple[Array, Array]  # ids, and a row for each


def positions_in(known: Array, wanted: Array) -> Array:
    """Return for each of the ids `wanted` its first position among `known`, or -1."""
    index = pd.Index(known)
    if index.is_unique:
        return np.asarray(index.get_indexer(wanted.ravel())).reshape(wanted.shape)
    firsts = np.flatnonzero(~index.duplicated())
    positions = positions_in(known[firsts], wanted)
    return np.where(positions < 0, -1, firsts[positions])


@dataclass(frozen=True)
class Table:
    """A folder in the cache. Each file holds some ids, followed by a row of `width` numbers for each."""

    cache: Cache
    folder: str
    dtype: str  # of eight bytes
    width: int

    def add(self, ids: Array, rows: Array) -> None:
        self._write(ids, rows, f"{time.time_ns():020}")
        if sum(map(self.cache.is_writable, self._files())) > _MOST_FILES:
            self._load()

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Return the rows of `ids`, and which of them were found."""
        known, rows = self._load()
        if not len(known):
            return np.zeros((*ids.shape, self.width), self.dtype), np.zeros(ids.shape, bool)
        positions = positions_in(known, ids)
        return rows.take(positions, 0), positions >= 0

    def is_empty(self) -> bool:
        return not self._files()

    def _write(self, ids: Array, rows: Array, written_at: str) -> None:
        data = ids.astype("<u8").tobytes() + rows.astype(self.dtype).tobytes()
        name = f"{self.folder}/{written_at}-{unique_name()}-{zlib.crc32(data):08x}"
        self.cache.write(name, lambda path: write_file(path, data, durable=False))

    def _files(self) -> list[Path]:
        """List the latest first, so that what a forced build measured takes the place of earlier entries."""
        files = (path for path in self.cache.files_in(self.folder) if not path.name.startswith("."))
        return sorted(files, key=lambda path: path.name, reverse=True)

    def _load(self) -> Rows:
        contents: dict[Path, Rows | None] = {}
        for _ in range(_MOST_LISTINGS):
            files = self._files()
            contents = {path: contents.get(path) or self._read(path) for path in files}
            # Another build may have merged some files between the listing and the reading.
            if None not in contents.values() or self._files() == files:
                break
        writable = {path: rows for path, rows in contents.items() if self.cache.is_writable(path)}
        row_count = sum(len(rows[0]) for rows in writable.values() if rows)
        if len(writable) > (_FEW_FILES if row_count <= _FEW_ROWS else 1) or None in writable.values():
            self._merge(writable)
        return self._joined(list(contents.values()))

    def _joined(self, parts: Sequence[Rows | None]) -> Rows:
        sound = [part for part in parts if part is not None]
        if len(sound) == 1:
            return sound[0]
        ids = np.concatenate([np.empty(0, "<u8"), *(ids for ids, _ in sound)])
        return ids, np.concatenate([np.empty((0, self.width), self.dtype), *(rows for _, rows in sound)])

    def _merge(self, contents: dict[Path, Rows | None]) -> None:
        """Replace these files by one, so that the next look-up is one read. Damaged ones are dropped."""
        ids, rows = self._joined(list(contents.values()))
        is_first = ~pd.Index(ids).duplicated()
        with contextlib.suppress(OSError, VirtualMDPError):
            if len(ids):
                latest = next(path for path, part in contents.items() if part is not None)
                self._write(ids[is_first], rows[is_first], latest.name.partition("-")[0])
            for path in filter(self.cache.is_writable, contents):
                path.unlink(missing_ok=True)

    def _read(self, path: Path) -> Rows | None:
        """Return None for a file that is damaged, gone (also by NFS's ESTALE), or not readable."""
        try:
            data = path.read_bytes()
        except OSError:
            return None
        count, rest = divmod(len(data), 8 * (1 + self.width))
        if rest or not path.name.endswith(f"-{zlib.crc32(data):08x}"):
            return None
        rows = np.frombuffer(data, self.dtype, offset=8 * count).reshape(count, self.width)
        return np.frombuffer(data, "<u8", count), rows
