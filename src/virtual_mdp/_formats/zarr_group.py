"""A zarr group: its metadata, and its small arrays by way of xarray."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.abc.store import Store as ZarrStore

from .._codecs.packing import Packing
from .._core import limits
from .._core.checksums import values_checksum
from .._core.errors import DataError, VirtualMDPError, quiet_libraries
from .._core.library_internals import array_metadata
from .._plan.stored_arrays import ArrayName, ChunkedArray
from .._storage.files import AbsentError, File, RefusedError
from .._storage.pins import Pin
from .._storage.stamps import Stamp, settle
from .._storage.stores import DirectoryStore, Store
from .._storage.urls import real_place
from .._storage.witnesses import FileWitness, StoreWitness, stamp_of_key
from .growth import Beginning, meaning_of
from .scan import decode
from .zarr_array import zarr_array

ROOT_KEYS = ("zarr.json", ".zmetadata", ".zgroup")
_METADATA = (*ROOT_KEYS, ".zattrs", ".zarray")
# mdp chunks a coordinate such as valid_time like the data, into a file per time step.
_MOST_CHUNKS_TO_LOAD = 64


class _ZarrView(ZarrStore):
    """Lets zarr read through our storage, with its retries and its care about what is really absent."""

    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True

    def __init__(self, store: Store, takes_stamps: bool = False) -> None:
        super().__init__(read_only=True)
        self.store = store
        self.seen: dict[str, bytes | None] | None = {}  # while opening: every key asked for
        self.stamps: dict[str, Stamp | None] | None = {} if takes_stamps else None
        self.listing: list[str] | None = None
        self.required: set[str] = set()  # arrays whose chunks must all be there

    def __eq__(self, other: object) -> bool:
        return self is other

    def fetch(self, key: str) -> bytes | None:
        if self.seen is not None and key in self.seen:
            return self.seen[key]
        if self.stamps is not None:
            self.stamps[key] = stamp_of_key(self.store, key)
            settle([self.stamps[key]])
        data = None
        try:
            data = self.store.blob(key).head()
        except AbsentError as error:
            if key.partition("/")[0] in self.required and not key.endswith(_METADATA):
                raise DataError(
                    f"{error.finding}: it was deleted, or the dataset is still being written.",
                    "Restore or rebuild the dataset. If those values are all NaN, "
                    "set `missing_chunks: fill`.",
                ) from None
        if self.seen is not None:
            self.seen[key] = data
        return data

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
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

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.fetch, key) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        if not prefix.strip("/"):
            self.listing = await asyncio.to_thread(self.store.top_level)
            for name in self.listing:
                yield name

    def _unsupported(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("a base is read-only, and listed only at its root")

    set = delete = list = list_prefix = _unsupported


@dataclass
class ZarrGroup:
    store: Store
    raw: xr.Dataset  # lazy, and not decoded
    metadata: Mapping[str, Mapping[str, Any]]  # by array
    attributes: Mapping[str, Mapping[str, Any]]  # by array, as stored
    metadata_key: str
    anchor: tuple[File, Stamp] | None
    _view: _ZarrView = field(repr=False)

    def chunk_count(self, name: str) -> int:
        variable = self.raw.variables[name]
        chunks = variable.encoding.get("chunks") or variable.shape
        return math.prod(
            -(-size // max(extent, 1)) for size, extent in zip(variable.shape, chunks, strict=True)
        )

    def is_small(self, name: str) -> bool:
        variable = self.raw.variables[name]
        few = self.chunk_count(name) <= _MOST_CHUNKS_TO_LOAD and variable.nbytes <= 2**28
        return few or variable.dims == (name,)

    def require_chunks(self, names: Iterable[str]) -> None:
        """Make it an error if a chunk of these is absent and would read as NaN."""
        fills = {name: self.metadata[name].get("fill_value") for name in names}
        self._view.required |= {name for name, fill in fills.items() if fill == "NaN" or fill != fill}

    def load(self, names: Iterable[str]) -> None:
        for name in names:
            try:
                self.raw.variables[name].load()
            except VirtualMDPError:
                raise
            except Exception as error:
                raise DataError(
                    f"{self.store.name}/{name} is damaged ({error}).", "Restore or rebuild the dataset."
                ) from error

    def decoded(self) -> xr.Dataset:
        return decode(self.raw)

    def packing(self, name: str, decoded: xr.Dataset) -> Packing | None:
        variable = self.raw.variables[name]
        return Packing.from_attributes(variable.attrs, variable.dtype, decoded[name].dtype)

    def array(
        self,
        name: str,
        decoded: xr.Dataset,
        pins: tuple[Pin, ...],
        time_dim: str | None,
        place: str | None = None,
    ) -> ChunkedArray:
        """`place` stands for the dataset's real path in the seals of its chunks."""
        names = ArrayName(
            f"{self.store.name}/{name}", name, f"{place or real_place(self.store.location)}/{name}"
        )
        array = zarr_array(self.store, name, self.metadata[name], names, self.packing(name, decoded), pins)
        dims = self.raw.variables[name].dims
        return replace(array, growing_axis=dims.index(time_dim) if time_dim in dims else None)

    def meaning(self, name: str) -> str:
        return meaning_of(self.metadata[name], self.attributes[name])

    def beginning(self, loaded: Iterable[str], others: Iterable[str]) -> Beginning:
        """What is relied on: the values of the arrays that are `loaded`, and the metadata of them all."""
        values = {name: values_checksum(self.raw.variables[name].values) for name in loaded}
        arrays = {
            name: [self.metadata[name]["shape"], self.meaning(name), values.get(name)]
            for name in (*values, *others)
        }
        return Beginning(arrays)

    def end_opening(self) -> StoreWitness:
        """All that was read so far bears witness to what the dataset is."""
        view = self._view
        witness = StoreWitness.of(view.seen or {}, view.stamps or {}, view.listing)
        view.seen = view.stamps = None
        return witness

    def pins(self, beginning: Beginning, arrays: Iterable[str], remedy: str) -> dict[str, tuple[Pin, ...]]:
        """End the opening, and give each of `arrays` the pins that its reads are to check."""
        seen = self._view.seen or {}
        witness, store = self.end_opening(), self.store
        if self.anchor is None:
            return dict.fromkeys(arrays, ())
        file, stamp = self.anchor
        if index := store.index_witness():
            whole = digest(file.head()) if not store.holds_its_bytes else None
            pin = Pin(file, stamp, store.name, remedy, partial(_has_its_index, index, file), whole)
            return dict.fromkeys(arrays, (pin,))
        proof = partial(
            _still_serves, store, witness, replace(beginning, created_on=self.raw.attrs.get("created_on"))
        )
        pin = Pin(file, stamp, store.name, remedy, proof, digest(seen[self.metadata_key]))
        return {name: (pin, *metadata_pins(store, witness, name, pin, seen)) for name in arrays}


