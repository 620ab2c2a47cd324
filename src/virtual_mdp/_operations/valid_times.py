"""`valid_times`: from a forecast's runs and lead times to one series in time."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from .._core import times
from .._core.errors import ConfigError, listing
from .._plan.cutting import Merger
from .._plan.features import Category, Feature, IndexMap
from .._plan.kinds.periods import resets_of
from .._plan.kinds.settling import settled
from .._plan.plan import Plan, time_step_of
from .._plan.statistic_origins import Caveat, StatisticsRequest
from .._plan.weights import Weights
from . import labels
from .asking import refuse_undecided
from .clocks import with_clocks_computed
from .names import FullName, by_full_name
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


def _held_from_the_start(plan: Plan) -> list[Feature]:
    """Find the features that change from run to run, but keep one value through all the lead times."""
    dim = lead_dim_of(plan)
    if not ticks_of(plan, dim, _KEY).any():
        return []
    return [
        feature
        for _, feature in plan.features()
        if _FollowedDims().feature(feature) & {plan.time_dim, dim} == {plan.time_dim}
    ]


def held_from_the_start(plan: Plan) -> list[str]:
    """Name the features that will keep the value of each run's start at all of its valid times."""
    return [feature.name for feature in _held_from_the_start(settled(plan)) if feature.kind.name != "clock"]


def with_early_totals_incomplete(plan: Plan) -> Plan:
    """A total needs as long a lead time as its period. Before that, it stands for nothing."""
    leads = ticks_of(plan, lead_dim_of(plan), _KEY)

    def marked(feature: Feature) -> Feature:
        if feature.kind.name != "total" or plan.lead_dim not in feature.dims:
            return feature
        early = leads[leads < (feature.kind.period or 1)]
        return replace(feature, incomplete=feature.incomplete.union(early.tolist()))

    return settled(plan).map_features(marked)


def by_valid_time(plan: Plan, kept: Collection[FullName]) -> Plan:
    """Where several lead times give one valid time, the shortest wins. The splits keep their dates.

    Only the `kept` features are sure to be right.
    """
    plan, dims = settled(plan), (str(plan.time_dim), lead_dim_of(plan))
    features = {name: feature for name, feature in by_full_name(plan).items() if name in kept}
    held = [feature for feature in _held_from_the_start(plan) if feature in features.values()]
    _refuse_held_totals(held)
    starts, leads = (ticks_of(plan, dim, _KEY) for dim in dims)
    # If those are totals, their first values stand for nothing.
    early = (one for one in features.values() if dims[1] in one.dims and leads.min() < (one.kind.period or 1))
    refuse_undecided(early if leads.any() else (), "amount", _KEY)
    shortest_first = np.argsort(leads, kind="stable")
    ticks, winners = np.unique(leads[shortest_first, None] + starts, return_index=True)
    ranks, steps = np.divmod(winners, len(starts))
    merger, cells = Merger(*dims, _TIME), Merger.cells(steps, shortest_first[ranks])

    resets = resets_of(ticks, starts[steps])

    def strung(feature: Feature) -> Feature:
        """Each run's running totals begin anew. They may also do so within it, for all that is known."""
        kind = feature.kind
        if kind.name in ("running_total", "amount") and resets != "never":
            kind = replace(kind, resets=resets if kind.resets in (None, "never") else "irregularly")
        return replace(merger.feature(feature, cells), kind=kind)

    def merged(category: Category) -> Category:
        return replace(
            category, dims=merger.dims(category.dims), features=tuple(map(strung, category.features))
        )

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
    series = replace(series, time_dim=_TIME, time_step=time_step_of(dates), requests=requests)
    clocks = [
        name
        for name, feature in features.items()
        if feature.kind.name == "clock"
        and feature.along
        and leads.any()
        and (feature in held or not feature.kind.is_of_valid_time)
    ]
    return clip_splits(with_clocks_computed(series, clocks, _KEY), plan)


def _refuse_held_totals(held: list[Feature]) -> None:
    refuse_undecided(held, "amount", _KEY)
    if totals := [feature.name for feature in held if feature.kind.name == "total"]:
        raise ConfigError(
            f"{_KEY} would repeat the total {listing(totals)} at all the valid times of a run, as it has no "
            "lead time.",
            "Drop it under `subsetting`. To keep the value of each run's start, list it under `kinds.plain`.",
        )
