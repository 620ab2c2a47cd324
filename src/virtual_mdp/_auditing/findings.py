"""Running the rules on a feature's moments, and turning the steps that they mark into findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from .._core import times
from .._core.arrays import Array, stretches
from .._plan.features import Category, Feature
from .._plan.plan import Plan
from .._plan.transforms.arithmetic import Fill, OutsideDomainError, TransformStep
from .._statistics import moments
from . import extremes, repeats, stillness
from .audited_values import Audited
from .precipitation import with_dry_fields_at_zero
from .series import Series

Kind: TypeAlias = Literal["nan", "infinite", "sentinel", "spike", "constant", "repeated"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Finding(NamedTuple):
    kind: Kind
    steps: range  # A static feature has the one step 0.
    detail: str


class Measured(NamedTuple):
    """The moments of a feature at some rising time steps, shaped (step, other leading dimensions..., 5)."""

    steps: Array
    values: Array
    changes: Array  # of each field less the one before
    has_change: Array  # by step; where it is False, `changes` means nothing


@dataclass(frozen=True, eq=False)
class FeatureReport:
    category: str
    feature: Feature  # as it was measured
    later_steps: tuple[TransformStep, ...]  # what a transform then does to it
    findings: list[Finding]
    masked_points: int  # that are NaN throughout
    steps: Array  # that were looked at
    #: For each of those steps, over all lead times and members.
    lowest: Array
    means: Array
    highest: Array

    @property
    def is_bad(self) -> Array:
        """Whether each of the feature's time steps has a finding."""
        is_bad = np.zeros(self.feature.length, bool)
        for finding in self.findings:
            is_bad[finding.steps.start : finding.steps.stop] = True
        return is_bad

    @property
    def is_sound(self) -> Array:
        """Whether each of `steps` is free of findings."""
        return np.asarray(~self.is_bad[self.steps])

    @property
    def is_mostly_bad(self) -> bool:
        return bool(self.is_bad.mean() > 0.5)

    @property
    def is_filled(self) -> bool:
        return _has_a_fill(self.later_steps)

    def transformed_peaks(self, rows: Array | slice) -> Array:
        """Return the largest size of a value at some `steps`, once transformed. Infinite if that fails."""
        extremes = np.array([self.lowest[rows], self.highest[rows]])
        try:
            with np.errstate(all="ignore"):
                for step in (step for step in self.later_steps if not isinstance(step, Fill)):
                    step.apply(extremes)
        except OutsideDomainError:
            extremes[:] = np.inf
        return np.asarray(np.abs(extremes).max(0))


def _has_a_fill(steps: tuple[TransformStep, ...]) -> bool:
    return any(isinstance(step, Fill) for step in steps)


class _Verdict(NamedTuple):
    """What the rules make of one series."""

    series: Series
    marks: dict[Kind, Array]
    masked_points: int
    twins: Array  # the row that each repeats; -1 for none, or for the lead time before


def has_points(plan: Plan, category: Category) -> bool:
    """Tell whether its last dimension is one of points. Otherwise each of its fields is a single value."""
    return bool(category.dims) and category.dims[-1] not in (plan.time_dim, plan.lead_dim)


def report_on(plan: Plan, category: Category, audited: Audited, measured: Measured) -> FeatureReport:
    feature, is_filled = audited.feature, _has_a_fill(audited.later_steps)
    steps, points = measured.steps, plan.size(category.dims[-1]) if has_points(plan, category) else 1
    values = measured.values.reshape(len(steps), -1, 5)
    changes = np.where(measured.has_change[:, None, None], measured.changes.reshape(values.shape), 0)
    hours, judged = _hours_of(plan, feature)[steps], with_dry_fields_at_zero(feature, values)
    with np.errstate(all="ignore"):
        verdicts = [
            _judge(
                Series(judged[:, number], changes[:, number], hours, points, feature.along is None),
                is_state=category.name == "state",
            )
            for number in range(values.shape[1])
        ]
        if plan.lead_dim in category.dims:
            axis = 1 + _series_dims(plan, category).index(str(plan.lead_dim))
            _revise_by_lead_times(verdicts, judged.reshape(measured.values.shape), axis)
    if is_filled:
        verdicts = [_without_what_a_fill_mends(verdict) for verdict in verdicts]
    # The other rules know the habits of weather, and not those of its logarithm.
    kinds = ("nan", "infinite") if feature.transform else KINDS
    findings = [finding for kind in kinds for finding in _findings_of(kind, verdicts, steps, plan, category)]
    return FeatureReport(
        category.name,
        feature,
        audited.later_steps,
        sorted(findings, key=lambda finding: finding.steps.start),
        0 if is_filled else max(verdict.masked_points for verdict in verdicts),
        steps,
        *(moments.reduce(values, reduction, (1,)) for reduction in ("min", "mean", "max")),
    )


