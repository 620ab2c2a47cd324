"""A zarr dataset in a zip archive. Entries that are stored as they are allow partial reads."""

import struct
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._core.errors import DataError, listing, suggest
from ..._core.process import PerProcess
from ..._core.text import printable
from ..._integrity.stamps import Stamp
from ..blobs import Blob, open_stream
from ..containers import container_of
from ..files import AbsentError, File, MemoryFile
from ..paged_file import PagedFile
from ..recording_file import RecordingFile
from ..remote.known_answers import answer_to
from .store import Store
from .zarr_keys import ROOT_KEYS, names_among

# What precedes each entry: a signature, and the lengths of its name and of its extra field.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_USUAL_EXTRA_BYTES = 256
_BYTES_TO_RECOGNISE = 512
_UNPACK = "Unpack it, for instance by `unzip`, and name the files that it held."


class _ZipDirectory(NamedTuple):
    entries: dict[str, zipfile.ZipInfo]
    recording: RecordingFile


@dataclass(frozen=True, eq=False)
class ZipStore(Store):
    #: The dataset's directory within the archive. It is looked for if this is empty.
    inner: str = ""
    _directory: PerProcess[_ZipDirectory] = field(default_factory=PerProcess, repr=False)

    def named_at(self, location: str) -> str:
        return f"zip://{self.inner}::{location}" if self.inner else location

    def blob(self, key: str) -> Blob:
        return _blob_of(self._file, key, self._entry(key))

    def _content(self, key: str) -> bytes:
        """Ask for an entry's header and its bytes together, though only the header says where they begin."""
        entry = self._entry(key)
        most_bytes = (
            _LOCAL_HEADER.size + len(entry.filename.encode()) + _USUAL_EXTRA_BYTES + entry.compress_size
        )
        archive = self._file.holding([(entry.header_offset, entry.header_offset + most_bytes)])
        return _blob_of(archive, key, entry).head()

    def _entry(self, key: str) -> zipfile.ZipInfo:
        entry = self._directory.get(self._list).entries.get(key)
        if entry is None:
            raise AbsentError(f"{self.name} has no entry {key}")
        return entry

    def names_in(self, group: str) -> list[str]:
        return names_among(self._directory.get(self._list).entries, group)

    def recorded_index(self) -> RecordingFile:
        return self._directory.get(self._list).recording

    def _list(self) -> _ZipDirectory:
        recording = RecordingFile(self._file)
        try:
            with zipfile.ZipFile(
                open_stream(PagedFile(recording) if recording.remote else recording)
            ) as archive:
                entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
        except zipfile.BadZipFile as error:
            start = recording.head(_BYTES_TO_RECOGNISE)
            container = container_of(start)
            if container and not start.startswith(b"PK"):
                raise DataError(
                    f"{self._file.name} is {container.title}, and cannot be read in place.",
                    f"Unpack it, for instance by `{container.command}`. Only zip archives are read.",
                ) from None
            raise DataError(
                f"{self._file.name} is not a whole zip archive ({error}).", "Copy or zip it again."
            ) from error
        prefix = self.prefix_among(entries)
        by_key = {
            name.removeprefix(prefix): entry for name, entry in entries.items() if name.startswith(prefix)
        }
        return _ZipDirectory(by_key, recording)

    def prefix_among(self, names: Collection[str]) -> str:
        """Find what comes before the dataset's keys in the archive's entries. `zip -r` puts a directory."""
        archive, parts = self._file.name, (name.rpartition("/") for name in names)
        roots = {directory + slash for directory, slash, key in parts if key in ROOT_KEYS}
        if self.inner and f"{self.inner}/" in roots:
            return f"{self.inner}/"
        if self.inner in names:
            raise DataError(
                f"{self.inner} is a file within the zip archive {archive}, and only zarr is read from one.",
                _UNPACK,
            )
        if not roots:
            raise DataError(
                f"{archive} is a zip archive of {printable(listing(names, most=3))}, "
                "and holds no zarr dataset.",
                _UNPACK,
            )
        outermost: list[str] = []
        for root in sorted(roots):
            if not outermost or not root.startswith(outermost[-1]):
                outermost.append(root)
        datasets = [printable(root.rstrip("/")) for root in outermost]
        if self.inner:
            remedy = suggest(self.inner, datasets) if any(datasets) else f"Its own is at `zip::{archive}`."
            raise DataError(f"{archive} has no zarr dataset {self.inner}.", remedy)
        if len(outermost) > 1:
            raise DataError(
                f"{archive} holds several zarr datasets: {listing(datasets)}.",
                f"Name one, as in `zip://{datasets[0]}::{archive}`.",
            )
        return outermost[0]


def _blob_of(archive: File, key: str, entry: zipfile.ZipInfo) -> Blob:
    if entry.compress_type == zipfile.ZIP_STORED:
        return _stored_bytes(archive, entry)
    return Blob(_DeflatedEntry(archive, key, entry))


def _stored_bytes(archive: File, entry: zipfile.ZipInfo) -> Blob:
    whole = Blob(archive, promised=True)
    window = whole.window(entry.header_offset, _LOCAL_HEADER.size)
    header = answer_to((archive.identity, entry.header_offset), window.head).result()
    signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    if signature != b"PK\x03\x04":
        raise DataError(f"{archive.name} is damaged at its entry {entry.filename}")
    return whole.window(entry.header_offset + len(header) + name_length + extra_length, entry.compress_size)


class _DeflatedEntry(MemoryFile):
    """A compressed entry of an archive. It is inflated when first read, so its stamp costs no read."""

    def __init__(self, archive: File, key: str, entry: zipfile.ZipInfo) -> None:
        super().__init__(f"{archive.name}/{key}", b"")
        self._archive, self._key, self._entry = archive, key, entry

    def stamp(self) -> Stamp:
        return Stamp(self._entry.file_size, f"{self._entry.CRC:x} {self._entry.compress_size}")

    @property
    def data(self) -> bytes:
        self._data = self._data or self._inflated()
        return self._data

    def _inflated(self) -> bytes:
        deflated = _stored_bytes(self._archive, self._entry).head()
        try:
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, self._entry.file_size + 1)
        except zlib.error:
            content = b""
        if zlib.crc32(content) != self._entry.CRC:
            raise DataError(
                f"{self._archive.name} has an entry {self._key} that is damaged, "
                "or neither stored nor deflated"
            )
        return content
