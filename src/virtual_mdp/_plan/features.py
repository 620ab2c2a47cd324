"""Features, the runs that they consist of, and the categories that hold them.

A feature is a list of *runs*: stretches of time steps whose values all come about in one way. A `Stored` run
reads chunks. Every other kind is made from *operands*, which are features again, so a feature is a tree:

    Feature "wind_speed" -- Computed --+-- Feature "u" -- Stored
                                       '-- Feature "v" -- Stored

To add a kind of run, write one class in `runs/` that satisfies `Run`. Reading, subsetting, statistics,
staleness and `verify` know a run only through those methods, and an export copies whatever is not `Stored`.
Only a kind that an mdp config can ask for also needs a record in `_direct/build_index.py`.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import xarray as xr

from .._core.arrays import Array, Indices
from .._integrity.ledger import LedgerCheck
from .chunking.stored_arrays import ChunkedArray, Source
from .kinds.kind import Kind
from .runs.step_links import StepLinks
from .runs.weights import Weights
from .statistic_origins import Origin, StatisticKey
from .transforms.transform import Transform, distort

GRID, LEAD = "grid_index", "elapsed_forecast_duration"
_LEADING = ("time", "analysis_time", LEAD)

#: The positions that are wanted along each dimension.
Selection: TypeAlias = Mapping[str, Indices]


@dataclass(frozen=True, eq=False)
class IndexMap:
    """For each position along the Plan's dimension `dim`, the index on one axis of a stored array.

    Several axes share a dimension where they were stacked. Features share their maps.
    """

    dim: str
    indices: Indices


class Level(NamedTuple):
    """The variable that a feature is one level of, and that level, in the terms of ECMWF's MARS."""

    variable: str
    type: str | None  # such as `pl`, `ml` or `sfc`
    value: float | None  # in hPa on a pressure level


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    dims: tuple[str, ...]  # the last is the one that a field spans, normally grid_index
    dtype: np.dtype[Any]
    along: str | None  # the dimension that the runs follow; without one there is a single run
    runs: tuple["Run", ...]
    attrs: Mapping[str, str] = field(default_factory=dict)  # units, long_name
    kind: Kind = field(default_factory=Kind, kw_only=True)
    #: What was done to its physical values. The runs already give the result, and `attrs` describe that.
    transform: Transform | None = field(default=None, kw_only=True)
    level: Level | None = field(default=None, kw_only=True)  # if its dataset tells
    origin: Origin | None = None  # of its statistics, if it has any
    store: bool = False  # the next build has to store it
    #: The ticks at which a window behind it is incomplete. Those steps go before a Plan is handed out.
    incomplete: frozenset[int] = frozenset()

    @property
    def units(self) -> str:
        return self.attrs.get("units", "")

    @property
    def is_distorted(self) -> bool:
        """Whether a transform, its own or an input's, spoils its kind. That may have been stated since."""
        return self.kind.is_distorted or bool(self.transform and distort(self.transform.steps, self.kind))

    @cached_property
    def run_edges(self) -> Array:
        """The time step at which each run starts, and then the number of all steps."""
        return np.cumsum([0, *(run.length for run in self.runs)])

    @property
    def length(self) -> int:
        return int(self.run_edges[-1])

    def runs_with_starts(self) -> Iterator[tuple[int, "Run"]]:
        return zip(self.run_edges.tolist(), self.runs, strict=False)

    def runs_at(self, steps: Array) -> Iterator[tuple[int, "Run"]]:
        """Yield only the runs that hold some of `steps`, at a cost that does not grow with the others."""
        if len(self.runs) == 1:
            yield 0, self.runs[0]
            return
        for number in np.unique(np.searchsorted(self.run_edges, steps, "right") - 1).tolist():
            yield int(self.run_edges[number]), self.runs[number]

    def all_runs(self) -> Iterator["Run"]:
        """Yield its own runs and those of its operands, at any depth."""
        for run in self.runs:
            yield run
            for operand in run.operands.values():
                yield from operand.all_runs()

    def map_stored(self, change: "Callable[[Stored], Stored]") -> "Feature":
        return replace(self, runs=tuple(run.map_stored(change) for run in self.runs))


class InPlace(NamedTuple):
    """A short cut for an output of this `dtype`: reading another run into it, and changing it there."""

    run: "Run"
    dtype: np.dtype[Any]
    change: Callable[[Array], None]


