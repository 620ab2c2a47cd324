"""Narrowing features along one dimension, by composing their index maps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from .._core.arrays import Indices, as_array, as_indexer, compact, compose
from .features import Feature, IndexMap, Run, Stored


def take_from(features: Sequence[Feature], dim: str, indices: Indices) -> tuple[Feature, ...]:
    taker, indices = Taker(dim), compact(indices)
    return tuple(taker.feature(feature, indices) for feature in features)


class Taker:
    """Remembers what it composed, so that features which shared a map or a coordinate still do."""

    def __init__(self, dim: str) -> None:
        self._dim = dim
        self._done: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def _once(self, key: tuple[Any, ...], indices: Indices, make: Any) -> Any:
        key = (*key, indices if isinstance(indices, range) else id(indices))
        if key not in self._done:
            # Holding on to `indices` keeps its id from being reused.
            self._done[key] = make(), indices
        return self._done[key][0]

    def feature(self, feature: Feature, indices: Indices) -> Feature:
        if self._dim not in feature.dims:
            return feature
        if self._dim != feature.along:
            return replace(feature, runs=tuple(self._run(run, indices, run.length) for run in feature.runs))
        runs, start = [], 0
        for run in feature.runs:
            own = self._within(indices, start, run.length)
            start += run.length
            if len(own):
                runs.append(self._run(run, own, len(own)))
        return replace(feature, runs=tuple(runs))

    def _within(self, indices: Indices, start: int, length: int) -> Indices:
        def make() -> Indices:
            every = as_array(indices)
            return compact(every[(every >= start) & (every < start + length)] - start)

        found: Indices = self._once((start, length), indices, make)
        return found

    def _run(self, run: Run, indices: Indices, length: int) -> Run:
        if isinstance(run, Stored):
            axes = tuple(self._axis(axis, indices) for axis in run.axes)
            made_from = run.made_from and self.feature(run.made_from, indices)
            return replace(run, length=length, axes=axes, made_from=made_from)
        inputs = {name: self._operand(operand, indices) for name, operand in run.inputs.items()}
        return replace(run, length=length, inputs=inputs)

    def _axis(self, axis: IndexMap | int, indices: Indices) -> IndexMap | int:
        if isinstance(axis, int) or axis.dim != self._dim:
            return axis
        taken: IndexMap = self._once(
            (axis,), indices, lambda: IndexMap(axis.dim, compact(compose(axis.indices, indices)))
        )
        return taken

    def _operand(self, operand: Feature | xr.Variable, indices: Indices) -> Any:
        if isinstance(operand, Feature):
            return self.feature(operand, indices)
        indexer = {self._dim: as_indexer(indices)}
        return self._once((id(operand),), indices, lambda: operand.isel(indexer, missing_dims="ignore"))
