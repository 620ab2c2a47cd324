"""Migrating a direct build of format 1 in memory, so that the rest of the package sees today's layout.

Nothing is written, and each file is still loaded by the first read that needs it. The earliest builds of
format 2 share part of the old layout, so each difference is recognised by the content, not by the version.

One difference remains: format 1 has no checksums, so its `Build.ledger` is None. `vmdp build` never takes
such a build for up to date, and so replaces it by one of today's format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core.arrays import Array
from ..._core.type_aliases import JsonObject
from ..._direct.build_index import BuildIndex
from ..._formats.file_series import FileList, FileSeries, OpenFile, SourceFile
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._integrity.stamps import Stamp
from ..._plan.chunking.stored_arrays import ChunkedArray, Locator
from ..._storage.blobs import Blob
from ..._storage.disk.build_files import read_build_file


class OldIndex(BuildIndex):
    """Reads the files of a build of version 0.1 as if they had today's layout."""

    def file_list(self, name: str) -> FileList:
        files = super().file_list(name)
        return _OldFileList(files.index, files.config, files.stated, files.options)

    def series(self, files: FileList, record: JsonObject) -> FileSeries:
        if "series_axes" in record:
            return super().series(files, record)
        axes = () if record["series_axis"] is None else (record["series_axis"],)
        index = self.directory / record["index"]
        return _OldFileSeries(files, index, record["variable"], tuple(record["dims"]), axes)

    def _read_runs(self) -> tuple[JsonObject, dict[str, Array]]:
        """A feature whose values the build stores had null in place of its runs."""
        document, arrays = super()._read_runs()
        by_category = document["runs"].items()
        is_stored = {name: [runs is None for runs in features] for name, features in by_category}
        runs = {name: [runs or [] for runs in features] for name, features in by_category}
        return {"is_stored": is_stored, "uncropped": None, **document, "runs": runs}, arrays


class _OldFileList(FileList):
    """Files without a checksum of their metadata, which reads can check only by their stamps."""

    def _load(self) -> list[SourceFile]:
        # The place of the checksum held a number that named the file in the cache.
        return [
            file if isinstance(file.scan_checksum, dict) else file._replace(scan_checksum=None)
            for file in super()._load()
        ]

    def _open(self, number: int) -> OpenFile:
        opened, file = super()._open(number), self[number]
        if file.scan_checksum:
            return opened
        # An Icechunk repository was recorded by its snapshot, with no size.
        stamp = Stamp(file.size or opened.check.file.stamp().size, file.version)
        return opened._replace(check=replace(opened.check, stamp=stamp))


class _OldFileSeries(FileSeries):
    """Files along one axis. In place of `cells`, the index has the position at which each `starts`."""

    def _read_index(self) -> tuple[list[str], dict[str, Array]]:
        return read_build_file(self.index, self.files.config)

    def find(self, indices: Sequence[Array]) -> tuple[Array, list[Array]]:
        starts = self._load()[1]["starts"]
        members = np.searchsorted(starts, indices[0], "right") - 1
        return members, [indices[0] - starts[members]]

    def _make_member(self, number: int) -> tuple[ChunkedArray, tuple[int, ...]]:
        array, axes = super()._make_member(number)
        if stamps := self._layout_of(number).get("targets"):
            array = replace(array, locator=_StampCheckingLocator(array.locator, stamps))
        return array, axes


@dataclass(frozen=True)
class _StampCheckingLocator(Locator):
    """Checks the stamp of each file that a source of references, such as kerchunk's, points into."""

    inner: Locator
    stamps: JsonObject  # the size and version of each file, by its name

    @property
    def may_ask_a_server(self) -> bool:
        return True

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        blob = self.inner.locate(chunk)
        if blob.name in self.stamps:
            remedy = "Write the references to it again, then run `vmdp build`."
            MetadataCheck(blob.file, Stamp(*self.stamps[blob.name]), blob.name, remedy).run()
        return blob
