"""What a module has to provide so that its format can be an input of a direct datastore.

A build *scans* each source once, and keeps what it found as JSON. Reading later turns that back into an
array, without parsing the source again. `registry` lists the formats.
"""

import functools
import importlib.metadata
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from .._codecs.packing import Packing
from .._core.arrays import Array
from .._core.type_aliases import JsonObject
from .._integrity.metadata.metadata_checks import MetadataCheck
from .._plan.chunking.stored_arrays import ArrayName, ChunkedArray, Locator
from .._storage.blobs import Blob
from .._storage.files import AbsentError, File
from .._storage.recording_file import RecordingFile
from .scan import Scan, ScanRequest, chunk_counts


class ScannedArray(NamedTuple):
    """One variable of one source, as a build recorded it."""

    name: ArrayName
    shape: tuple[int, ...]
    layout: JsonObject  # as in `ScannedVariable`
    table: Array  # as in `ScannedVariable`, but the rows of other files may follow
    metadata_checks: tuple[MetadataCheck, ...]

    @property
    def packing(self) -> Packing | None:
        return Packing.from_json(self.layout["packing"]) if self.layout.get("packing") else None


class SourceFormat(ABC):
    #: Builds and the cache store this name, so it must never change.
    name: str
    #: What messages call the format.
    title: str
    #: These spare requests to a server. It is the content that decides the format of a source.
    suffixes: tuple[str, ...]

    @functools.cached_property
    def decoder_state(self) -> str:
        """Names all the software that decides what a scan finds. If it changes, sources are scanned again."""
        return ", ".join([f"xarray {importlib.metadata.version('xarray')}", *self.other_decoders()])

    def other_decoders(self) -> list[str]:
        """Describe any software besides xarray that belongs in `decoder_state`."""
        return []


class FileFormat(SourceFormat):
    """A format that keeps a whole dataset in one file."""

    @abstractmethod
    def recognises(self, start: bytes) -> bool:
        """Whether a file that begins with these bytes is of this format.

        It is given at most 4096 and, if no format recognises those, about a mebibyte.
        """

    def begins_later(self, file: File, start: bytes) -> bool:
        """Whether the format is sure to begin after other content, which might pass for another format."""
        return False

    def may_have_groups(self, start: bytes) -> bool:
        return False

    @abstractmethod
    def scan(self, file: RecordingFile, start: bytes, request: ScanRequest) -> Scan:
        """Find the requested variables, and give each a layout whose `format` is this format's name.

        `start` is what `recognises` was given. All else that the result depends on has to be read through
        `file`. A DataError's cause is a clause about "it", to which the registry adds a name and a remedy.
        """

    @abstractmethod
    def array(self, file: File, scanned: ScannedArray) -> ChunkedArray:
        """Return the array that a scan described, without reading anything."""


@dataclass(frozen=True)
class FieldBlob(Blob):
    """A byte range that may hold several fields, as a GRIB2 message with both u and v does."""

    field: int = 0


@dataclass(frozen=True, eq=False)
class ChunkTable(Locator):
    """Finds the chunks of a file by the table that its scan made."""

    file: File
    rows: Array  # shaped as the grid of chunks, with a last axis of offset, length and field

    @classmethod
    def of(cls, file: File, scanned: ScannedArray, chunks: tuple[int, ...]) -> "ChunkTable":
        counts = chunk_counts(scanned.shape, chunks)
        return cls(file, scanned.table[: math.prod(counts)].reshape(*counts, 3))

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        offset, length, field = self.rows[chunk].tolist()
        if offset < 0:
            raise AbsentError(f"{self.file.name} has no data for it")
        return FieldBlob(self.file, offset, length, promised=True, field=field)
