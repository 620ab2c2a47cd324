"""Witnesses: which bytes were read to learn what a file or store holds, with their seal and checksum.

A witness answers whether reading them again would tell the same.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from .._core.checksums import checksum, combined_checksum, text_checksum
from .blobs import Blob
from .files import AbsentError, File, Span
from .stamps import Seal, Stamp, settle

_MOST_BYTES_AT_ONCE = 2**26


@dataclass(frozen=True)
class FileWitness:
    spans: Sequence[Sequence[int]]
    size: int
    seal: int
    checksum: int

    def renewed(self, file: File, deep: bool = False) -> "FileWitness | None":
        """This witness with the file's present seal; None if the bytes differ. `deep` trusts no stamp."""
        stamp = file.stamp()
        seal = Seal.of("", [stamp])
        if stamp.size != self.size:
            return None
        if seal.matches(self.seal) and not deep:
            return self
        settle([stamp])
        found = combined_checksum(checksum(file.read([(start, stop)])[0]) for start, stop in self.spans)
        return replace(self, seal=seal.to_record) if found == self.checksum else None


class Transcript(File):
    """A file that notes what is read from it."""

    def __init__(self, file: File) -> None:
        self.file, self.remote = file, file.remote
        self._stamp = file.stamp()
        self._checksums: dict[Span, int] = {}

    @property
    def name(self) -> str:
        return self.file.name

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        parts = self.file.read(spans)
        self._checksums.update(zip(spans, map(checksum, parts), strict=True))
        return parts

    def head(self, count: int | None = None) -> bytes:
        stop = self._stamp.size if count is None else min(count, self._stamp.size)
        return self.read([(0, stop)])[0] if stop else b""

    def stamp(self) -> Stamp:
        return self._stamp

    def read_through(self) -> None:
        """Note all of the file, for a library that reads it by its path."""
        for start in range(0, self._stamp.size, _MOST_BYTES_AT_ONCE):
            self.read([(start, min(start + _MOST_BYTES_AT_ONCE, self._stamp.size))])

    def witness(self) -> FileWitness:
        return FileWitness(
            [list(span) for span in self._checksums],
            self._stamp.size,
            Seal.of("", [self._stamp]).to_record,
            combined_checksum(self._checksums.values()),
        )


class Keyed(Protocol):
    def blob(self, key: str) -> Blob: ...

    def top_level(self) -> list[str]: ...


def stamp_of_key(store: Keyed, key: str) -> Stamp | None:
    try:
        return store.blob(key).file.stamp()
    except AbsentError:
        return None


def _content_of_key(store: Keyed, key: str) -> bytes | None:
    try:
        return store.blob(key).head()
    except AbsentError:
        return None


@dataclass(frozen=True)
class StoreWitness:
    keys: Sequence[str]  # absent ones too, since their absence told something
    was_listed: bool
    seal: int
    checksum: int

    @classmethod
    def of(
        cls, contents: Mapping[str, bytes | None], stamps: Mapping[str, Stamp | None], names: list[str] | None
    ) -> "StoreWitness":
        """`names` are those in the store's root, if it was listed. A key with no stamp is always read."""
        keys, listing = sorted(contents), _listing_text(names)
        seal = Seal.of(listing, [stamps.get(key, Stamp(0, None)) for key in keys])
        return cls(
            keys, names is not None, seal.to_record, _checksum(listing, [contents[key] for key in keys])
        )

    def renewed(self, store: Keyed, deep: bool = False) -> "StoreWitness | None":
        """This witness with the store's present seal; None if the bytes differ. `deep` trusts no stamp."""
        listing = _listing_text(store.top_level() if self.was_listed else None)
        stamps = [stamp_of_key(store, key) for key in self.keys]
        seal = Seal.of(listing, stamps)
        if seal.matches(self.seal) and not deep:
            return self
        settle(stamps)
        found = _checksum(listing, [_content_of_key(store, key) for key in self.keys])
        return replace(self, seal=seal.to_record) if found == self.checksum else None


def _listing_text(names: list[str] | None) -> str:
    return "/".join(sorted(names or ()))


def _checksum(listing: str, contents: Sequence[bytes | None]) -> int:
    checksums = (0 if content is None else checksum(content) for content in contents)
    return combined_checksum([text_checksum(listing), *checksums])
