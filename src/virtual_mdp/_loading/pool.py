"""The pool: decoded steps that several batches need, within a limit on their bytes.

It is told of batches some way ahead, and follows one rule. When a batch needs a step that the pool lacks, all
the steps of that piece that any known batch needs are read together, and each stays until none does. What no
later batch needs is left to the batch itself, which reads it straight into its own memory.

    expect(batch) ... lend() ... Loan.fields(), on any thread ... take_back(loan)
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from .._core.arrays import Array
from .._core.recycling import Recycler
from .._reading.lazy_dataset import Fill
from .pieces import Pieces
from .steps import Step, Track, by_series, fill_of

#: The values of some steps, each over (feature, point).
Fields = Mapping[Step, Array]
#: Starts to read some fills of a track. The future says whether that worked.
StartReading = Callable[[str, Sequence[Fill]], Future[bool]]


@dataclass(eq=False)
class _Slab:
    """Some steps of one series, in one array. Its memory is freed once neither pool nor loan refers to it."""

    steps: Sequence[Step]
    nbytes: int
    values: dict[Step, Array] = field(default_factory=dict)
    is_read: Future[bool] = field(init=False)


@dataclass
class Loan:
    """The steps that the pool has for one batch."""

    _slabs: dict[Step, _Slab]
    #: The bytes that are no longer held once the batch is done.
    frees: int

    def fields(self) -> Fields:
        """Wait for the steps, and hand them over. They must not be changed.

        Those of a failed read are left out. The batch then reads them itself, so that an error comes with
        just the batches that it spoils.
        """
        slabs, self._slabs = self._slabs, {}
        return {step: slab.values[step] for step, slab in slabs.items() if slab.is_read.result()}


class Pool:
    """Only one thread may call it. Without `pieces`, each step is a piece of its own."""

    def __init__(
        self,
        tracks: Mapping[str, Track],
        pieces: Mapping[str, Pieces] | None,
        start_reading: StartReading,
        most_bytes: int,
        most_kept_bytes: int,
    ) -> None:
        """It keeps `most_kept_bytes` from one batch to the next. The rest is room for reading ahead."""
        self._tracks, self._pieces, self._start_reading = tracks, pieces, start_reading
        self._most_bytes, self._most_kept_bytes = most_bytes, most_kept_bytes
        self._expected: deque[Collection[Step]] = deque()
        self._batch_numbers = itertools.count()
        #: The numbers of the expected batches that need each step, and those steps by their piece.
        self._uses: dict[Step, deque[int]] = {}
        self._wanted: dict[Hashable, set[Step]] = defaultdict(set)
        self._held: dict[Step, _Slab] = {}
        self._memory = Recycler()
        self._kept_bytes = self._lent_bytes = self._loans = 0

    def expect(self, steps: Collection[Step]) -> None:
        """Note the distinct steps of one more batch."""
        number = next(self._batch_numbers)
        self._expected.append(steps)
        for step in steps:
            if step not in self._uses:
                self._uses[step] = deque()
                self._wanted[self._piece_of(step)].add(step)
            self._uses[step].append(number)

    def lend(self) -> Loan | None:
        """Start the reads for the first expected batch. Return None if a loan has to come back first."""
        steps = self._expected[0]
        new, evicted = self._within_limit(list(self._slabs_to_read(steps)))
        new_bytes = sum(slab.nbytes for slab in new)
        if self._loans and self._kept_bytes + self._lent_bytes + new_bytes > self._most_bytes:
            return None
        frees = sum(map(self._drop, evicted))
        self._read(new)
        slabs = {step: self._held[step] for step in steps if step in self._held}
        self._forget(self._expected.popleft())
        spent = [slab for slab in set(slabs.values()) if self._uses.keys().isdisjoint(slab.steps)]
        frees += sum(map(self._drop, spent))
        self._loans, self._lent_bytes = self._loans + 1, self._lent_bytes + frees
        return Loan(slabs, frees)

    def take_back(self, loan: Loan) -> None:
        """Note that a batch is done. Loans come back in the order in which they were made."""
        self._loans, self._lent_bytes = self._loans - 1, self._lent_bytes - loan.frees

    def _piece_of(self, step: Step) -> Hashable:
        return self._pieces[step.track].of_step(step) if self._pieces else step

    def _slabs_to_read(self, steps: Collection[Step]) -> Iterator[_Slab]:
        for piece in dict.fromkeys(self._piece_of(step) for step in steps if step not in self._held):
            lacking = [step for step in self._wanted[piece] if step not in self._held]
            if all(step in steps and len(self._uses[step]) == 1 for step in lacking):
                continue
            track = lacking[0].track
            length = self._pieces[track].slab_length if self._pieces else 1
            for series in by_series(lacking):
                # The last slab is a full one, since the next piece's samples reach back into it.
                for end in range(len(series), 0, -length):
                    slab_steps = series[max(0, end - length) : end]
                    yield _Slab(slab_steps, len(slab_steps) * self._tracks[track].step_bytes)

    def _within_limit(self, new: list[_Slab]) -> tuple[list[_Slab], list[_Slab]]:
        """Return the new slabs to read, and the held ones to drop. Those that are needed soonest stay."""
        if self._kept_bytes + sum(slab.nbytes for slab in new) <= self._most_kept_bytes:
            return new, []
        held = list(dict.fromkeys(self._held.values()))
        by_need = sorted([*held, *new], key=self._next_use)
        totals = itertools.accumulate(slab.nbytes for slab in by_need)
        staying = {
            slab for slab, total in zip(by_need, totals, strict=True) if total <= self._most_kept_bytes
        }
        return [slab for slab in new if slab in staying], [slab for slab in held if slab not in staying]

    def _next_use(self, slab: _Slab) -> int:
        return min(self._uses[step][0] for step in slab.steps if step in self._uses)

    def _read(self, slabs: Sequence[_Slab]) -> None:
        """Start one read for each track, so that slabs which share a chunk decode it once."""
        for name, track in self._tracks.items():
            own, fills = [slab for slab in slabs if slab.steps[0].track == name], []
            for slab in own:
                shape = (len(slab.steps), *track.step_shape)
                values = self._memory.take(math.prod(shape)).reshape(shape)
                slab.values.update(zip(slab.steps, values, strict=True))
                fills.append(fill_of(slab.steps, values))
            if own:
                is_read = self._start_reading(name, fills)
                for slab in own:
                    slab.is_read = is_read
                    self._held.update(dict.fromkeys(slab.steps, slab))
                    self._kept_bytes += slab.nbytes

    def _forget(self, steps: Collection[Step]) -> None:
        for step in steps:
            self._uses[step].popleft()
            if not self._uses[step]:
                del self._uses[step]
                piece = self._piece_of(step)
                self._wanted[piece].remove(step)
                if not self._wanted[piece]:
                    del self._wanted[piece]

    def _drop(self, slab: _Slab) -> int:
        for step in slab.steps:
            del self._held[step]
        self._kept_bytes -= slab.nbytes
        return slab.nbytes
