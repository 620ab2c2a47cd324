"""Steps, the unit in which samples are read and shared, and the tracks that they belong to."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core.arrays import Array, Indices
from .._reading.lazy_dataset import Fill


class Step(NamedTuple):
    """All the fields of a track at one time. An index is None where the array lacks that dimension."""

    track: str
    analysis: int | None
    member: int | None
    step: int

    @property
    def position(self) -> int:
        """Its index along the array's first dimension, which in forecasts is the analysis time."""
        return self.step if self.analysis is None else self.analysis

    @property
    def series(self) -> tuple[int | None, int | None]:
        """Steps that agree in this can be read by one fill."""
        return self.analysis, self.member


def fill_of(steps: Sequence[Step], out: Array, points: Indices | None = None) -> Fill:
    """Plan to read steps of one series into `out`, which is over (step, feature, point)."""
    # The array is over ([analysis time,] step, [member,] point, feature).
    analysis, member = ([] if at is None else [range(at, at + 1)] for at in steps[0].series)
    shaped = out.swapaxes(1, 2)[*[None] * len(analysis), :, *[None] * len(member)]
    key: tuple[Indices, ...] = (*analysis, np.array([step.step for step in steps]), *member)
    return Fill(key if points is None else (*key, points), shaped)


def by_series(steps: Iterable[Step]) -> list[list[Step]]:
    """Sort steps into the lists that one fill each can read."""
    return [list(group) for _, group in itertools.groupby(sorted(steps), lambda step: step.series)]


@dataclass(frozen=True)
class Track:
    """One category's array, and what a sample takes from it."""

    #: It is lazy, and over ([analysis time,] step, [member,] point, feature).
    variable: xr.Variable
    #: The positions along the first dimension that a sample needs, counted from its own.
    reach: range
    #: The lead times that a sample of a forecast needs, and None in a time series.
    leads: range | None
    #: How many members the samples come from, and None if the array has no such dimension.
    members: int | None

    @property
    def step_shape(self) -> tuple[int, int]:
        points, features = self.variable.shape[-2:]
        return features, points

    @property
    def step_bytes(self) -> int:
        return int(np.prod(self.step_shape)) * np.dtype(np.float32).itemsize

    @property
    def position_bytes(self) -> int:
        """The bytes of one member at one position."""
        return self.step_bytes * len(self.leads or range(1))

    @property
    def nbytes(self) -> int:
        return self.variable.shape[0] * (self.members or 1) * self.position_bytes
