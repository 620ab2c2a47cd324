"""`interpolate`: more steps, on straight lines between those that there are."""

from dataclasses import replace

import numpy as np

from .._core import limits, times
from .._core.arrays import spans_spelled_out
from .._core.errors import ConfigError
from .._plan.plan import Plan
from .._plan.weights import Weights
from .points import with_degrees
from .reshaping import floats_along, mapped_variable, with_new_dim, with_weights
from .selectors import Interpolation
from .splits import clip_splits
from .time_axis import TimeAxis, with_leads_as_durations


def interpolate(plan: Plan, wanted: Interpolation) -> Plan:
    """The steps that there are keep their bits. A gap stays, unless it is within `max_gap`."""
    axis = TimeAxis.of(plan, "interpolate")
    step, order = _checked_step(plan, axis, wanted), np.argsort(axis.ticks, kind="stable")
    lengths = np.append(np.diff(axis.ticks[order]), step)
    usual = int(lengths[:-1].min()) if plan.lead_dim else axis.step
    counts = np.where(lengths <= max(usual, wanted.max_gap or 0), np.maximum(-(-lengths // step), 1), 1)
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
    shares = elapsed / lengths[before]
    ends = order[np.column_stack([before, np.minimum(before + 1, len(order) - 1)])]
    weights = Weights.of(axis.dim, ends, np.column_stack([1 - shares, shares]), [len(order)])

    plan = with_leads_as_durations(plan)
    if any(axis.dim in plan.coords[name].dims for name in plan.grid.lat_lon or ()):
        plan = with_degrees(plan)
    labels = times.like(axis.ticks[order][before] + elapsed, plan.coords[axis.dim].values)
    along = {
        name: mapped_variable(floats, weights) for name, floats in floats_along(plan.coords, axis.dim).items()
    }
    # The statistics need no caveat: their period and their time step show that they are of other data.
    finer = with_weights(plan, weights, with_new_dim(plan.coords, [axis.dim], axis.dim, labels, along), None)
    return clip_splits(replace(finer, time_step=step), plan) if axis.dim == plan.time_dim else finer


def widest_gap_in_leads(plan: Plan) -> str | None:
    """Gaps in time get a warning on opening. Uneven lead times are usual, and get none."""
    lengths = np.diff(np.sort(TimeAxis.of(plan, "interpolate").ticks))
    return times.duration_text(lengths.max()) if plan.lead_dim and np.ptp(lengths) else None


def _checked_step(plan: Plan, axis: TimeAxis, wanted: Interpolation) -> int:
    step = wanted.step or axis.step
    if axis.step % step or step % times.SECOND:
        coarser = "To thin steps out, give a `step` under `subsetting`. " if step > axis.step else ""
        raise ConfigError(
            f"interpolate.step is {times.duration_text(step)}, which does not divide the {axis.dim} step of "
            f"{plan.name}, {axis.step_text}.",
            f"{coarser}Use a whole number of seconds that does.",
        )
    return step
