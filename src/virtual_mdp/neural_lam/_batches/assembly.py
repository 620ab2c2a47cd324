"""Reading the steps of a batch, each once, into the places where they are wanted.

A batch lies in one buffer with each field contiguous, so a decoded field is only copied, and never
interleaved with others. torch gets views of it that have neural-lam's order of dimensions:

                 in the buffer                                     as a tensor
    initial      (sample, 2,    feature, point)                    (sample, 2,    point, feature)
    targets      (sample, step, feature, point)                    (sample, step, point, feature)
    forcing      (sample, step, feature, window, point)            (sample, step, point, feature x window)
"""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..._core.arrays import Array
from ..._core.process import share_out
from ..._loading.pool import Fields, Loan
from ..._loading.steps import Step
from ..._reading.lazy_dataset import Fill, Filler, fill_all
from .sample_windows import INITIAL_STEPS, Sample

# Below this, handing a copy to another thread takes longer than making it.
_SMALLEST_SHARED_BYTES = 1 << 18


class BatchShape(NamedTuple):
    steps: int
    points: int
    state_features: int
    forcing_features: int
    window: int

    def parts(self, samples: int) -> list[tuple[int, ...]]:
        """The shapes in the buffer of the initial states, the targets and the forcing."""
        return [
            (samples, INITIAL_STEPS, self.state_features, self.points),
            (samples, self.steps, self.state_features, self.points),
            (samples, self.steps, self.forcing_features * self.window, self.points),
        ]

    def size(self, samples: int) -> int:
        return sum(map(math.prod, self.parts(samples)))


@dataclass(frozen=True)
class Assembly:
    """One batch in the making."""

    samples: Sequence[Sample]
    shape: BatchShape
    #: It is called as late as may be, when the training loop has let go of the batch before last.
    take_memory: Callable[[], torch.Tensor]
    fillers: Mapping[str, Filler]  # by category
    threads: int
    stop: threading.Event

    @cached_property
    def _parts(self) -> list[torch.Tensor]:
        shapes = self.shape.parts(len(self.samples))
        pieces = self.take_memory().split([math.prod(shape) for shape in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def _state_rows(self) -> Iterator[tuple[Sequence[Step], Array]]:
        """Yield steps that follow one another, with their place over (step, feature, point)."""
        initial, targets, _ = (part.numpy() for part in self._parts)
        for number, sample in enumerate(self.samples):
            yield sample.states[:INITIAL_STEPS], initial[number]
            yield sample.states[INITIAL_STEPS:], targets[number]

    def make(self, loan: Loan) -> list[torch.Tensor]:
        """Return the batch, reading those of its steps that the pool does not lend it."""
        fields = dict(loan.fields())
        fills = {"state": self._state_fills(fields), "forcing": self._forcing_fills(fields)}
        fill_all(((filler, fills[name]) for name, filler in self.fillers.items()), self.threads, self.stop)
        return self._finish(fields)

    def _state_fills(self, fields: dict[Step, Array]) -> list[Fill]:
        """Plan to read each new step straight into the first place that wants it, noted in `fields`."""
        fills = []
        for steps, rows in self._state_rows():
            are_new = [step not in fields for step in steps]
            for is_new, group in itertools.groupby(range(len(steps)), are_new.__getitem__):
                if is_new:
                    numbers = list(group)
                    fills.append(steps[numbers[0]].fill(rows[numbers[0] : numbers[-1] + 1]))
                    fields.update((steps[number], rows[number]) for number in numbers)
        return fills

    def _forcing_fills(self, fields: dict[Step, Array]) -> list[Fill]:
        """Plan one fill for all new steps of a series, so that a computed forcing's function runs once."""
        by_series: dict[Hashable, list[Step]] = defaultdict(list)
        for step in sorted({step for sample in self.samples for step in sample.forcings} - fields.keys()):
            by_series[step.series].append(step)
        fills = []
        for steps in by_series.values():
            place = np.empty((len(steps), self.shape.forcing_features, self.shape.points), np.float32)
            fills.append(steps[0].fill(place, np.array([step.step for step in steps])))
            fields.update(zip(steps, place, strict=True))
        return fills

    def _finish(self, fields: Fields) -> list[torch.Tensor]:
        """Copy each step to the other places that want it, and return the batch."""
        copies = [
            (row, fields[step])
            for steps, rows in self._state_rows()
            for step, row in zip(steps, rows, strict=True)
            if not np.may_share_memory(row, fields[step])
        ]
        parts, shape = self._parts, self.shape
        if shape.forcing_features:
            windows = parts[-1].unflatten(2, (shape.forcing_features, shape.window)).numpy()
            copies += [
                (windows[number, step, :, offset], fields[sample.forcings[step + offset]])
                for number, sample in enumerate(self.samples)
                for step, offset in np.ndindex(shape.steps, shape.window)
            ]
        is_large = any(place.nbytes >= _SMALLEST_SHARED_BYTES for place, _ in copies)
        share_out(copies, lambda copy: np.copyto(*copy), self.threads if is_large else 1)
        times = torch.from_numpy(np.stack([sample.target_times for sample in self.samples]))
        return [*(part.transpose(2, 3) for part in parts), times]
