"""Copying data into an array, a bounded batch at a time."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from .._core.arrays import Array, stretches
from .._core.tasks import Runner
from .._integrity.chunks.chunk import ChunkChecksums
from .._reading.batches import MEMBERS
from .._reading.pass_tasks import Pass, Portion, Task
from .._reading.reader import Reader
from .layout import Layout


class Target(NamedTuple):
    """Some `parts` of the array in `directory`, and the reader of all its values.

    Each part is a pair of feature columns and time steps, and covers whole chunks.
    """

    reader: Reader
    directory: Path
    layout: Layout
    parts: Sequence[tuple[Array, Array]]


class _Place(NamedTuple):
    """Where the features of one portion go."""

    directory: Path
    layout: Layout
    feature_dim: str
    columns: Array


def copy_chunks(
    targets: Sequence[Target], runner: Runner, record: Callable[[list[ChunkChecksums]], None] | None = None
) -> None:
    """Fill some arrays of one dataset side by side, since they may be read from the same chunks.

    `record` is given the checksums of the stored bytes that each task has read.
    """
    by_time_dim: dict[str | None, list[tuple[Portion, _Place]]] = {}
    for reader, directory, layout, parts in targets:
        feature_dim = next(dim for dim in layout.dims if dim not in reader.sizes)
        for columns, steps in (part for part in parts if all(map(len, part))):
            # No two reads may write to the same chunk.
            units = {dim: layout.extent(dim) for dim in reader.sizes}
            portion = Portion(reader.narrowed(columns=columns.tolist()), steps, units)
            place = _Place(directory, layout, feature_dim, columns)
            by_time_dim.setdefault(reader.features[0].along, []).append((portion, place))
    for pairs in by_time_dim.values():
        portions, places = zip(*pairs, strict=True)
        copying = Pass(
            portions, runner, partial(_chunk_of, places), takes_checksums=bool(record), tries_functions=True
        )
        for _, checksums_read in copying.run(partial(_copy, places), "Copying"):
            if record:
                record(checksums_read)


def _chunk_of(places: Sequence[_Place], number: int, column: int) -> tuple[int, int]:
    """Tell which new chunks a feature of a portion goes into."""
    place = places[number]
    return number, int(place.columns[column]) // place.layout.extent(place.feature_dim)


def _copy(places: Sequence[_Place], task: Task) -> list[ChunkChecksums]:
    arrays = {part.number: _open_array(*places[part.number][:2]) for part in task.parts}
    for part, read in task.in_order():
        _, layout, feature_dim, columns = places[part.number]
        positions = {
            feature_dim: columns[part.columns],
            part.reader.features[0].along: part.steps[part.places[read]],
            MEMBERS: np.array(task.members) if task.members else None,
        }
        order = [[*part.reader.sizes, feature_dim].index(dim) for dim in layout.dims]
        _write(
            arrays[part.number], task.read(part, read).transpose(order), list(map(positions.get, layout.dims))
        )
    return task.checksums_read


def _write(array: "zarr.Array[Any]", values: Array, positions: Sequence[Array | None]) -> None:
    """Put values at their rising `positions` along each axis. None stands for all of an axis."""
    by_axis = ([(slice(None), slice(None))] if each is None else _slice_pairs(each) for each in positions)
    for pairs in itertools.product(*by_axis):
        in_array, in_values = zip(*pairs, strict=True)
        array[in_array] = values[in_values]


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
