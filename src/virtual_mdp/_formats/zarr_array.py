"""One array of a zarr dataset, in format 2 or 3."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .._codecs.choice import codec_for
from .._codecs.codec import Codec
from .._codecs.descriptions import from_format_3
from .._codecs.packing import Packing
from .._core import limits
from .._core.arrays import Array
from .._core.errors import DataError, quiet_libraries
from .._core.library_internals import dtype_and_fill_value
from .._plan.stored_arrays import ArrayName, ChunkedArray, Locator
from .._storage.atomic import unique_name
from .._storage.blobs import Blob, TableCache
from .._storage.files import AbsentError, MemoryFile
from .._storage.pins import Pin
from .._storage.stores import DirectoryStore, Store
from .._storage.urls import is_url

_EMPTY_SLOT = 2**64 - 1
_shard_indexes = TableCache(4096)


@dataclass(frozen=True)
class KeyLocator(Locator):
    store: Store
    prefix: str
    separator: str

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        return self.store.blob(self.prefix + self.separator.join(map(str, chunk)))

    def path_pattern(self, axes: int) -> str | None:
        if not isinstance(self.store, DirectoryStore) or is_url(self.store.location):
            return None
        return self.store.blob(self.prefix).name.replace("%", "%%") + self.separator.join(["%d"] * axes)


@dataclass(frozen=True)
class _Shards(Locator):
    shards: Locator
    counts: tuple[int, ...]  # of chunks in a shard
    index_first: bool
    checksum: bool
    _opening: str = field(default_factory=unique_name, compare=False, repr=False)

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        outer, inner = zip(*map(divmod, chunk, self.counts), strict=True)
        shard = self.shards.locate(outer)
        # With the stamp in the key, an index is never used for a later file of the same name. A remote
        # archive is not asked again for each chunk: it is pinned, and the key holds this very opening.
        try:
            stamp = None if shard.length is not None and shard.file.remote else shard.file.stamp()
        except AbsentError as error:
            raise DataError(error.cause) if shard.promised else error from None
        size = stamp.size if stamp and shard.length is None else shard.size()
        load = partial(self._index, shard, size)
        is_lasting = not isinstance(shard.file, MemoryFile) and (stamp is None or stamp.version is not None)
        index = _shard_indexes.get((self._opening, shard, stamp), load) if is_lasting else load()
        offset, length = index[inner].tolist()
        if offset == length == _EMPTY_SLOT:
            raise AbsentError(f"{shard.name} lacks its chunk {list(inner)}")
        if offset + length > size:
            raise DataError(f"{shard.name} is damaged: its index points outside it")
        return shard.window(offset, length)

    def _index(self, shard: Blob, size: int) -> Array:
        import numcodecs

        length = 16 * math.prod(self.counts) + 4 * self.checksum
        start = 0 if self.index_first else size - length
        data = shard.read([(start, start + length)])[0]
        try:
            data = numcodecs.CRC32C().decode(bytes(data)) if self.checksum else data
        except RuntimeError:
            raise DataError(f"{shard.name} is damaged or cut short: its index fails its checksum") from None
        return np.frombuffer(data, "<u8").reshape(*self.counts, 2)


@dataclass(frozen=True)
class _ThroughZarr(Codec):
    """Any other codec: zarr decodes the chunk as an array of its own."""

    metadata: str

    @property
    def description(self) -> Any:
        return json.loads(self.metadata)["codecs"]

    def _decode(self, data: bytes, size: int) -> Array:
        import zarr
        from zarr.buffer.cpu import Buffer

        key = "/".join(["c", *"0" * len(json.loads(self.metadata)["shape"])])
        content = {"zarr.json": Buffer.from_bytes(self.metadata.encode()), key: Buffer.from_bytes(data)}
        values = zarr.open_array(zarr.storage.MemoryStore(dict(content), read_only=True), mode="r")[...]
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def zarr_array(
    store: Store,
    path: str,
    metadata: Mapping[str, Any],
    array_name: ArrayName,
    packing: Packing | None,
    pins: tuple[Pin, ...],
) -> ChunkedArray:
    """`metadata` is the array's `zarr.json` or `.zarray`."""
    name, shape = array_name.shown, tuple(metadata["shape"])
    is_v2 = metadata["zarr_format"] == 2
    with quiet_libraries():
        dtype, fill_value = dtype_and_fill_value(metadata)
    if dtype.kind not in "biuf":
        raise DataError(f"{name} holds {dtype} values.", "Only numbers can be features.")
    order = tuple(range(len(shape)))
    if is_v2:
        chunks = tuple(metadata["chunks"])
        configs = [*(metadata.get("filters") or ()), *filter(None, [metadata.get("compressor")])]
        keys = KeyLocator(store, f"{path}/", metadata.get("dimension_separator") or ".")
        order = order[:: -1 if metadata["order"] == "F" else 1]
    else:
        if metadata["chunk_grid"]["name"] != "regular":
            raise DataError(f"{name} has chunks of varying size.", "Write it with regular chunks.")
        chunks, configs = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]), []
        encoding = metadata["chunk_key_encoding"]
        has_prefix = encoding["name"] == "default"
        separator = encoding.get("configuration", {}).get("separator", "/" if has_prefix else ".")
        keys = KeyLocator(store, f"{path}/c{separator}" if has_prefix else f"{path}/", separator)
    fill = 0 if fill_value is None else fill_value
    array = ChunkedArray(
        array_name, shape, chunks, dtype, order, codec_for(configs), keys, fill, packing, pins
    )
    array = array if is_v2 else _with_codecs(array, metadata["codecs"], metadata)
    if array.codec.granule is None and array.chunk_bytes > limits.DECODED_CHUNK_BYTES:
        raise DataError(
            f"{name} has chunks of {array.chunk_bytes / 2**30:,.0f} GiB, above the limit of "
            f"{limits.DECODED_CHUNK_BYTES // 2**30} GiB for decoding one.",
            "Write it with smaller chunks.",
        )
    return array


