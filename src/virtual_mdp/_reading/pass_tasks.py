"""Running a pass over the data as independent tasks, which between them decode each chunk once.

Statistics, copies and comparisons are all passes. A task has some features over a stretch of time:

                 time ->   |  task  |  task  |  task  |
    features     part      |  .  .  |  .  .  |  .  .  |      each dot is a read
    that share   part      |  .  .  |  .  .  |  .  .  |
    chunks

It has a part for each reader among those features, such as one for `state` and one for `forcing`.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from .._core.arrays import Array, distinct
from .._core.errors import listing
from .._core.tasks import Runner
from .._integrity.chunks.chunk import ChunkChecksums
from .._plan.features import stored_runs
from .batches import MEMBERS, Batching, Bond, batchings
from .held_chunks import HeldChunks, SharingReader
from .pointwise import check_pointwise
from .reader import Reader
from .requests import Job
from .schedule import Schedule
from .shared_chunks import stored_feature_of

# A task is what a kill can lose.
_MOST_BATCHES_PER_TASK = 256
_FEWEST_BATCHES_PER_TASK = 8
_TASK_BYTES = 2 * 2**30
# So many reads are announced before a task starts. A lag that reaches further decodes its chunks again.
_READS_AHEAD = 64
# The stretch of one stored feature, or of the two halves of a vector, is held however large it is.
_FEATURES_ALWAYS_HELD = 2

Result = TypeVar("Result")


class Portion(NamedTuple):
    """Some features, and the rising time steps at which a pass reads them. Without time that is step 0."""

    reader: Reader
    steps: Array
    #: By dimension, the multiples at which alone it may be cut.
    units: Mapping[str, int] = {}


@dataclass(frozen=True)
class Part:
    """What a task reads of one portion."""

    number: int  # of the portion
    columns: list[int]  # in the portion's reader
    steps: Array
    reader: Reader  # of just those features and steps, and of the task's members
    places: list[range]  # for each of the task's reads, its positions in `steps`


@dataclass(frozen=True)
class Task:
    number: int
    parts: list[Part]
    members: range | None  # None stands for all
    #: For each read, whether another one may need some of its chunks.
    is_shared: list[bool]
    field_count: int  # without the steps that overlap with the next task
    held: HeldChunks
    is_limited: bool  # in what it may hold
    takes_checksums: bool
    checksums_read: list[ChunkChecksums] = field(default_factory=list)

    def in_order(self) -> Iterator[tuple[Part, int]]:
        """Yield each part with each of its reads, in the order of time."""
        for read in range(len(self.is_shared)):
            yield from ((part, read) for part in self.parts if part.places[read])

    def read(self, part: Part, read: int) -> Array:
        """Return the values of one read, in which each field is contiguous."""
        name = self._name(part, read)
        reader = self.sharing(part.reader, name) if self.is_shared[read] else part.reader
        checksums_read = self.checksums_read if self.takes_checksums else None
        try:
            return reader.read(
                _selection(part, read), by_feature=True, threads=1, checksums_read=checksums_read
            )
        finally:
            self.held.forget(name)

    def position(self, part: Part, read: int, places: Mapping[str, int]) -> dict[str, int]:
        """Turn places in the values of a read into positions in the portion's reader."""
        position = dict(places)
        if (along := part.reader.features[0].along) in places:
            position[str(along)] = int(part.steps[part.places[read][places[str(along)]]])
        if self.members:
            position[MEMBERS] = self.members[places[MEMBERS]]
        return position

    def sharing(self, reader: Reader, name: Hashable) -> Reader:
        return SharingReader(
            reader.category,
            reader.features,
            reader.sizes,
            reader.time,
            self.held,
            name,
            self.is_limited,
            self.checksums_read,
        )

    def announce(self) -> None:
        for part, read in self.in_order():
            if self.is_shared[read]:
                self.held.announce(self._name(part, read), partial(_jobs_of, part, read))

    def forget(self) -> None:
        for part, read in self.in_order():
            self.held.forget(self._name(part, read))

    def _name(self, part: Part, read: int) -> Hashable:
        return self.number, part.number, read


