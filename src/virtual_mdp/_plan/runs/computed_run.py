"""A run whose values a function computes, point by point, from features and coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..._core.arrays import Array, Indices, as_indexer
from ..._core.digests import mix
from ..._core.errors import ChangedError, ConfigError, VirtualMDPError
from ..._core.function_lookup import find_function, is_built_in, library_of, running_code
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
from .function_sample import FunctionSample, one_point
from .mdp_arguments import arguments_for
from .radiation import is_radiation, quick_radiation
from .step_links import StepLinks


@dataclass(frozen=True, eq=False)
class Computed:
    length: int
    function: str
    #: The function's arguments from the data: features and coordinates, each of which spans just this run.
    inputs: Mapping[str, Feature | xr.Variable]
    kwargs: Mapping[str, object]
    dtype: np.dtype[Any]
    #: For a user's function: a digest of its code, and a sample of its results, as they were on opening.
    code: str = ""
    sample: FunctionSample | None = None

    @classmethod
    def of(
        cls,
        length: int,
        function: str,
        inputs: Mapping[str, Feature | xr.Variable],
        kwargs: Mapping[str, object],
        dtype: np.dtype[Any],
    ) -> "Computed":
        """Make a run that holds a user's function to what it is now. Raises ConfigError if none may run."""
        code = running_code(function)
        points = {name: one_point(given) for name, given in inputs.items()}
        sample = None if is_built_in(function) else FunctionSample.take(function, points, kwargs)
        return cls(length, function, inputs, kwargs, dtype, code, sample)

    @property
    def operands(self) -> Mapping[str, Feature]:
        return {name: given for name, given in self.inputs.items() if isinstance(given, Feature)}

    @property
    def library(self) -> str:
        return library_of(self.function)

    def cut(self, cutter: PartCutter, indices: Indices, length: int) -> "Computed":
        inputs = {
            name: cutter.feature(given, indices)
            if isinstance(given, Feature)
            else cutter.coordinate(given, indices)
            for name, given in self.inputs.items()
        }
        return replace(self, length=length, inputs=inputs)

    def map_stored(self, change: Callable[[Stored], Stored]) -> "Computed":
        changed = {name: operand.map_stored(change) for name, operand in self.operands.items()}
        return replace(self, inputs={**self.inputs, **changed})

    def work_for(self, selection: Selection) -> Computation:
        return Computation(dict.fromkeys(self.operands, selection), partial(self._compute, selection))

    def _compute(self, selection: Selection, operand_values: Mapping[str, Array]) -> xr.Variable:
        arguments = {}
        for name, given in self.inputs.items():
            if isinstance(given, Feature):
                arguments[name] = xr.Variable(given.dims, operand_values[name], dict(given.attrs))
            else:
                # A copy, so that a function which works in place cannot change the Plan.
                arguments[name] = given[tuple(as_indexer(selection[str(dim)]) for dim in given.dims)].copy()
        result = self.call(arguments)
        return xr.Variable(result.dims, result.values.astype(self.dtype, copy=False))

    def call(self, inputs: Mapping[str, xr.Variable]) -> xr.Variable:
        """Run the function. It gets DataArrays without coordinates, which broadcast by name."""
        arguments = {name: xr.DataArray(variable, name=name) for name, variable in inputs.items()}
        function = find_function(self.function)
        if running_code(self.function) != self.code or (self.sample and not self.sample.fits(function)):
            raise ChangedError(
                f"The code of {self.function} has changed since its datastore was opened, or gives other "
                "results in this process.",
                "Restore it, or run `vmdp build` and open the datastore again. Workers need the same code "
                "and settings, and a restart after an edit.",
            )
        try:
            given = arguments_for(self.function, {**arguments, **self.kwargs})
            quick = quick_radiation(given) if is_radiation(self.function) else None
            result = function(**given) if quick is None else quick
        except VirtualMDPError:
            raise
        except Exception as error:
            raise ConfigError(
                f"the function {self.function} failed ({type(error).__name__}: {error}).",
                "Check its inputs and kwargs. It gets DataArrays without coordinates, "
                "and must work point by point.",
            ) from error
        sizes = {dim: size for variable in inputs.values() for dim, size in variable.sizes.items()}
        if not (
            isinstance(result, xr.DataArray) and dict(result.sizes) == sizes and result.dtype.kind in "biuf"
        ):
            raise ConfigError(
                f"the function {self.function} did not return a DataArray of numbers with its "
                "inputs' dimensions.",
                "It must work point by point, and neither reduce nor reshape.",
            )
        return result.variable

    def step_links(self, operand: str) -> StepLinks:
        if self.operands[operand].along is None:
            return StepLinks(range(self.length), np.zeros(self.length, int))
        return StepLinks.step_for_step(self.length)

    def recipe(self, describer: Describer) -> list[object]:
        inputs = {
            name: [
                describer.feature(given) if isinstance(given, Feature) else describer.coordinate(given),
                given.attrs.get("units"),
            ]
            for name, given in self.inputs.items()
        }
        return [self.function, self.code, self.kwargs, self.dtype.name, inputs]

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        # With the sample in them, no cache serves the values of a function that now gives others.
        ids, is_known = mix(self.sample.checksum if self.sample else 0), np.ones(len(steps), bool)
        for _, given in sorted(self.inputs.items()):
            if isinstance(given, Feature):
                of_operand = namer.of_feature(given, steps)
                ids, is_known = mix(ids, of_operand.ids), is_known & of_operand.is_known
            else:
                ids = mix(ids, namer.of_coordinate(given, steps))
        return FieldIds(ids, is_known)

    def breaks(self, finder: BreakFinder) -> Array:
        is_break = np.ones(self.length, bool)
        for operand in self.operands.values():
            is_break &= finder.of_feature(operand)
        return is_break
