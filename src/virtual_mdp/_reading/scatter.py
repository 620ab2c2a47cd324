"""Copying decoded and computed values into the output."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._codecs.codec import Fetched
from .._core.arrays import Array, as_indexer, compact
from .._plan.chunking.stored_arrays import ChunkedArray
from .requests import Changes, Evaluation, Job, Outputs, Write
from .tiles import Rectangle

# Features are neighbours in the output but far apart in a chunk. Interleaving some thousand points
# at a time keeps the stretch of the output that is being filled in the processor's cache.
_BLOCK_BYTES = 1 << 18
# From here on, numpy fills a row of features faster than it fills their columns one by one.
_MANY_COLUMNS = 8
_BAND_VALUES = 1 << 17


def direct_destination(job: Job, fetched: Fetched, outputs: Outputs) -> Array | None:
    """Return the stretch of the output that a chunk can be decoded straight into, if there is one.

    That spares a copy. The job must want all the decoded bytes, unchanged and in their stored order.
    """
    write, array = job.writes[0], job.array
    tile, field_bytes = write.tile, write.tile.length * array.dtype.itemsize
    is_one_step = len(job.writes) == 1 and len(write.shifts) == 1
    if not is_one_step or array.packing or len(write.columns) * field_bytes != fetched.size:
        return None
    # This runs for every chunk and holds the GIL, so the cheap reasons to give up come first.
    out = outputs[write.request]
    if not (isinstance(tile.source, slice) and isinstance(tile.target, slice)):
        return None
    if out.strides[-2] != array.dtype.itemsize:
        return None
    columns = as_indexer(np.array(write.columns))
    if not isinstance(columns, slice):
        return None
    place: Array = out[write.lead][tile.target, columns].T
    offsets = [start * array.dtype.itemsize for start in write.starts]
    is_in_order = list(map(fetched.position, offsets)) == list(range(0, fetched.size, field_bytes))
    fits = place.dtype == array.dtype and place.nbytes == fetched.size and place.flags.c_contiguous
    return place.reshape(-1).view(np.uint8) if is_in_order and fits else None


def scatter_fill_value(job: Job, outputs: Outputs) -> None:
    """Put the fill value wherever an absent chunk is wanted."""
    for write in job.writes:
        for column in write.columns:
            write.place_in(outputs)[:, write.tile.target, column] = job.array.fill_value


def scatter(job: Job, fetched: Fetched, decoded: Array, outputs: Outputs) -> None:
    """Copy all that a job wants from its decoded chunk into the outputs."""
    array, size = job.array, job.array.dtype.itemsize
    for write in job.writes:
        out, tile = write.place_in(outputs), write.tile
        is_interleaved = (
            len(write.columns) > 2 and out.strides[2] < out.strides[1] and isinstance(tile.target, slice)
        )
        if tile.rectangle and not is_interleaved:
            _as_rectangles(write, tile.rectangle, out, array, fetched, decoded)
            continue
        for step, shift in zip(out, write.shifts, strict=True):
            offsets = [fetched.position((start + shift) * size) for start in write.starts]
            (_interleave if is_interleaved else _by_index)(write, step, array, decoded, offsets)


def _as_rectangles(
    write: Write, rectangle: Rectangle, out: Array, array: ChunkedArray, fetched: Fetched, decoded: Array
) -> None:
    """Copy each column into `out`, which is (step, point, column), with all its steps at once if it can."""
    (shape, source, _), size, shifts = rectangle, array.dtype.itemsize, write.shifts
    strides = [stride * size for stride in (shifts.step, *source.strides)]
    places = _rectangles_of(out, write.tile.target, rectangle)

    def copy(place: Array, offset: int) -> None:
        values = np.ndarray((len(place), *shape), array.dtype, decoded, offset + source.first * size, strides)
        _copy_planes(values, place, array)

    for column, start in zip(write.columns, write.starts, strict=True):
        first, reach = fetched.position(start * size), shifts[-1] * size
        if not reach or fetched.position(start * size + reach) == first + reach:
            copy(places[..., column], first)
            continue
        # Some of the chunk between the steps was not decoded, so they no longer lie evenly.
        for step, shift in enumerate(shifts):
            copy(places[step : step + 1, ..., column], fetched.position((start + shift) * size))


def _copy_planes(values: Array, place: Array, array: ChunkedArray) -> None:
    """Copy stored values over (step, row, column) to their place, unpacking them."""
    if not 0 < abs(values.strides[1]) < abs(values.strides[2]):
        place[...] = array.unpack(values)
        return
    # Transposing jumps about in the chunk, which is quick only within the processor's cache. So it goes by
    # bands, and a band of another type is converted first, in its stored order.
    width = max(1, _BAND_VALUES // values.shape[1])
    for start in range(0, values.shape[2], width):
        band = (..., slice(start, start + width))
        place[band] = array.unpack(values[band]).astype(place.dtype, copy=False)


def _rectangles_of(out: Array, target: slice | Array, rectangle: Rectangle) -> Array:
    """Return a view of a tile's points in `out`, with two axes in place of that of the points."""
    shape = (len(out), *rectangle.shape, out.shape[2])
    if isinstance(target, slice):
        return out[:, target].reshape(shape)
    (first, (down, across)), (step, point, column) = rectangle.target, out.strides
    # This stays within `out`, since the lattice is just the points of `target`.
    return as_strided(out[:, first:], shape, (step, down * point, across * point, column))


