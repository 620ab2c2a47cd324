"""Matching globs on a local file system, so that each file is found once and no loop of symlinks is followed.

Python's own `glob` follows `up -> ..` until the path is too long, and lists every chunk of a zarr store.
"""

import fnmatch
import heapq
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._storage import suffixes
from ..._storage.stores.zarr_keys import ROOT_KEYS

_STORE_MARKERS = (*ROOT_KEYS, ".zarray")
# Directories that `**` does not enter, though they have none of those markers.
_STORE_SUFFIXES = (suffixes.ICECHUNK, suffixes.BUILDS)


class _PathName(NamedTuple):
    """One of the names of a file. They sort with the plainest first."""

    symlinks: int
    depth: int
    path: str
    real_path: str


class LocalPaths:
    """Globs and resolves absolute paths. It remembers symlinks, so use a new one to see the disk anew."""

    def __init__(self) -> None:
        self._names: dict[str, _PathName] = {}

    def glob(self, pattern: str) -> list[str]:
        """Match an absolute pattern, in sorted order. A name that exists as spelled is no wildcard."""
        root, *parts = Path(pattern).parts
        matches = [root]
        for number, part in enumerate(parts, 1):
            if part == "**":
                matches = list(self._below(matches, is_last=number == len(parts)))
            else:
                matches = self.distinct(path for parent in matches for path in _children(parent, part))
        return sorted(self.distinct(matches))

    def distinct(self, paths: Iterable[str]) -> list[str]:
        """Keep each file once, where it first comes, under the name with the fewest symlinks and parts."""
        plainest: dict[str, _PathName] = {}
        for name in map(self._name, paths):
            plainest[name.real_path] = min(name, plainest.get(name.real_path, name))
        return [name.path for name in plainest.values()]

    def real_path(self, path: str) -> str:
        return self._name(path).real_path

    def _name(self, path: str) -> _PathName:
        if path not in self._names:
            directory, last = os.path.split(path)
            if directory == path:
                return _PathName(0, 0, path, path)
            parent, is_link = self._name(directory), os.path.islink(path)
            joined = os.path.join(parent.real_path, last)
            real_path = os.path.realpath(joined) if is_link else os.path.normpath(joined)
            symlinks = parent.symlinks + 1 if is_link else parent.symlinks
            self._names[path] = _PathName(symlinks, parent.depth + 1, path, real_path)
        return self._names[path]

    def _below(self, starts: list[str], is_last: bool) -> Iterator[str]:
        """Give what `**` stands for: directories, or at the end of a pattern, files and stores."""
        waiting, seen = sorted(map(self._name, starts)), set()
        while waiting:
            directory = heapq.heappop(waiting)
            if directory.real_path in seen:
                continue
            seen.add(directory.real_path)
            if directory.path not in starts and _is_store(directory.path):
                if is_last:
                    yield directory.path
                continue
            if not is_last:
                yield directory.path
            for entry in _visible_entries(directory.path):
                if not _is_directory(entry):
                    if is_last:
                        yield entry.path
                elif not self._leads_up(entry):
                    heapq.heappush(waiting, self._name(entry.path))

    def _leads_up(self, entry: os.DirEntry[str]) -> bool:
        """Whether a link leads to a directory that it lies in, and so out of the tree that was named."""
        if not entry.is_symlink():
            return False
        target = self.real_path(entry.path)
        parents = (self.real_path(str(parent)) for parent in Path(entry.path).parents)
        return any(Path(parent).is_relative_to(target) for parent in parents)


def _children(directory: str, pattern: str) -> list[str]:
    literal = os.path.join(directory, pattern)
    if os.path.lexists(literal):
        return [literal]
    if not any(character in pattern for character in "*?["):
        return []
    entries = _entries(directory) if pattern.startswith(".") else _visible_entries(directory)
    return [entry.path for entry in entries if fnmatch.fnmatch(entry.name, pattern)]


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def _visible_entries(directory: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _entries(directory) if not entry.name.startswith(".")]


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # It is a link to itself.


def _is_store(directory: str) -> bool:
    markers = (os.path.join(directory, marker) for marker in _STORE_MARKERS)
    return directory.endswith(_STORE_SUFFIXES) or any(map(os.path.exists, markers))
