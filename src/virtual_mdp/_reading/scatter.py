"""Copying decoded values into the output."""

from collections.abc import Sequence

import numpy as np

from .._core.arrays import Array, as_indexer, compact
from .._plan.stored_arrays import ChunkedArray
from .jobs import Write

# Features are neighbours in the output but far apart in a chunk. Interleaving some thousand points
# at a time keeps the stretch of the output that is being filled in the processor's cache.
_BLOCK_BYTES = 1 << 18
# From here on, numpy fills a row of features faster than it fills their columns one by one.
_MANY_COLUMNS = 8


def scatter(write: Write, array: ChunkedArray, decoded: Array, offsets: Sequence[int]) -> None:
    """`offsets` has, for each of the write's columns, the byte of `decoded` at which its tile starts."""
    tile, out = write.tile, write.request.out[write.lead]
    stretches = [np.frombuffer(decoded, array.dtype, tile.length, offset) for offset in offsets]
    is_interleaved = out.strides[1] < out.strides[0] and len(offsets) > 2
    if not (is_interleaved and isinstance(tile.target, slice)):
        for column, stretch in zip(write.columns, stretches, strict=True):
            if tile.rectangle and isinstance(tile.target, slice):
                shape, strides = tile.rectangle
                plane = np.ndarray(
                    shape, array.dtype, stretch, 0, [step * stretch.itemsize for step in strides]
                )
                out[tile.target, column].reshape(shape)[...] = array.unpack(plane)
            else:
                out[tile.target, column] = array.unpack(_points(stretch, tile.source))
        return

    out, columns, spacing = out[tile.target], as_indexer(np.array(write.columns)), compact(np.array(offsets))
    is_many, source = len(offsets) >= _MANY_COLUMNS, tile.source
    if is_many and isinstance(source, slice) and isinstance(spacing, range) and not array.packing:
        strides = (spacing.step, array.dtype.itemsize)
        out[:, columns] = np.ndarray((len(offsets), tile.length), array.dtype, decoded, offsets[0], strides)[
            :, source
        ].T
        return

    if isinstance(source, slice):
        stretches = [stretch[source] for stretch in stretches]
    step = max(2048, _BLOCK_BYTES // out.strides[0])
    for start in range(0, len(out), step):
        block = slice(start, start + step)
        points = block if isinstance(source, slice) else source[block]
        rows = [_points(stretch, points) for stretch in stretches]
        if is_many:
            out[block, columns] = array.unpack(np.array(rows)).T
        else:
            for column, row in zip(write.columns, rows, strict=True):
                out[block, column] = array.unpack(row)


def _points(stretch: Array, source: slice | Array) -> Array:
    # The offsets lie within the stretch by construction, and `wrap` is numpy's fastest mode.
    return stretch[source] if isinstance(source, slice) else stretch.take(source, mode="wrap")
