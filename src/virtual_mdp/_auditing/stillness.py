"""Rules for fields that are constant, where that is not the feature's habit.

Radiation is zero every night, and rain on dry days: the feature *rests* at that value. This is never told
by a name or a unit, only by what the feature's own fields show.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .series import (
    HOURS_PER_DAY,
    HOURS_PER_YEAR,
    Series,
    happens_daily,
    in_stretches,
    is_capped,
    stretch_ends,
)

# So few steps of one value may be a dry spell, or a night.
_FEWEST_STEPS_TO_TELL = 4
# How far a value may lie beyond the usual range, as a share of that, to be at its edge or near it.
_AT_THE_EDGE, _NEAR = 0.3, 1
_OFTEN_SHARE, _OFTEN_STRETCHES = 0.1, 3
# A change of this many times the usual one is a jump.
_JUMP = 10


class _UsualRange(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, lowest: Array, highest: Array) -> "_UsualRange":
        return cls(float(np.quantile(lowest, 0.1)), float(np.quantile(highest, 0.9)))

    def distance(self, value: float) -> float:
        """Give how far outside a value lies, as a share of the range. Within the range it is negative."""
        return max(self.low - value, value - self.high) / (self.high - self.low)

    def has_within(self, value: float) -> bool:
        """Tell whether a value is well inside the range, as zero is for wind. No feature rests there."""
        return self.distance(value) < -0.02


def is_oddly_constant(series: Series, is_judged: Array) -> Array:
    """Mark the fields that have one value everywhere, unless that is normal for the feature.

    `is_judged` leaves out the fields with other faults.
    """
    is_constant, is_varied = series.is_constant & is_judged, series.is_varied & is_judged
    if not is_constant.any():
        return np.asarray(is_constant)
    values, counts = np.unique(series.lowest[is_constant], return_counts=True)
    if not is_varied.any():
        # The hour of the day is the same at every point, but it does change.
        can_tell = series.is_static or len(series) >= _FEWEST_STEPS_TO_TELL
        return np.asarray(is_constant & (len(values) == 1 and can_tell))
    value = values[counts.argmax()]
    # Packing may give zero as a slightly different number in each field.
    tolerance = 1e-3 * np.median((series.highest - series.lowest)[is_varied])
    is_at_rest = is_constant & (np.abs(series.lowest - value) <= tolerance)
    return np.asarray(is_constant & ~_rests_by_nature(series, value, is_at_rest, is_varied))


def _rests_by_nature(series: Series, value: float, is_at_rest: Array, is_varied: Array) -> Array:
    """Mark those of the fields at rest that are normal."""
    usual = _UsualRange.of(series.lowest[is_varied], series.highest[is_varied])
    if usual.has_within(value):
        return np.zeros(len(series), bool)
    is_twilight = _nearly_rests(series, value, is_varied)
    is_often = is_at_rest.mean() >= _OFTEN_SHARE and len(stretch_ends(is_at_rest)[0]) >= _OFTEN_STRETCHES
    is_a_night_or_two = np.ptp(series.hours) <= 2 * HOURS_PER_DAY and is_at_rest.mean() >= 2 * _OFTEN_SHARE
    is_like_rain = series.is_patchy and not is_capped(np.maximum(series.highest, -series.lowest)[is_varied])
    may_rest_at_any_time = (
        is_twilight.sum() >= max(2, 0.1 * is_at_rest.sum())
        or _is_patchy_around(series, value, is_varied)
        or (usual.distance(value) <= _AT_THE_EDGE and (is_like_rain or is_often))
        or (usual.distance(value) <= _NEAR and is_a_night_or_two)
    )
    if not may_rest_at_any_time:
        # In a small area, all of the day's radiation is far from the night's.
        return np.asarray(is_at_rest & happens_daily(is_at_rest, series.hour_of_day))
    is_out_of_turn = _is_daytime(series, is_at_rest, is_twilight) | _is_implausible(series, is_at_rest)
    return np.asarray(is_at_rest & ~is_out_of_turn)


def _nearly_rests(series: Series, value: float, is_varied: Array) -> Array:
    """Mark the fields that are close to `value` all over, as at dawn or under a nearly clear sky."""
    distances = np.hypot(series.means - value, series.deviations)
    return np.asarray(is_varied & (distances <= 0.05 * np.quantile(distances[is_varied], 0.9)))


def _is_patchy_around(series: Series, value: float, is_varied: Array) -> bool:
    """Tell whether most fields are `value` at most points, as the logarithm of rain is at its floor."""
    reaches_it = (series.lowest == value) | (series.highest == value)
    is_uneven = series.deviations >= np.abs(series.means - value)
    return bool((reaches_it & is_uneven)[is_varied].mean() >= 0.5)


def _is_daytime(series: Series, is_at_rest: Array, is_twilight: Array) -> Array:
    """For a feature that rests every night, mark the hours of the day at which it seldom does."""
    days = np.bincount(series.hour_of_day)
    shares = np.bincount(series.hour_of_day, is_at_rest) / days
    if series.is_patchy or days.min() < 3 or shares.max() < 0.9:
        return np.zeros(len(series), bool)
    has_twilight = np.bincount(series.hour_of_day, is_twilight) > 0
    return np.asarray(((shares <= 1 / 3) & ~has_twilight)[series.hour_of_day])


def _is_implausible(series: Series, is_at_rest: Array) -> Array:
    """Mark rests that last a year, as no dry season does, or begin and end with a jump, as no thaw does."""
    firsts, lasts = stretch_ends(is_at_rest)
    is_odd = series.hours[lasts] - series.hours[firsts] >= HOURS_PER_YEAR - 2 * HOURS_PER_DAY
    sizes = series.change_sizes
    usual_sizes = sizes[series.is_varied & np.roll(series.is_varied, 1) & (sizes > 0)]
    if len(usual_sizes) >= 10:
        is_jump = np.append(sizes > _JUMP * np.quantile(usual_sizes, 0.9), False)
        is_odd |= is_jump[firsts] & is_jump[lasts + 1]
    return in_stretches(len(series), firsts[is_odd], lasts[is_odd])


def may_rest_at_a_lead_time(value: float, is_first: bool, all_series: Sequence[Series]) -> bool:
    """Tell whether it is normal that a forecast is `value` everywhere at one lead time of all runs.

    Totals are zero at the start, and radiation at the lead times that fall at night.
    """
    lowest = np.concatenate([series.lowest[series.is_varied] for series in all_series])
    highest = np.concatenate([series.highest[series.is_varied] for series in all_series])
    if not len(lowest):
        # The lead time itself, or the hour of the day, differs from one to the next.
        return len({series.lowest[0] for series in all_series}) > 1
    usual = _UsualRange.of(lowest, highest)
    return usual.distance(value) <= _NEAR and (is_first or not usual.has_within(value))
