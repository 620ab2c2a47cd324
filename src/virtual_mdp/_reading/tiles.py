"""How the points of a field lie in an array's chunks."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Indices, as_indexer
from .._plan.chunking.addressing import AxisMaps, addresses
from .._plan.chunking.stored_arrays import ChunkedArray


class Lattice(NamedTuple):
    """Positions in rows and columns: `first + row * strides[0] + column * strides[1]`."""

    first: int
    strides: tuple[int, int]


class Rectangle(NamedTuple):
    """A tile whose points form a lattice in both the chunk and the output."""

    shape: tuple[int, int]
    source: Lattice
    target: Lattice


@dataclass(frozen=True, eq=False)
class Tile:
    """The points of a field that share a chunk."""

    chunk: int  # its term of the chunk's number
    start: int  # the offset of its first element from the field's
    length: int  # from there to its last element
    source: slice | Array  # the points within that stretch
    target: slice | Array  # and where they go in the output
    #: The same again for a row of points, a crop, or a plane that is transposed or flipped. It copies faster.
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
    start, stop = int(offsets.min()), int(offsets.max()) + 1
    offsets -= start
    return Tile(
        chunk, start, stop - start, as_indexer(offsets), as_indexer(places), _rectangle(offsets, places)
    )


def _rectangle(offsets: Array, places: Array) -> Rectangle | None:
    width = min(_even_length(offsets), _even_length(places))
    if len(offsets) % width:
        return None
    source, target = (_lattice(positions.reshape(-1, width)) for positions in (offsets, places))
    return Rectangle((len(offsets) // width, width), source, target) if source and target else None


def _even_length(positions: Array) -> int:
    """Count the positions before the step between them first changes."""
    steps = np.diff(positions)
    is_other = steps != steps[:1]
    return int(is_other.argmax()) + 1 if is_other.any() else len(positions)


def _lattice(positions: Array) -> Lattice | None:
    strides = []
    for axis in (0, 1):
        steps = np.diff(positions, axis=axis)
        strides.append(int(steps[0, 0]) if steps.size else 0)
        if (steps != strides[-1]).any():
            return None
    return Lattice(int(positions[0, 0]), (strides[0], strides[1]))
