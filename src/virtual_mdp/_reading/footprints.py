"""Which pieces of which chunks lie behind each field. It works on whole runs at once, and reads nothing.

Every piece of every array that is met gets a number, its *unit*:

    unit = the array's first unit + chunk number * pieces per chunk + piece

Like a chunk's number, a unit is a sum of one term per axis. So the units of a run are those of its time
steps and other leading dimensions, plus those of the tiles that one field lies in.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, as_array, compose, digest_number, mix
from .._plan.features import Feature, IndexMap, Stored
from .._plan.stored_arrays import ChunkedArray, Source

#: The dimensions that tell fields apart: that of the runs (None without one), then any others.
Leading = tuple[str | None, ...]


def leading_dims(feature: Feature) -> Leading:
    return (feature.along, *(dim for dim in feature.dims[:-1] if dim != feature.along))


class UsedRun(NamedTuple):
    """A stored run, and the time steps of a feature that are read or computed from it."""

    run: Stored
    feature: Feature
    steps: range


def used_runs(features: Iterable[Feature]) -> Iterator[UsedRun]:
    for feature in features:
        yield from _used_runs(feature, feature, range(sum(run.length for run in feature.runs)))


def _used_runs(served: Feature, feature: Feature, steps: range) -> Iterator[UsedRun]:
    start = 0
    for run in feature.runs:
        # An input without time serves all the steps of what is computed from it.
        steps_of_run = steps[start : start + run.length] if feature.along else steps
        start += run.length
        if isinstance(run, Stored):
            yield UsedRun(run, served, steps_of_run)
            continue
        for operand in run.inputs.values():
            if isinstance(operand, Feature):
                yield from _used_runs(served, operand, steps_of_run)


class Member(NamedTuple):
    source: Source
    array: ChunkedArray
    axes: tuple[int, ...]
    first_unit: int
    geometry: int  # the same for members whose indices lead to the same chunks and pieces
    signature: int  # of its decoding and its order of axes


class Footprint(NamedTuple):
    """The share of some time steps that lies in members of one geometry."""

    where: Array  # which of the time steps that were asked for
    units: Array  # shaped (time, other leading dimensions..., tile)
    placement: Array  # by field: a hash of how its chunks decode, and of where it lies in them


class Footprints:
    def __init__(self) -> None:
        self.members: list[Member] = []  # in the order of their units
        self._members: dict[tuple[Source, int], Member] = {}
        self._geometries: dict[tuple[object, ...], int] = {}
        self._tiles: dict[tuple[object, ...], Array] = {}
        self._unit_count = 0

    def of(self, run: Stored, leading: Leading, steps: Array) -> Iterator[Footprint]:
        """`steps` count from the start of the run."""
        indices, across = _indices(run, leading, steps)
        numbers, series_axis = np.zeros(len(steps), int), run.source.series_axis
        if series_axis is not None:
            numbers, within = run.source.find(indices[series_axis].ravel())
            indices[series_axis] = within.reshape(indices[series_axis].shape)
        used, member_of_step = np.unique(numbers, return_inverse=True)
        members = [self.member(run.source, number) for number in used.tolist()]
        first_units, geometries, signatures = np.array([member[3:] for member in members]).T[
            :, member_of_step
        ]
        by_step = (-1, *[1] * (len(leading) - 1))
        for geometry in np.unique(geometries).tolist():
            where = np.flatnonzero(geometries == geometry)
            model = members[member_of_step[where[0]]]
            chunks, offsets = model.array.address(
                {
                    position: indices[axis][where] if len(indices[axis]) == len(steps) else indices[axis]
                    for position, axis in enumerate(model.axes)
                    if axis in indices
                }
            )
            units = first_units[where].reshape(by_step) + _units(model.array, chunks, offsets)
            placement = mix(signatures[where].reshape(by_step), offsets)
            yield Footprint(where, units[..., None] + self._tile_units(model, across), placement)

    def member(self, source: Source, number: int) -> Member:
        if (source, number) not in self._members:
            array, axes = source.member(number)
            shape = (array.shape, array.chunks, array.order, array.piece_length, axes)
            geometry = self._geometries.setdefault(shape, len(self._geometries))
            member = Member(source, array, axes, self._unit_count, geometry, _signature(array, axes))
            self._unit_count += int(np.prod(array.chunk_counts)) * array.pieces_per_chunk
            self._members[source, number] = member
            self.members.append(member)
        return self._members[source, number]

    def _tile_units(self, member: Member, across: dict[int, IndexMap]) -> Array:
        key = (member.geometry, *across.items())
        if key not in self._tiles:
            indices = {
                position: as_array(across[axis].indices)
                for position, axis in enumerate(member.axes)
                if axis in across
            }
            self._tiles[key] = distinct(np.atleast_1d(_units(member.array, *member.array.address(indices))))
        return self._tiles[key]


def _indices(run: Stored, leading: Leading, steps: Array) -> tuple[dict[int, Array], dict[int, IndexMap]]:
    """By the source's axis: indices shaped to broadcast over the fields, and the maps that a field spans."""
    indices, across = {}, {}
    for axis, index in enumerate(run.axes):
        if isinstance(index, int):
            indices[axis] = np.full([1] * len(leading), index)
        elif index.dim in leading:
            wanted = compose(index.indices, steps) if index.dim == leading[0] else index.indices
            indices[axis] = as_array(wanted).reshape([-1 if dim == index.dim else 1 for dim in leading])
        else:
            across[axis] = index
    return indices, across


def _units(array: ChunkedArray, chunks: Array, offsets: Array) -> Array:
    return np.asarray(chunks * array.pieces_per_chunk + offsets // array.piece_length)


def _signature(array: ChunkedArray, axes: tuple[int, ...]) -> int:
    return digest_number(array.decoding, array.codec.library, axes)


def distinct(numbers: Array) -> Array:
    """Much faster than `np.unique` on what is already in long rising stretches."""
    ordered = np.sort(numbers, axis=None, kind="stable")
    return np.compress(np.diff(ordered, prepend=-1) != 0, ordered)
