"""Planning a read: which chunks, which bytes of each, and where those go. No chunk is touched here."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Indices, as_array, compact, compose
from .._plan.features import Computed, Feature, IndexMap, Run, Stored
from .._plan.ledger import Guard
from .._plan.stored_arrays import ChunkedArray, Part
from .._storage.files import Span
from .tiles import Tile, tiles


@dataclass(eq=False)
class ReadRequest:
    """Some features at some positions. Its output has their dimensions, then one for the features."""

    features: Sequence[Feature]
    selection: Mapping[str, Indices]
    #: For the input of a computed feature: the request that it serves, its column, and its place in time.
    serves: "tuple[ReadRequest, int, Indices | None] | None" = None
    out: Array = field(init=False)

    @property
    def dims(self) -> tuple[str, ...]:
        return self.features[0].dims

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(self.selection[dim]) for dim in self.dims), len(self.features))


class Write(NamedTuple):
    """Some features' share of one tile, at one position of the leading dimensions."""

    request: ReadRequest
    lead: tuple[int, ...]
    tile: Tile
    starts: list[int]  # of each feature's stretch, in elements of the chunk
    columns: list[int]
    fill_missing: bool


@dataclass(eq=False)
class Job:
    """All that is wanted from one chunk."""

    array: ChunkedArray
    chunk: int
    writes: list[Write] = field(default_factory=list)
    guards: tuple[Guard, ...] = ()

    def spans(self) -> list[Span]:
        size = self.array.dtype.itemsize
        return [
            (start * size, (start + write.tile.length) * size)
            for write in self.writes
            for start in write.starts
        ]

    def fields(self) -> Iterator[tuple[Feature, int | None]]:
        """The features that were asked for, and their positions in time, which depend on this chunk."""
        for write in self.writes:
            for column in write.columns:
                request, steps = write.request, None
                along = request.features[column].along
                if along in request.dims[:-1]:
                    steps = [write.lead[request.dims.index(str(along))]]
                while request.serves:
                    request, column, where = request.serves
                    if where is not None:
                        steps = list(where) if steps is None else [where[step] for step in steps]
                feature = request.features[column]
                if feature.along is None:
                    yield feature, None
                else:
                    positions = request.selection[feature.along]
                    yield from ((feature, int(positions[step])) for step in steps or range(len(positions)))


class Evaluation(NamedTuple):
    """A computed run's share of a request."""

    request: ReadRequest
    column: int
    where: Indices | None  # in the output, along the runs' dimension
    run: Computed
    selection: Mapping[str, Indices]
    inputs: Mapping[str, ReadRequest]