def _with_codecs(
    array: ChunkedArray, codecs: list[dict[str, Any]], metadata: Mapping[str, Any]
) -> ChunkedArray:
    names = [codec["name"] for codec in codecs]
    settings = [codec.get("configuration", {}) for codec in codecs]
    order, start = array.order, 0
    while names[start] == "transpose":
        order, start = tuple(order[axis] for axis in settings[start]["order"]), start + 1
    configs = [from_format_3(*pair) for pair in zip(names[start + 1 :], settings[start + 1 :], strict=True)]
    if names[start] == "bytes" and None not in configs:
        dtype = array.dtype.newbyteorder(">" if settings[start].get("endian") == "big" else "<")
        return replace(array, dtype=dtype, order=order, codec=codec_for(filter(None, configs)))

    one_chunk = {
        **metadata,
        "shape": array.chunks,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.chunks}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": codecs,
        "attributes": {},
    }
    whole = replace(array, codec=_ThroughZarr(json.dumps(one_chunk)), zarr_codecs=codecs)
    if names != ["sharding_indexed"]:
        return whole
    sharding = settings[0]
    index = [
        (codec["name"], codec.get("configuration", {}).get("endian", "little"))
        for codec in sharding["index_codecs"]
    ]
    if index not in ([("bytes", "little")], [("bytes", "little"), ("crc32c", "little")]):
        return whole
    chunks = tuple(sharding["chunk_shape"])
    counts = tuple(outer // inner for outer, inner in zip(array.chunks, chunks, strict=True))
    locator = _Shards(array.locator, counts, sharding.get("index_location") == "start", len(index) == 2)
    inner = _with_codecs(replace(array, chunks=chunks, locator=locator), sharding["codecs"], metadata)
    return replace(inner, whole_files=whole)
