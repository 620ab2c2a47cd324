"""What a source format has to provide, so that its files can be the inputs of an mdp config.

`vmdp build` *scans* each file once: it reads the coordinates, and finds the byte range of each variable's
chunks. The build stores that, and a read turns it back into an array without parsing the file again.
Lining up many files, statistics, checksums, remote files and `vmdp init` are the same for all formats.

To add a format:

1. Make a folder in `file_formats/`, with a subclass of `FileFormat`. It needs `name`, `title`, `suffixes`,
   `recognises`, `scan` and `array`. `tests/formats/test_new_format.py` has a whole one in 40 lines.
2. Import it in `registry.py`, and list it in `_FILE_FORMATS`.
3. Give it a row under "Source files" in `docs/reference.md`, and a test in `tests/formats/`.

Most of `scan` is done by `scan.scan_dataset`. Give that the file as an undecoded `xarray.Dataset`, whose data
variables may be lazy or stand-ins, and a function that gives each variable a *layout* and a *table*:

- The layout is any JSON that `array` needs later, such as the dtype and the shape of a chunk. Its key
  `format` has to hold the format's `name`.
- The table has the byte range of each chunk, as `chunk_tables.py` describes. Its `contiguous` makes the table
  of an array that is stored in one piece.

`array` returns a `ChunkedArray` whose locator is `ChunkTable.of(...)`, and which passes on the `name`,
`shape`, `packing` and `metadata_checks` that it is given. Its codec is `Uncompressed()`, one from `codec_for`
for whatever numcodecs decodes, or a subclass of `Codec`, as GRIB's is. Its `dtype` is the stored one with
its byte order, so keep `dtype.str` in the layout. Its `fill` must fit that dtype, even if no chunk is absent.

Import an optional library with `errors.require` inside the methods, and give it an extra in `pyproject.toml`.
"""

import functools
import importlib.metadata
from abc import ABC, abstractmethod
from typing import NamedTuple

from .._codecs.packing import Packing
from .._core.arrays import Array
from .._core.type_aliases import JsonObject
from .._integrity.metadata.metadata_checks import MetadataCheck
from .._plan.chunking.stored_arrays import ArrayName, ChunkedArray
from .._storage.files import File
from .._storage.recording_file import RecordingFile
from .scan import Scan, ScanRequest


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
    """What the formats of single files have in common with zarr, whose sources are whole stores."""

    #: Builds and the cache store this name, so it must never change.
    name: str
    #: What messages call the format.
    title: str
    #: In lower case, with the dot. They tell a file from a store or a config without opening it. Which
    #: format a file has is decided by its content alone.
    suffixes: tuple[str, ...]

    @functools.cached_property
    def decoder_state(self) -> str:
        """The versions of the software that a scan depends on. If they change, sources are scanned again."""
        return ", ".join([f"xarray {importlib.metadata.version('xarray')}", *self.other_decoders()])

    def other_decoders(self) -> list[str]:
        """Name any library besides xarray that a scan depends on, with its version."""
        return []


class FileFormat(SourceFormat):
    """A format that keeps a whole dataset in one file."""

    @abstractmethod
    def recognises(self, start: bytes) -> bool:
        """Whether a file that begins with these bytes is of this format.

        It is given at most 4096 and, if no format recognises those, about a mebibyte. A compressed file or
        archive (`_storage/containers.py`) is refused whatever this returns.
        """

    def begins_later(self, file: File, start: bytes) -> bool:
        """Whether the file is surely of this format, behind a prefix such as HDF5's user block."""
        return False

    def may_have_groups(self, start: bytes) -> bool:
        """Whether `scan` heeds the request's `group`. If not, an input that names one is refused."""
        return False

    @abstractmethod
    def scan(self, file: RecordingFile, start: bytes, request: ScanRequest) -> Scan:
        """Find the requested variables, and give each a layout whose `format` is this format's name.

        `start` is what `recognises` was given. Read all else through `file`, or `blobs.open_stream(file)`:
        a later change to the file is noticed by the bytes that were read here. For a bad file, raise
        DataError with a clause such as "it is cut short". The registry adds the file's name and a remedy.
        """

    @abstractmethod
    def array(self, file: File, scanned: ScannedArray) -> ChunkedArray:
        """Return the array that a scan described, without reading anything."""