def metadata_pins(
    store: Store, witness: StoreWitness, array: str, root: Pin, contents: Mapping[str, bytes | None]
) -> list[Pin]:
    """Without consolidated metadata, an array's own can change while the root's stays."""
    if not isinstance(store, DirectoryStore) or not witness.was_listed:
        return []
    names = ["zarr.json"] if root.file.name.endswith("zarr.json") else [".zarray", ".zattrs"]
    return [
        replace(
            root,
            file=store.anchor(key),
            stamp=None,
            digest=digest(contents[key]) if key in contents else None,
        )
        for key in (f"{array}/{name}" for name in names)
    ]


def _has_its_index(index: FileWitness, file: File, deep: bool) -> bool:
    return index.renewed(file, deep) is not None


def _still_serves(store: Store, witness: StoreWitness, beginning: Beginning, deep: bool) -> bool:
    return witness.renewed(store, deep) is not None or has_only_grown(store, beginning)


def has_only_grown(store: Store, beginning: Beginning) -> bool:
    version: Any = 3 if find_root(store)[0] == "zarr.json" else 2
    try:
        with quiet_libraries():
            group = zarr.open_group(_ZarrView(store), mode="r", zarr_format=version)
            for name in beginning.arrays:
                if hasattr(array := group.get(name), "shape"):
                    _check(f"{store.name}/{name}", array_metadata(array))
            return beginning.is_kept_by(group)
    except VirtualMDPError:
        raise
    except Exception:
        # zarr raises all sorts of things on metadata or coordinates that are damaged.
        return False


def find_root(store: Store) -> tuple[str, tuple[File, Stamp] | None]:
    """The key of the root's metadata, and the store's anchor with its stamp."""
    failure: DataError = AbsentError(f"there is no zarr dataset at {store.name}")
    for key in ROOT_KEYS:
        try:
            # Stamped before anything is read, so that a rebuild during the opening shows afterwards.
            file = store.anchor(key)
            anchor = (file, file.stamp()) if file else None
            if not isinstance(store, DirectoryStore):
                store.blob(key).size()
            return key, anchor
        except AbsentError:
            continue
        except RefusedError as error:
            # A bucket that may not be listed refuses the key of the other zarr format.
            failure = error if isinstance(failure, AbsentError) else failure
    raise failure


def open_group(store: Store, takes_stamps: bool = False) -> ZarrGroup:
    """Raises AbsentError if there is no zarr group. `takes_stamps` is for a witness that is to be kept."""
    view = _ZarrView(store, takes_stamps)
    key, anchor = find_root(store)
    view.fetch(key)
    version: Any = 3 if key == "zarr.json" else 2
    try:
        with quiet_libraries():
            group = zarr.open_group(view, mode="r", zarr_format=version)
            arrays = dict(group.arrays())
            metadata = {name: array_metadata(array) for name, array in arrays.items()}
            attributes = {name: array.attrs for name, array in arrays.items()}
            for name, one in metadata.items():
                _check(f"{store.name}/{name}", one)
            raw = xr.open_dataset(
                view,  # type: ignore[arg-type]
                engine="zarr",
                zarr_format=version,
                decode_cf=False,
                create_default_indexes=False,
            )
    except VirtualMDPError:
        raise
    except Exception as error:
        raise DataError(
            f"{store.name} is not a zarr dataset that xarray can open ({error}).",
            "Check the path. If it is damaged or still being written, restore it or wait.",
        ) from error
    return ZarrGroup(store, raw, metadata, attributes, key, anchor, view)


def _check(name: str, metadata: Mapping[str, Any]) -> None:
    codecs = json.dumps([metadata.get(key) for key in ("codecs", "filters", "compressor")])
    if "pickle" in codecs:
        raise DataError(f"{name} uses the pickle codec, which could run any code.", "Store it another way.")
    if (longest := max(metadata["shape"], default=0)) > limits.DIMENSION_LENGTH:
        raise DataError(
            f"{name} claims {longest:,} labels along one dimension, above the limit of "
            f"{limits.DIMENSION_LENGTH:,}.",
            "Check the dataset.",
        )


def open_small(path: Path) -> tuple[xr.Dataset, str]:
    """A local dataset in memory, and a hash of its values."""
    group = open_group(DirectoryStore(str(path), {}))
    names = sorted(map(str, group.raw.variables))
    group.load(names)
    return group.decoded().load().drop_encoding(), digest(
        names, *(group.raw.variables[name].values for name in names)
    )