def _selection(part: Part, read: int) -> dict[str, range]:
    along = part.reader.features[0].along
    return {along: part.places[read]} if along else {}


def _jobs_of(part: Part, read: int) -> list[Job]:
    return Schedule(part.reader.request(_selection(part, read))).jobs


@dataclass(frozen=True)
class Pass:
    """A pass over some portions, which all have the same axis of time or none."""

    portions: Sequence[Portion]
    runner: Runner
    bond: Bond | None = None
    #: Whether to go through time with all features side by side, if they fit in memory.
    together: bool = False
    #: The time steps after its last that each task reads too, for their differences.
    overlap: int = 0
    takes_checksums: bool = False
    #: Whether to refuse a derived feature that does not work point by point, before it is first read.
    tries_functions: bool = False

    def run(
        self, function: Callable[[Task], Result], verb: str, last_step: Callable[[], float] = lambda: math.inf
    ) -> Iterator[tuple[Task, Result]]:
        """Yield each task with its result. No task starts that begins after the present `last_step()`."""
        readers = [portion.reader for portion in self.portions]
        groups = batchings(readers, self.bond, self.together)
        # A function that is refused should not first cost a pass over the other features.
        groups.sort(key=lambda group: not group.is_tangled)
        groups = [each for group in groups for each in group.by_members(self._unit(group, MEMBERS))]
        runner = self.runner.for_tasks_of(max(map(_task_bytes, groups), default=1))
        return runner.run(
            partial(_run, function),
            self._ready(groups, runner.workers, last_step),
            title=f"{verb} {listing(dict.fromkeys(reader.category for reader in readers))}",
            total=sum(
                len(columns) * len(self.portions[number].steps)
                for group in groups
                for number, columns in group.columns.items()
            ),
            unit="fields",
            weight=lambda task: task.field_count,
        )

    def _ready(
        self, groups: Sequence[Batching], workers: int, last_step: Callable[[], float]
    ) -> Iterator[Task]:
        """Yield each task once the reads after it have been announced."""
        held, numbers = HeldChunks(), itertools.count()
        # A cluster's workers share no memory, so there each task only announces its own reads.
        is_local = self.runner.client is None
        for group in groups:
            share = workers if is_local else math.ceil(workers / len(groups))
            coming, ahead = self._tasks(group, share, held, numbers), deque[Task]()
            is_tried = not self.tries_functions or bool(group.members and group.members.start)
            while True:
                while (
                    not ahead
                    or sum(len(task.is_shared) for task in ahead) - len(ahead[0].is_shared) < _READS_AHEAD
                ):
                    if (task := next(coming, None)) is None:
                        break
                    ahead.append(task)
                    if is_local:
                        task.announce()
                if not ahead or min(part.steps[0] for part in ahead[0].parts) > last_step():
                    break
                if not is_tried:
                    self._try_functions(group, ahead[0])
                    is_tried = True
                yield ahead.popleft()
            for task in ahead:
                task.forget()

    def _try_functions(self, group: Batching, first: Task) -> None:
        """The chunks that this decodes are held for the task that needs them."""
        trial = replace(first, checksums_read=[])
        for reader in group.readers.values():
            check_pointwise(
                trial.sharing(reader, None), trial.checksums_read if self.takes_checksums else None
            )

    def _tasks(self, group: Batching, share: int, held: HeldChunks, numbers: Iterator[int]) -> Iterator[Task]:
        steps = distinct(np.concatenate([self.portions[number].steps for number in group.readers]))
        edges_by_task = [self._with_overlap(steps, edges) for edges in self._edges(group, steps, share)]
        is_shared = iter(_is_shared(group, steps, [edges for edges, _ in edges_by_task]).tolist())
        is_limited = _is_limited(group)
        for edges, own_stop in edges_by_task:
            limits = np.append(steps[edges[:-1]], steps[edges[-1] - 1] + 1)
            parts = [part for number in group.readers if (part := self._part(group, number, limits))]
            yield Task(
                next(numbers),
                parts,
                group.members,
                list(itertools.islice(is_shared, len(edges) - 1)),
                sum(len(part.columns) * int((part.steps <= steps[own_stop - 1]).sum()) for part in parts),
                held,
                is_limited,
                self.takes_checksums,
            )

    def _edges(self, group: Batching, steps: Array, share: int) -> Iterator[list[int]]:
        """Yield for each task the positions in `steps` at which its reads start, and then its end."""
        batches = group.batches(steps)
        size = 1
        # Longer tasks leave fewer files in the cache, and on a cluster fewer chunks that two workers decode.
        if self.overlap or self.runner.client:
            size = _TASK_BYTES // (group.step_bytes * len(steps) // len(batches))
            size = min(_MOST_BATCHES_PER_TASK, max(_FEWEST_BATCHES_PER_TASK, size))
            size = math.ceil(len(batches) / max(share, math.ceil(len(batches) / size)))
        unit = self._unit(group, str(self.portions[0].reader.features[0].along))

        def positions(starts: Array) -> Array:
            return distinct(np.searchsorted(steps, starts // unit * unit))

        reads = np.append(positions(np.concatenate(list(map(group.read_starts, batches)))), len(steps))
        firsts = np.searchsorted(reads, positions(np.array([batch[0] for batch in batches[::size]])))
        for first, last in itertools.pairwise([*firsts.tolist(), len(reads) - 1]):
            yield reads[first : last + 1].tolist()

    def _unit(self, group: Batching, dim: str) -> int:
        return math.lcm(*(self.portions[number].units.get(dim, 1) for number in group.readers))

    def _with_overlap(self, steps: Array, edges: list[int]) -> tuple[list[int], int]:
        """Add a read of the steps that follow a task closely enough. Also return its end without those."""
        stop = int(np.searchsorted(steps, steps[edges[-1] - 1] + self.overlap, "right"))
        return [*edges, stop] if stop > edges[-1] else edges, edges[-1]

    def _part(self, group: Batching, number: int, limits: Array) -> Part | None:
        """Return a portion's part of the reads that lie between the time steps `limits`, if it has one."""
        edges = np.searchsorted(self.portions[number].steps, limits)
        if not len(steps := self.portions[number].steps[edges[0] : edges[-1]]):
            return None
        places = list(itertools.starmap(range, itertools.pairwise((edges - edges[0]).tolist())))
        # Narrowed, it is small enough to send to a worker.
        reader = group.readers[number]
        selection = {str(reader.features[0].along): steps}
        reader = reader.narrowed({**selection, MEMBERS: group.members} if group.members else selection)
        return Part(number, group.columns[number], steps, reader, places)


def _run(function: Callable[[Task], Result], task: Task) -> Result:
    task.announce()
    try:
        return function(task)
    finally:
        task.forget()


def _is_limited(group: Batching) -> bool:
    """Tell whether its features are too many to be held however long their stretches are."""
    runs = (run for reader in group.readers.values() for run in stored_runs(reader.features))
    return len(set(map(stored_feature_of, runs))) > _FEATURES_ALWAYS_HELD


def _task_bytes(group: Batching) -> int:
    """Estimate the values that a task keeps at once. What limited tasks hold has a bound of its own."""
    return group.read_bytes if _is_limited(group) else group.stretch_bytes


def _is_shared(group: Batching, steps: Array, edges_by_task: Sequence[list[int]]) -> Array:
    """Tell for each read of all the tasks whether another one lies between the same two breaks."""
    starts, stops = np.array([pair for edges in edges_by_task for pair in itertools.pairwise(edges)]).T
    stretches = np.cumsum(group.is_break)[steps]
    firsts, lasts = stretches[starts], stretches[stops - 1]
    meeting = np.searchsorted(np.sort(firsts), lasts, "right") - np.searchsorted(np.sort(lasts), firsts)
    return np.asarray((meeting > 1) | group.is_tangled)
