"""A variable that lies in many source files, found through a columnar index on disk.

The index is loaded by the first read, so opening costs the same for any number of files.
"""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Indices, as_array, mix
from .._core.errors import StaleBuildError
from .._core.process import PerProcess
from .._core.text import command_text
from .._plan.arrays import ChunkedArray, Part, Source
from .._storage.files import File, Stamp
from .._storage.npz import read_npz, write_npz
from .._storage.opening import open_store
from .._storage.pins import Pin
from .._storage.remote import open_file
from .._storage.stores import Store
from .._storage.urls import is_url, restore_secrets
from .formats import anchor_of, source_array
from .scan import ScannedVariable


class SourceFile(NamedTuple):
    """One file of an input, as a build records it."""

    path: str  # absolute, relative to the config, or a URL without credentials
    metadata_key: str | None  # of a zarr store
    size: int
    version: int | str | None
    id: int  # names its content in the cache

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.size, self.version)


@functools.lru_cache(maxsize=512)
def _load(path: Path, config: Path) -> tuple[Any, dict[str, Array]]:
    try:
        return read_npz(path)
    except ValueError as error:
        raise StaleBuildError(
            f"{path}, part of the build of {config}, is gone or damaged. "
            "A later build may have replaced it.\n"
            f"Run {command_text('vmdp', 'build', config)}, then open the datastore again."
        ) from error


@dataclass(frozen=True, eq=False)
class FileList:
    """The files of one input."""

    index: Path
    config: Path
    stated: Sequence[str] = field(repr=False)  # the config's own paths, which hold any credentials
    options: Mapping[str, Any] = field(repr=False)
    _opened: PerProcess[tuple[Store | File, Pin]] = field(default_factory=PerProcess, repr=False)

    def write(self, files: Sequence[SourceFile]) -> None:
        write_npz(self.index, files, {"ids": np.array([file.id for file in files], np.uint64)})

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, number: int) -> SourceFile:
        return SourceFile(*_load(self.index, self.config)[0][number])

    @property
    def ids(self) -> Array:
        return _load(self.index, self.config)[1]["ids"]

    def location(self, number: int) -> str:
        path = self[number].path
        wrapper, chained, rest = path.rpartition("::")
        if is_url(rest):
            return restore_secrets(path, list(self.stated))
        return wrapper + chained + os.path.normpath(self.config.parent.resolve() / rest)

    def open(self, number: int) -> tuple[Store | File, Pin]:
        return self._opened.get(lambda: self._open(number), number)

    def _open(self, number: int) -> tuple[Store | File, Pin]:
        file, location = self[number], self.location(number)
        source = (
            open_store(location, self.options) if file.metadata_key else open_file(location, self.options)
        )
        anchor = anchor_of(source, str(file.metadata_key)) if isinstance(source, Store) else source
        # Icechunk is known by its snapshot alone.
        stamp = Stamp(anchor.stamp().size, file.version) if file.size == 0 else file.stamp
        remedy = f"Restore it, or run {command_text('vmdp', 'build', self.config)} to take in the change."
        return source, Pin(anchor, stamp, source.name, remedy)


@dataclass(frozen=True, eq=False)
class FileSeries(Source):
    files: FileList
    index: Path
    variable: str
    dims: tuple[str, ...]
    series_axis: int | None = None

    def write(self, members: Sequence[tuple[int, ScannedVariable]]) -> None:
        """`members` are the files that have the variable, by their number in the list."""
        layouts: dict[str, int] = {}
        columns, row = [], 0
        for number, one in members:
            layout = layouts.setdefault(
                json.dumps({**one.layout, "sizes": list(one.sizes.items())}), len(layouts)
            )
            length = 1 if self.series_axis is None else one.sizes.get(self.dims[self.series_axis], 1)
            columns.append((number, layout, row, length))
            row += len(one.table)
        numbers, layout_numbers, rows, lengths = np.array(columns).T
        arrays = {
            "files": numbers,
            "layouts": layout_numbers,
            "rows": rows,
            "starts": np.cumsum(lengths) - lengths,
        }
        write_npz(
            self.index, list(layouts), {**arrays, "chunks": np.concatenate([one.table for _, one in members])}
        )

    @property
    def _columns(self) -> dict[str, Array]:
        return _load(self.index, self.files.config)[1]

    @property
    def identity(self) -> str:
        lone_file = int(self.files.ids[self._columns["files"][0]]) if self.series_axis is None else ""
        return f"{self.variable}{self.dims}{lone_file}"

    def step_ids(self, indices: Array) -> Array:
        members, within = self._find(indices)
        return mix(self.files.ids[self._columns["files"][members]], within)

    def parts(self, indices: Indices) -> Iterator[Part]:
        if self.series_axis is None:
            yield Part(*_member(self, 0), None, None)
            return
        members, within = self._find(as_array(indices))
        order = np.argsort(members, kind="stable")
        for where in np.split(order, np.flatnonzero(np.diff(members[order])) + 1):
            yield Part(*_member(self, int(members[where[0]])), where, within[where])

    def _find(self, indices: Array) -> tuple[Array, Array]:
        starts = self._columns["starts"]
        members = np.searchsorted(starts, indices, "right") - 1
        return members, indices - starts[members]


@functools.lru_cache(maxsize=4096)
def _member(series: FileSeries, member: int) -> tuple[ChunkedArray, tuple[int, ...]]:
    layouts, columns = _load(series.index, series.files.config)
    layout = json.loads(layouts[columns["layouts"][member]])
    sizes = dict(layout["sizes"])
    source, pin = series.files.open(int(columns["files"][member]))
    array = source_array(
        source, layout, tuple(sizes.values()), columns["chunks"][columns["rows"][member] :], pin
    )
    return array, tuple(map(series.dims.index, sizes))


def verify_index(directory: Path, names: Sequence[str], config: Path) -> None:
    for name in names:
        _load.__wrapped__(directory / name, config)
