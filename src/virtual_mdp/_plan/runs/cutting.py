"""Changing the dimensions of features, by way of their index maps: narrowing, dropping, adding or merging."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar, cast

import numpy as np
import xarray as xr

from ..._core.arrays import Array, Indices, as_array, as_indexer, compact, compose
from ..features import Feature, IndexMap, Run, ordered_dims
from .weights import Narrowed, Weights

Result = TypeVar("Result")
WeightedInputs: TypeAlias = tuple[Weights, tuple[Feature, ...]]


def cut_features(features: Sequence[Feature], dim: str, indices: Indices) -> tuple[Feature, ...]:
    cutter, indices = Cutter(dim), compact(indices)
    return tuple(cutter.feature(feature, indices) for feature in features)


class Cutter:
    """Keeps some positions of one dimension. Its subclasses change the dimension in other ways.

    It remembers its results, so that features which shared a map or a coordinate still do afterwards.
    """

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

    def weighted(self, weights: Weights, inputs: Sequence[Feature], indices: Indices) -> WeightedInputs:
        """Cut a weighted run. Along the weights' dimension, keep some rows and the inputs that they use."""
        narrowed = self.once(weights, indices, lambda: self._narrowed(weights, indices))
        if narrowed is None:
            return weights, tuple(self.feature(operand, indices) for operand in inputs)
        kept = narrowed.kept.items()
        return narrowed.weights, tuple(self.feature(inputs[number], used) for number, used in kept)

    def _narrowed(self, weights: Weights, indices: Indices) -> Narrowed | None:
        return weights.renumbered(indices) if weights.dim == self.dim else None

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
    """Removes a dimension, by keeping one of its positions."""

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

    def weighted(self, weights: Weights, inputs: Sequence[Feature], indices: Indices) -> WeightedInputs:
        """If the weights lose their dimension, each position that their one row uses becomes an input."""
        if weights.dim != self.dim:
            return super().weighted(weights, inputs, indices)
        row, kept = weights.narrowed(indices)
        singles = tuple(
            self.feature(inputs[number], range(position, position + 1))
            for number, used in kept.items()
            for position in as_array(used).tolist()
        )
        return replace(row, dim=None, widths=(1,) * len(singles)), singles


class Repeater(Cutter):
    """Adds a dimension. No stored axis follows it, so all its positions read the same values."""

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


class Merger(Cutter):
    """Merges a forecast's start times and lead times into one dimension. Its indices come from `cells`."""

    _PER_STEP = 2**28  # more than any dimension is long

    def __init__(self, dim: str, lead_dim: str, new_dim: str) -> None:
        super().__init__(dim)
        self._old_dims, self._new_dim = (dim, lead_dim), new_dim

    @classmethod
    def cells(cls, steps: Array, leads: Array) -> Array:
        """Return one number for each pair of a time step and a lead time."""
        return steps.astype(np.int64) * cls._PER_STEP + leads

    def dims(self, dims: Sequence[str]) -> tuple[str, ...]:
        renamed = dict.fromkeys(self._new_dim if dim in self._old_dims else dim for dim in dims)
        return ordered_dims(renamed, self._new_dim)

    def _positions(self, indices: Indices) -> dict[str, Array]:
        return dict(zip(self._old_dims, np.divmod(as_array(indices), self._PER_STEP), strict=True))

    def feature(self, feature: Feature, indices: Indices) -> Feature:
        if set(self._old_dims).isdisjoint(feature.dims):
            return feature
        runs = self._runs(feature, indices, self._PER_STEP)
        return replace(feature, dims=self.dims(feature.dims), along=self._new_dim, runs=runs)

    def index_map(self, index_map: IndexMap, indices: Indices) -> IndexMap:
        def merged() -> IndexMap:
            positions = self._positions(indices)[index_map.dim]
            return IndexMap(self._new_dim, compact(compose(index_map.indices, positions)))

        return self.once(index_map, indices, merged) if index_map.dim in self._old_dims else index_map

    def coordinate(self, variable: xr.Variable, indices: Indices) -> xr.Variable:
        def merged() -> xr.Variable:
            positions = self._positions(indices).items()
            indexers = {dim: xr.Variable(self._new_dim, wanted) for dim, wanted in positions}
            return variable.to_base_variable().isel(indexers, missing_dims="ignore")

        return self.once(id(variable), indices, merged)

    def _narrowed(self, weights: Weights, indices: Indices) -> Narrowed | None:
        """Move weights to the merged dimension. A term keeps its row's position along the other one."""
        if weights.dim is None or weights.dim not in self._old_dims:
            return None
        of_rows, dim = self._positions(indices), weights.dim

        def locate(rows: Array, positions: Array) -> Array:
            return self.cells(*(positions if name == dim else of_rows[name][rows] for name in self._old_dims))

        merged, kept = weights.renumbered(of_rows[dim], locate)
        return Narrowed(replace(merged, dim=self._new_dim), kept)
