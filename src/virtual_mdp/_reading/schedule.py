"""Planning a read: which chunks, which bytes of each, and where those go. No chunk is touched here.

A request's output is `out[lead..., point, column]`. `lead` is a position along the leading dimensions, such
as (time, member), and a column is a feature. Each has its own term of the address, as has each *tile*: the
points of a field that share a chunk.

    chunk number = lead's chunk  + feature's chunk  + tile.chunk
    start        = lead's offset + feature's offset + tile.start

    decoded chunk   ...|<------- tile.length ------->|...
                       ^ start      [tile.source]  ------->  out[lead][tile.target, column]

Every combination of a lead, a tile and the features that share a chunk is one `Write`, which also takes the
next time steps while they lie evenly in that chunk. All the writes from one chunk are one `Job`, also across
requests and the operands of computed features, so a chunk is decoded once.

This holds the GIL, and numpy costs as much for one step as for hundreds. So the steps of all requests and
files are addressed together.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, Indices, as_array, compact, compose
from .._integrity.ledger import LedgerCheck
from .._plan.chunking.addressing import Placement, Segment
from .._plan.chunking.stored_arrays import ChunkedArray
from .._plan.features import Computation, Feature, Run, Selection, Stored
from .requests import Changes, Destination, Evaluation, Job, Outputs, ReadRequest, Write
from .tiles import Tile, tiles

# Values are unpacked and converted a write at a time, and those of one should fit the processor's cache.
_MOST_VALUES_OF_A_WRITE = 2**17


class _Share(NamedTuple):
    """The part of a request that falls within one run."""

    request: ReadRequest
    steps: Indices | None  # positions in the output; None for a feature without time
    selection: Selection  # with time counted from the start of the run


class _Need(NamedTuple):
    """What an evaluation needs of one of its operands."""

    evaluation: Evaluation
    name: str
    operand: Feature
    selection: Selection
    is_step_for_step: bool

    @property
    def likeness(self) -> Hashable:
        """Needs that agree in this are read by one request."""
        positions = _likeness(self.selection, self.operand.dims)
        return self.operand.dims, self.operand.dtype, self.is_step_for_step, *positions


class _Lead(NamedTuple):
    """One position along one leading dimension."""

    place: int  # in the output
    chunk: int
    offset: int


class _Steps(NamedTuple):
    """Time steps that are neighbours in an output, and lie evenly in one chunk."""

    request: ReadRequest
    array: ChunkedArray
    place: tuple[int, ...]  # of the first; empty if the output does not begin with time
    chunk: int
    offset: int
    shifts: range


class Schedule:
    """The work behind some requests."""

    def __init__(self, *requests: ReadRequest, outputs: Outputs | None = None) -> None:
        """`outputs` are those of the requests, in case they have another dtype than their features."""
        self._outputs = outputs or {}
        self.operands: list[ReadRequest] = []  # the requests that the caller's have led to
        #: By depth: those of the caller's features, then those of their operands, and so on.
        self.evaluations: dict[int, list[Evaluation]] = defaultdict(list)
        #: By depth too. They follow the evaluations of the same depth.
        self.changes: dict[int, list[Changes]] = defaultdict(list)
        self.stored_inputs: list[ReadRequest] = []  # what the stored features among them were made from
        self.stored: list[Stored] = []  # the runs that are read
        self._jobs: dict[tuple[ChunkedArray, int], Job] = {}
        # By the runs of some columns, and what is wanted of them but for time.
        self._shares: dict[tuple[tuple[tuple[int, Stored], ...], Hashable], list[_Share]] = defaultdict(list)
        for request in requests:
            self._add(request, 0)
        for (runs, _), shares in self._shares.items():
            self._add_stored(dict(runs), shares)

    @property
    def jobs(self) -> list[Job]:
        # One time step after another, so that its part of the output stays in the processor's cache.
        return sorted(self._jobs.values(), key=lambda job: job.writes[0].lead)

    def _add(self, request: ReadRequest, depth: int) -> None:
        shares: dict[tuple[int, int], _Share] = {}
        read_together: dict[tuple[tuple[int, int], Hashable], dict[int, Stored]] = defaultdict(dict)
        needs: dict[Hashable, list[_Need]] = defaultdict(list)
        along = request.features[0].along
        dtype = self._outputs.get(request, request.features[0]).dtype
        steps = as_array(request.selection[along] if along else range(1))
        for column, feature in enumerate(request.features):
            for start, run in feature.runs_at(steps):
                span = (start, run.length)
                if span not in shares:
                    shares[span] = _share_of(request, feature, start, run.length)
                share = shares[span]
                work, changes = run.work_for(share.selection), list[Callable[[Array], None]]()
                while isinstance(work, Computation) and work.in_place and work.in_place.dtype == dtype:
                    run, changes = work.in_place.run, [work.in_place.change, *changes]
                    work = run.work_for(share.selection)
                if changes:
                    self.changes[depth].append(Changes(changes, Destination(request, column, share.steps)))
                if isinstance(work, Computation):
                    evaluation = Evaluation(work, {}, Destination(request, column, share.steps))
                    self.evaluations[depth].append(evaluation)
                    for need in _needs_of(run, evaluation, share):
                        needs[need.likeness].append(need)
                else:
                    likeness = (work.source, work.shared_axes, work.fill_missing, work.ledger_checks)
                    read_together[span, likeness][column] = work
        for (span, _), runs in read_together.items():
            share = shares[span]
            rest = _likeness(share.selection, request.dims[1:]) if _begins_with_time(request) else request
            self._shares[tuple(runs.items()), rest].append(share)
        for alike in needs.values():
            self._add_operands(alike, depth + 1)

    def _add_operands(self, needs: list[_Need], depth: int) -> None:
        destinations = [need.evaluation.destination for need in needs]
        request = ReadRequest(
            [need.operand for need in needs], needs[0].selection, destinations, needs[0].is_step_for_step
        )
        for column, need in enumerate(needs):
            need.evaluation.operands[need.name] = request, column
        self.operands.append(request)
        self._add(request, depth)

    def _add_stored(self, runs: dict[int, Stored], shares: list[_Share]) -> None:
        """Add the jobs of stored runs, by column, which differ only in the indices that pick a feature."""
        self.stored += runs.values()
        if stored_inputs := [run.made_from for run in runs.values() if run.made_from]:
            self.stored_inputs += (ReadRequest(stored_inputs, share.selection) for share in shares)
        first = shares[0]
        along, model = first.request.features[0].along, next(iter(runs.values()))
        if along is None or not _begins_with_time(first.request):
            for share in shares:
                own_steps = share.selection[along] if along else range(1)
                for segment in Placement(model, along, own_steps, share.selection).segments():
                    whole = _Steps(share.request, segment.array, (), 0, 0, range(1))
                    self._add_segment(runs, segment, share, [whole])
            return
        steps = np.concatenate([as_array(share.selection[along]) for share in shares])
        places = [
            (share.request, int(place))
            for share in shares
            if share.steps is not None
            for place in share.steps
        ]
        for segment, arrays in Placement(model, along, steps, first.selection).joined_segments():
            wanted = [places[step] for step in segment.where.tolist()]
            self._add_segment(runs, segment, first, _even_steps(segment, along, wanted, arrays))

    def _add_segment(
        self, runs: dict[int, Stored], segment: Segment, share: _Share, all_steps: list[_Steps]
    ) -> None:
        """Add the writes of some steps. `share` says what is wanted along the other dimensions."""
        *leading_dims, field_dim = share.request.dims[len(all_steps[0].place) :]
        along, model = share.request.features[0].along, next(iter(runs.values()))
        leads_by_dim = [_leads(segment, dim, *_wanted(segment, dim, along, share)) for dim in leading_dims]
        points, places = _wanted(segment, field_dim, along, share)
        field_tiles = [
            _placed(tile, places) for tile in tiles(segment.array, segment.maps(field_dim), points)
        ]
        offsets_by_chunk: dict[int, dict[int, int]] = defaultdict(dict)
        for column, run in runs.items():
            chunk, offset = segment.fixed_address(run)
            offsets_by_chunk[chunk][column] = offset

        for leads in itertools.product(*leads_by_dim):
            place = tuple(lead.place for lead in leads)
            lead_chunk, lead_offset = sum(lead.chunk for lead in leads), sum(lead.offset for lead in leads)
            for (chunk, offsets), tile in itertools.product(offsets_by_chunk.items(), field_tiles):
                columns, number = list(offsets), lead_chunk + chunk + tile.chunk
                for steps in all_steps:
                    lead, start = steps.place + place, steps.offset + lead_offset + tile.start
                    starts = [start + offset for offset in offsets.values()]
                    write = Write(
                        steps.request, lead, tile, starts, columns, model.fill_missing, steps.shifts
                    )
                    self._add_write(steps.array, steps.chunk + number, write, model.ledger_checks)

    def _add_write(
        self, array: ChunkedArray, chunk: int, write: Write, ledger_checks: tuple[LedgerCheck, ...]
    ) -> None:
        job = self._jobs.get((array, chunk))
        if job is None:
            self._jobs[array, chunk] = Job(array, chunk, [write], ledger_checks)
            return
        job.writes.append(write)
        if job.ledger_checks is not ledger_checks:
            job.ledger_checks = tuple(dict.fromkeys((*job.ledger_checks, *ledger_checks)))


def _needs_of(run: Run, evaluation: Evaluation, share: _Share) -> Iterator[_Need]:
    operands = run.operands
    for name, needed in evaluation.computation.needs.items():
        along = operands[name].along
        is_step_for_step = along is not None and needed[along] is share.selection.get(along)
        yield _Need(evaluation, name, operands[name], needed, is_step_for_step)


def _likeness(selection: Selection, dims: Sequence[str]) -> tuple[Hashable, ...]:
    """Return a key that is equal only for selections that want the same along `dims`."""
    wanted = (selection[dim] for dim in dims)
    return tuple(indices if isinstance(indices, range) else id(indices) for indices in wanted)


def _begins_with_time(request: ReadRequest) -> bool:
    """Tell whether time steps lead to its fields. They do not without time, or without a grid."""
    return len(request.dims) > 1 and request.dims[0] == request.features[0].along


def _share_of(request: ReadRequest, feature: Feature, start: int, length: int) -> _Share:
    selection, along = request.selection, feature.along
    if along is None:
        return _Share(request, None, selection)
    if len(feature.runs) == 1:
        return _Share(request, range(len(selection[along])), {**selection, along: compact(selection[along])})
    steps = as_array(selection[along])
    places = np.flatnonzero((steps >= start) & (steps < start + length))
    return _Share(request, compact(places), {**selection, along: compact(steps[places] - start)})


def _even_steps(
    segment: Segment, along: str, places: list[tuple[ReadRequest, int]], arrays: list[ChunkedArray]
) -> list[_Steps]:
    """Group the time steps of a segment, each of which comes with its place in an output and its array."""
    chunks, offsets = (terms.tolist() for terms in segment.addresses(along, range(len(places))))
    groups: list[_Steps] = []
    for (request, place), array, chunk, offset in zip(places, arrays, chunks, offsets, strict=True):
        if groups and (last := groups[-1]).chunk == chunk and last.array is array and last.request is request:
            count, shift = len(last.shifts), offset - last.offset
            stride = shift if count == 1 else last.shifts.step
            if place == last.place[0] + count and 0 < shift == count * stride <= _MOST_VALUES_OF_A_WRITE:
                groups[-1] = _Steps(
                    request, array, last.place, chunk, last.offset, range(0, shift + 1, stride)
                )
                continue
        groups.append(_Steps(request, array, (place,), chunk, offset, range(1)))
    return groups


def _wanted(segment: Segment, dim: str, along: str | None, share: _Share) -> tuple[Indices, Indices]:
    """Return the positions that are wanted from a segment along `dim`, and their places in the output."""
    if dim == along and share.steps is not None:
        return range(len(segment.where)), compose(share.steps, segment.where)
    if dim in segment.places:
        return range(len(segment.places[dim])), segment.places[dim]
    return share.selection[dim], range(len(share.selection[dim]))


def _leads(segment: Segment, dim: str, positions: Indices, places: Indices) -> list[_Lead]:
    chunks, offsets = segment.addresses(dim, positions)
    return list(map(_Lead, as_array(places).tolist(), chunks.tolist(), offsets.tolist()))


def _placed(tile: Tile, places: Indices) -> Tile:
    """Point a tile at `places` in the output. That matters only without a grid, where a field spans time."""
    if isinstance(places, range) and (places.start, places.step) == (0, 1):
        return tile
    return replace(tile, target=as_array(places)[tile.target], rectangle=None)
