"""Checksums of the metadata that was read to learn what a file or a zarr store holds.

Each also has the stamp hash from that time, so the metadata is read again only if a stamp has changed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ..._core.waiting import MOST_REQUESTS, side_by_side
from ..._storage.files import AbsentError, File, Span
from ..._storage.recording_file import RecordingFile
from ..._storage.stores.store import Store
from ..checksums import checksum, combined_checksum, text_checksum
from ..stamps import Stamp, StampHash, settle


@dataclass(frozen=True)
class FileChecksum:
    """A checksum of some byte ranges of one file, such as a NetCDF header or a zip archive's directory."""

    spans: Sequence[Sequence[int]]
    size: int  # of the whole file
    stamp_hash: int
    checksum: int

    @classmethod
    def of(cls, file: RecordingFile) -> "FileChecksum":
        spans, stamp = [list(span) for span in file.checksums], file.stamp()
        stamp_hash = StampHash.of("", [stamp]).to_record
        return cls(spans, stamp.size, stamp_hash, combined_checksum(file.checksums.values()))

    def renewed(self, file: Store | File, deep: bool = False) -> "FileChecksum | None":
        """Return it with the present stamp hash, or None if the bytes differ. `deep` trusts no stamp."""
        if not isinstance(file, File) or (stamp := file.stamp()).size != self.size:
            return None
        stamp_hash = StampHash.of("", [stamp])
        if stamp_hash.matches(self.stamp_hash) and not deep:
            return self
        settle([stamp])
        found = combined_checksum(map(checksum, _contents(file, self.spans)))
        return replace(self, stamp_hash=stamp_hash.to_record) if found == self.checksum else None


def _contents(file: File, spans: Sequence[Sequence[int]]) -> Iterator[bytes]:
    """Read the spans, many at a time but for large ones. A GRIB file has a small one for each message."""
    batch: list[Span] = []
    for start, stop in spans:
        batch.append((start, stop))
        if len(batch) == MOST_REQUESTS or stop - start > 2**20:
            yield from file.read(batch)
            batch = []
    yield from file.read(batch) if batch else ()


@dataclass(frozen=True)
class StoreChecksum:
    """A checksum of some keys of a zarr store, and of the names in those groups that were listed."""

    keys: Sequence[str]  # absent ones too, since their absence told something
    was_listed: bool  # whether the names in the store's root were asked for
    stamp_hash: int
    checksum: int
    listed_groups: Sequence[str] = ()  # those below the root whose names were asked for

    def renewed(self, store: Store | File, deep: bool = False) -> "StoreChecksum | None":
        """Return it with the present stamp hash, or None if the bytes differ. `deep` trusts no stamp."""
        if not isinstance(store, Store):
            return None
        listings = {group: _names_if_there(store, group) for group in self.listed_groups}
        listing = _listing_text({"": store.names_in(""), **listings} if self.was_listed else listings)
        map_over = side_by_side if store.is_remote else map
        stamps = list(map_over(partial(_stamp_of_key, store), self.keys))
        stamp_hash = StampHash.of(listing, stamps)
        if stamp_hash.matches(self.stamp_hash) and not deep:
            return self
        settle(stamps)
        found = _checksum(listing, list(map_over(partial(_content_of_key, store), self.keys)))
        return replace(self, stamp_hash=stamp_hash.to_record) if found == self.checksum else None


MetadataChecksum: TypeAlias = FileChecksum | StoreChecksum


class StoreRecording:
    """Notes which keys and listings are read from a store, to make a `StoreChecksum` of them."""

    def __init__(self, store: Store, takes_stamps: bool) -> None:
        """Stamps cost a request each. Without them, `StoreChecksum.renewed` always reads every key."""
        self._store, self.takes_stamps = store, takes_stamps
        self.contents: dict[str, bytes | None] = {}  # None for an absent key
        self._stamps: dict[str, Stamp | None] = {}
        self._listings: dict[str, list[str]] = {}

    def fetch(self, key: str, read: Callable[[str], bytes | None]) -> bytes | None:
        """Return the content of `key`, for which `read` is called only the first time."""
        if key not in self.contents:
            if self.takes_stamps:
                self._stamps[key] = _stamp_of_key(self._store, key)
                settle([self._stamps[key]])
            self.contents[key] = read(key)
        return self.contents[key]

    def names_in(self, group: str) -> list[str]:
        self._listings[group] = self._store.names_in(group)
        return self._listings[group]

    def metadata_checksum(self) -> StoreChecksum:
        keys, listing = sorted(self.contents), _listing_text(self._listings)
        stamp_hash = StampHash.of(listing, [self._stamps.get(key, Stamp(0, None)) for key in keys])
        content_checksum = _checksum(listing, [self.contents[key] for key in keys])
        groups = sorted(filter(None, self._listings))
        return StoreChecksum(keys, "" in self._listings, stamp_hash.to_record, content_checksum, groups)


def _stamp_of_key(store: Store, key: str) -> Stamp | None:
    try:
        return store.blob(key).file.stamp()
    except AbsentError:
        return None


def _names_if_there(store: Store, group: str) -> list[str]:
    try:
        return store.names_in(group)
    except AbsentError:
        return []


def _content_of_key(store: Store, key: str) -> bytes | None:
    try:
        return store.blob(key).head()
    except AbsentError:
        return None


def _listing_text(listings: Mapping[str, list[str]]) -> str:
    below_root = (f"//{group}//{'/'.join(sorted(listings[group]))}" for group in sorted(listings) if group)
    return "/".join(sorted(listings.get("", ()))) + "".join(below_root)


def _checksum(listing: str, contents: Sequence[bytes | None]) -> int:
    checksums = (0 if content is None else checksum(content) for content in contents)
    return combined_checksum([text_checksum(listing), *checksums])
