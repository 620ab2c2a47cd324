"""A feature is a list of runs along time, each either stored or computed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from .._core.arrays import Indices
from .ledger import Guard
from .statistic_origins import Origin, StatisticKey
from .stored_arrays import Source


@dataclass(frozen=True, eq=False)
class IndexMap:
    """For each position along the Plan's dimension `dim`, the index on one axis of a stored array.

    Several axes share a dimension where they were stacked. Features share their maps.
    """

    dim: str
    indices: Indices


@dataclass(frozen=True, eq=False)
class Stored:
    length: int
    source: Source
    axes: tuple[IndexMap | int, ...]  # a plain index picks the feature or level
    fill_missing: bool = False
    guards: tuple[Guard, ...] = ()  # one for each build that was made from these values, the oldest first
    #: If a build stored these values, what it computed or copied them from. It spans just this run.
    made_from: "Feature | None" = None


@dataclass(frozen=True, eq=False)
class Computed:
    length: int
    function: str
    inputs: Mapping[str, "Feature | xr.Variable"]  # each spans just this run
    kwargs: Mapping[str, Any]
    dtype: np.dtype[Any]
    code: str  # a digest of the user's code that ran the function on opening


Run: TypeAlias = Stored | Computed


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    dims: tuple[str, ...]  # the last is the one that a field spans, normally grid_index
    dtype: np.dtype[Any]
    along: str | None  # the dimension that the runs follow; without one there is a single run
    runs: tuple[Run, ...]
    attrs: Mapping[str, str] = field(default_factory=dict)  # units, long_name
    origin: Origin | None = None  # of its statistics, if it has any
    store: bool = False  # the next build has to store it

    def all_runs(self) -> Iterator[Run]:
        """Its own runs, and those of all that it is computed from."""
        for run in self.runs:
            yield run
            if isinstance(run, Computed):
                for operand in run.inputs.values():
                    if isinstance(operand, Feature):
                        yield from operand.all_runs()

    def map_stored(self, change: Callable[[Stored], Stored]) -> "Feature":
        def changed(run: Run) -> Run:
            if isinstance(run, Stored):
                return change(run)
            inputs = {
                name: operand.map_stored(change) if isinstance(operand, Feature) else operand
                for name, operand in run.inputs.items()
            }
            return replace(run, inputs=inputs)

        return replace(self, runs=tuple(map(changed, self.runs)))


@dataclass(frozen=True, eq=False)
class Category:
    """One array of the dataset: `state`, `forcing` or `static`."""

    name: str
    dims: tuple[str, ...]  # without the feature dimension, which comes last
    feature_dim: str
    dtype: np.dtype[Any]
    features: tuple[Feature, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: A feature's entry counts only if its origin lists that key.
    statistics: Mapping[StatisticKey, xr.Variable] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def lacking(self, key: StatisticKey) -> list[int]:
        """Positions of the features that have no statistic `key`."""
        origins = (feature.origin for feature in self.features)
        return [number for number, origin in enumerate(origins) if origin is None or key not in origin.keys]


GRID = "grid_index"
_LEADING = ("time", "analysis_time", "elapsed_forecast_duration")


def ordered_dims(dims: Any, time_dim: str | None) -> tuple[str, ...]:
    """neural-lam's order: times, any others, members, then the grid."""
    first = [dim for dim in dict.fromkeys((time_dim, *_LEADING)) if dim in dims]
    last = [dim for dim in ("ensemble_member", GRID) if dim in dims and dim not in first]
    return (*map(str, first), *(dim for dim in dims if dim not in first and dim not in last), *last)


def feature_attrs(coords: xr.Dataset, feature_dim: str, number: int) -> dict[str, str]:
    names = {key: f"{feature_dim}_{key}" for key in ("units", "long_name")}
    return {
        key: str(coords.variables[name].values[number])
        for key, name in names.items()
        if name in coords.variables
    }
