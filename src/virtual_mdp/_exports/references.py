"""The stored chunks that an export refers to, each checked to be there."""

import functools
import heapq
import itertools
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numcodecs
import numpy as np

from .._core.errors import DataError
from .._core.process import network_pool
from .._plan.arrays import ChunkedArray
from .._storage.blobs import Blob
from .._storage.files import AbsentError, MemoryFile, Stamp
from .._storage.pins import Pin
from .alignment import Arrangement, Block

_AT_ONCE = 10_000


class Reference(NamedTuple):
    chunk: tuple[int, ...]
    blob: Blob
    stamp: Stamp  # of the blob's file

    @property
    def length(self) -> int:
        return self.stamp.size if self.blob.length is None else self.blob.length


def references(
    name: str, arrangement: Arrangement, spell_out_fill: bool = False
) -> Iterator[list[Reference]]:
    """In batches, so that a million take no more memory than a few.

    A chunk that zarr omitted is left out too or, with `spell_out_fill`, given as bytes in memory.
    """
    fill = arrangement.layout.fill

    def resolve(item: tuple[Block, tuple[int, ...], int]) -> Reference | None:
        block, chunk, number = item
        try:
            blob = block.array.blob(number)
            return Reference(chunk, blob, blob.file.stamp())
        except AbsentError as error:
            own = block.array.fill
            if own != own and not block.fill_missing:
                raise DataError(
                    f"{name} cannot be exported: {error}.\n`vmdp verify` lists all damage."
                ) from None
            if spell_out_fill:
                blob = _all_fill(block.array)
                return Reference(chunk, blob, blob.file.stamp())
            if own == fill or (own != own and fill != fill):
                return None
            raise DataError(
                f"{name} cannot be exported: its parts have different fill values.\nUse `--format copy`."
            ) from None

    is_remote = any(pin.file.remote for block in arrangement.blocks for pin in block.array.pins)
    # In the order of the exported chunks, as Parquet's files are filled in it.
    items = heapq.merge(*(block.chunks() for block in arrangement.blocks), key=operator.itemgetter(1))
    while batch := list(itertools.islice(items, _AT_ONCE)):
        yield list(filter(None, (network_pool().map if is_remote else map)(resolve, batch)))


def pins_of(arrangements: Mapping[str, Arrangement]) -> list[Pin]:
    return list(
        dict.fromkeys(
            pin for one in arrangements.values() for block in one.blocks for pin in block.array.pins
        )
    )


@functools.lru_cache(maxsize=4)
def _all_fill(array: ChunkedArray) -> Blob:
    data: Any = np.full(array.chunks, array.fill, array.dtype)
    for config in array.codec.configs or ():
        data = numcodecs.get_codec(dict(config)).encode(data)
    return Blob(MemoryFile(array.name, bytes(data)))
