"""The layout of neural-lam's batch.

A batch lies in one buffer with each field contiguous, so a decoded field is only copied, and never
interleaved with others. torch gets views of it that have neural-lam's order of dimensions:

                 in the buffer                                     as a tensor
    initial      (sample, 2,    feature, point)                    (sample, 2,    point, feature)
    targets      (sample, step, feature, point)                    (sample, step, point, feature)
    forcing      (sample, step, feature, window, point)            (sample, step, point, feature x window)
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..._loading.batch_reading import BatchReading, Place
from .sample_windows import INITIAL_STEPS, Sample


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

    def assemble(
        self, samples: Sequence[Sample], memory: torch.Tensor, reading: BatchReading
    ) -> list[torch.Tensor]:
        shapes = self.parts(len(samples))
        pieces = memory.split([math.prod(shape) for shape in shapes])
        parts = [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        initial, targets, forcing = (part.numpy() for part in parts)
        windows = forcing.reshape(len(samples), self.steps, self.forcing_features, self.window, self.points)
        places = []
        for number, sample in enumerate(samples):
            places.append(Place(sample.states[:INITIAL_STEPS], initial[number]))
            places.append(Place(sample.states[INITIAL_STEPS:], targets[number]))
            places += (
                Place(sample.forcings[offset : offset + self.steps], windows[number, :, :, offset])
                for offset in range(self.window if self.forcing_features else 0)
            )
        reading.fill(places, gathered=["forcing"] if self.forcing_features else [])
        times = torch.from_numpy(np.stack([sample.target_times for sample in samples]))
        return [*(part.transpose(2, 3) for part in parts), times]
