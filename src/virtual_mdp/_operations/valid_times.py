"""`valid_times`: from a forecast's runs and lead times to one series in time."""

from dataclasses import replace

import numpy as np
import xarray as xr

from .._core import times
from .._core.errors import ConfigError, listing
from .._plan.cutting import Merger
from .._plan.features import Category, Feature, IndexMap
from .._plan.plan import Plan, time_step_of
from .._plan.statistic_origins import Caveat, StatisticsRequest
from .._plan.weights import Weights
from . import labels
from .reshaping import reshaped, with_new_dim
from .selectors import LabelSelector
from .splits import clip_splits
from .take import take
from .time_axis import ticks_of, with_leads_as_durations

_KEY, _TIME = "valid_times", "time"
_CAVEAT = Caveat("they are of the forecasts before `valid_times`", serious=False)


def lead_dim_of(plan: Plan) -> str:
    if plan.lead_dim is None or plan.time_dim is None:
        raise ConfigError(
            f"{_KEY} cannot be used: {plan.name} is over {listing(plan.dims)}, "
            "so it has no runs and lead times.",
            "Remove the key, or map those to analysis_time and elapsed_forecast_duration in the mdp config.",
        )
    if _TIME in plan.dims and plan.time_dim != _TIME:
        raise ConfigError(
            f"{_KEY} cannot be used: {plan.name} has a `{_TIME}` dimension beside its runs.",
            "Use a base that has only the forecasts, and join the rest to the result.",
        )
    return plan.lead_dim


def select_leads(plan: Plan, leads: LabelSelector) -> Plan:
    plan, dim = with_leads_as_durations(plan), lead_dim_of(plan)
    return take(plan, dim, labels.select(plan.axis(dim), leads, f"{_KEY}.leads", plan.name))


class _FollowedDims(set[str]):
    """A `Describer` that only collects the dimensions along which values can differ."""

    def feature(self, feature: Feature) -> "_FollowedDims":
        for run in feature.runs:
            run.recipe(self)
        return self

    def index_map(self, index_map: IndexMap) -> None:
        self.add(index_map.dim)

    def coordinate(self, variable: xr.Variable) -> None:
        self.update(map(str, variable.dims))

    def weights(self, weights: Weights) -> None:
        self.add(str(weights.dim))


def held_from_the_start(plan: Plan) -> list[str]:
    """Name the features that change from run to run, but keep one value through all the lead times."""
    dim = lead_dim_of(plan)
    if not ticks_of(plan, dim, _KEY).any():
        return []
    return [
        f"{category.name}.{feature.name}"
        for category, feature in plan.features()
        if _FollowedDims().feature(feature) & {plan.time_dim, dim} == {plan.time_dim}
    ]


def by_valid_time(plan: Plan) -> Plan:
    """Where several lead times give one valid time, the shortest wins. The splits keep their dates."""
    dims = str(plan.time_dim), lead_dim_of(plan)
    starts, leads = (ticks_of(plan, dim, _KEY) for dim in dims)
    shortest_first = np.argsort(leads, kind="stable")
    ticks, winners = np.unique(leads[shortest_first, None] + starts, return_index=True)
    ranks, steps = np.divmod(winners, len(starts))
    merger, cells = Merger(*dims, _TIME), Merger.cells(steps, shortest_first[ranks])

    def merged(category: Category) -> Category:
        features = tuple(merger.feature(feature, cells) for feature in category.features)
        return replace(category, dims=merger.dims(category.dims), features=features)

    along = {
        str(name): merger.coordinate(variable, cells)
        for name, variable in plan.coords.variables.items()
        if name not in (*dims, _TIME) and not set(dims).isdisjoint(variable.dims)
    }
    dates = times.like(ticks, plan.coords[dims[0]].values)
    requests = {
        split: StatisticsRequest(request.ops, merger.dims(request.dims))
        for split, request in plan.requests.items()
    }
    series = reshaped(plan, dims, merged, with_new_dim(plan.coords, dims, _TIME, dates, along), _CAVEAT)
    return clip_splits(
        replace(series, time_dim=_TIME, time_step=time_step_of(dates), requests=requests), plan
    )
