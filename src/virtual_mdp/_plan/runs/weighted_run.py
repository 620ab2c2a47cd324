"""The run whose values are sums, means or extremes of others along one dimension.

Coarsening, linear regridding, cutouts, interpolation and windows all give such runs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..._core.arrays import Array, Indices, as_array
from ..._core.digests import mix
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
from .cutting import Cutter
from .step_links import StepLinks
from .weights import Weights


@dataclass(frozen=True, eq=False)
class Weighted:
    """Applies `weights` to its `inputs`, which differ from it in size only along the weights' dimension.

    The inputs keep only the positions that some weight uses, so that no build or check looks at a chunk that
    no value comes from.
    """

    length: int
    weights: Weights
    inputs: tuple[Feature, ...]
    dtype: np.dtype[Any]

    @property
    def operands(self) -> Mapping[str, Feature]:
        return {str(number): operand for number, operand in enumerate(self.inputs)}

    @property
    def library(self) -> str:
        return ""

    @property
    def _is_along_time(self) -> bool:
        return self.weights.dim is not None and self.weights.dim == self.inputs[0].along

    def cut(self, cutter: PartCutter, indices: Indices, length: int) -> "Weighted":
        weights, inputs = cutter.weighted(self.weights, self.inputs, indices)
        return replace(self, length=length, weights=weights, inputs=inputs)

    def map_stored(self, change: Callable[[Stored], Stored]) -> "Weighted":
        return replace(self, inputs=tuple(operand.map_stored(change) for operand in self.inputs))

    def work_for(self, selection: Selection) -> Computation:
        dim = self.weights.dim
        if dim is None:
            return Computation(dict.fromkeys(self.operands, selection), partial(self._compute, self.weights))
        weights, kept = self.weights.narrowed(selection[dim])
        needs = {str(number): {**selection, dim: positions} for number, positions in kept.items()}
        return Computation(needs, partial(self._compute, weights))

    def _compute(self, weights: Weights, operand_values: Mapping[str, Array]) -> xr.Variable:
        dims, parts = self.inputs[0].dims, [operand_values[name] for name in sorted(operand_values, key=int)]
        if weights.dim is None:
            return xr.Variable(dims, weights.apply(np.stack(parts), 0, self.dtype)[0])
        axis = dims.index(weights.dim)
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
        return xr.Variable(dims, weights.apply(values, axis, self.dtype))

    def step_links(self, operand: str) -> StepLinks:
        if not self._is_along_time:
            return StepLinks.step_for_step(self.length)
        terms, steps = self.weights.terms_of(int(operand))
        return StepLinks(self.weights.row_of_term[terms], steps.astype(np.int64))

    def recipe(self, describer: Describer) -> list[object]:
        weights = self.weights
        inputs = list(map(describer.feature, self.inputs))
        return [
            "weighted",
            weights.dim,
            weights.reduction,
            describer.weights(weights),
            self.dtype.name,
            inputs,
            *(weights.blend.recipe if weights.blend else ()),
        ]

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        if self._is_along_time:
            weights, kept = self.weights.renumbered(steps)
            parts = [namer.of_feature(self.inputs[number], as_array(used)) for number, used in kept.items()]
            is_known = np.concatenate([part.is_known for part in parts])[weights.matrix.indices]
            is_known = np.logical_and.reduceat(is_known, weights.matrix.indptr[:-1])
            return FieldIds(_ids_by_row(weights, parts, 0), is_known)
        parts = [namer.of_feature(operand, steps) for operand in self.inputs]
        is_known = np.logical_and.reduce([part.is_known for part in parts])
        if self.weights.dim is None or self.weights.dim not in namer.leading:
            return FieldIds(mix(*(part.ids for part in parts)), is_known)
        return FieldIds(_ids_by_row(self.weights, parts, namer.leading.index(self.weights.dim)), is_known)

    def breaks(self, finder: BreakFinder) -> Array:
        by_input = [finder.of_feature(operand) for operand in self.inputs]
        if not self._is_along_time:
            return np.asarray(np.logical_and.reduce(by_input))
        # Neighbouring steps always share some inputs. The cheapest start is where they reach a new chunk.
        matrix = self.weights.matrix
        latest = np.maximum.reduceat(matrix.indices, matrix.indptr[:-1])
        is_break: Array = np.diff(np.cumsum(np.concatenate(by_input))[latest], prepend=-1) != 0
        return is_break


def _ids_by_row(weights: Weights, parts: Sequence[FieldIds], axis: int) -> Array:
    """Hash the terms of each row: the id of the field that each takes, and its weight."""
    shape = np.broadcast_shapes(*(np.moveaxis(part.ids, axis, -1).shape[:-1] for part in parts))
    by_operand = [
        np.broadcast_to(np.moveaxis(part.ids, axis, -1), (*shape, width))
        for part, width in zip(parts, weights.widths, strict=True)
    ]
    matrix = weights.matrix
    terms = mix(np.concatenate(by_operand, -1)[..., matrix.indices], matrix.data.view(np.uint64))
    return np.moveaxis(np.add.reduceat(terms, matrix.indptr[:-1], axis=-1), -1, axis)


def weighted_feature(
    cutter: Cutter, weights: Weights, inputs: Sequence[Feature], dtype: np.dtype[Any]
) -> Feature:
    """Return a feature like the first input, made from all of them. `cutter` is of the weights' dimension."""
    model = inputs[0]
    length = weights.length if weights.dim == model.along else model.length
    # They give their values in the order of their dimensions, which has to be the same.
    alike = tuple(replace(operand, dims=model.dims) for operand in inputs)
    run = Weighted(length, weights, alike, dtype).cut(cutter, range(weights.length), length)
    return replace(model, dtype=dtype, runs=(run,))
