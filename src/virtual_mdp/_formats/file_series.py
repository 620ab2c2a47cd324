"""A variable that lies in many source files, found through a columnar index on disk.

The index is loaded by the first read, so opening costs the same for any number of files.
"""

import functools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.process import PerProcess
from .._core.text import command_text
from .._core.type_aliases import JsonObject, StorageOptions
from .._plan.stored_arrays import ArrayName, ChunkedArray, Source
from .._storage.build_files import read_build_file
from .._storage.files import File
from .._storage.npz import write_npz
from .._storage.pins import Pin
from .._storage.stamps import Stamp
from .._storage.stores import Store
from .._storage.urls import is_url, real_place, restore_secrets
from .._storage.witnesses import StoreWitness
from .registry import open_source, source_array
from .scan import ScannedVariable
from .source_format import ScannedArray
from .testimony import Testimony
from .zarr_pins import metadata_pins


class SourceFile(NamedTuple):
    """One file of an input. A build stores it as a JSON list, so the order of fields counts."""

    path: str  # absolute, relative to the config, or a URL without credentials
    metadata_key: str | None  # of a zarr store
    size: int
    version: int | str | None
    testimony: JsonObject | None = None  # builds of format 1 have none

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.size, self.version)


class _OpenFile(NamedTuple):
    source: Store | File
    place: str  # its real path, or its URL without credentials
    pin: Pin
    testimony: Testimony | None


@dataclass(frozen=True, eq=False)
class FileList:
    """The files of one input."""

    index: Path
    config: Path
    stated: Sequence[str] = field(repr=False)  # the config's own paths, which hold any credentials
    options: StorageOptions = field(repr=False)
    _records: PerProcess[list[SourceFile]] = field(default_factory=PerProcess, repr=False)
    _opened: PerProcess[_OpenFile] = field(default_factory=PerProcess, repr=False)

    def write(self, files: Sequence[SourceFile]) -> None:
        write_npz(self.index, files, {})

    @property
    def records(self) -> list[SourceFile]:
        return self._records.get(self._load)

    def _load(self) -> list[SourceFile]:
        # In format 1, the last column is a number that named the file in the cache.
        return [
            SourceFile(path, metadata_key, size, version, last if isinstance(last, dict) else None)
            for path, metadata_key, size, version, last in read_build_file(self.index, self.config)[0]
        ]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, number: int) -> SourceFile:
        return self.records[number]

    @functools.cached_property
    def _directory(self) -> Path:
        return self.config.parent.resolve()

    def location(self, number: int) -> str:
        """Return a file's absolute path, or its URL with the credentials that the config has for it."""
        path = self[number].path
        wrapper, chained, rest = path.rpartition("::")
        if is_url(rest):
            return restore_secrets(path, list(self.stated))
        return wrapper + chained + os.path.normpath(os.path.join(self._directory, rest))

    def open(self, number: int) -> _OpenFile:
        return self._opened.get(lambda: self._open(number), number)

    def _open(self, number: int) -> _OpenFile:
        file, location = self[number], self.location(number)
        source = open_source(location, file.metadata_key is not None, self.options)
        if isinstance(source, Store):
            key = str(file.metadata_key)
            anchor = source.anchor(key) or source.blob(key).file
        else:
            anchor = source
        remedy = f"Restore it, or run {command_text('vmdp', 'build', self.config)} to take in the change."
        testimony = Testimony.from_json(file.testimony) if file.testimony else None
        if testimony:
            pin = Pin(anchor, None, source.name, remedy, functools.partial(testimony.still_serves, source))
        else:
            # A build of format 1 has only stamps. That of Icechunk is its snapshot, with no size.
            stamp = Stamp(anchor.stamp().size, file.version) if file.size == 0 else file.stamp
            pin = Pin(anchor, stamp, source.name, remedy)
        return _OpenFile(source, real_place(location), pin, testimony)


@dataclass(frozen=True, eq=False)
class FileSeries(Source):
    """One variable of an input. Its *members* are the files that have the variable.

    The index holds the distinct layouts as JSON texts, and these arrays:

    - `files`, `layouts`: for each member, its number in `files` and the number of its layout;
    - `starts`: for each member, the position of its first step on the series axis;
    - `chunks`: all members' tables of chunks, end to end;
    - `rows`: for each member, the row of `chunks` at which its table begins.
    """

    files: FileList
    index: Path
    variable: str
    dims: tuple[str, ...]
    series_axis: int | None = None
    _loaded: PerProcess[tuple[list[str], dict[str, Array]]] = field(default_factory=PerProcess, repr=False)

    def write(self, members: Sequence[tuple[int, ScannedVariable]]) -> None:
        """Write the index. Each of `members` comes with its file's number in `files`."""
        layout_numbers: dict[str, int] = {}
        entries, first_row = [], 0
        for file_number, variable in members:
            layout = json.dumps({**variable.layout, "sizes": list(variable.sizes.items())})
            layout_number = layout_numbers.setdefault(layout, len(layout_numbers))
            length = 1 if self.series_axis is None else variable.sizes.get(self.dims[self.series_axis], 1)
            entries.append((file_number, layout_number, first_row, length))
            first_row += len(variable.table)
        files, layouts, rows, lengths = np.array(entries).T
        columns = {
            "files": files,
            "layouts": layouts,
            "rows": rows,
            "starts": np.cumsum(lengths) - lengths,
            "chunks": np.concatenate([variable.table for _, variable in members]),
        }
        write_npz(self.index, list(layout_numbers), columns)

    def _load(self) -> tuple[list[str], dict[str, Array]]:
        return self._loaded.get(lambda: read_build_file(self.index, self.files.config))

    @property
    def variable_name(self) -> str:
        return self.variable

    def find(self, indices: Array) -> tuple[Array, Array]:
        starts = self._load()[1]["starts"]
        members = np.searchsorted(starts, indices, "right") - 1
        return members, indices - starts[members]

    def member(self, number: int) -> tuple[ChunkedArray, tuple[int, ...]]:
        return _member(self, number)


@functools.lru_cache(maxsize=4096)
def _member(series: FileSeries, member: int) -> tuple[ChunkedArray, tuple[int, ...]]:
    layouts, columns = series._load()
    layout, file_number = json.loads(layouts[columns["layouts"][member]]), int(columns["files"][member])
    sizes = dict(layout["sizes"])
    source, place, pin, testimony = series.files.open(file_number)
    shown, pins = source.name, [pin]
    if isinstance(source, Store):
        shown = f"{source.name}/{layout['array']}"
        if testimony and isinstance(testimony.witness, StoreWitness):
            pins += metadata_pins(source, testimony.witness, layout["array"], pin, {})
    name = ArrayName(
        shown, f"{series.files[file_number].path} {series.variable}", f"{place} {series.variable}"
    )
    table = columns["chunks"][columns["rows"][member] :]
    array = source_array(source, ScannedArray(name, tuple(sizes.values()), layout, table, tuple(pins)))
    axes = tuple(map(series.dims.index, sizes))
    if isinstance(source, Store) and series.series_axis in axes:
        array = replace(array, growing_axis=axes.index(series.series_axis))
    return array, axes
