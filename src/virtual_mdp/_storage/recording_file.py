"""A file that notes the checksum of each byte range that is read from it."""

from collections.abc import Sequence

from .._integrity.checksums import checksum
from .._integrity.stamps import Stamp
from .files import File, Span


class RecordingFile(File):
    """Wraps a file while its metadata is parsed. `FileChecksum.of` then sums up what was read."""

    def __init__(self, file: File) -> None:
        self.file, self.remote = file, file.remote
        self._stamp = file.stamp()
        self.checksums: dict[Span, int] = {}

    @property
    def name(self) -> str:
        return self.file.name

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        parts = self.file.read(spans)
        self.checksums.update(zip(spans, map(checksum, parts), strict=True))
        return parts

    def head(self, count: int | None = None) -> bytes:
        stop = self._stamp.size if count is None else min(count, self._stamp.size)
        return self.read([(0, stop)])[0] if stop else b""

    def stamp(self) -> Stamp:
        """Return the stamp from before the first read."""
        return self._stamp
