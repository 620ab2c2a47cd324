"""A run of time steps that lie in the future. Reading it is an error, since a `fill` would hide NaN."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..._core.arrays import Array, Indices
from ..._core.digests import mix
from ..._core.errors import DataError
from ..features import (
    BreakFinder,
    Computation,
    Describer,
    Feature,
    FieldIds,
    FieldNamer,
    PartCutter,
    Selection,
    Stored,
)
from .step_links import StepLinks


class UnknownValuesError(DataError):
    """A read has asked for a time step after the end of a feature's data."""


@dataclass(frozen=True, eq=False)
class Unknown:
    length: int
    cause: str

    @property
    def operands(self) -> Mapping[str, Feature]:
        return {}

    @property
    def library(self) -> str:
        return ""

    def cut(self, cutter: PartCutter, indices: Indices, length: int) -> "Unknown":
        return Unknown(length, self.cause)

    def map_stored(self, change: Callable[[Stored], Stored]) -> "Unknown":
        return self

    def work_for(self, selection: Selection) -> Computation:
        raise UnknownValuesError(self.cause)

    def step_links(self, operand: str) -> StepLinks:
        raise KeyError(operand)

    def recipe(self, describer: Describer) -> list[object]:
        return ["unknown"]

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        return FieldIds(mix(0), np.zeros(len(steps), bool))

    def breaks(self, finder: BreakFinder) -> Array:
        return np.ones(self.length, bool)
