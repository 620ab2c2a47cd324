"""The layout under which a stored array's chunks, as they are, can be those of an exported array."""

import json
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..._codecs.descriptions import format_2_encoding, format_3_codecs
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._storage.blobs import Blob
from ..._writing.layout import Layout

#: For each dimension of the exported array, in our order, the axes of a stored array that make it up.
AxesByDim = Mapping[str, tuple[int, ...]]
_ONLY_FOR_ENCODING = ("clevel", "level", "cname", "shuffle", "blocksize")


class Needs(NamedTuple):
    """What a format asks of the chunks that it refers to."""

    zarr_format: int
    whole_files: bool
    objection: Callable[[Blob], str | None]


class CutError(Exception):
    """Says why some chunks cannot be referred to."""


def layout_of(
    array: ChunkedArray, axes: AxesByDim, sizes: Mapping[str, int], dtype: np.dtype[np.generic], needs: Needs
) -> Layout:
    """Return the layout of an exported array that can use the chunks of `array`, or raise CutError.

    `sizes` and `dtype` are the exported array's.
    """
    if array.packing:
        raise CutError("the stored values are packed or masked")
    if array.dtype.newbyteorder("=") != dtype:
        raise CutError(f"some features are stored as {array.dtype.name}, not {dtype}")
    extents = {dim: math.prod(array.chunks[axis] for axis in stacked) for dim, stacked in axes.items()}
    strides = strides_by_dim(array, axes)
    in_memory = sorted((dim for dim in extents if extents[dim] > 1), key=lambda dim: -strides[dim])
    for position, dim in enumerate(in_memory):
        if strides[dim] != math.prod(extents[faster] for faster in in_memory[position + 1 :]):
            raise CutError("the stacked dimensions are not neighbours in the stored chunks")
    dims, encoding = _encoding(array, axes, in_memory, needs.zarr_format)
    shape, chunks = tuple(sizes[dim] for dim in dims), tuple(extents[dim] for dim in dims)
    # In format 2, xarray would take any other fill value for a mask.
    fill = array.fill if needs.zarr_format == 3 else np.nan if array.dtype.kind == "f" else 0
    return Layout(dims, shape, chunks, array.dtype, fill, encoding)


def strides_by_dim(array: ChunkedArray, axes: AxesByDim) -> dict[str, int]:
    return {
        dim: min((array.strides[axis] for axis in stacked if array.chunks[axis] > 1), default=0)
        for dim, stacked in axes.items()
    }


def _encoding(
    array: ChunkedArray, axes: AxesByDim, in_memory: list[str], zarr_format: int
) -> tuple[tuple[str, ...], Mapping[str, object]]:
    """Return the exported array's order of dimensions, and its codecs.

    The order is ours if the zarr format can present the chunks in it, and else the stored one.
    """
    dims, configs = tuple(axes), array.codec.configs
    in_our_order = [dim for dim in dims if dim in in_memory]
    is_ours = in_memory == in_our_order
    as_stored = (*(dim for dim in dims if dim not in in_memory), *in_memory)
    if zarr_format == 2 and configs is not None:
        if is_ours or in_memory[::-1] == in_our_order:
            return dims, format_2_encoding(configs, "C" if is_ours else "F")
        return as_stored, format_2_encoding(configs)
    if zarr_format == 3:
        order = tuple(map(dims.index, dims if is_ours else as_stored))
        if configs is not None and (codecs := format_3_codecs(configs, array.dtype, order)):
            return dims, {"codecs": codecs}
        if array.zarr_codecs and all(len(stacked) == 1 for stacked in axes.values()):
            return tuple(sorted(dims, key=axes.__getitem__)), {"codecs": array.zarr_codecs}
    raise CutError(f"zarr format {zarr_format} has no codec for the stored chunks")


def decode_alike(first: Layout, second: Layout) -> bool:
    """Tell whether each layout decodes the other's chunks. The level of compression does not matter."""
    return first is second or _decoding_text(first) == _decoding_text(second)


def _decoding_text(layout: Layout) -> str:
    parts = [layout.dims, layout.chunks, layout.dtype.str, _for_decoding(layout.encoding)]
    return json.dumps(parts, sort_keys=True)


def _for_decoding(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _for_decoding(item) for key, item in value.items() if key not in _ONLY_FOR_ENCODING}
    return list(map(_for_decoding, value)) if isinstance(value, list | tuple) else value
