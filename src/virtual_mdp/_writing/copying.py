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
from .._reading.batches import MOST_BATCH_BYTES, batch_bytes, batchings, narrowed
from .._reading.chunks import Sighting
from .._reading.pointwise import check_pointwise
from .._reading.reader import Reader
from .layout import Layout


@dataclass(frozen=True)
class _Task:
    reader: Reader  # of just these features and steps
    directory: Path
    layout: Layout
    columns: Array
    steps: Array
    takes_checksums: bool = False


def copy_chunks(
    reader: Reader,
    directory: Path,
    layout: Layout,
    runner: Runner,
    parts: Sequence[tuple[Array, Array]] | None = None,
    record: Callable[[list[Sighting]], None] | None = None,
) -> None:
    """Fill the array in `directory`: all of it, or `parts`, each columns and steps of whole chunks.

    `record` is given the checksums of the stored bytes that each task has read.
    """
    if not reader.features:
        return
    check_pointwise(reader)
    along = reader.features[0].along
    if parts is None:
        parts = [(np.arange(len(reader.features)), np.arange(reader.sizes[along] if along else 1))]
    tasks = (
        replace(task, takes_checksums=record is not None)
        for columns, steps in parts
        for task in _tasks(reader, directory, layout, columns, steps)
    )
    total = sum(len(columns) * len(steps) for columns, steps in parts)
    title = f"Copying {reader.category}"
    for _, sightings in runner.run(
        _copy,
        tasks,
        title=title,
        total=total,
        unit="fields",
        weight=lambda task: task.columns.size * task.steps.size,
    ):
        if record:
            record(sightings)


def _tasks(reader: Reader, directory: Path, layout: Layout, columns: Array, steps: Array) -> Iterator[_Task]:
    """No two tasks write the same chunk."""

    def of(own: Array) -> Reader:
        return replace(reader, features=tuple(reader.features[column] for column in own))

    width = layout.extent(next(dim for dim in layout.dims if dim not in reader.sizes))
    depth = layout.extent(reader.features[0].along)
    if width == 1:
        groups = [(columns[one.columns], one) for one in batchings(of(columns))]
    else:
        fits = batch_bytes(of(columns)) <= MOST_BATCH_BYTES
        blocks = [columns] if fits else np.split(columns, range(width, len(columns), width))
        groups = [(block, batchings(of(block), together=True)[0]) for block in blocks]
    for own, batching in groups:
        own, most = np.sort(own), max(1, MOST_BATCH_BYTES // batching.step_bytes)
        starts = np.unique(
            np.concatenate([batch[::most] for batch in batching.batches(steps)]) // depth * depth
        )
        for batch in np.split(steps, np.searchsorted(steps, starts[1:])):
            yield _Task(narrowed(reader, own.tolist(), batch), directory, layout, own, batch)


def _copy(task: _Task) -> list[Sighting]:
    reader, layout, along = task.reader, task.layout, task.reader.features[0].along
    sightings: list[Sighting] = []
    values = reader.read(by_feature=True, threads=1, sightings=sightings if task.takes_checksums else None)
    feature_dim = next(dim for dim in layout.dims if dim not in reader.sizes)
    dims = [*reader.sizes, feature_dim]
    values = values.transpose([dims.index(dim) for dim in layout.dims])
    array = _open(task.directory, layout)
    for columns in stretches(task.columns):
        for steps in stretches(task.steps):
            chosen = {feature_dim: (columns, task.columns), along: (steps, task.steps)}
            target, source = [slice(None)] * len(dims), [slice(None)] * len(dims)
            for axis, dim in enumerate(layout.dims):
                if dim in chosen:
                    part, whole = chosen[dim]
                    start = int(np.searchsorted(whole, part[0]))
                    target[axis], source[axis] = (
                        slice(int(part[0]), int(part[-1]) + 1),
                        slice(start, start + len(part)),
                    )
            array[tuple(target)] = values[tuple(source)]
    return sightings


def _open(directory: Path, layout: Layout) -> "zarr.Array[Any]":
    metadata = json.loads((directory / ("zarr.json" if layout.zarr_format == 3 else ".zarray")).read_text())
    path = zarr.storage.StorePath(zarr.storage.LocalStore(directory))
    # A chunk that is all NaN is written too, so that an absent one always means damage.
    return zarr.Array(zarr.AsyncArray(metadata, path, config={"write_empty_chunks": True}))
