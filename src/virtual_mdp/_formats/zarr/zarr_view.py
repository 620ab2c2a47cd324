"""Letting the zarr library read one of our stores."""

import asyncio
import itertools
import json
import posixpath
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, NoReturn

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as ZarrStore

from ..._core import limits
from ..._core.errors import DataError
from ..._core.type_aliases import JsonObject
from ..._integrity.metadata.metadata_checksums import StoreRecording
from ..._integrity.stamps import Stamp
from ..._storage.files import AbsentError, File, RefusedError
from ..._storage.remote.known_answers import asking_once
from ..._storage.stores.store import DirectoryStore, Store
from ..._storage.stores.zarr_keys import ARRAY_METADATA, GROUP_METADATA, ROOT_KEYS
from ..._storage.urls import is_url
from .small_chunks import lost_chunk_error

# zarr asks for any further keys itself, a few at a time.
_MOST_KEYS_AHEAD = 2**16


class ZarrView(ZarrStore):
    """A read-only zarr store that has our retries, and never takes a refusal for an absent key."""

    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True

    def __init__(self, store: Store) -> None:
        super().__init__(read_only=True)
        self.store = store
        #: The arrays in which an absent chunk is an error.
        self.complete_arrays: set[str] = set()
        #: By key, what was found of each chunk of the other arrays that was asked for and is absent.
        self.absences: dict[str, str] = {}
        self._recording: StoreRecording | None = None

    def __eq__(self, other: object) -> bool:
        return self is other

    @contextmanager
    def recording(self, takes_stamps: bool) -> Iterator[StoreRecording]:
        """Note all that is read within the block, and meanwhile read each key only once."""
        self._recording = StoreRecording(self.store, takes_stamps)
        try:
            with asking_once():
                yield self._recording
        finally:
            self._recording = None

    def fetch(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it is absent."""
        return self._recording.fetch(key, self._read) if self._recording else self._read(key)

    def fetch_ahead(self, keys: Iterable[str]) -> None:
        """Start to fetch remote keys all at once, which zarr would ask for one after another."""
        settled = self._recording is not None and self._recording.takes_stamps
        self.store.fetch_ahead(itertools.islice(keys, _MOST_KEYS_AHEAD), settled)

    def fetch_root_ahead(self) -> None:
        """Start to fetch all that may describe the root group, in either of zarr's formats."""
        self.fetch_ahead(GROUP_METADATA)
        self.store.list_ahead()

    def _read(self, key: str) -> bytes | None:
        try:
            return self.store.content(key)
        except AbsentError as error:
            if not key.endswith((*GROUP_METADATA, *ARRAY_METADATA)):
                if key.partition("/")[0] in self.complete_arrays:
                    raise lost_chunk_error(error.finding) from None
                self.absences[key] = error.finding
            return None

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self.fetch, key)
        if data is None:
            return None
        if isinstance(byte_range, RangeByteRequest):
            data = data[byte_range.start : byte_range.end]
        elif isinstance(byte_range, OffsetByteRequest):
            data = data[byte_range.offset :]
        elif isinstance(byte_range, SuffixByteRequest):
            data = data[-byte_range.suffix :]
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.fetch, key) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        group = prefix.strip("/")
        names = await asyncio.to_thread((self._recording or self.store).names_in, group)
        # zarr lists a group only to read the metadata of its members.
        keys = ["zarr.json"] if "zarr.json" in names else [".zarray", ".zattrs", ".zgroup"]
        self.fetch_ahead(posixpath.join(group, name, key) for name in names for key in keys)
        for name in names:
            yield name

    def _unsupported(self, *arguments: object, **keywords: object) -> NoReturn:
        raise NotImplementedError("a base is read-only, and listed only a group at a time")

    set = delete = list = list_prefix = _unsupported


def consolidated_for(store: Store, group: str) -> Literal[False] | None:
    """Choose zarr's `use_consolidated` for reading a group. None takes such metadata if it is there.

    A group can be written anew while the root's consolidated metadata goes on describing the old one. So
    where the group's own metadata costs little to read, that is used.
    """
    return False if group and isinstance(store, DirectoryStore) and not is_url(store.location) else None


class StampedFile(NamedTuple):
    file: File
    stamp: Stamp


class ZarrRoot(NamedTuple):
    metadata_key: str
    #: The file that is written anew whenever the dataset is; None if the store cannot change.
    anchor: StampedFile | None

    @property
    def zarr_format(self) -> Literal[2, 3]:
        return 3 if self.metadata_key == "zarr.json" else 2


def find_root(store: Store) -> ZarrRoot:
    """Find the metadata of the store's root group without reading it. Raises AbsentError if there is none."""
    failure: DataError = AbsentError(f"there is no zarr dataset at {store.name}")
    for key in ROOT_KEYS:
        try:
            # The stamp is taken before anything is read, so that a rebuild during the opening shows later.
            file = store.anchor(key)
            anchor = StampedFile(file, file.stamp()) if file else None
            if not isinstance(store, DirectoryStore):
                store.blob(key).size()
            return ZarrRoot(key, anchor)
        except AbsentError:
            continue
        except RefusedError as error:
            # A bucket that may not be listed refuses the key of the other zarr format.
            if isinstance(failure, AbsentError):
                failure = error
    raise failure


def check_safe_to_read(name: str, metadata: JsonObject) -> None:
    """Refuse an array on which zarr or xarray could run foreign code, or run out of memory."""
    codecs = json.dumps([metadata.get(key) for key in ("codecs", "filters", "compressor")])
    if "pickle" in codecs:
        raise DataError(f"{name} uses the pickle codec, which could run any code.", "Store it another way.")
    if (longest := max(metadata["shape"], default=0)) > limits.DIMENSION_LENGTH:
        raise DataError(
            f"{name} claims {longest:,} labels along one dimension, above the limit of "
            f"{limits.DIMENSION_LENGTH:,}.",
            "Check the dataset.",
        )
