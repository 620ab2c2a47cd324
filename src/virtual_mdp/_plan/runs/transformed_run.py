"""The run whose values are those of another, changed one by one by the steps of a transform."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ..._core.arrays import Array, Indices
from ..._core.digests import mix
from ..features import (
    BreakFinder,
    Computation,
    Describer,
    Feature,
    FieldIds,
    FieldNamer,
    InPlace,
    PartCutter,
    Selection,
    Stored,
)
from ..transforms.arithmetic import Fill, OutsideDomainError, TransformStep
from .step_links import StepLinks

# So many values stay in the processor's cache from one step to the next.
_BLOCK = 1 << 17


@dataclass(frozen=True, eq=False)
class Transformed:
    length: int
    #: The feature that it changes, which has a single run, and then those that `fill` takes values from.
    #: Those come in before the first step, and so go through the same steps as the values beside them.
    inputs: tuple[Feature, ...]
    steps: tuple[TransformStep, ...]
    dtype: np.dtype[Any]

    @property
    def operands(self) -> Mapping[str, Feature]:
        return {str(number): operand for number, operand in enumerate(self.inputs)}

    @property
    def library(self) -> str:
        return ""

    def cut(self, cutter: PartCutter, indices: Indices, length: int) -> "Transformed":
        inputs = tuple(cutter.feature(operand, indices) for operand in self.inputs)
        return replace(self, length=length, inputs=inputs)

    def map_stored(self, change: Callable[[Stored], Stored]) -> "Transformed":
        return replace(self, inputs=tuple(operand.map_stored(change) for operand in self.inputs))

    def work_for(self, selection: Selection) -> Computation:
        source, *fillers = self.inputs
        in_place = None if fillers else InPlace(source.runs[0], self.dtype, self._change)
        return Computation(dict.fromkeys(self.operands, selection), self._compute, in_place)

    def _compute(self, operand_values: Mapping[str, Array]) -> xr.Variable:
        source, *fillers = (
            xr.Variable(one.dims, operand_values[name]) for name, one in self.operands.items()
        )
        values = np.array(source.values, self.dtype, order="C")
        for filler in fillers:
            np.copyto(values, filler.set_dims(source.sizes).values, where=np.isnan(values))
        self._change(values)
        return xr.Variable(source.dims, values)

    def _change(self, values: Array) -> None:
        # Each block is contiguous, so the last bits of a logarithm do not depend on how the output lies.
        blocks = np.nditer(
            values,
            ["external_loop", "buffered", "zerosize_ok"],
            [["readwrite", "contig"]],  # type: ignore[list-item]  # numpy's stubs misspell it
            buffersize=_BLOCK,
        )
        with blocks, np.errstate(all="ignore", over="raise"):
            for block in blocks:
                self._change_block(np.asarray(block))

    def _change_block(self, block: Array) -> None:
        last_fill = next((step for step in self.steps[::-1] if isinstance(step, Fill)), None)
        for step in self.steps:
            # What one feature leaves unfilled is no fault while another `fill` follows.
            if step is last_fill or not isinstance(step, Fill):
                try:
                    step.apply(block)
                except FloatingPointError:
                    raise OutsideDomainError(
                        f"`{step.text}` gives a value that is too large for {self.dtype}",
                        "Put a `scale` or a `clip` before it.",
                    ) from None

    def step_links(self, operand: str) -> StepLinks:
        if self.operands[operand].along is None:
            return StepLinks(range(self.length), np.zeros(self.length, int))
        return StepLinks.step_for_step(self.length)

    def recipe(self, describer: Describer) -> list[object]:
        inputs = list(map(describer.feature, self.inputs))
        return ["transformed", list(map(asdict, self.steps)), self.dtype.name, inputs]

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        ids, is_known = mix(0), np.ones(len(steps), bool)
        for operand in self.inputs:
            of_operand = namer.of_feature(operand, steps)
            ids, is_known = mix(ids, of_operand.ids), is_known & of_operand.is_known
        return FieldIds(ids, is_known)

    def breaks(self, finder: BreakFinder) -> Array:
        is_break = np.ones(self.length, bool)
        for operand in self.inputs:
            is_break &= finder.of_feature(operand)
        return is_break
