"""How the points of a field lie in an array's chunks."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Indices, as_indexer
from .._plan.chunking.addressing import AxisMaps, addresses
from .._plan.chunking.stored_arrays import ChunkedArray


class Rectangle(NamedTuple):
    shape: tuple[int, int]
    strides: tuple[int, int]  # in elements


@dataclass(frozen=True, eq=False)
class Tile:
    """The points of a field that share a chunk."""

    chunk: int  # its term of the chunk's number
    start: int  # the offset of its first element from the field's
    length: int  # from there to its last element
    source: slice | Array  # the points within that stretch
    target: slice | Array  # and where they go in the output
    #: `source` again, if it is a rectangle, as a crop or a transposed plane is. That copies faster.
    rectangle: Rectangle | None


@dataclass(frozen=True)
class _Chunking:
    """A key for the cache of tiles. Arrays that are chunked alike, as in a series of files, are equal."""

    array: ChunkedArray = field(compare=False)
    likeness: tuple[object, ...]


def tiles(array: ChunkedArray, maps: AxisMaps, points: Indices) -> list[Tile]:
    """Split the wanted `points` of a field by chunk. `maps` are those of the axes that the field spans."""
    if not isinstance(points, range):
        return _find_tiles(array, maps, points)
    likeness = tuple(
        (array.chunks[axis], array.strides[axis], array.chunk_counts[axis + 1 :]) for axis, _ in maps
    )
    return _remembered_tiles(_Chunking(array, likeness), maps, points)


@functools.lru_cache(maxsize=32)
def _remembered_tiles(chunking: _Chunking, maps: AxisMaps, points: range) -> list[Tile]:
    return _find_tiles(chunking.array, maps, points)


def _find_tiles(array: ChunkedArray, maps: AxisMaps, points: Indices) -> list[Tile]:
    chunks, offsets = addresses(array, maps, points)
    groups = [np.arange(len(points))]
    if chunks.min() != chunks.max():
        order = np.argsort(chunks, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1)
    return [_tile(int(chunks[places[0]]), offsets[places], places) for places in groups]


def _tile(chunk: int, offsets: Array, places: Array) -> Tile:
    start = int(offsets.min())
    source = as_indexer(offsets - start)
    return Tile(chunk, start, int(offsets.max()) - start + 1, source, as_indexer(places), _rectangle(source))


def _rectangle(offsets: slice | Array) -> Rectangle | None:
    if isinstance(offsets, slice) or offsets[0] != 0:
        return None
    steps = np.diff(offsets)
    width = int((steps != steps[0]).argmax()) + 1
    if width == 1 or len(offsets) % width:
        return None
    shape, strides = (len(offsets) // width, width), (int(offsets[width]), int(steps[0]))
    lattice = np.add.outer(np.arange(shape[0]) * strides[0], np.arange(width) * strides[1])
    return Rectangle(shape, strides) if np.array_equal(lattice.ravel(), offsets) else None
