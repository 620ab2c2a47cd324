"""Witnesses: which bytes were read to learn what a file or store holds, with their seal and checksum.

A witness answers whether reading them again would tell the same.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from .._core.checksums import checksum, combined_checksum, text_checksum
from .blobs import Blob
from .files import AbsentError, File, Span
from .stamps import Seal, Stamp, settle

_MOST_BYTES_AT_ONCE = 2**26


@dataclass(frozen=True)
class FileWitness:
    """Builds and the cache store this as JSON, under the names of its fields."""

    spans: Sequence[Sequence[int]]
    size: int
    seal: int
    checksum: int

    def renewed(self, file: File, deep: bool = False) -> "FileWitness | None":
        """Return it with the file's present seal, or None if the bytes differ. `deep` trusts no stamp."""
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
    """The part of a `Store` that a witness needs."""

    def blob(self, key: str) -> Blob: ...

    def names_in(self, group: str) -> list[str]: ...


def _stamp_of_key(store: Keyed, key: str) -> Stamp | None:
    try:
        return store.blob(key).file.stamp()
    except AbsentError:
        return None


def _names_if_there(store: Keyed, group: str) -> list[str]:
    try:
        return store.names_in(group)
    except AbsentError:
        return []


def _content_of_key(store: Keyed, key: str) -> bytes | None:
    try:
        return store.blob(key).head()
    except AbsentError:
        return None


@dataclass(frozen=True)
class StoreWitness:
    """Builds and the cache store this as JSON, under the names of its fields."""

    keys: Sequence[str]  # absent ones too, since their absence told something
    was_listed: bool  # whether the names in the store's root were asked for
    seal: int
    checksum: int
    listed_groups: Sequence[str] = ()  # those below the root whose names were asked for

    def renewed(self, store: Keyed, deep: bool = False) -> "StoreWitness | None":
        """Return it with the store's present seal, or None if the bytes differ. `deep` trusts no stamp."""
        listings = {group: _names_if_there(store, group) for group in self.listed_groups}
        listing = _listing_text({"": store.names_in(""), **listings} if self.was_listed else listings)
        stamps = [_stamp_of_key(store, key) for key in self.keys]
        seal = Seal.of(listing, stamps)
        if seal.matches(self.seal) and not deep:
            return self
        settle(stamps)
        found = _checksum(listing, [_content_of_key(store, key) for key in self.keys])
        return replace(self, seal=seal.to_record) if found == self.checksum else None


class StoreTranscript:
    """A record of the keys that were read from a store."""

    def __init__(self, store: Keyed, takes_stamps: bool) -> None:
        """Stamps cost a request each. Without them, the witness reads every key whenever it is asked."""
        self._store, self._takes_stamps = store, takes_stamps
        self.contents: dict[str, bytes | None] = {}  # None for an absent key
        self._stamps: dict[str, Stamp | None] = {}
        self._listings: dict[str, list[str]] = {}

    def fetch(self, key: str, read: Callable[[str], bytes | None]) -> bytes | None:
        """Return the content of `key`, for which `read` is called only the first time."""
        if key not in self.contents:
            if self._takes_stamps:
                self._stamps[key] = _stamp_of_key(self._store, key)
                settle([self._stamps[key]])
            self.contents[key] = read(key)
        return self.contents[key]

    def names_in(self, group: str) -> list[str]:
        self._listings[group] = self._store.names_in(group)
        return self._listings[group]

    def witness(self) -> StoreWitness:
        keys, listing = sorted(self.contents), _listing_text(self._listings)
        seal = Seal.of(listing, [self._stamps.get(key, Stamp(0, None)) for key in keys])
        content_checksum = _checksum(listing, [self.contents[key] for key in keys])
        groups = sorted(filter(None, self._listings))
        return StoreWitness(keys, "" in self._listings, seal.to_record, content_checksum, groups)


def _listing_text(listings: Mapping[str, list[str]]) -> str:
    below_root = (f"//{group}//{'/'.join(sorted(listings[group]))}" for group in sorted(listings) if group)
    return "/".join(sorted(listings.get("", ()))) + "".join(below_root)


def _checksum(listing: str, contents: Sequence[bytes | None]) -> int:
    checksums = (0 if content is None else checksum(content) for content in contents)
    return combined_checksum([text_checksum(listing), *checksums])
