"""The Plan: one immutable value that says where every field of a datastore comes from.

    Plan.categories["state"]           dims (time, grid_index), and a column per feature
      .features[column]                "t2m"
        .runs      time ->   0 ......... 99 | 100 ........ 179 |
                             Stored         | Computed         |
                             a source, and  | a function, and  |
                             a map per axis | other features   |

Positions along a dimension are always the Plan's own, from 0 to `size(dim)`, and `coords` labels them. A run
counts time from its own start. Only index maps know a source's indices; `addressing` turns them into chunks.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import Array
from .._core.digests import digest
from .axis import Axis
from .features import GRID, LEAD, Category, Feature, Run
from .grid import Grid
from .statistic_origins import Caveat, Origin, Period, StatisticsRequest


@dataclass(frozen=True, eq=False)
class Plan:
    name: str  # of its base, for messages
    categories: Mapping[str, Category]
    coords: xr.Dataset  # with the dataset's attributes, and any variable that is passed through
    time_dim: str | None  # the splitting dimension; its labels rise
    time_step: int | None  # in ticks
    grid_axes: tuple[str, ...]  # the coordinates stacked into grid_index, slowest first
    splits: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    requests: Mapping[str, StatisticsRequest] = field(default_factory=dict)  # by split
    extra: Mapping[str, Any] = field(default_factory=dict)
    #: `static` over time, if a dataset stores it so and only says that it is constant. A view has none.
    static_as_stored: Category | None = None
    #: In words for `vmdp info`, the steps that were left out because a window was incomplete.
    left_out: tuple[str, ...] = ()
    #: The categories and columns of the features to which the last config gave steps, for its build.
    newly_transformed: frozenset[tuple[str, int]] = frozenset()

    def size(self, dim: str) -> int:
        return self.coords.sizes[dim]

    def shape(self, category: Category) -> tuple[int, ...]:
        return (*map(self.size, category.dims), len(category.features))

    @property
    def nbytes(self) -> int:
        return sum(
            math.prod(self.shape(category)) * category.dtype.itemsize for category in self.categories.values()
        )

    @property
    def dims(self) -> list[str]:
        """The dimensions of the data, other than those of features."""
        return list(dict.fromkeys(dim for category in self.categories.values() for dim in category.dims))

    @property
    def array_dims(self) -> list[str]:
        """The dimensions of the data, and then those of its features."""
        return [*self.dims, *(category.feature_dim for category in self.categories.values())]

    @property
    def lead_dim(self) -> str | None:
        """The dimension of a forecast's lead times: neural-lam's, or else one labelled by durations."""
        others = [dim for dim in self.dims if dim != self.time_dim]
        return next((dim for dim in others if dim == LEAD or self.coords[dim].dtype.kind == "m"), None)

    def features(self) -> Iterator[tuple[Category, Feature]]:
        return ((category, feature) for category in self.categories.values() for feature in category.features)

    def runs(self) -> Iterator[Run]:
        return (run for _, feature in self.features() for run in feature.all_runs())

    def with_category(self, category: Category) -> "Plan":
        return replace(self, categories={**self.categories, category.name: category})

    @property
    def as_stored(self) -> "Plan":
        return self.with_category(self.static_as_stored) if self.static_as_stored else self

    def map_categories(self, change: Callable[[Category], Category]) -> "Plan":
        return replace(self, categories={name: change(each) for name, each in self.categories.items()})

    def map_features(self, change: Callable[[Feature], Feature]) -> "Plan":
        return self.map_categories(lambda category: category.map_features(change))

    def map_with_category(self, change: Callable[[Category, Feature], Feature]) -> "Plan":
        """Work like `map_features`, for a change that depends on each feature's category."""
        return self.map_categories(lambda category: category.map_features(partial(change, category)))

    def axis(self, dim: str) -> Axis:
        return self._time if dim == self.time_dim else Axis(dim, self.coords[dim].values)

    @cached_property
    def _time(self) -> Axis:
        return Axis(str(self.time_dim), self.coords[self.time_dim].values)

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.coords, self.grid_axes)

    @cached_property
    def gaps(self) -> Array:
        """Positions in time whose successor does not follow after one step."""
        return times.gaps(self._time.numbers, self.time_step) if self.time_dim else np.empty(0, int)

    def gap_texts(self) -> list[str]:
        return [
            f"{self._time.text(before)} to {self._time.text(before + 1)}" for before in self.gaps.tolist()
        ]

    def split_steps(self, split: str) -> range:
        start, end = self.splits[split]
        key = f"splitting.splits.{split}"
        first, last = self._time.bounds(start, f"{key}.start")[0], self._time.bounds(end, f"{key}.end")[1]
        return self.steps_between(first, last)

    def steps_between(self, first: float, last: float) -> range:
        numbers = self._time.numbers
        return range(int(np.searchsorted(numbers, first)), int(np.searchsorted(numbers, last, "right")))

    def period(self, split: str) -> Period | None:
        steps = self.split_steps(split) if split in self.splits else range(0)
        if not steps:
            return None
        return Period(self._time.numbers[steps[0]].item(), self._time.numbers[steps[-1]].item(), len(steps))

    def periods(self) -> dict[str, Period]:
        """Return the period of each split that has a time step."""
        return {split: period for split in self.splits if (period := self.period(split))}

    def mdp_differs(self) -> bool:
        """Tell whether mdp 0.7's convention gives other statistics than ours, for what the splits request."""
        return any(request.mdp_differs for request in self.requests.values())

    def label_digest(self, dim: str) -> str:
        return self.grid.checksum if dim == GRID else digest(self.coords[dim].values)

    def origin(self, like_mdp: bool, caveats: tuple[Caveat, ...] = ()) -> Origin:
        """Return the origin of statistics that are taken from this very data. It lists none of them yet."""
        labels = {dim: self.label_digest(dim) for dim in self.dims if dim != self.time_dim}
        return Origin(self.name, frozenset(), like_mdp, self.time_step, self.periods(), labels, caveats)


def all_features(plan: Plan) -> list[Feature]:
    return [feature for _, feature in plan.features()]


def time_step_of(values: Array) -> int | None:
    return times.usual_step(times.ticks(values)) if times.is_temporal(values) else None
