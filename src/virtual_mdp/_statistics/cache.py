"""Moments on disk, shared by sibling datastores.

Each finished task adds a file, by an atomic rename and under a name of its own. So builds need no lock,
a killed one loses only its running tasks, and any file may be deleted at any time.
"""

import contextlib
import os
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from .._core.arrays import Array
from .._core.errors import VirtualMDPError
from .._storage.atomic import CACHE_ELSEWHERE, unique_name, write_file, writing_to

_ROW_BYTES = 8 + 5 * 8  # an id and its moments
_MOST_FILES = 16  # before they are merged; clusters limit the number of files


class MomentsCache:
    def __init__(self, directory: Path) -> None:
        self._root = directory / "moments-1"

    def add(self, series: str, order: int, ids: Array, moments: Array) -> None:
        self._write(series, order, ids, moments)
        if len(self._files(series, order)) > _MOST_FILES:
            self._load(series, order)

    def _write(self, series: str, order: int, ids: Array, moments: Array) -> None:
        data = ids.astype("<u8").tobytes() + moments.astype("<f8").tobytes()
        with writing_to(self._root, CACHE_ELSEWHERE):
            write_file(
                self._root / series / f"{order}-{unique_name()}-{zlib.crc32(data):08x}", data, durable=False
            )

    def find(self, series: str, order: int, ids: Array) -> tuple[Array, Array]:
        """The moments of `ids`, and which of them were found."""
        known, moments = self._load(series, order)
        if not len(known):
            return np.zeros((*ids.shape, 5)), np.zeros(ids.shape, bool)
        rows = known.get_indexer(ids.ravel()).reshape(ids.shape)
        return moments.take(rows, 0), rows >= 0

    def _load(self, series: str, order: int) -> tuple[pd.Index, Array]:
        tables = None
        while tables is None:
            # Another build may merge the files between the listing and the reading.
            with contextlib.suppress(FileNotFoundError):
                tables = {path: _read(path) for path in self._files(series, order)}
        sound = [table for table in tables.values() if table is not None]
        ids = np.concatenate([np.empty(0, "<u8"), *(ids for ids, _ in sound)])
        moments = (
            sound[0][1] if len(sound) == 1 else np.concatenate([np.empty((0, 5)), *(one for _, one in sound)])
        )
        index = pd.Index(ids)
        if not index.is_unique:
            first = ~index.duplicated()
            index, moments = index[first], moments[first]
        if len(tables) > 1 or len(sound) < len(tables):
            self._merge(series, order, list(tables), index.to_numpy(), moments)
        return index, moments

    def _files(self, series: str, order: int) -> list[Path]:
        try:
            return [
                Path(entry)
                for entry in os.scandir(self._root / series)
                if entry.name.startswith(f"{order}-") and entry.is_file()
            ]
        except OSError:
            return []

    def _merge(self, series: str, order: int, paths: list[Path], ids: Array, moments: Array) -> None:
        """Make the next look-up one read, and drop damaged files. A read-only cache stays as it is."""
        with contextlib.suppress(OSError, VirtualMDPError):
            if len(ids):
                self._write(series, order, ids, moments)
            for path in paths:
                path.unlink(missing_ok=True)


def _read(path: Path) -> tuple[Array, Array] | None:
    try:
        data = path.read_bytes()
    except PermissionError:
        return None
    if len(data) % _ROW_BYTES or not path.name.endswith(f"-{zlib.crc32(data):08x}"):
        return None
    count = len(data) // _ROW_BYTES
    return np.frombuffer(data, "<u8", count), np.frombuffer(data, "<f8", offset=8 * count).reshape(count, 5)
