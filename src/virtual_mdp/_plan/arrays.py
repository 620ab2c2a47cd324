"""Stored arrays, as the read path sees them whatever their format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._codecs.base import Codec
from .._codecs.packing import Packing
from .._core.arrays import Array, Indices
from .._storage.blobs import Blob
from .._storage.pins import Pin


class Locator(ABC):
    @abstractmethod
    def locate(self, chunk: tuple[int, ...]) -> Blob:
        """Where a chunk's bytes are. AbsentError comes from here or from reading the blob."""

    def path_pattern(self, axes: int) -> str | None:
        """If each chunk is a local file, the `%` format that gives its path."""
        return None


class Part(NamedTuple):
    """The share of a request that one array of a source holds."""

    array: "ChunkedArray"
    axes: tuple[int, ...]  # for each of the array's axes, the source's
    where: Array | None  # which of the indices asked for on the series axis; None for all
    indices: Array | None  # and what they are in this array


class Source(ABC):
    """An n-dimensional array, which may be a series of files along one axis."""

    series_axis: int | None = None

    @property
    @abstractmethod
    def identity(self) -> str:
        """With `step_ids`, this changes whenever the values do."""

    @abstractmethod
    def parts(self, indices: Indices) -> Iterator[Part]:
        """The arrays that hold `indices` of the series axis."""

    def step_ids(self, indices: Array) -> Array:
        """A number for each of `indices` on the series axis, which stays when files are added."""
        return indices


@dataclass(frozen=True, eq=False)
class ChunkedArray(Source):
    name: str
    content: str  # names the values, not their place
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]  # as stored, with its byte order
    order: tuple[int, ...]  # the axes of a decoded chunk, slowest first
    codec: Codec
    locator: Locator
    fill: Any  # what an absent chunk holds, as stored
    packing: Packing | None = None
    pins: tuple[Pin, ...] = ()
    #: zarr 3's codec list, where it cannot be told from `codec` and `order`.
    zarr_codecs: Sequence[Mapping[str, Any]] | None = None
    #: If sharded, the same array with its shards as the chunks.
    whole_files: "ChunkedArray | None" = None

    @property
    def identity(self) -> str:
        return self.content

    def parts(self, indices: Indices) -> Iterator[Part]:
        yield Part(self, tuple(range(len(self.shape))), None, None)

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """Elements between neighbours along each axis of a decoded chunk."""
        extents = [self.chunks[axis] for axis in self.order]
        return tuple(math.prod(extents[self.order.index(axis) + 1 :]) for axis in range(len(self.shape)))

    @cached_property
    def chunk_counts(self) -> tuple[int, ...]:
        return tuple(-(-size // extent) for size, extent in zip(self.shape, self.chunks, strict=True))

    @cached_property
    def _chunk_strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self.chunk_counts[axis + 1 :]) for axis in range(len(self.shape)))

    def address(self, indices: Mapping[int, Any]) -> tuple[Any, Any]:
        """What indices on some axes add to a chunk's number, and to the element's offset in that chunk."""
        number, offset = 0, 0
        for axis, index in indices.items():
            chunk, within = divmod(index, self.chunks[axis])
            number = number + chunk * self._chunk_strides[axis]
            offset = offset + within * self.strides[axis]
        return number, offset

    def blob(self, number: int) -> Blob:
        chunk = []
        for stride in self._chunk_strides:
            index, number = divmod(number, stride)
            chunk.append(index)
        return self.locator.locate(tuple(chunk))

    def unpack(self, values: Array) -> Array:
        return self.packing.unpack(values) if self.packing else values

    @cached_property
    def fill_value(self) -> Any:
        return self.unpack(np.array([self.fill], self.dtype))[0]
