"""For `derived_features`: sums, means, extremes, differences and lags over a window in time."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ..._core import limits, times
from ..._core.arrays import Array, compact
from ..._core.errors import ConfigError
from ..._operations.asking import refuse_distorted, refuse_undecided
from ..._operations.reshaping import blend_of_means, full_turn_of
from ..._operations.time_axis import TimeAxis, ticks_of
from ..._plan.features import Category, Feature
from ..._plan.kinds.blends import Blend, SmallestTurn, WithoutReset
from ..._plan.kinds.kind import AMOUNTS, NO_PARTNER, Kind
from ..._plan.kinds.periods import resets_text
from ..._plan.plan import Plan
from ..._plan.runs.cutting import Cutter, Repeater
from ..._plan.runs.weighted_run import weighted_feature
from ..._plan.runs.weights import Reduction, Weights

WindowOp: TypeAlias = Literal["sum", "mean", "min", "max", "difference", "lag"]


_MEANINGLESS = {
    "direction": ("sum", "min", "max"),
    "code": ("sum", "difference"),
    "running_total": ("sum",),
}


@dataclass(frozen=True)
class Window:
    """An operation on the steps within a length of time before each step. The lengths are in ticks."""

    op: WindowOp
    over: int
    resets: int | None  # the period after which totals start again


class _Terms(NamedTuple):
    """The steps that each window takes, and their weights. Both broadcast to the shape (step, term)."""

    op: WindowOp
    positions: Array  # -1 for a step that is not there
    weights: Array


def windowed(plan: Plan, source: Feature, category: Category, window: Window, key: str) -> Feature:
    """Return the window of `source` at all the Plan's steps. At `incomplete` ones, values mean nothing."""
    axis = TimeAxis.of(plan, f"{key}.window")
    if axis.dim not in source.dims:
        raise ConfigError(
            f"{key}.inputs names {source.name}, which does not vary along {axis.dim}.",
            "A window needs a feature that does.",
        )
    window, blend = _method_for(source, window, axis.step, f"{key}.window")
    _check_lengths(plan, axis, window, key)
    source = replace(source, kind=_kind_of_result(source.kind, window))
    for dim in (dim for dim in category.dims if dim not in source.dims):
        source = Repeater(dim, plan.time_dim).feature(source, range(plan.size(dim)))
    # Totals start again by the clock, so runs that begin at other hours have their own weights.
    phases, phase_of_run = np.zeros(1, int), np.zeros(1, int)
    if window.resets and plan.lead_dim and source.along:
        starts = ticks_of(plan, source.along, f"{key}.window.resets")
        phases, phase_of_run = np.unique(starts % window.resets, return_inverse=True)
    by_phase = [
        _of_terms(axis, source, category, _terms(axis, window, int(phase), key), blend) for phase in phases
    ]
    if len(by_phase) == 1:
        return by_phase[0]
    dim, count = str(source.along), source.length
    choice = Weights.of(dim, (phase_of_run * count + np.arange(count))[:, None], 1, [count] * len(phases))
    incomplete = frozenset[int]().union(*(feature.incomplete for feature in by_phase))
    return replace(weighted_feature(Cutter(dim), choice, by_phase, category.dtype), incomplete=incomplete)


