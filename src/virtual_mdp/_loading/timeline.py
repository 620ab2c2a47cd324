"""The times, lead times and members that some datastores share, and where samples lie among those."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, listing, suggest
from .._plan.axis import Axis
from .._plan.plan import Plan
from .._reading.batches import MEMBERS

# These count the same days since 1582.
_USUAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_NANOSECONDS_A_TICK = 10**9 // times.SECOND
_SHORTEST_MONTH = 28 * times.DAY


@dataclass(frozen=True)
class Timeline:
    """Its axes have the first datastore's labels. A series has no lead times."""

    time: Axis
    leads: Axis | None
    members: Array | None
    #: The position in `time` of each sample.
    origins: Array

    def selection(self, plan: Plan) -> dict[str, Array]:
        """Say where a datastore has these times and lead times."""
        axes = {plan.time_dim: self.time, plan.lead_dim: self.leads} if _has_time(plan) else {}
        return {
            dim: np.intersect1d(plan.axis(dim).comparable, axis.comparable, return_indices=True)[1]
            for dim, axis in axes.items()
            if dim and axis
        }

    @functools.cached_property
    def nanoseconds(self) -> Array:
        if self.time.values.dtype.kind == "M":
            return self.time.values.astype("M8[ns]").astype(np.int64)
        return self.time.numbers * _NANOSECONDS_A_TICK


def _has_time(plan: Plan) -> bool:
    return plan.time_dim in plan.dims


def timeline_of(plans: Sequence[Plan], split: str | None, offsets: Sequence[int]) -> Timeline:
    """Find the times of a split at which all `offsets` lie within it, with no gap between them."""
    timed = [plan for plan in plans if _has_time(plan)]
    _require_like_dates(timed)
    common = _common_axis([plan.axis(str(plan.time_dim)) for plan in timed], timed, "times")
    time = common if split is None else _within_split(common, timed, split)
    if np.abs(time.numbers).max() > np.iinfo(np.int64).max // _NANOSECONDS_A_TICK:
        raise ConfigError(
            f"{timed[0].name} has the times {time.span_text}, and a batch's nanoseconds reach only from "
            "1678 to 2261.",
            "Select times within those years under `subsetting`.",
        )
    leads = _common_leads(timed, offsets)
    origins = np.arange(len(time.values)) if leads else _origins(time, timed, split, offsets)
    return Timeline(time, leads, _members(plans), origins)


def _names(plans: Sequence[Plan]) -> str:
    return " and ".join(plan.name for plan in plans)


def _require_like_dates(timed: Sequence[Plan]) -> None:
    calendars = {}
    for plan in timed:
        values = plan.axis(str(plan.time_dim)).values
        if not times.is_dates(values):
            raise ConfigError(
                f"{plan.name} has no dates along {plan.time_dim}, and a sample needs a time.",
                "Give that coordinate units such as `hours since 2020-01-01` in its source.",
            )
        calendar = times.calendar_of(values)
        calendars["standard" if calendar in _USUAL_CALENDARS else calendar] = plan.name
    if len(calendars) > 1:
        raise ConfigError(
            f"The calendars differ: {listing(f'{name} has {each}' for each, name in calendars.items())}.",
            "Their dates cannot be paired. Convert one source, as with xarray's `convert_calendar`.",
        )


def _common_axis(axes: Sequence[Axis], plans: Sequence[Plan], what: str) -> Axis:
    """Return the labels that all axes have, as they rise."""
    shared = functools.reduce(np.intersect1d, (axis.comparable for axis in axes))
    if not len(shared):
        spans = listing(f"{plan.name} has {axis.span_text}" for plan, axis in zip(plans, axes, strict=True))
        raise ConfigError(
            f"The datastores have no {what} in common: {spans}.",
            "Give datastores of the same period. If their steps lie between each other's, use `interpolate`.",
        )
    first = axes[0]
    return Axis(first.name, first.values[np.intersect1d(first.comparable, shared, return_indices=True)[1]])


