"""The stored chunks that an export refers to, each checked to be there."""

import functools
import heapq
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numcodecs
import numpy as np

from ..._core.errors import DataError
from ..._core.waiting import side_by_side
from ..._plan.chunking.absent_chunks import absence_is_fill, explained
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._storage.files import AbsentError, MemoryFile
from .alignment import Arrangement, Block

_AT_ONCE = 256


class ChunkReference(NamedTuple):
    chunk: tuple[int, ...]  # of the exported array
    location: str | bytes  # a path, a URL, or the chunk itself if it has no file
    offset: int
    length: int
    version: int | str | None  # of the file: its mtime or ETag
    is_whole_file: bool


def references(
    name: str, arrangement: Arrangement, *, spell_out_fill: bool = False, in_order: bool = False
) -> Iterator[ChunkReference]:
    """Yield a reference for each chunk of the blocks, lazily, since there may be millions.

    A chunk that zarr omitted is left out too or, with `spell_out_fill`, given as bytes.
    """
    resolver = _Resolver(name, arrangement.layout.fill, spell_out_fill)
    streams = [filter(None, resolver.of_block(block)) for block in arrangement.blocks]
    return heapq.merge(*streams) if in_order else itertools.chain(*streams)


class _Resolver(NamedTuple):
    name: str
    fill: float
    spell_out_fill: bool

    def of_block(self, block: Block) -> Iterator[ChunkReference | None]:
        pattern, chunks = block.array.locator.path_pattern(len(block.array.shape)), block.chunks()
        while batch := list(itertools.islice(chunks, _AT_ONCE)):
            if pattern is None:
                yield from (side_by_side if block.array.has_remote_chunks else map)(
                    functools.partial(self._reference, block), batch
                )
                continue
            # The usual case, at a third of the cost: a local file per chunk.
            stored = np.unravel_index([number for _, number in batch], block.array.chunk_counts)
            for item, index in zip(batch, zip(*(axis.tolist() for axis in stored), strict=True), strict=True):
                try:
                    status = os.stat(path := pattern % index)
                except OSError:
                    yield self._reference(block, item)
                else:
                    yield ChunkReference(item[0], path, 0, status.st_size, status.st_mtime_ns, True)

    def _reference(self, block: Block, item: tuple[tuple[int, ...], int]) -> ChunkReference | None:
        chunk, number = item
        try:
            blob = block.array.blob(number)
            size, version = blob.file.stamp()[:2]
        except AbsentError as error:
            if not absence_is_fill(block.array, block.array.chunk_indices(number), block.fill_missing):
                raise DataError(
                    f"{self.name} cannot be exported: {explained(block.array, error).finding}.",
                    "`vmdp verify` lists all damage.",
                ) from error
            return self._omitted(block.array, chunk)
        location = blob.name.rpartition("::")[2] if blob.file.remote else blob.name
        length = size if blob.length is None else blob.length
        content = blob.head() if isinstance(blob.file, MemoryFile) else location
        return ChunkReference(chunk, content, blob.offset, length, version, is_whole_file=blob.length is None)

    def _omitted(self, array: ChunkedArray, chunk: tuple[int, ...]) -> ChunkReference | None:
        if self.spell_out_fill:
            return ChunkReference(chunk, _all_fill(array), 0, 0, None, False)
        if np.array_equal(array.fill, self.fill, equal_nan=True):
            return None
        raise DataError(
            f"{self.name} cannot be exported: its parts have different fill values.", "Use `--format copy`."
        )


@functools.lru_cache(maxsize=4)
def _all_fill(array: ChunkedArray) -> bytes:
    data: Any = np.full(array.chunks, array.fill, array.dtype)
    for config in array.codec.configs or ():
        data = numcodecs.get_codec(dict(config)).encode(data)
    return bytes(data)
