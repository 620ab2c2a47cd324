"""Copying decoded values into the output."""

from collections.abc import Callable, Sequence

import numpy as np

from .._core.arrays import Array, as_indexer
from .jobs import Write

# Features are neighbours in the output but far apart in a chunk. Interleaving a few thousand points
# at a time keeps the stretch of the output that is being filled in the processor's cache.
_BLOCK_BYTES = 1 << 19
_MANY_COLUMNS = 8


def scatter(write: Write, stretches: Sequence[Array], unpack: Callable[[Array], Array]) -> None:
    """`stretches` has, for each of the write's columns, the elements that its tile covers."""
    tile, out = write.tile, write.request.out[write.lead]
    interleaved = out.strides[1] < out.strides[0]
    if not (interleaved and len(stretches) >= _MANY_COLUMNS and isinstance(tile.target, slice)):
        for column, stretch in zip(write.columns, stretches, strict=True):
            out[tile.target, column] = unpack(_points(stretch, tile.source))
        return
    out, columns = out[tile.target], as_indexer(np.array(write.columns))
    step = max(64, _BLOCK_BYTES // out.strides[0])
    source = tile.source
    if isinstance(source, slice):
        stretches = [stretch[source] for stretch in stretches]
    for start in range(0, len(out), step):
        block = slice(start, start + step)
        rows = np.array(
            [_points(stretch, block if isinstance(source, slice) else source[block]) for stretch in stretches]
        )
        out[block, columns] = unpack(rows).T


def _points(stretch: Array, source: slice | Array) -> Array:
    # The offsets were checked when the tile was made, and `wrap` is numpy's fastest mode.
    return stretch[source] if isinstance(source, slice) else stretch.take(source, mode="wrap")
