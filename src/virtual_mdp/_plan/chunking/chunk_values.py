"""Reading a sample of values from one chunk, outside the read path and with no check of checksums."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..._core.arrays import Array
from .stored_arrays import ChunkedArray


def slabs_of(array: ChunkedArray, chunk: tuple[int, ...], picks: Sequence[Mapping[int, int]]) -> list[Array]:
    """Decode a part of a chunk for each pick, which gives an index within the chunk for some axes.

    A part has the other axes, without what lies beyond the array's end. Raises AbsentError if it is absent.
    """
    size = array.dtype.itemsize
    free_axes = [axis for axis in range(len(chunk)) if axis not in picks[0]]
    shape = [
        min(array.chunks[axis], array.shape[axis] - chunk[axis] * array.chunks[axis]) for axis in free_axes
    ]
    strides = [array.strides[axis] * size for axis in free_axes]
    length = size + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    starts = [size * sum(index * array.strides[axis] for axis, index in pick.items()) for pick in picks]
    spans = [(start, start + length) for start in starts]
    fetched = array.codec.fetch(array.locator.locate(chunk), array.chunk_bytes, spans)
    decoded = array.codec.decode(fetched)
    return [
        array.unpack(np.ndarray(shape, array.dtype, decoded.data, fetched.position(start), strides))
        for start in starts
    ]