def _by_index(write: Write, out: Array, array: ChunkedArray, decoded: Array, offsets: Sequence[int]) -> None:
    """Copy any points of one step into `out`, which is (point, column).

    `offsets` has, for each of the write's columns, the byte of `decoded` at which its tile starts.
    """
    tile = write.tile
    for column, offset in zip(write.columns, offsets, strict=True):
        stretch = np.frombuffer(decoded, array.dtype, tile.length, offset)
        out[:, column][tile.target] = array.unpack(_points(stretch, tile.source))


def _interleave(
    write: Write, out: Array, array: ChunkedArray, decoded: Array, offsets: Sequence[int]
) -> None:
    """Do as `_by_index` does, where several columns of a point are neighbours in `out`."""
    tile, spacing = write.tile, compact(np.array(offsets))
    is_one_plane = isinstance(tile.source, slice) and isinstance(spacing, range) and not array.packing
    if is_one_plane and len(offsets) >= _MANY_COLUMNS:
        strides = (offsets[1] - offsets[0], array.dtype.itemsize)
        plane: Array = np.ndarray((len(offsets), tile.length), array.dtype, decoded, offsets[0], strides)
        out[tile.target][:, as_indexer(np.array(write.columns))] = plane[:, tile.source].T
    else:
        stretches = [np.frombuffer(decoded, array.dtype, tile.length, offset) for offset in offsets]
        _block_by_block(write, out[tile.target], array, stretches)


def _block_by_block(write: Write, out: Array, array: ChunkedArray, stretches: list[Array]) -> None:
    source, columns = write.tile.source, as_indexer(np.array(write.columns))
    if isinstance(source, slice):
        stretches = [stretch[source] for stretch in stretches]
    step = max(2048, _BLOCK_BYTES // out.strides[0])
    for start in range(0, len(out), step):
        block = slice(start, start + step)
        points = block if isinstance(source, slice) else source[block]
        rows = [_points(stretch, points) for stretch in stretches]
        if len(rows) >= _MANY_COLUMNS:
            out[block, columns] = array.unpack(np.array(rows)).T
        else:
            for column, row in zip(write.columns, rows, strict=True):
                out[block, column] = array.unpack(row)


def _points(stretch: Array, source: slice | Array) -> Array:
    # The offsets lie within the stretch by construction, and `wrap` is numpy's fastest mode.
    return stretch[source] if isinstance(source, slice) else stretch.take(source, mode="wrap")


def evaluate(evaluation: Evaluation, outputs: Outputs) -> None:
    """Carry out a computation whose operands have been read, and put its result in place."""
    request, column, _ = evaluation.destination
    result = evaluation.computation.compute(
        {name: outputs[operand][..., place] for name, (operand, place) in evaluation.operands.items()}
    )
    values = result.transpose(*(dim for dim in request.dims if dim in result.dims)).values
    broadcast = tuple(slice(None) if dim in result.dims else None for dim in request.dims)
    outputs[request][..., column][evaluation.destination.key] = values[broadcast]


def change_in_place(changes: Changes, outputs: Outputs) -> None:
    column, key = (
        outputs[changes.destination.request][..., changes.destination.column],
        changes.destination.key,
    )
    values = column[key]
    for change in changes.changes:
        change(values)
    # Scattered time steps give a copy.
    if not all(isinstance(indexer, slice) for indexer in key):
        column[key] = values