class Computation(NamedTuple):
    """How to get one selection of a run that is made from operands."""

    #: What has to be read of each operand, in that operand's own positions.
    needs: Mapping[str, Selection]
    #: Takes the values of those needs and returns the run's. It may leave out dimensions, to be broadcast.
    compute: Callable[[Mapping[str, Array]], xr.Variable]
    in_place: InPlace | None = None


class FieldIds(NamedTuple):
    """A hash for each of some fields, of the stored bytes and the code that its values come from."""

    ids: Array  # shaped to broadcast to (time, other leading dimensions...)
    is_known: Array  # by time step; an id is void while the checksums behind it are not known


class PartCutter(Protocol):
    """Cuts each sort of part that a run may have to `indices`. The cutters are in `runs/cutting.py`."""

    def feature(self, feature: Feature, indices: Indices) -> Feature: ...

    def index_map(self, index_map: IndexMap, indices: Indices) -> IndexMap | int: ...

    def coordinate(self, variable: xr.Variable, indices: Indices) -> xr.Variable: ...

    def weighted(
        self, weights: Weights, inputs: Sequence[Feature], indices: Indices
    ) -> tuple[Weights, tuple[Feature, ...]]: ...


class Describer(Protocol):
    """Turns the large parts of a run into JSON for its `recipe`. It chooses how much of each counts."""

    def feature(self, feature: Feature) -> object: ...

    def index_map(self, index_map: IndexMap) -> object: ...

    def coordinate(self, variable: xr.Variable) -> object: ...

    def weights(self, weights: Weights) -> object: ...


class FieldNamer(Protocol):
    """Gives the `FieldIds` of each sort of part that a run may have, at some rising time steps."""

    #: The dimensions of the ids: that of the runs (None without one), then any others.
    leading: tuple[str | None, ...]

    def of_stored(self, run: "Stored", steps: Array) -> FieldIds: ...

    def of_feature(self, feature: Feature, steps: Array) -> FieldIds: ...

    def of_coordinate(self, variable: xr.Variable, steps: Array) -> Array: ...


class BreakFinder(Protocol):
    """Gives the `breaks` of each sort of part that a run may have. A feature without time has one."""

    def of_stored(self, run: "Stored") -> Array: ...

    def of_feature(self, feature: Feature) -> Array: ...


class Run(Protocol):
    """What every kind of run offers. A run is immutable, pickles, and is hashed by its identity."""

    @property
    def length(self) -> int:
        """The number of its time steps, or 1 in a feature without time."""

    @property
    def operands(self) -> Mapping[str, Feature]:
        """The features that it is made from, by a name of its own choice."""

    @property
    def library(self) -> str:
        """The versions of the packages that compute its values, if others might give other values."""

    # How it is cut

    def cut(self, cutter: PartCutter, indices: Indices, length: int) -> "Run":
        """Keep `indices` of the cutter's dimension. The result has `length` time steps."""

    def map_stored(self, change: "Callable[[Stored], Stored]") -> "Run":
        """Return the same run, with `change` applied to every stored run beneath it."""

    # What it needs

    def work_for(self, selection: Selection) -> "Stored | Computation":
        """Say how to get a selection, whose time steps count from the start of the run."""

    def step_links(self, operand: str) -> StepLinks:
        """Link each of its time steps to those of an operand that it is made from."""

    # Its identity

    def recipe(self, describer: Describer) -> list[object]:
        """List, as JSON, all that decides its values other than the stored bytes. Builds store its hash."""

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        """Return the ids of its fields at `steps`. Equal recipes and ids must mean equal values."""

    # Where its chunks break

    def breaks(self, finder: BreakFinder) -> Array:
        """Say for each time step whether a read can start there without decoding a chunk twice."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A source, and for each of its axes either a map from a dimension of the Plan or one fixed index.

    A feature of a source `t(time, level, y, x)`, at its third level and every second time step:

        the Plan's dimension      the source's axis    axes[i]
        time        ------------> 0  time              IndexMap("time", range(0, 8, 2))
                                  1  level             2
        grid_index  --+---------> 2  y                 IndexMap("grid_index", [0, 1, 0, 1, 0, 1])
                      +---------> 3  x                 IndexMap("grid_index", [0, 0, 1, 1, 2, 2])
    """

    length: int
    source: Source
    axes: tuple[IndexMap | int, ...]
    fill_missing: bool = False
    #: One for each build that was made from these values, the oldest first.
    ledger_checks: tuple[LedgerCheck, ...] = ()
    #: If a build stored these values, what it computed or copied them from. It spans just this run.
    made_from: Feature | None = None

    @property
    def operands(self) -> Mapping[str, Feature]:
        return {}

    @property
    def library(self) -> str:
        return ""

    @property
    def shared_axes(self) -> tuple[IndexMap | int | None, ...]:
        """`axes`, with None for each index that only picks a feature. Runs that agree are read together."""
        return tuple(
            index if isinstance(index, IndexMap) or axis in self.source.series_axes else None
            for axis, index in enumerate(self.axes)
        )

    def cut(self, cutter: PartCutter, indices: Indices, length: int) -> "Stored":
        axes = tuple(
            cutter.index_map(index, indices) if isinstance(index, IndexMap) else index for index in self.axes
        )
        made_from = self.made_from and cutter.feature(self.made_from, indices)
        return replace(self, length=length, axes=axes, made_from=made_from)

    def map_stored(self, change: Callable[["Stored"], "Stored"]) -> "Stored":
        return change(self)

    def work_for(self, selection: Selection) -> "Stored":
        return self

    def step_links(self, operand: str) -> StepLinks:
        raise KeyError(operand)

    def recipe(self, describer: Describer) -> list[object]:
        """Leave out which files of a series it reads, since telling that would load the series' index."""
        source = self.source
        axes = [describer.index_map(index) if isinstance(index, IndexMap) else index for index in self.axes]
        for axis in source.series_axes:
            axes[axis] = None
        decoding = source.decoding if isinstance(source, ChunkedArray) else None
        return [source.variable_name, decoding, axes, self.fill_missing]

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        return namer.of_stored(self, steps)

    def breaks(self, finder: BreakFinder) -> Array:
        return finder.of_stored(self)


