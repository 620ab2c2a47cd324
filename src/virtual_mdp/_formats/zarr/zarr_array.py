"""One array of a zarr dataset, in format 2 or 3."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..._codecs.choice import codec_for
from ..._codecs.codec import Codec, Fetched, Uncompressed
from ..._codecs.descriptions import from_format_3
from ..._codecs.packing import Packing
from ..._core import limits
from ..._core.arrays import Array
from ..._core.errors import DataError
from ..._core.library_internals import dtype_and_fill_value
from ..._core.type_aliases import Json, JsonObject
from ..._core.warning_filters import quiet_libraries
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._plan.chunking.stored_arrays import ArrayName, ChunkedArray, Locator
from ..._storage.blobs import Blob
from ..._storage.stores.store import DirectoryStore, Store
from ..._storage.stores.zarr_keys import ChunkNaming, chunk_shape
from ..._storage.urls import is_url
from .zarr_shards import ShardLocator


@dataclass(frozen=True)
class KeyLocator(Locator):
    """Finds each chunk under a key that is made of its indices."""

    store: Store
    prefix: str
    separator: str

    @property
    def may_ask_a_server(self) -> bool:
        # A caching layer asks whether its copy is current.
        return not isinstance(self.store, DirectoryStore) or "::" in self.store.location

    def refers_to_a_server(self, chunk: tuple[int, ...]) -> bool:
        with suppress(DataError):
            return not self.store.holds_its_bytes and self.locate(chunk).file.remote
        return False

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        return self.store.blob(self.prefix + self.separator.join(map(str, chunk)))

    def path_pattern(self, axes: int) -> str | None:
        if not isinstance(self.store, DirectoryStore) or is_url(self.store.location):
            return None
        return self.store.blob(self.prefix).name.replace("%", "%%") + self.separator.join(["%d"] * axes)


@dataclass(frozen=True)
class _ThroughZarr(Codec):
    """A codec for chunks that numcodecs cannot decode. zarr decodes each as an array of its own."""

    metadata: str  # the `zarr.json` of an array that is one chunk

    @property
    def description(self) -> Json:
        return json.loads(self.metadata)["codecs"]

    def _decode(self, fetched: Fetched) -> Array:
        import zarr
        from zarr.buffer.cpu import Buffer

        key = "/".join(["c", *"0" * len(json.loads(self.metadata)["shape"])])
        content = {key: Buffer.from_bytes(fetched.data)}
        content["zarr.json"] = Buffer.from_bytes(self.metadata.encode())
        values = zarr.open_array(zarr.storage.MemoryStore(dict(content), read_only=True), mode="r")[...]
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def zarr_array(
    store: Store,
    path: str,
    metadata: JsonObject,
    array_name: ArrayName,
    packing: Packing | None,
    metadata_checks: tuple[MetadataCheck, ...],
) -> ChunkedArray:
    """Describe the array at `path` from its `zarr.json` or `.zarray`, without reading anything."""
    name, shape = array_name.shown, tuple(metadata["shape"])
    with quiet_libraries():
        dtype, fill_value = dtype_and_fill_value(metadata)
    if dtype.kind not in "biuf":
        raise DataError(f"{name} holds {dtype} values.", "Only numbers can be features.")
    is_format_2 = metadata["zarr_format"] == 2
    if not is_format_2 and metadata["chunk_grid"]["name"] != "regular":
        raise DataError(f"{name} has chunks of varying size.", "Write it with regular chunks.")
    naming = ChunkNaming.of(metadata)
    uncompressed = ChunkedArray(
        name=array_name,
        shape=shape,
        chunks=chunk_shape(metadata),
        dtype=dtype,
        order=tuple(range(len(shape))),
        codec=Uncompressed(),
        locator=KeyLocator(store, f"{path}/{naming.prefix}", naming.separator),
        fill=0 if fill_value is None else fill_value,
        packing=packing,
        metadata_checks=metadata_checks,
    )
    if is_format_2:
        array = _with_format_2_codecs(uncompressed, metadata)
    else:
        array = _with_format_3_codecs(uncompressed, metadata["codecs"], metadata)
    if array.codec.granule is None and array.chunk_bytes > limits.DECODED_CHUNK_BYTES:
        raise DataError(
            f"{name} has chunks of {array.chunk_bytes / 2**30:,.0f} GiB, above the limit of "
            f"{limits.DECODED_CHUNK_BYTES // 2**30} GiB for decoding one.",
            "Write it with smaller chunks.",
        )
    return array


def _with_format_2_codecs(array: ChunkedArray, metadata: JsonObject) -> ChunkedArray:
    configs = list(metadata.get("filters") or ())
    if metadata.get("compressor"):
        configs.append(metadata["compressor"])
    order = array.order[::-1] if metadata["order"] == "F" else array.order
    return replace(array, order=order, codec=codec_for(configs))


def _with_format_3_codecs(
    array: ChunkedArray, codecs: list[JsonObject], metadata: JsonObject
) -> ChunkedArray:
    """Give an array its codec: one of ours if possible, since only they read parts of a chunk, or zarr's."""
    if (decoded_by_us := _with_numcodecs(array, codecs)) is not None:
        return decoded_by_us
    one_chunk = {
        **metadata,
        "shape": array.chunks,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.chunks}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": codecs,
        "attributes": {},
    }
    decoded_by_zarr = replace(array, codec=_ThroughZarr(json.dumps(one_chunk)), zarr_codecs=codecs)
    if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
        return decoded_by_zarr
    sharding = _settings(codecs[0])
    inner = _chunks_within_shards(array, sharding)
    if inner is None:
        return decoded_by_zarr
    return replace(_with_format_3_codecs(inner, sharding["codecs"], metadata), whole_files=decoded_by_zarr)


def _with_numcodecs(array: ChunkedArray, codecs: list[JsonObject]) -> ChunkedArray | None:
    """Return None unless the codecs are any transposes, then `bytes`, then only ones that numcodecs has."""
    order, position = array.order, 0
    while codecs[position]["name"] == "transpose":
        order = tuple(order[axis] for axis in _settings(codecs[position])["order"])
        position += 1
    serializer, *compressors = codecs[position:]
    configs = [from_format_3(codec["name"], _settings(codec)) for codec in compressors]
    if serializer["name"] != "bytes" or None in configs:
        return None
    dtype = array.dtype.newbyteorder(">" if _settings(serializer).get("endian") == "big" else "<")
    return replace(array, dtype=dtype, order=order, codec=codec_for(filter(None, configs)))


def _chunks_within_shards(array: ChunkedArray, sharding: JsonObject) -> ChunkedArray | None:
    """Return the array with the chunks inside its shards as its chunks; None if their index is unusual."""
    index_codecs = [
        (codec["name"], _settings(codec).get("endian", "little")) for codec in sharding["index_codecs"]
    ]
    has_checksum = index_codecs == [("bytes", "little"), ("crc32c", "little")]
    if not has_checksum and index_codecs != [("bytes", "little")]:
        return None
    chunks = tuple(sharding["chunk_shape"])
    counts = tuple(outer // inner for outer, inner in zip(array.chunks, chunks, strict=True))
    locator = ShardLocator(array.locator, counts, sharding.get("index_location") == "start", has_checksum)
    return replace(array, chunks=chunks, locator=locator)


def _settings(codec: JsonObject) -> JsonObject:
    settings: JsonObject = codec.get("configuration", {})
    return settings
