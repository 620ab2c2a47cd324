"""A variable that lies in many source files, and the index on disk that says where its chunks are.

The index is loaded by the first read, so opening costs the same for any number of files.
"""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._codecs.packing import Packing
from .._core.arrays import Array
from .._core.process import PerProcess
from .._core.text import command_text
from .._core.type_aliases import Json, JsonObject, StorageOptions
from .._integrity.metadata.metadata_checks import MetadataCheck
from .._integrity.metadata.metadata_checksums import StoreChecksum
from .._integrity.metadata.scan_checksums import ScanChecksum
from .._integrity.stamps import Stamp
from .._plan.chunking.stored_arrays import ArrayName, ChunkedArray, Locator, Source
from .._storage.blobs import Blob
from .._storage.disk.build_files import read_build_file
from .._storage.disk.npz import write_npz
from .._storage.files import AbsentError, File
from .._storage.stores.store import Store
from .._storage.urls import is_url, real_place, restore_secrets
from .cf.default_fill import refusing, unmasked_spans, unused_masking
from .registry import open_source, source_array
from .scan import ScannedVariable
from .source_format import ScannedArray
from .zarr.zarr_checks import array_metadata_checks, is_unchanged_or_longer

#: The member of a cell that no file has.
NO_MEMBER = -1


class SourceFile(NamedTuple):
    """One file of an input. A build stores it as a JSON list, so the order of fields counts."""

    path: str  # absolute, relative to the config, or a URL without credentials
    metadata_key: str | None  # of a zarr store
    size: int
    version: int | str | None
    scan_checksum: JsonObject | None = None  # None until the file is scanned

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.size, self.version)


class SeriesName(NamedTuple):
    """Identifies a variable within its config: the name of its input's list of files, and its own."""

    files: str
    variable: str


class SeriesMember(NamedTuple):
    file: int  # its number in the input's list
    variable: ScannedVariable
    dims: tuple[str, ...]  # for each of its stored axes, the series' dimension


class OpenFile(NamedTuple):
    source: Store | File
    place: str  # its real path, or its URL without credentials
    check: MetadataCheck
    scan_checksum: ScanChecksum | None


@dataclass(frozen=True, eq=False)
class FileList:
    """The files of one input. The list is loaded, and each file opened, when first needed."""

    index: Path
    config: Path
    stated: Sequence[str] = field(repr=False)  # the config's own paths, which hold any credentials
    options: StorageOptions = field(repr=False)
    _records: PerProcess[list[SourceFile]] = field(default_factory=PerProcess, repr=False)
    _opened: PerProcess[OpenFile] = field(default_factory=PerProcess, repr=False)

    def write(self, files: Sequence[SourceFile]) -> None:
        write_npz(self.index, files, {})

    @property
    def records(self) -> list[SourceFile]:
        return self._records.get(self._load)

    def _load(self) -> list[SourceFile]:
        return [SourceFile(*fields) for fields in read_build_file(self.index, self.config)[0]]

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

    def open(self, number: int) -> OpenFile:
        return self._opened.get(lambda: self._open(number), number)

    def _open(self, number: int) -> OpenFile:
        file, location = self[number], self.location(number)
        source = open_source(location, file.metadata_key is not None, self.options)
        if isinstance(source, Store):
            key = str(file.metadata_key)
            anchor = source.anchor(key) or source.blob(key).file
        else:
            anchor = source
        remedy = f"Restore it, or run {command_text('vmdp', 'build', self.config)} to take in the change."
        scan_checksum, proof = None, None
        if file.scan_checksum:
            scan_checksum = ScanChecksum.from_json(file.scan_checksum)
            checksums = scan_checksum.metadata_checksum, scan_checksum.prefix_checksum
            proof = functools.partial(is_unchanged_or_longer, source, *checksums)
        check = MetadataCheck(anchor, None, source.name, remedy, proof)
        return OpenFile(source, real_place(location), check, scan_checksum)


