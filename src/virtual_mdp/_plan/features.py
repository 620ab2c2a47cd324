"""A feature is a list of runs along time, and a category is a list of features."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from .._core.arrays import Array, Indices
from .kinds.kind import Kind
from .runs.run import Run
from .statistic_origins import Origin, StatisticKey

if TYPE_CHECKING:
    from .runs.stored_run import Stored

GRID, LEAD = "grid_index", "elapsed_forecast_duration"
_LEADING = ("time", "analysis_time", LEAD)


@dataclass(frozen=True, eq=False)
class IndexMap:
    """For each position along the Plan's dimension `dim`, the index on one axis of a stored array.

    Several axes share a dimension where they were stacked. Features share their maps.
    """

    dim: str
    indices: Indices


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    dims: tuple[str, ...]  # the last is the one that a field spans, normally grid_index
    dtype: np.dtype[Any]
    along: str | None  # the dimension that the runs follow; without one there is a single run
    runs: tuple[Run, ...]
    attrs: Mapping[str, str] = field(default_factory=dict)  # units, long_name
    kind: Kind = field(default_factory=Kind, kw_only=True)
    origin: Origin | None = None  # of its statistics, if it has any
    store: bool = False  # the next build has to store it
    #: The ticks at which a window behind it is incomplete. Those steps go before a Plan is handed out.
    incomplete: frozenset[int] = frozenset()

    @property
    def units(self) -> str:
        return self.attrs.get("units", "")

    @cached_property
    def run_edges(self) -> Array:
        """The time step at which each run starts, and then the number of all steps."""
        return np.cumsum([0, *(run.length for run in self.runs)])

    @property
    def length(self) -> int:
        return int(self.run_edges[-1])

    def runs_with_starts(self) -> Iterator[tuple[int, Run]]:
        return zip(self.run_edges.tolist(), self.runs, strict=False)

    def runs_at(self, steps: Array) -> Iterator[tuple[int, Run]]:
        """Yield only the runs that hold some of `steps`, at a cost that does not grow with the others."""
        if len(self.runs) == 1:
            yield 0, self.runs[0]
            return
        for number in np.unique(np.searchsorted(self.run_edges, steps, "right") - 1).tolist():
            yield int(self.run_edges[number]), self.runs[number]

    def all_runs(self) -> Iterator[Run]:
        """Yield its own runs, and those of all that it is made from."""
        for run in self.runs:
            yield run
            for operand in run.operands.values():
                yield from operand.all_runs()

    def map_stored(self, change: "Callable[[Stored], Stored]") -> "Feature":
        return replace(self, runs=tuple(run.map_stored(change) for run in self.runs))


@dataclass(frozen=True, eq=False)
class Category:
    """One array of the dataset: `state`, `forcing` or `static`."""

    name: str
    dims: tuple[str, ...]  # without the feature dimension, which comes last
    feature_dim: str
    dtype: np.dtype[Any]
    features: tuple[Feature, ...]
    attrs: Mapping[str, object] = field(default_factory=dict)
    #: A feature's entry counts only if its origin lists that key.
    statistics: Mapping[StatisticKey, xr.Variable] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def lacking(self, key: StatisticKey) -> list[int]:
        """List the positions of the features that have no statistic `key`."""
        origins = (feature.origin for feature in self.features)
        return [number for number, origin in enumerate(origins) if origin is None or key not in origin.keys]


def ordered_dims(dims: Collection[Hashable], time_dim: str | None) -> tuple[str, ...]:
    """Put dimensions in neural-lam's order: times, any others, members, and then the grid."""
    first = [dim for dim in dict.fromkeys((time_dim, *_LEADING)) if dim and dim in dims]
    last = [dim for dim in ("ensemble_member", GRID) if dim in dims and dim not in first]
    return (*first, *(str(dim) for dim in dims if dim not in first and dim not in last), *last)


def feature_attrs(coords: xr.Dataset, feature_dim: str, number: int) -> dict[str, str]:
    names = {key: f"{feature_dim}_{key}" for key in ("units", "long_name")}
    return {
        key: str(coords.variables[name].values[number])
        for key, name in names.items()
        if name in coords.variables
    }
