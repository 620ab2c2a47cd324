"""Copying data into an array, a bounded batch at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from .._core.arrays import Array, stretches
from .._core.tasks import Runner
from .._integrity.chunks.chunk import ChunkChecksums
from .._reading.batches import MOST_BATCH_BYTES, Batching, batch_bytes, batchings, narrowed
from .._reading.pointwise import check_pointwise
from .._reading.reader import Reader
from .layout import Layout


@dataclass(frozen=True)
class _CopyTask:
    """Some whole chunks to write. `columns` and `steps` are rising positions in the target array."""

    reader: Reader  # reads just these columns and steps
    directory: Path
    layout: Layout
    columns: Array
    steps: Array
    takes_checksums: bool


def copy_chunks(
    reader: Reader,
    directory: Path,
    layout: Layout,
    runner: Runner,
    parts: Sequence[tuple[Array, Array]],
    record: Callable[[list[ChunkChecksums]], None] | None = None,
) -> None:
    """Fill some `parts` of the array in `directory`.

    Each part is a pair of feature columns and time steps, and covers whole chunks. `record` is given the
    checksums of the stored bytes that each task has read.
    """
    if not reader.features:
        return
    check_pointwise(reader)
    tasks = (
        _CopyTask(
            narrowed(reader, columns.tolist(), steps), directory, layout, columns, steps, record is not None
        )
        for part_columns, part_steps in parts
        for columns, steps in _batches(reader, layout, part_columns, part_steps)
    )
    finished = runner.run(
        _copy,
        tasks,
        title=f"Copying {reader.category}",
        total=sum(len(columns) * len(steps) for columns, steps in parts),
        unit="fields",
        weight=lambda task: task.columns.size * task.steps.size,
    )
    for _, checksums_read in finished:
        if record:
            record(checksums_read)


def _batches(reader: Reader, layout: Layout, columns: Array, steps: Array) -> Iterator[tuple[Array, Array]]:
    """Cut columns and steps into batches that fit in memory, such that no two write the same chunk."""
    steps_per_chunk = layout.extent(reader.features[0].along)
    for group, batching in _column_groups(reader, layout, columns):
        group_columns = np.sort(group)
        most_steps = max(1, MOST_BATCH_BYTES // batching.step_bytes)
        # A batch should start where a read of the source does, but it has to start where a new chunk does.
        read_starts = np.concatenate([batch[::most_steps] for batch in batching.batches(steps)])
        starts = np.unique(read_starts // steps_per_chunk * steps_per_chunk)
        for batch_steps in np.split(steps, np.searchsorted(steps, starts[1:])):
            yield group_columns, batch_steps


def _column_groups(reader: Reader, layout: Layout, columns: Array) -> list[tuple[Array, Batching]]:
    """Group the columns that are copied together, each group with the way to cut it along time."""

    def reader_of(group: Array) -> Reader:
        return replace(reader, features=tuple(reader.features[column] for column in group))

    features_per_chunk = layout.extent(_feature_dim(reader, layout))
    if features_per_chunk == 1:
        # No two features share a new chunk, so the chunks of the source alone decide.
        return [(columns[batching.columns], batching) for batching in batchings(reader_of(columns))]
    if batch_bytes(reader_of(columns)) <= MOST_BATCH_BYTES:
        groups = [columns]
    else:
        groups = np.split(columns, range(features_per_chunk, len(columns), features_per_chunk))
    return [(group, batchings(reader_of(group), together=True)[0]) for group in groups]


def _feature_dim(reader: Reader, layout: Layout) -> str:
    return next(dim for dim in layout.dims if dim not in reader.sizes)


def _copy(task: _CopyTask) -> list[ChunkChecksums]:
    reader, layout = task.reader, task.layout
    checksums_read: list[ChunkChecksums] = []
    values = reader.read(
        by_feature=True, threads=1, checksums_read=checksums_read if task.takes_checksums else None
    )
    feature_dim, time_dim = _feature_dim(reader, layout), reader.features[0].along
    dims_as_read = [*reader.sizes, feature_dim]
    values = values.transpose([dims_as_read.index(dim) for dim in layout.dims])
    array = _open_array(task.directory, layout)

    def indexer(columns: slice, steps: slice) -> tuple[slice, ...]:
        slices = {feature_dim: columns, time_dim: steps}
        return tuple(slices.get(dim, slice(None)) for dim in layout.dims)

    for array_columns, value_columns in _slice_pairs(task.columns):
        for array_steps, value_steps in _slice_pairs(task.steps):
            array[indexer(array_columns, array_steps)] = values[indexer(value_columns, value_steps)]
    return checksums_read


def _slice_pairs(positions: Array) -> Iterator[tuple[slice, slice]]:
    """Yield each unbroken stretch as a slice of the array, and as a slice of `positions` itself.

    For example, [2, 3, 7] gives (2:4, 0:2) and (7:8, 2:3).
    """
    start = 0
    for stretch in stretches(positions):
        yield slice(int(stretch[0]), int(stretch[-1]) + 1), slice(start, start + len(stretch))
        start += len(stretch)


def _open_array(directory: Path, layout: Layout) -> "zarr.Array[Any]":
    metadata = json.loads((directory / ("zarr.json" if layout.zarr_format == 3 else ".zarray")).read_text())
    path = zarr.storage.StorePath(zarr.storage.LocalStore(directory))
    # A chunk that is all NaN is written too, so that an absent one always means damage.
    return zarr.Array(zarr.AsyncArray(metadata, path, config={"write_empty_chunks": True}))
