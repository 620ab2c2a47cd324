"""Changing features along one dimension, by way of their index maps: narrowing, dropping or adding it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from .._core.arrays import Array, Indices, as_array, as_indexer, compact, compose
from .features import Feature, IndexMap, ordered_dims
from .runs import Run

Result = TypeVar("Result")


def cut_features(features: Sequence[Feature], dim: str, indices: Indices) -> tuple[Feature, ...]:
    cutter, indices = Cutter(dim), compact(indices)
    return tuple(cutter.feature(feature, indices) for feature in features)


class Cutter:
    """It remembers what it has cut, so that features which shared a map or a coordinate still do."""

    def __init__(self, dim: str) -> None:
        self.dim = dim
        self._results: dict[Hashable, tuple[object, Indices]] = {}

    def feature(self, feature: Feature, indices: Indices) -> Feature:
        if self.dim not in feature.dims:
            return feature
        if self.dim != feature.along:
            return replace(feature, runs=tuple(run.cut(self, indices, run.length) for run in feature.runs))
        return replace(feature, runs=self._runs(feature, indices))

    def _runs(self, feature: Feature, indices: Indices, per_step: int = 1) -> tuple[Run, ...]:
        """Cut along time. `per_step` is the number of indices that each time step has."""
        edges = feature.run_edges * per_step
        stretches = self.once(edges.tobytes(), indices, lambda: _stretches_by_run(edges, indices))
        return tuple(feature.runs[number].cut(self, kept, len(kept)) for number, kept in stretches)

    def index_map(self, index_map: IndexMap, indices: Indices) -> IndexMap | int:
        if index_map.dim != self.dim:
            return index_map
        return self.once(
            index_map, indices, lambda: IndexMap(self.dim, compact(compose(index_map.indices, indices)))
        )

    def coordinate(self, variable: xr.Variable, indices: Indices) -> xr.Variable:
        indexer = {self.dim: as_indexer(indices)}
        return self.once(id(variable), indices, lambda: variable.isel(indexer, missing_dims="ignore"))

    def once(self, subject: Hashable, indices: Indices, cut: Callable[[], Result]) -> Result:
        """Call `cut` only the first time that this subject meets these indices."""
        key = (subject, indices if isinstance(indices, range) else id(indices))
        if key not in self._results:
            # Holding on to `indices` keeps its id from being reused.
            self._results[key] = cut(), indices
        return cast(Result, self._results[key][0])


def _stretches_by_run(edges: Array, indices: Indices) -> list[tuple[int, Indices]]:
    """Split indices wherever they pass into another run. Each stretch counts from the start of its run."""
    if not len(indices) or len(edges) < 2:
        return []
    if len(edges) == 2:
        return [(0, compact(indices))]
    positions = as_array(indices)
    numbers = np.searchsorted(edges, positions, "right") - 1
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    stretches = np.split(positions - edges[numbers], starts[1:])
    return list(zip(numbers[starts].tolist(), map(compact, stretches), strict=True))


class Dropper(Cutter):
    """It keeps one position, and the features lose the dimension."""

    def feature(self, feature: Feature, indices: Indices) -> Feature:
        if self.dim not in feature.dims:
            return feature
        dims = tuple(dim for dim in feature.dims if dim != self.dim)
        along = None if feature.along == self.dim else feature.along
        return replace(super().feature(feature, indices), dims=dims, along=along)

    def index_map(self, index_map: IndexMap, indices: Indices) -> IndexMap | int:
        return int(index_map.indices[indices[0]]) if index_map.dim == self.dim else index_map

    def coordinate(self, variable: xr.Variable, indices: Indices) -> xr.Variable:
        indexer = {self.dim: int(indices[0])}
        return self.once(id(variable), indices, lambda: variable.isel(indexer, missing_dims="ignore"))


class Repeater(Cutter):
    """It gives features a dimension that they lack. No axis follows it, so each position reads the same."""

    def __init__(self, dim: str, time_dim: str | None) -> None:
        super().__init__(dim)
        self._time_dim = time_dim

    def feature(self, feature: Feature, indices: Indices) -> Feature:
        is_time = self.dim == self._time_dim
        return replace(
            feature,
            dims=ordered_dims((*feature.dims, self.dim), self._time_dim),
            along=self.dim if is_time else feature.along,
            runs=tuple(
                run.cut(self, indices, len(indices) if is_time else run.length) for run in feature.runs
            ),
        )
