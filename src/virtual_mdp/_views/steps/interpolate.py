"""`interpolate`: more steps between those that there are, each made as the kind of its feature demands."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._config.schema import Keys, Text
from ..._core import limits, times
from ..._core.arrays import Array, spans_spelled_out
from ..._core.errors import ConfigError, warn
from ..._operations.asking import refuse_distorted, refuse_undecided
from ..._operations.clocks import with_clocks_computed
from ..._operations.reshaping import (
    float_dtype,
    full_turn_of,
    mapped_variable,
    reshaped,
    with_caveat,
    with_new_dim,
)
from ..._operations.selecting.names import FullName, by_full_name
from ..._operations.spatial.degrees import with_degrees
from ..._operations.take import clip_splits
from ..._operations.time_axis import TimeAxis, with_leads_as_durations
from ..._plan.features import Category, Feature
from ..._plan.kinds.blends import Blend, ShorterWay, WithoutReset
from ..._plan.kinds.kind import CHOICES
from ..._plan.kinds.periods import resets_text
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.runs.cutting import Cutter
from ..._plan.runs.weighted_run import weighted_feature
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import SPLIT_TOTALS
from ..label_parsing import parse_length
from ..step import Context, Step
from .subsetting import features_kept, only_complete

_KEY = "interpolate"
_TAKE_DIFFERENCES = "Make totals of it first, with a `window` that has `op: difference` and its `resets`."


class InterpolateKeys(Keys):
    step: Text | None = None
    max_gap: Text | None = None


def _apply(plan: Plan, keys: InterpolateKeys, context: Context) -> Plan:
    if keys.step is None and keys.max_gap is None:
        raise ConfigError("interpolate has neither a step nor a max_gap.", "Write it as in {step: PT1H}.")
    step = None if keys.step is None else parse_length(keys.step, "interpolate.step")
    max_gap = None if keys.max_gap is None else parse_length(keys.max_gap, "interpolate.max_gap")
    kept = by_full_name(features_kept(plan, context))
    plan = _interpolated(only_complete(plan, context), step, max_gap, kept)
    # Gaps in time get their warning on opening. Uneven lead times are usual, and get none there.
    lengths = np.diff(np.sort(TimeAxis.of(plan, _KEY).ticks))
    if max_gap is None and plan.lead_dim and np.ptp(lengths):
        gap = times.duration_text(lengths.max())
        warn(
            f"{context.path}: interpolate leaves lead times that are up to {gap} apart, since it takes "
            f"uneven ones for gaps. To fill them, add `max_gap: {gap}`."
        )
    return plan


def _interpolated(plan: Plan, step: int | None, max_gap: int | None, kept: Collection[FullName]) -> Plan:
    """Add steps, `step` apart, between the present ones. A gap longer than `max_gap` stays.

    Only the `kept` features are treated by their kinds. The others are linear, as `subsetting` drops them.
    """
    axis = TimeAxis.of(plan, _KEY)
    step, order = _checked_step(plan, axis, step), np.argsort(axis.ticks, kind="stable")
    lengths = np.append(np.diff(axis.ticks[order]), step)
    usual = int(lengths[:-1].min()) if plan.lead_dim else axis.step
    counts = np.where(lengths <= max(usual, max_gap or 0), np.maximum(-(-lengths // step), 1), 1)
    if counts.sum() > limits.INTERPOLATED_STEPS:
        raise ConfigError(
            f"interpolate would give {counts.sum():,} steps, "
            f"above the limit of {limits.INTERPOLATED_STEPS:,}.",
            "Use a longer step.",
        )
    if counts.sum() == len(counts):
        return plan
    before = np.repeat(np.arange(len(counts)), counts)
    elapsed = spans_spelled_out(np.zeros_like(counts), counts) * step
    ends = order[np.column_stack([before, np.minimum(before + 1, len(order) - 1)])]
    steps = _NewSteps(axis, step, ends, elapsed, lengths[before], Cutter(axis.dim))

    plan = with_leads_as_durations(settled(plan))
    changing = {
        name: feature
        for name, feature in by_full_name(plan).items()
        if name in kept and axis.dim in feature.dims
    }
    for doubt in CHOICES:
        refuse_undecided(changing.values(), doubt, _KEY)
    if any(axis.dim in plan.coords[name].dims for name in plan.grid.lat_lon or ()):
        plan = with_degrees(plan)

    def mapped(category: Category) -> Category:
        features = (
            steps.of_kind(feature, float_dtype(category))
            if (category.name, feature.name) in changing
            else steps.on_a_line(feature, float_dtype(category))
            for feature in category.features
        )
        return replace(category, dtype=float_dtype(category), features=tuple(features))

    labels = times.like(axis.ticks[ends[:, 0]] + elapsed, plan.coords[axis.dim].values)
    along = {
        str(name): mapped_variable(variable, steps.lines)
        for name, variable in plan.coords.variables.items()
        if axis.dim in variable.dims and name != axis.dim and variable.dtype.kind == "f"
    }
    # Inherited statistics need no caveat: their period and time step show that they are of other data.
    finer = reshaped(
        plan, [axis.dim], mapped, with_new_dim(plan.coords, [axis.dim], axis.dim, labels, along), None
    )
    clocks = [
        name
        for name, feature in changing.items()
        # The clock of a run's start is the same at all of its lead times.
        if feature.kind.name == "clock" and not (plan.lead_dim and feature.kind.is_of_valid_time is False)
    ]
    finer = with_clocks_computed(finer, clocks, _KEY)
    return clip_splits(replace(finer, time_step=step), plan) if axis.dim == plan.time_dim else finer


@dataclass(frozen=True, eq=False)
class _NewSteps:
    """Where each step of the result lies among the old ones. The arrays have a row for each, old or new."""

    axis: TimeAxis
    step: int
    ends: Array  # the positions of the old steps before it, or at it, and after it
    elapsed: Array  # since the first of those
    lengths: Array  # from the one to the other
    cutter: Cutter

    @cached_property
    def lines(self) -> Weights:
        """The weights of linear interpolation."""
        shares = self.elapsed / self.lengths
        return Weights.of(
            self.axis.dim, self.ends, np.column_stack([1 - shares, shares]), [len(self.axis.ticks)]
        )

    def on_a_line(self, feature: Feature, dtype: np.dtype[Any], blend: Blend | None = None) -> Feature:
        return self._weighted(feature, self.lines.blended(blend), dtype)

    def _weighted(self, feature: Feature, weights: Weights, dtype: np.dtype[Any]) -> Feature:
        result = weighted_feature(self.cutter, weights, [feature], dtype)
        return replace(result, kind=replace(feature.kind, period=self.step))

    def of_kind(self, feature: Feature, dtype: np.dtype[Any]) -> Feature:
        """Interpolate a feature as its kind demands."""
        if feature.kind.name == "running_total":
            refuse_distorted(feature, _KEY, "a running total")
        match feature.kind.name:
            case "direction":
                return self.on_a_line(feature, dtype, ShorterWay(full_turn_of(feature)))
            case "code":
                return self._weighted(feature, self._nearest, dtype)
            case "total":
                refuse_distorted(feature, _KEY, "a total")
                self._check_period(feature)
                return with_caveat(self._weighted(feature, self._even_parts, dtype), SPLIT_TOTALS)
            case "running_total" if feature.kind.resets is None:
                return self.on_a_line(feature, dtype, WithoutReset(feature.name, _TAKE_DIFFERENCES))
            case "running_total":
                self._check_resets(feature)
        return self.on_a_line(feature, dtype)

    @cached_property
    def _nearest(self) -> Weights:
        return self._one_end(2 * self.elapsed > self.lengths, 1)

    @cached_property
    def _even_parts(self) -> Weights:
        """Weights that split totals evenly. A total ends at its time, so a new step draws on the next one."""
        return self._one_end(self.elapsed > 0, self.step / self._bridged[0])

    def _one_end(self, is_later: Array, weight: float) -> Weights:
        """Return weights that take just one of the two old steps around each step."""
        columns = np.where(is_later, self.ends[:, 1], self.ends[:, 0])[:, None]
        return Weights.of(self.axis.dim, columns, weight, [len(self.axis.ticks)])

    @cached_property
    def _bridged(self) -> Array:
        """The distinct lengths of the intervals that get new steps."""
        return np.unique(self.lengths[self.elapsed > 0])

    def _check_period(self, total: Feature) -> None:
        if not total.kind.ends_at_its_time:
            raise ConfigError(
                f"{_KEY} cannot split the total {total.name}, whose periods do not end at the times it has.",
                "Drop it under `subsetting`, or turn it into a rate with `rescale` and list that as `plain`.",
            )
        period = total.kind.period
        if other := [int(length) for length in (*self._bridged, self.lengths[:-1].min()) if length != period]:
            covered = times.duration_text(period) if period else "a time that is not known"
            raise ConfigError(
                f"{_KEY} cannot split the total {total.name}: each value is the amount in {covered}, but "
                f"some steps are {times.duration_text(other[0])} apart.",
                "Use steps that lie as far apart as its period is long, without a `max_gap`. Before thinning "
                "out steps, add its values up with a `window`.",
            )

    def _check_resets(self, total: Feature) -> None:
        resets, is_new = total.kind.resets, self.elapsed > 0
        if isinstance(resets, int):
            starts = self.axis.ticks[self.ends[is_new, 0]]
            crosses_one = bool((-starts % resets < self.lengths[is_new]).any())
        else:
            crosses_one = resets == "irregularly"
        if crosses_one:
            raise ConfigError(
                f"{_KEY} cannot draw a line across a reset of the running total {total.name}, which starts "
                f"again {resets_text(resets)}.",
                f"{_TAKE_DIFFERENCES} Do that before any `valid_times` or `concat`.",
            )


def _checked_step(plan: Plan, axis: TimeAxis, wanted: int | None) -> int:
    step = wanted or axis.step
    if axis.step % step or step % times.SECOND:
        coarser = "To thin steps out, give a `step` under `subsetting`. " if step > axis.step else ""
        raise ConfigError(
            f"interpolate.step is {times.duration_text(step)}, which does not divide the {axis.dim} step of "
            f"{plan.name}, {axis.step_text}.",
            f"{coarser}Use a whole number of seconds that does.",
        )
    return step


STEP = Step(_KEY, InterpolateKeys, _apply)