class Schedule:
    """The work behind one request. A chunk has one job, however many features and inputs lie in it."""

    def __init__(self, request: ReadRequest) -> None:
        self.requests: list[ReadRequest] = []
        self.evaluations: list[Evaluation] = []  # inputs before what is computed from them
        self.origins: list[ReadRequest] = []  # what the stored features among them were made from
        self._jobs: dict[tuple[ChunkedArray, int], Job] = {}
        self._add(request)

    @property
    def jobs(self) -> list[Job]:
        # One time step after another, so that its part of the output stays in the processor's cache.
        return sorted(self._jobs.values(), key=lambda job: job.writes[0].lead)

    def _add(self, request: ReadRequest) -> None:
        self.requests.append(request)
        alike: dict[Any, list[tuple[int, Stored]]] = defaultdict(list)
        shares: dict[Any, tuple[Indices | None, Mapping[str, Indices]]] = {}
        for column, feature in enumerate(request.features):
            for start, run in _with_starts(feature.runs):
                span = (start, run.length)
                if span not in shares:
                    shares[span] = _share(request, feature, start, run.length)
                where, selection = shares[span]
                if where is not None and not len(where):
                    continue
                if isinstance(run, Computed):
                    self._add_computed(Evaluation(request, column, where, run, selection, {}))
                else:
                    maps = tuple(axis if isinstance(axis, IndexMap) else None for axis in run.axes)
                    alike[run.source, maps, run.fill_missing, run.guards, span].append((column, run))
        for (source, maps, _, _, span), members in alike.items():
            where, selection = shares[span]
            if origins := [run.made_from for _, run in members if run.made_from]:
                self.origins.append(ReadRequest(origins, selection))
            series = None if source.series_axis is None else maps[source.series_axis]
            for part in source.parts(compose(series.indices, selection[series.dim]) if series else range(1)):
                self._add_stored(request, members, part, where, selection)

    def _add_computed(self, evaluation: Evaluation) -> None:
        serves = (evaluation.request, evaluation.column, evaluation.where)
        inputs = {
            name: ReadRequest([operand], evaluation.selection, serves)
            for name, operand in evaluation.run.inputs.items()
            if isinstance(operand, Feature)
        }
        for request in inputs.values():
            self._add(request)
        self.evaluations.append(evaluation._replace(inputs=inputs))

    def _add_stored(
        self,
        request: ReadRequest,
        members: list[tuple[int, Stored]],
        part: Part,
        where: Indices | None,
        selection: Mapping[str, Indices],
    ) -> None:
        array, first = part.array, members[0][1]
        along = request.features[0].along
        *leading, (maps_of_field, points, places_of_field) = (
            _along(dim, first, part, selection[dim], where if dim == along else None) for dim in request.dims
        )
        per_dim = []
        for maps_of_dim, wanted, places in leading:
            address = array.address({own: as_array(compose(one.indices, wanted)) for own, one in maps_of_dim})
            chunks, offsets = (np.broadcast_to(one, len(wanted)).tolist() for one in address)
            per_dim.append(list(zip(as_array(places).tolist(), chunks, offsets, strict=True)))
        by_chunk: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for column, run in members:
            fixed = {
                own: run.axes[axis] for own, axis in enumerate(part.axes) if isinstance(run.axes[axis], int)
            }
            chunk, offset = array.address(fixed)
            by_chunk[chunk].append((offset, column))
        found = [_placed(tile, places_of_field) for tile in tiles(array, maps_of_field, points)]

        for position in itertools.product(*per_dim):
            lead = tuple(place for place, _, _ in position)
            lead_chunk, lead_offset = sum(one[1] for one in position), sum(one[2] for one in position)
            for (chunk, features), tile in itertools.product(by_chunk.items(), found):
                key = (array, lead_chunk + chunk + tile.chunk)
                job = self._jobs.get(key) or self._jobs.setdefault(key, Job(*key, guards=first.guards))
                if job.guards is not first.guards:
                    job.guards = tuple(dict.fromkeys((*job.guards, *first.guards)))
                starts = [lead_offset + offset + tile.start for offset, _ in features]
                job.writes.append(
                    Write(request, lead, tile, starts, [column for _, column in features], first.fill_missing)
                )


def _along(
    dim: str, run: Stored, part: Part, wanted: Indices, where: Indices | None
) -> tuple[tuple[tuple[int, IndexMap], ...], Indices, Indices]:
    """The part's axes that follow `dim`, the positions wanted from their maps, and those in the output."""
    places = range(len(wanted)) if where is None else where
    if where is not None and part.where is not None and part.indices is not None:
        # In a file of a series, the part itself knows the indices along time.
        axes = (own for own, axis in enumerate(part.axes) if axis == run.source.series_axis)
        maps = tuple((own, IndexMap(dim, part.indices)) for own in axes)
        return maps, range(len(part.where)), compose(places, part.where)
    every = ((own, run.axes[axis]) for own, axis in enumerate(part.axes))
    return (
        tuple((own, one) for own, one in every if isinstance(one, IndexMap) and one.dim == dim),
        wanted,
        places,
    )


def _placed(tile: Tile, places: Indices) -> Tile:
    """Only a field that spans time, in a category without a grid, can cover just a part of the output."""
    if isinstance(places, range) and (places.start, places.step) == (0, 1):
        return tile
    return replace(tile, target=as_array(places)[tile.target])


def _with_starts(runs: Sequence[Run]) -> Iterator[tuple[int, Run]]:
    return zip(itertools.accumulate((run.length for run in runs), initial=0), runs, strict=False)


def _share(
    request: ReadRequest, feature: Feature, start: int, length: int
) -> tuple[Indices | None, Mapping[str, Indices]]:
    """Which of the request's time steps a run holds, and the selection in the run's own terms."""
    if feature.along is None:
        return None, request.selection
    steps = as_array(request.selection[feature.along])
    where = np.flatnonzero((steps >= start) & (steps < start + length))
    return compact(where), {**request.selection, feature.along: compact(steps[where] - start)}
