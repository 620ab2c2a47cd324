"""`valid_times`: from a forecast's runs and lead times to one series in time."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._config.label_files import with_digests
from ..._config.schema import Keys
from ..._config.yaml_values import YamlValue
from ..._core import times
from ..._core.errors import ConfigError, listing, warn
from ..._operations.asking import refuse_undecided
from ..._operations.clocks import with_clocks_computed
from ..._operations.reshaping import reshaped, with_new_dim
from ..._operations.selecting import labels
from ..._operations.selecting.names import FullName, by_full_name
from ..._operations.take import clip_splits, take
from ..._operations.time_axis import ticks_of, with_leads_as_durations
from ..._plan.features import Category, Feature, IndexMap
from ..._plan.kinds.periods import resets_of
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan, time_step_of
from ..._plan.runs.cutting import Merger
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import Caveat, StatisticsRequest
from ..label_parsing import parse_labels
from ..step import Context, NamesLabelFiles, Step
from .subsetting import features_kept, only_complete

_KEY, _TIME = "valid_times", "time"
_CAVEAT = Caveat("they are of the forecasts before `valid_times`", serious=False)


class ValidTimesKeys(Keys):
    leads: YamlValue = None


def _apply(plan: Plan, keys: ValidTimesKeys, context: Context) -> Plan:
    if keys.leads is not None:
        plan, dim, key = with_leads_as_durations(plan), _lead_dim_of(plan), f"{_KEY}.leads"
        leads = parse_labels(keys.leads, plan.axis(dim), key)
        plan = take(plan, dim, labels.select(plan.axis(dim), leads, key, plan.name))
    held = _held_from_the_start(settled(features_kept(plan, context)))
    if names := [feature.name for feature in held if feature.kind.name != "clock"]:
        warn(
            f"{context.path}: valid_times gives {listing(names)} the value of each run's start at all of its "
            "valid times, as they have no lead time."
        )
    plan = only_complete(_with_early_totals_incomplete(plan), context)
    return _by_valid_time(plan, by_full_name(features_kept(plan, context)))


def _lead_dim_of(plan: Plan) -> str:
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


class _FollowedDims(set[str]):
    """Collects the dimensions along which a feature's values can differ, as a `Describer` of its runs."""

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
    """Find the features that change from one forecast to the next, but not with the lead time."""
    dim = _lead_dim_of(plan)
    if not ticks_of(plan, dim, _KEY).any():
        return []
    return [
        feature
        for _, feature in plan.features()
        if _FollowedDims().feature(feature) & {plan.time_dim, dim} == {plan.time_dim}
    ]


def _with_early_totals_incomplete(plan: Plan) -> Plan:
    """Mark totals as incomplete at lead times shorter than their period, where they mean nothing."""
    leads = ticks_of(plan, _lead_dim_of(plan), _KEY)

    def marked(feature: Feature) -> Feature:
        if feature.kind.name != "total" or plan.lead_dim not in feature.dims:
            return feature
        early = leads[leads < (feature.kind.period or 1)]
        return replace(feature, incomplete=feature.incomplete.union(early.tolist()))

    return settled(plan).map_features(marked)


def _by_valid_time(plan: Plan, kept: Collection[FullName]) -> Plan:
    """Merge forecasts and lead times into one time axis. For each valid time, the shortest lead time wins.

    The splits keep their dates. Only the `kept` features are checked and have their clocks computed anew, as
    `subsetting` drops the others.
    """
    plan, dims = settled(plan), (str(plan.time_dim), _lead_dim_of(plan))
    features = {name: feature for name, feature in by_full_name(plan).items() if name in kept}
    held = [feature for feature in _held_from_the_start(plan) if feature in features.values()]
    _refuse_held_totals(held)
    starts, leads = (ticks_of(plan, dim, _KEY) for dim in dims)
    # If these features are totals, their first values cover no whole period, so their kind must be known.
    early = (one for one in features.values() if dims[1] in one.dims and leads.min() < (one.kind.period or 1))
    refuse_undecided(early if leads.any() else (), "amount", _KEY)
    shortest_first = np.argsort(leads, kind="stable")
    ticks, winners = np.unique(leads[shortest_first, None] + starts, return_index=True)
    ranks, steps = np.divmod(winners, len(starts))
    merger, cells = Merger(*dims, _TIME), Merger.cells(steps, shortest_first[ranks])

    resets = resets_of(ticks, starts[steps])

    def as_series(feature: Feature) -> Feature:
        """Merge one feature. A running total now starts again with each forecast, besides any own resets."""
        kind = feature.kind
        if kind.name in ("running_total", "amount") and resets != "never":
            kind = replace(kind, resets=resets if kind.resets in (None, "never") else "irregularly")
        return replace(merger.feature(feature, cells), kind=kind)

    def merged(category: Category) -> Category:
        return replace(category.map_features(as_series), dims=merger.dims(category.dims))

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


STEP = Step(
    _KEY, ValidTimesKeys, _apply, paths=NamesLabelFiles(), recipe=lambda keys, _: with_digests(dict(keys))
)