def stored_runs(features: Iterable[Feature]) -> Iterator[Stored]:
    """Yield every stored run that the features are read or made from, depth first."""
    return (run for feature in features for run in feature.all_runs() if isinstance(run, Stored))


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
    def array_dims(self) -> tuple[str, ...]:
        return (*self.dims, self.feature_dim)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def origins(self) -> list[Origin]:
        """The distinct origins of its features' statistics."""
        return list(dict.fromkeys(feature.origin for feature in self.features if feature.origin))

    def map_features(self, change: Callable[[Feature], Feature]) -> "Category":
        return replace(self, features=tuple(map(change, self.features)))

    def map_origins(self, change: Callable[[Origin], Origin]) -> "Category":
        """Change each origin once, so that features which shared one still do."""
        changed = {origin: change(origin) for origin in self.origins}
        return self.map_features(lambda one: replace(one, origin=one.origin and changed[one.origin]))

    def astype(self, dtype: np.dtype[Any]) -> "Category":
        return replace(self.map_features(lambda feature: replace(feature, dtype=dtype)), dtype=dtype)

    def lacking(self, key: StatisticKey) -> list[int]:
        """List the positions of the features that have no statistic `key`."""
        origins = (feature.origin for feature in self.features)
        return [number for number, origin in enumerate(origins) if origin is None or key not in origin.keys]


def ordered_dims(dims: Collection[Hashable], time_dim: str | None) -> tuple[str, ...]:
    """Put dimensions in neural-lam's order: times, any others, members, and then the grid."""
    first = [dim for dim in dict.fromkeys((time_dim, *_LEADING)) if dim and dim in dims]
    last = [dim for dim in ("ensemble_member", GRID) if dim in dims and dim not in first]
    return (*first, *(str(dim) for dim in dims if dim not in first and dim not in last), *last)


def feature_labels(
    features: Sequence[Feature], feature_dim: str, source: str
) -> dict[str, tuple[str, list[str]]]:
    """Return the coordinates with which mdp labels features. `source` stands for the name of their input."""
    labels = {
        feature_dim: [feature.name for feature in features],
        **{f"{feature_dim}_{key}": [feature.attrs[key] for feature in features] for key in features[0].attrs},
        f"{feature_dim}_source_dataset": [source] * len(features),
    }
    return {name: (feature_dim, texts) for name, texts in labels.items()}


def feature_attrs(coords: xr.Dataset, feature_dim: str, number: int) -> dict[str, str]:
    names = {key: f"{feature_dim}_{key}" for key in ("units", "long_name")}
    return {
        key: str(coords.variables[name].values[number])
        for key, name in names.items()
        if name in coords.variables
    }
