"""What a read asks for, and the jobs that it is broken into."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._core.arrays import Array, Indices, as_indexer, compose
from .._integrity.ledger import LedgerCheck
from .._plan.chunking.stored_arrays import ChunkedArray
from .._plan.features import Computation, Feature, Selection
from .._storage.blobs import merge_spans
from .._storage.files import Span
from .tiles import Tile


class Destination(NamedTuple):
    """The place in a request's output for one feature, at some time steps."""

    request: "ReadRequest"
    column: int
    steps: Indices | None  # positions in the request's output; None for a feature without time

    @property
    def key(self) -> tuple[slice | Array, ...]:
        """What to index its column of the output with."""
        along, steps = self.request.features[0].along, self.steps
        return tuple(
            as_indexer(steps) if dim == along and steps is not None else slice(None)
            for dim in self.request.dims
        )


@dataclass(frozen=True, eq=False)
class ReadRequest:
    """Some features at some positions. Its output has their dimensions, and then a column for each."""

    features: Sequence[Feature]
    selection: Selection
    #: For operands: what is computed from each, and whether each of their steps serves just the same step.
    serves: Sequence[Destination] = ()
    is_step_for_step: bool = False

    @property
    def dims(self) -> tuple[str, ...]:
        return self.features[0].dims

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(self.selection[dim]) for dim in self.dims), len(self.features))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.features[0].dtype.itemsize


#: The array that each request of a read is filled into.
Outputs = Mapping[ReadRequest, Array]


class Write(NamedTuple):
    """One copy from a chunk to an output: a tile of some features, at one or more time steps."""

    request: ReadRequest
    lead: tuple[int, ...]  # the first position along the leading dimensions of the request's output
    tile: Tile
    starts: list[int]  # of each feature's stretch at that position, in elements of the chunk
    columns: list[int]
    fill_missing: bool
    #: For that time step and each next one of the output, what it adds to `starts`.
    shifts: range

    def place_in(self, outputs: Outputs) -> Array:
        """Return its time steps of the output, over (step, point, column)."""
        steps = slice(self.lead[0], self.lead[0] + len(self.shifts)) if self.lead else None
        return outputs[self.request][steps, *self.lead[1:]]


@dataclass(eq=False)
class Job:
    """All that is wanted from one chunk."""

    array: ChunkedArray
    chunk: int
    writes: list[Write]
    ledger_checks: tuple[LedgerCheck, ...]

    def spans(self) -> list[Span]:
        """List the bytes that are wanted of the decoded chunk."""
        size = self.array.dtype.itemsize
        return [
            ((start + shift) * size, (start + shift + write.tile.length) * size)
            for write in self.writes
            for shift in write.shifts
            for start in write.starts
        ]

    def decoded_bytes(self) -> int:
        """Count the bytes that have to be decoded to get the spans."""
        unit, whole = self.array.codec.granule, self.array.chunk_bytes
        if unit is None:
            return whole
        widened = [
            (start // unit * unit, min(whole, -(-stop // unit) * unit)) for start, stop in self.spans()
        ]
        return sum(stop - start for start, stop in merge_spans(widened))

    def fields(self) -> Iterator[tuple[Feature, int | None]]:
        """Yield the features that were asked for, with their time steps, which depend on this chunk."""
        for write in self.writes:
            for column in write.columns:
                request, final_column, steps = _final_destination(write, column)
                feature = request.features[final_column]
                if feature.along is None:
                    yield feature, None
                    continue
                asked = request.selection[feature.along]
                for step in range(len(asked)) if steps is None else steps:
                    yield feature, int(asked[step])


def _final_destination(write: Write, column: int) -> Destination:
    """Follow a write through all that is computed from it, up to the caller's request."""
    request, steps = write.request, None
    along = request.features[column].along
    if along in request.dims[:-1]:
        step = write.lead[request.dims.index(str(along))]
        steps = range(step, step + len(write.shifts))
    destination = Destination(request, column, steps)
    while destination.request.serves:
        served = destination.request.serves[destination.column]
        # A chunk spoils all the steps that are computed from an operand, unless each has a step of its own.
        if (
            destination.request.is_step_for_step
            and served.steps is not None
            and destination.steps is not None
        ):
            served = served._replace(steps=compose(served.steps, destination.steps))
        destination = served
    return destination


class Changes(NamedTuple):
    """What is to be done, in this order, to values that are already in their place."""

    changes: list[Callable[[Array], None]]
    destination: Destination


class Evaluation(NamedTuple):
    """A computation whose operands are read by other requests."""

    computation: Computation
    operands: dict[str, tuple[ReadRequest, int]]  # each with its column there
    destination: Destination
