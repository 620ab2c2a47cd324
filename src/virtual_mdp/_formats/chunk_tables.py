"""Tables of where a variable's chunks lie in a file: making them in a scan, and finding a chunk by them.

A table has a row for each chunk, in C order. It holds the chunk's offset in the file (-1 if it is absent),
its length in bytes, and which of the fields in those bytes is meant, which is 0 unless there are several.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import limits
from .._core.arrays import Array
from .._core.errors import DataError
from .._plan.chunking.stored_arrays import Locator
from .._storage.blobs import Blob
from .._storage.files import AbsentError, File
from .source_format import ScannedArray


def chunk_counts(shape: Sequence[int], chunks: Sequence[int]) -> list[int]:
    """Count the chunks along each axis, the last of which may be partly filled."""
    return [-(-size // extent) for size, extent in zip(shape, chunks, strict=True)]


def _check_chunk_count(counts: Sequence[int]) -> None:
    if math.prod(counts) > limits.CHUNKS_OF_A_VARIABLE:
        raise DataError(
            f"a variable claims {math.prod(counts):,} chunks, "
            f"above the limit of {limits.CHUNKS_OF_A_VARIABLE:,}"
        )


def grid_of_absent_chunks(counts: Sequence[int]) -> Array:
    """Return the rows of a table in which every chunk is absent, shaped as the grid of chunks."""
    _check_chunk_count(counts)
    return np.full((*counts, 3), (-1, 0, 0))


def contiguous(
    shape: tuple[int, ...], itemsize: int, offset: int, record_bytes: int | None = None
) -> tuple[tuple[int, ...], Array]:
    """Cut an unchunked array into planes of its last two axes. Return their shape and their table.

    The array begins at byte `offset`. With `record_bytes`, the steps of its first axis lie that far apart,
    as NetCDF3's records do.
    """
    record_axes = 0 if record_bytes is None else 1
    leading_axes = max(len(shape) - 2, record_axes)
    _check_chunk_count(shape[:leading_axes])
    chunks = (*[1] * leading_axes, *shape[leading_axes:])
    length = math.prod(chunks) * itemsize
    offsets = offset + length * np.arange(math.prod(shape[record_axes:leading_axes]))
    if record_bytes is not None:
        offsets = (record_bytes * np.arange(shape[0])[:, None] + offsets).ravel()
    return chunks, np.stack([offsets, np.full_like(offsets, length), np.zeros_like(offsets)], 1)


@dataclass(frozen=True)
class FieldBlob(Blob):
    """A byte range that may hold several fields, as a GRIB2 message with both u and v does."""

    field: int = 0


@dataclass(frozen=True, eq=False)
class ChunkTable(Locator):
    """Finds the chunks of a file by the table that its scan made."""

    file: File
    rows: Array  # shaped as the grid of chunks, with a last axis of offset, length and field

    @classmethod
    def of(cls, file: File, scanned: ScannedArray, chunks: tuple[int, ...]) -> "ChunkTable":
        counts = chunk_counts(scanned.shape, chunks)
        return cls(file, scanned.table[: math.prod(counts)].reshape(*counts, 3))

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        offset, length, field = self.rows[chunk].tolist()
        if offset < 0:
            raise AbsentError(f"{self.file.name} has no data for it")
        return FieldBlob(self.file, offset, length, promised=True, field=field)
