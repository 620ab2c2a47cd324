"""A zarr dataset in a zip archive. Entries that are stored as they are allow partial reads."""

import struct
import zipfile
import zlib
from dataclasses import dataclass, field

from .._core.errors import DataError
from .._core.process import PerProcess
from .blobs import Blob, open_stream
from .files import AbsentError, MemoryFile
from .stores import Store

_LOCAL_HEADER = struct.Struct("<4s22xHH")


@dataclass(frozen=True, eq=False)
class ZipStore(Store):
    _directory: PerProcess[dict[str, zipfile.ZipInfo]] = field(default_factory=PerProcess, repr=False)

    def blob(self, key: str) -> Blob:
        entry = self._directory.get(self._list).get(key)
        if entry is None:
            raise AbsentError(f"{self.name} has no entry {key}")
        archive = Blob(self._file, promised=True)
        header = archive.window(entry.header_offset, _LOCAL_HEADER.size).head()
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != b"PK\x03\x04":
            raise DataError(f"{self.name} is damaged at its entry {key}")
        data = archive.window(
            entry.header_offset + len(header) + name_length + extra_length, entry.compress_size
        )
        if entry.compress_type == zipfile.ZIP_STORED:
            return data
        try:
            content = zlib.decompressobj(-15).decompress(data.head(), entry.file_size + 1)
        except zlib.error:
            content = b""
        if zlib.crc32(content) != entry.CRC:
            raise DataError(f"{self.name} has an entry {key} that is damaged, or neither stored nor deflated")
        return Blob(MemoryFile(f"{self.name}/{key}", content))

    def top_level(self) -> list[str]:
        return list({key.partition("/")[0] for key in self._directory.get(self._list)})

    def _list(self) -> dict[str, zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(open_stream(self._file)) as archive:
                entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
        except zipfile.BadZipFile as error:
            raise DataError(
                f"{self.name} is not a whole zip archive ({error}).\nCopy or zip it again."
            ) from error
        # `zip -r` puts the dataset's own directory before every key.
        roots = [name for name in entries if name.rpartition("/")[2] in ("zarr.json", ".zgroup")]
        root = min(roots, key=lambda name: name.count("/"), default="")
        prefix = root[: root.rfind("/") + 1]
        return {
            name.removeprefix(prefix): entry for name, entry in entries.items() if name.startswith(prefix)
        }