@dataclass(frozen=True, eq=False)
class FileSeries(Source):
    """One variable of an input. Its *members* are the arrays that the files have of it.

    The index holds the distinct layouts as JSON texts, and these arrays:

    - `files`, `layouts`: for each member, its number in `files` and the number of its layout;
    - `chunks`: all members' tables of chunks, end to end;
    - `rows`: for each member, the row of `chunks` at which its table begins;
    - `cells`: the table that `write` takes, as steps along its first series axis, which compress well.
    """

    files: FileList
    index: Path
    variable: str
    dims: tuple[str, ...]
    series_axes: tuple[int, ...] = ()
    #: By file: a packing that masks more than the file's own. A read raises where that would matter.
    refused: Mapping[int, Packing] = field(default_factory=dict, repr=False)
    _loaded: PerProcess[tuple[list[str], dict[str, Array]]] = field(default_factory=PerProcess, repr=False)

    def write(self, members: Sequence[SeriesMember], cells: Array) -> None:
        """Write the index.

        `cells` has an axis for each series axis. A last one holds the cell's member, or NO_MEMBER, and then
        its index in that member on each series axis.
        """
        layout_numbers: dict[str, int] = {}
        entries, first_row = [], 0
        for file_number, variable, dims in members:
            sizes = list(zip(dims, variable.sizes.values(), strict=True))
            layout = json.dumps({**variable.layout, "sizes": sizes})
            entries.append((file_number, layout_numbers.setdefault(layout, len(layout_numbers)), first_row))
            first_row += len(variable.table)
        files, layouts, rows = np.array(entries).T
        columns = {
            "files": files,
            "layouts": layouts,
            "rows": rows,
            "cells": np.diff(cells, axis=0, prepend=0),
            "chunks": np.concatenate([member.variable.table for member in members]),
        }
        write_npz(self.index, list(layout_numbers), columns)

    def _load(self) -> tuple[list[str], dict[str, Array]]:
        return self._loaded.get(self._read_index)

    def _read_index(self) -> tuple[list[str], dict[str, Array]]:
        layouts, columns = read_build_file(self.index, self.files.config)
        columns["cells"] = np.cumsum(columns["cells"], axis=0)
        return layouts, columns

    @property
    def variable_name(self) -> str:
        return self.variable

    def layouts(self) -> list[JsonObject]:
        return [json.loads(text) for text in self._load()[0]]

    @property
    def name(self) -> SeriesName:
        return SeriesName(self.files.index.name, self.variable)

    def unmasked_spans(self) -> list[tuple[float, float]]:
        """List the ranges of values that mean "missing" in some file, but are read as data."""
        return sorted({span for layout in self.layouts() for span in unmasked_spans(layout)})

    def unused_maskings(self) -> Mapping[int, Packing]:
        """Return, by file, the packing that would take those values for missing."""
        by_layout, columns = list(map(unused_masking, self.layouts())), self._load()[1]
        members = zip(columns["files"].tolist(), columns["layouts"].tolist(), strict=True)
        return {file: masking for file, layout in members if (masking := by_layout[layout])}

    def find(self, indices: Sequence[Array]) -> tuple[Array, list[Array]]:
        members, *within = np.moveaxis(self._load()[1]["cells"][tuple(indices)], -1, 0)
        return members, within

    def member(self, number: int) -> tuple[ChunkedArray, tuple[int, ...]]:
        return _member(self, number)

    def arrays(self) -> Iterator[tuple[int, ChunkedArray]]:
        """Yield every member, with the number of its file."""
        for member, file_number in enumerate(self._load()[1]["files"].tolist()):
            yield file_number, _member(self, member)[0]

    def _layout_of(self, member: int) -> Json:
        layouts, columns = self._load()
        return json.loads(layouts[columns["layouts"][member]])

    def _make_member(self, number: int) -> tuple[ChunkedArray, tuple[int, ...]]:
        layout, columns = self._layout_of(number), self._load()[1]
        file_number = int(columns["files"][number])
        source, place, check, scan_checksum = self.files.open(file_number)
        shown, metadata_checks = source.name, [check]
        if isinstance(source, Store):
            shown = f"{source.name}/{layout['array']}"
            if scan_checksum and isinstance(scan_checksum.metadata_checksum, StoreChecksum):
                metadata_checks += array_metadata_checks(
                    source, scan_checksum.metadata_checksum, layout["array"], check, {}
                )
        label = f"{self.variable} #{layout['variant']}" if layout.get("variant") else self.variable
        name = ArrayName(shown, f"{self.files[file_number].path} {label}", f"{place} {label}")
        table = columns["chunks"][columns["rows"][number] :]
        shape = tuple(size for _, size in layout["sizes"])
        array = source_array(source, ScannedArray(name, shape, layout, table, tuple(metadata_checks)))
        if masking := self.refused.get(file_number):
            array = refusing(array, masking, self.files.config)
        axes = tuple(self.dims.index(dim) for dim, _ in layout["sizes"])
        if isinstance(source, Store) and self.series_axes and self.series_axes[0] in axes:
            array = replace(array, growing_axis=axes.index(self.series_axes[0]))
        return array, axes


class _Nowhere(Locator):
    def locate(self, chunk: tuple[int, ...]) -> Blob:
        raise AbsentError("no file has it")


def _hole(series: FileSeries) -> tuple[ChunkedArray, tuple[int, ...]]:
    """Return an array without any chunk, to stand in for the files that an archive lacks."""
    array, axes = _member(replace(series, refused={}), 0)
    name = ArrayName(*[f"a hole in {series.variable}"] * 3)
    blank = replace(
        array, dtype=np.dtype(np.float32), fill=np.nan, packing=None, metadata_checks=(), growing_axis=None
    )
    return replace(blank, name=name, locator=_Nowhere(), whole_files=None), axes


@functools.lru_cache(maxsize=4096)
def _member(series: FileSeries, member: int) -> tuple[ChunkedArray, tuple[int, ...]]:
    return _hole(series) if member == NO_MEMBER else series._make_member(member)