def _hours_of(plan: Plan, feature: Feature) -> Array:
    if feature.along is None or not plan.axis(feature.along).is_temporal:
        return np.zeros(feature.length)
    return np.asarray(np.round(plan.axis(feature.along).numbers / (3600 * times.SECOND), 3))


def _judge(series: Series, is_state: bool) -> _Verdict:
    masked_points = extremes.masked_points(series)
    marks: dict[Kind, Array] = {
        "nan": series.counts != series.points - masked_points,
        "infinite": np.isinf(series.lowest) | np.isinf(series.highest),
        "sentinel": extremes.has_sentinel(series),
    }
    marks["spike"] = extremes.has_spike(series, ~marks["sentinel"])
    is_judged = ~(marks["sentinel"] | marks["spike"])
    marks["constant"] = stillness.is_oddly_constant(series, is_judged)
    twins = repeats.earlier_twins(series, is_judged, is_state)
    return _Verdict(series, {**marks, "repeated": twins >= 0}, masked_points, twins)


def _without_what_a_fill_mends(verdict: _Verdict) -> _Verdict:
    """Leave only the NaN that a fill would hide: whole fields, and those that depart from a fixed mask."""
    series, marks = verdict.series, dict(verdict.marks)
    if not verdict.masked_points:
        marks["nan"] = series.counts == 0
    if series.is_static:
        # A mask of 1 and NaN is constant only until it is filled.
        marks["constant"] = marks["constant"] & (series.counts == series.points)
    return verdict._replace(marks=marks)


def _revise_by_lead_times(verdicts: list[_Verdict], values: Array, axis: int) -> None:
    """Change a forecast's marks by what its lead times, along `axis` of the moments, show together."""
    all_series = [verdict.series for verdict in verdicts]
    is_stuck = repeats.repeats_the_lead_time_before(values, axis).reshape(len(values), -1)
    leads = np.indices(values.shape[1:-1])[axis - 1].ravel()
    for number, verdict in enumerate(verdicts):
        marks, value, is_first = verdict.marks, verdict.series.lowest[0], not leads[number]
        if marks["constant"].all() and stillness.may_rest_at_a_lead_time(value, is_first, all_series):
            marks["constant"] = ~marks["constant"]
        marks["repeated"] = marks["repeated"] | is_stuck[:, number]


def _findings_of(
    kind: Kind, verdicts: list[_Verdict], steps: Array, plan: Plan, category: Category
) -> Iterator[Finding]:
    """Yield a finding for each stretch of `steps` that some verdict marks with `kind`."""
    marks = np.stack([verdict.marks[kind] for verdict in verdicts], 1)
    marked_rows = np.flatnonzero(marks.any(1))
    for stretch in stretches(steps[marked_rows]):
        rows = np.searchsorted(steps, stretch)
        number = int(marks[rows[0]].argmax())
        verdict = verdicts[number]
        if kind == "repeated" and verdict.twins[rows[0]] < 0:
            detail = "equals the field of the lead time before"
        elif kind == "repeated":
            twin = int(steps[verdict.twins[rows[0]]])
            detail = f"equals the field of {plan.axis(str(plan.time_dim)).text(twin)}"
        else:
            detail = _values_text(kind, verdict, rows[marks[rows, number]])
        if not marks[rows].all():
            detail += f", first at {_series_text(plan, category, number)}"
        yield Finding(kind, range(int(stretch[0]), int(stretch[-1]) + 1), detail)


def _values_text(kind: Kind, verdict: _Verdict, rows: Array) -> str:
    series = verdict.series
    if kind == "nan":
        counts = series.points - series.counts[rows].astype(int)
        if counts.max() < verdict.masked_points:
            return f"at only {counts.max():,} points, where the other fields have {verdict.masked_points:,}"
        return f"at {'up to ' if np.ptp(counts) else ''}{counts.max():,} of {series.points:,} points"
    lowest, highest = series.lowest[rows].min(), series.highest[rows].max()
    return f"{lowest:.6g} everywhere" if lowest == highest else f"values from {lowest:.6g} to {highest:.6g}"


def _series_dims(plan: Plan, category: Category) -> list[str]:
    leading = category.dims[:-1] if has_points(plan, category) else category.dims
    return [dim for dim in leading if dim != plan.time_dim]


def _series_text(plan: Plan, category: Category, number: int) -> str:
    dims = _series_dims(plan, category)
    positions = np.unravel_index(number, [plan.size(dim) for dim in dims])
    return ", ".join(
        f"{dim} {plan.axis(dim).text(int(position))}" for dim, position in zip(dims, positions, strict=True)
    )
