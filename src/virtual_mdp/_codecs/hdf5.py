"""Chunks of HDF5 files that numcodecs alone cannot turn into values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.type_aliases import Json, JsonObject
from .._integrity.checksums import checksum, combined_checksum
from .._storage.files import Span
from .choice import Chain, codec_for, decode_with, size_after
from .codec import Codec, Configs, Fetched


def codec_for_filters(filters: Sequence[JsonObject]) -> Codec:
    """Return the codec for HDF5's filters, given as numcodecs' descriptions in encoding order."""
    for position, config in enumerate(filters):
        if config["id"] == "shuffle" and not _leave_whole_elements(filters[:position], config["elementsize"]):
            return _UnevenShuffle(tuple(filters))
    return codec_for(filters)


def _leave_whole_elements(filters: Sequence[JsonObject], element_size: int) -> bool:
    # A compressor may give any number of bytes.
    added = (size_after([config], 0) for config in filters)
    return all((1 if count is None else count) % element_size == 0 for count in added)


@dataclass(frozen=True)
class _UnevenShuffle(Codec):
    """Decodes filters in which a shuffle may get bytes that do not fill a whole element.

    HDF5 leaves those in place, where numcodecs fails. It has no `configs`, so that no export hands such
    chunks to zarr.
    """

    filters: Configs

    @property
    def description(self) -> Json:
        return Chain(self.filters).description

    def _decode(self, fetched: Fetched) -> Array:
        data = fetched.data
        for position, config in reversed(list(enumerate(self.filters))):
            whole = len(data) - len(data) % config.get("elementsize", 1)
            size = size_after(self.filters[:position], fetched.size)
            data = bytes(decode_with(config, memoryview(data)[:whole], size)) + data[whole:]
        return np.frombuffer(data, np.uint8)


@dataclass(frozen=True)
class ChunkPart(Codec):
    """Presents each stored chunk as a grid of smaller ones. A blob's `field` is its place in that grid.

    A chunk is either there or absent, so this is how a stored chunk can be partly absent.
    """

    inner: Codec
    dtype: np.dtype[Any]
    stored_shape: tuple[int, ...]
    part_shape: tuple[int, ...]

    @property
    def description(self) -> Json:
        return ["part", self.stored_shape, self.inner.description]

    def checksums(self, fetched: Fetched, spans: Sequence[Span]) -> list[int]:
        # Equal checksums are taken for equal values, and the parts of a chunk have the same stored bytes.
        return [combined_checksum([checksum(fetched.data), _place_of(fetched)])] * len(spans)

    def decode(self, fetched: Fetched) -> Array:
        stored_bytes = math.prod(self.stored_shape) * self.dtype.itemsize
        decoded = self.inner.decode(Fetched(fetched.blob, fetched.data, [(0, stored_bytes)]))
        indices = np.unravel_index(_place_of(fetched), np.floor_divide(self.stored_shape, self.part_shape))
        part = tuple(
            slice(index * extent, (index + 1) * extent)
            for index, extent in zip(indices, self.part_shape, strict=True)
        )
        values = np.frombuffer(decoded, self.dtype).reshape(self.stored_shape)
        return values[part].flatten().view(np.uint8)

    def _decode(self, fetched: Fetched) -> Array:
        raise NotImplementedError("`decode` leaves this to the inner codec")


def _place_of(fetched: Fetched) -> int:
    return getattr(fetched.blob, "field", 0)