def _within_split(common: Axis, timed: Sequence[Plan], split: str) -> Axis:
    """Keep the times that are in the split for each datastore that has splits, so that none leaks."""
    with_splits = [plan for plan in timed if plan.splits]
    for plan in with_splits or timed:
        if split not in plan.splits or not plan.split_steps(split):
            others = [name for name in plan.splits if plan.split_steps(name)]
            raise ConfigError(
                f"{plan.name} has no time step in a split named {split!r}.",
                f"{suggest(split, others) if others else ''} Define it under `splitting`, or give "
                "split=None for all times.".lstrip(),
            )
    own = [plan.axis(str(plan.time_dim)).comparable[plan.split_steps(split)] for plan in with_splits]
    is_kept = np.logical_and.reduce([np.isin(common.comparable, each) for each in own])
    if not is_kept.any():
        periods = listing(f"{plan.name} has {' to '.join(plan.splits[split])}" for plan in with_splits)
        raise ConfigError(
            f"None of the common times, {common.span_text}, is in each datastore's {split} split: {periods}.",
            "Give them the same splits under `splitting`.",
        )
    return Axis(common.name, common.values[is_kept])


def _origins(time: Axis, timed: Sequence[Plan], split: str | None, offsets: Sequence[int]) -> Array:
    before, after = min(0, *offsets), max(0, *offsets)
    steps = [plan.time_step for plan in timed if plan.time_step]
    # Months and years have no fixed length to take a multiple of.
    step = max(steps) if steps and max(steps) >= _SHORTEST_MONTH else math.lcm(*steps)
    gaps = times.gaps(time.comparable, step if steps else None)
    count, window = len(time.values), after - before + 1
    if window > count or not len(starts := times.unbroken_starts(gaps, count, window)):
        within = "" if split is None else f" in the {split} split"
        raise ConfigError(
            f"There is no sample{within} of {_names(timed)}: the steps from {before} to {after} need "
            f"{window} times in a row, {times.duration_text(step)} apart. There are "
            f"{count} from {time.span_text}, with {len(gaps) or 'no'} gaps between them.",
            "Widen the split, or take steps that lie closer together.",
        )
    return starts - before


def _common_leads(timed: Sequence[Plan], offsets: Sequence[int]) -> Axis | None:
    forecasts = [plan for plan in timed if plan.lead_dim]
    if not forecasts:
        return None
    if series := [plan for plan in timed if not plan.lead_dim]:
        raise ConfigError(
            f"{forecasts[0].name} has forecasts, and {series[0].name} is a series in time.",
            "Make a series of the forecasts with `valid_times`.",
        )
    leads = _common_axis([plan.axis(str(plan.lead_dim)) for plan in timed], timed, "lead times")
    first, last, count = min(offsets), max(offsets), len(leads.values)
    if first < 0 or last >= count:
        raise ConfigError(
            f"steps reach from {first} to {last}. In the forecasts of {_names(timed)} they count the "
            f"{count} lead times, {leads.span_text}.",
            f"Take steps from 0 to {count - 1}, or make a series with `valid_times`.",
        )
    if len(np.unique(np.diff(leads.comparable[first : last + 1]))) > 1:
        raise ConfigError(
            f"The lead times of {_names(timed)} are not evenly spaced from step {first} to {last}: "
            f"{listing(map(leads.text, range(first, last + 1)))}.",
            "Take fewer steps, or select even lead times under `subsetting`.",
        )
    return leads


def _members(plans: Sequence[Plan]) -> Array | None:
    labels = {plan.name: plan.axis(MEMBERS).values for plan in plans if MEMBERS in plan.dims}
    first = next(iter(labels.values()), None)
    if first is not None and any(not np.array_equal(first, other) for other in labels.values()):
        found = "; ".join(f"{name} has {listing(members, most=8)}" for name, members in labels.items())
        raise ConfigError(
            f"The ensemble members differ: {found}.",
            f"Select the same ones in each, in the same order, under `subsetting.{MEMBERS}`.",
        )
    return first
