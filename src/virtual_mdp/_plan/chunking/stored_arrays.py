"""Stored arrays, as the read path sees them whatever their format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._codecs.codec import Codec
from ..._codecs.packing import Packing
from ..._core.arrays import Array
from ..._core.digests import digest_number
from ..._integrity.checksums import text_checksum
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._storage.blobs import Blob
from ..._storage.files import Span

# Part of the format of builds, whose checksums are by slab.
_SMALLEST_SLAB_BYTES = 2**16

Index = TypeVar("Index", int, Array)


class Locator(ABC):
    @property
    def may_ask_a_server(self) -> bool:
        """Whether merely finding a remote chunk may take requests, as for an index of chunks."""
        return False

    def refers_to_a_server(self, chunk: tuple[int, ...]) -> bool:
        """Tell whether a list of references, wherever that lies, has this chunk in a remote file."""
        return False

    @abstractmethod
    def locate(self, chunk: tuple[int, ...]) -> Blob:
        """Find a chunk's bytes. If it is absent, this or reading the blob raises AbsentError."""

    def path_pattern(self, axes: int) -> str | None:
        """Return the `%` format that gives a chunk's path, or None unless each is a local file."""
        return None


class Source(ABC):
    """An n-dimensional array, which may be a series of member arrays that tile some of its axes."""

    #: The axes that its members tile. Time steps can be appended only along the first.
    series_axes: tuple[int, ...] = ()

    @property
    @abstractmethod
    def variable_name(self) -> str:
        """What its dataset or its files call it."""

    @abstractmethod
    def member(self, number: int) -> "tuple[ChunkedArray, tuple[int, ...]]":
        """Return one of its arrays and, for each of that array's axes, the source's axis.

        Several of its axes may lie on one series axis, which then counts through all their combinations.
        """

    def find(self, indices: Sequence[Array]) -> tuple[Array, list[Array]]:
        """Take an index array for each series axis, and return the members there and the indices in those."""
        return np.zeros((), int), list(indices)


class ArrayName(NamedTuple):
    shown: str  # in messages
    label: str  # within its datastore; it stays when the datastore moves
    place: str  # where it really is


class Expectation(NamedTuple):
    """What a dataset's statistics say about the fill value of one of its arrays."""

    feature_axis: int
    fill_is_likely: tuple[bool | None, ...]  # by feature; None where they say nothing


@dataclass(frozen=True, eq=False)
class ChunkedArray(Source):
    """A stored array.

    Checksums are taken by *slab*. A slab is a whole chunk or, under a codec that decodes parts of one,
    a stretch of it, such as one of the features in a chunk of mdp's.
    """

    name: ArrayName
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]  # as stored, with its byte order
    order: tuple[int, ...]  # the axes of a decoded chunk, slowest first
    codec: Codec
    locator: Locator
    fill: Any  # what an absent chunk holds, as stored
    packing: Packing | None = None
    metadata_checks: tuple[MetadataCheck, ...] = ()
    #: zarr 3's codec list, where it cannot be told from `codec` and `order`.
    zarr_codecs: Sequence[Mapping[str, Any]] | None = None
    #: If sharded, the same array with its shards as the chunks.
    whole_files: "ChunkedArray | None" = None
    #: The axis along which time steps may be appended.
    growing_axis: int | None = None
    expectation: Expectation | None = None

    @property
    def variable_name(self) -> str:
        return self.name.label

    def member(self, number: int) -> "tuple[ChunkedArray, tuple[int, ...]]":
        return self, tuple(range(len(self.shape)))

    @property
    def is_remote(self) -> bool:
        return any(check.file.remote for check in self.metadata_checks)

    @cached_property
    def has_remote_chunks(self) -> bool:
        """Whether to expect latency. Local references may lead to a server."""
        ends = (0,) * len(self.shape), tuple(count - 1 for count in self.chunk_counts)
        return self.is_remote or any(map(self.locator.refers_to_a_server, ends))

    @cached_property
    def decoding(self) -> int:
        """A hash of all that turns a chunk's bytes into values. Appending to the array does not change it."""
        packing = self.packing and self.packing.hashed
        fill = np.array(self.fill, self.dtype).item()
        return digest_number(self.chunks, self.dtype.str, self.order, self.codec.description, fill, packing)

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

    def address(self, axis: int, index: Index) -> tuple[Index, Index]:
        """Return what an index on one axis adds to a chunk's number, and to the offset in that chunk."""
        chunk, within = index // self.chunks[axis], index % self.chunks[axis]
        return chunk * self._chunk_strides[axis], within * self.strides[axis]

    def chunk_indices(self, number: int) -> tuple[int, ...]:
        indices = []
        for stride in self._chunk_strides:
            index, number = divmod(number, stride)
            indices.append(index)
        return tuple(indices)

    def blob(self, number: int) -> Blob:
        return self.locator.locate(self.chunk_indices(number))

    def chunk_key(self, indices: tuple[int, ...]) -> int:
        """Hash a chunk and its decoding, in a way that stays when the array is moved or appended to."""
        return text_checksum(f"{self.name.label} {self.decoding} {indices}")

    def chunk_address(self, indices: tuple[int, ...]) -> int:
        """Hash a chunk and its decoding by where it lies, whichever datastore reads it."""
        return text_checksum(f"{self.name.place} {self.decoding} {indices}")

    def filled_steps(self, number: int) -> int:
        """Count the time steps in a last chunk that appending would rewrite. Any other chunk gives 0."""
        if self.growing_axis is None or (room := self.chunks[self.growing_axis]) == 1:
            return 0
        left = self.shape[self.growing_axis] - self.chunk_indices(number)[self.growing_axis] * room
        return left if left < room else 0

    @cached_property
    def slab_length(self) -> int:
        """The elements in one slab."""
        whole = math.prod(self.chunks)
        slabs = (stride for stride in self.strides if stride * self.dtype.itemsize >= _SMALLEST_SLAB_BYTES)
        return whole if self.codec.granule is None else min(slabs, default=whole)

    @cached_property
    def slabs_per_chunk(self) -> int:
        return math.prod(self.chunks) // self.slab_length

    def slabs_in(self, spans: Iterable[Span]) -> list[int]:
        """List the slabs that some byte spans of a decoded chunk lie in."""
        if self.slabs_per_chunk == 1:
            return [0]
        size = self.slab_length * self.dtype.itemsize
        return sorted({slab for start, stop in spans for slab in range(start // size, -(-stop // size))})

    def spans_of(self, slabs: Iterable[int]) -> list[Span]:
        size = self.slab_length * self.dtype.itemsize
        return [(slab * size, (slab + 1) * size) for slab in slabs]

    def unpack(self, values: Array) -> Array:
        return self.packing.unpack(values) if self.packing else values

    @cached_property
    def sampled_verdicts(self) -> dict[tuple[int, ...], bool]:
        """The cache in which `absent_chunks.py` keeps what it has learnt from sampling chunks."""
        return {}

    @cached_property
    def fill_value(self) -> Any:
        return self.unpack(np.array([self.fill], self.dtype))[0]