def _check_lengths(plan: Plan, axis: TimeAxis, window: Window, key: str) -> None:
    for name, length in (("over", window.over), ("resets", window.resets)):
        if length and length % axis.step:
            raise ConfigError(
                f"{key}.window.{name} is {times.duration_text(length)}, but {plan.name} has a {axis.dim} "
                f"step of {axis.step_text}.",
                f"Use a multiple of {axis.step_text}, such as {times.duration_text(2 * axis.step)}.",
            )
    if window.over > (span := int(np.ptp(axis.ticks)) + axis.step):
        raise ConfigError(
            f"{key}.window.over is {times.duration_text(window.over)}, but the {axis.dim} steps of "
            f"{plan.name} cover only {times.duration_text(span)}.",
            "Use a shorter window.",
        )
    reach = {"lag": window.over, "difference": window.resets or window.over}.get(window.op, axis.step)
    if len(axis.ticks) * (window.over // reach) > limits.WINDOW_TERMS:
        raise ConfigError(
            f"{key}.window takes {window.over // reach:,} steps at each of {len(axis.ticks):,}, which is "
            f"above the limit of {limits.WINDOW_TERMS:,} in all.",
            "Take a shorter window, thin that out with `subsetting`, and put a second window on top.",
        )


def _of_terms(
    axis: TimeAxis, source: Feature, category: Category, terms: _Terms, blend: Blend | None
) -> Feature:
    """Make the feature. A window is incomplete if it needs a step that is missing or itself incomplete."""
    op, positions, weights = terms
    is_sound = np.append(~np.isin(axis.ticks, list(source.incomplete)), False)
    is_complete = (is_sound[positions] | (weights == 0)).all(1)
    positions[~is_complete] = np.flatnonzero(~is_complete)[:, None]
    cutter = Cutter(axis.dim)
    if op == "lag" and np.can_cast(source.dtype, category.dtype):
        feature = replace(cutter.feature(source, compact(positions[:, 0])), dtype=category.dtype)
    else:
        reduction: Reduction = op if op == "min" or op == "max" else "sum"
        matrix = Weights.of(axis.dim, positions, weights, [len(axis.ticks)], reduction).blended(blend)
        feature = weighted_feature(cutter, matrix, [source], category.dtype)
    return replace(feature, incomplete=frozenset(axis.ticks[~is_complete].tolist()))


def _terms(axis: TimeAxis, window: Window, phase: int, key: str) -> _Terms:
    """Find the terms of each window. `phase` is the time of day of lead time zero, for the resets."""
    ends, over = axis.ticks[:, None], window.over
    if window.op == "lag":
        return _Terms(window.op, axis.positions(ends - over), np.ones(1))
    if window.op != "difference":
        return _all_steps_within(axis, window, key)
    if window.resets is None:
        return _Terms(window.op, axis.positions(ends - [over, 0]), np.array([-1, 1]))
    # Each reset within the window adds the total that it closes. One at its start leaves nothing to subtract.
    starts, period = ends - over, window.resets
    since_reset = (starts + phase) % period
    resets = starts - since_reset + period * np.arange(1, over // period + 2)
    weights = np.hstack([np.where(since_reset, -1, 0), resets < ends, np.ones_like(ends)])
    return _Terms(window.op, axis.positions(np.hstack([starts, resets, ends])), weights)


def _all_steps_within(axis: TimeAxis, window: Window, key: str) -> _Terms:
    """Find the terms for a sum, mean, min or max. A window that holds a gap in time is incomplete."""
    order = np.argsort(axis.ticks, kind="stable")
    rising, lasts = axis.ticks[order], np.argsort(order)
    firsts = np.searchsorted(rising, axis.ticks - window.over, "right")
    counts = lasts - firsts + 1
    gaps_before = np.cumsum(np.diff(rising, prepend=rising[0]) > axis.step)
    starts_in_time = rising[firsts] <= axis.ticks - window.over + axis.step
    is_complete = starts_in_time & (gaps_before[firsts] == gaps_before[lasts])
    if window.op == "sum" and (uneven := is_complete & (counts != window.over // axis.step)).any():
        raise ConfigError(
            f"{key}.window cannot take a sum over uneven steps: one window holds {counts[uneven][0]} of "
            f"them, where steps of {axis.step_text} give {window.over // axis.step}.",
            "Select even steps in a view, and use that as the base.",
        )
    terms = np.arange(counts.max())
    positions = order[np.minimum(firsts[:, None] + terms, lasts[:, None])]
    weights = (terms < counts[:, None]) / (counts[:, None] if window.op == "mean" else 1)
    return _Terms(window.op, np.where(is_complete[:, None], positions, -1), weights)


def _method_for(source: Feature, window: Window, step: int, key: str) -> tuple[Window, Blend | None]:
    """Decide how to take the window of this kind of feature, on an axis with that `step`.

    The window that it returns has the resets that the source knows of.
    """
    kind = source.kind
    if window.op != "lag":
        refuse_undecided([source], "angle", key)
    if window.op in _MEANINGLESS.get(str(kind.name), ()):
        raise ConfigError(
            f"{key}.op is {window.op}, which has no meaning for {source.name}, a {kind.text}.",
            "Choose another op. To treat its values as numbers even so, list it under `kinds.plain`.",
        )
    if window.op in ("sum", "difference") and kind.name in AMOUNTS:
        refuse_distorted(source, key, "an amount")
    blend = blend_of_means(source) if window.op == "mean" else None
    if window.op == "sum" and kind.name in AMOUNTS and kind.period not in (None, step):
        _refuse_other_period(source, step, key)
    if window.op == "difference" and kind.name == "direction":
        blend = SmallestTurn(full_turn_of(source))
    if window.op == "difference" and kind.name in ("running_total", "amount") and window.resets is None:
        return _across_resets(source, window, key)
    return window, blend


def _refuse_other_period(source: Feature, step: int, key: str) -> None:
    refuse_undecided([source], "amount", key)
    raise ConfigError(
        f"{key} cannot add up {source.name}: each value is the amount in "
        f"{times.duration_text(source.kind.period or 0)}, but the step is {times.duration_text(step)}.",
        "Take the window where the steps are as far apart as that, and select other steps after it.",
    )


def _across_resets(source: Feature, window: Window, key: str) -> tuple[Window, Blend | None]:
    """Decide how to take differences of a running total, which may start again from zero.

    Known resets go into the window. If none is known, reading checks that there is none.
    """
    resets = source.kind.resets
    if resets == "never":
        return window, None
    if resets is None:
        remedy = f"Say when it does, with `resets` under {key}."
        return window, WithoutReset(source.name, remedy)
    refuse_undecided([source], "amount", key)
    if isinstance(resets, int):
        return replace(window, resets=resets), None
    raise ConfigError(
        f"{key} cannot take the running total {source.name} apart, which starts again {resets_text(resets)}.",
        "Take the difference before those are strung together: in the config that has `valid_times`, or "
        "in a view of each entry.",
    )


def _kind_of_result(kind: Kind, window: Window) -> Kind:
    """Return the kind of a window's result. The difference of a running total is a total, for example."""
    kind = replace(kind.with_partner(NO_PARTNER if window.op in ("min", "max") else None), formula=None)
    if kind.name == "direction" and window.op == "difference":
        return Kind("plain")
    if kind.name not in AMOUNTS:
        # The clue keeps `units` from shifting a difference of temperatures as it would a temperature.
        return (
            replace(kind, clue=f"{kind.clue} {window.op}".strip())
            if window.op in ("sum", "difference")
            else kind
        )
    if window.op == "lag":
        return replace(kind, resets=kind.resets if kind.resets in (None, "never") else "irregularly")
    is_total = (
        kind.name == "total" if window.op == "sum" else window.op == "difference" and kind.name != "total"
    )
    period = window.over if window.op in ("sum", "difference") else kind.period
    return replace(kind, name="total" if is_total else "amount", period=period, resets=None)
