"""How the points of a field lie in an array's chunks."""

import functools
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Array, Indices, as_array, as_indexer, compact, compose
from .._plan.features import IndexMap
from .._plan.stored_arrays import ChunkedArray


@dataclass(frozen=True, eq=False)
class Tile:
    """The points of a field that share a chunk."""

    chunk: int  # its part of the chunk's number
    start: int  # the offset of its first element from the field's
    length: int  # from there to its last element
    source: slice | Array  # the points within that stretch
    target: slice | Array  # and where they go in the output
    #: The shape and strides of `source` if it is a rectangle, as a crop or a transposed plane is.
    rectangle: tuple[tuple[int, int], tuple[int, int]] | None


@dataclass(frozen=True)
class _Geometry:
    """An array, equal to any other that is chunked alike, so that a series of files shares its tiles."""

    array: ChunkedArray
    key: tuple[object, ...]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Geometry) and self.key == other.key


def tiles(array: ChunkedArray, maps: tuple[tuple[int, IndexMap], ...], points: Indices) -> list[Tile]:
    """`maps` are the axes that the field spans, and `points` the positions wanted."""
    if not isinstance(points, range):
        return _tiles(array, maps, points)
    key = tuple((array.chunks[axis], array.strides[axis], array.chunk_counts[axis + 1 :]) for axis, _ in maps)
    return _known_tiles(_Geometry(array, key), maps, points)


@functools.lru_cache(maxsize=32)
def _known_tiles(geometry: _Geometry, maps: tuple[tuple[int, IndexMap], ...], points: range) -> list[Tile]:
    return _tiles(geometry.array, maps, points)


def _tiles(array: ChunkedArray, maps: tuple[tuple[int, IndexMap], ...], points: Indices) -> list[Tile]:
    address = array.address({axis: as_array(compose(one.indices, points)) for axis, one in maps})
    chunks, offsets = (np.broadcast_to(part, len(points)) for part in address)
    groups = [np.arange(len(points))]
    if chunks.min() != chunks.max():
        order = np.argsort(chunks, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1)
    found = []
    for group in groups:
        own = offsets[group]
        start = int(own.min())
        source, target = as_indexer(compact(own - start)), as_indexer(group)
        found.append(
            Tile(int(chunks[group[0]]), start, int(own.max()) - start + 1, source, target, _rectangle(source))
        )
    return found


def _rectangle(offsets: slice | Array) -> tuple[tuple[int, int], tuple[int, int]] | None:
    if isinstance(offsets, slice) or offsets[0] != 0:
        return None
    steps = np.diff(offsets)
    width = int((steps != steps[0]).argmax()) + 1
    if width == 1 or len(offsets) % width:
        return None
    shape, strides = (len(offsets) // width, width), (int(offsets[width]), int(steps[0]))
    lattice = np.add.outer(np.arange(shape[0]) * strides[0], np.arange(width) * strides[1])
    return (shape, strides) if np.array_equal(lattice.ravel(), offsets) else None
