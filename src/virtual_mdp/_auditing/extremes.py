"""Rules for values that no weather gives: NaN, sentinels and spikes. Each marks the steps that have them."""

import numpy as np

from .._core.arrays import Array
from .._statistics.moments import COUNT, M2
from .series import Series, happens_daily, is_capped

#: What archives write in the place of a missing value. Those of NetCDF and CMIP count by their size.
_SENTINELS = (
    *(-99, -99.9, -99.99, -999, -999.9, -9999, -9999.9, -99999, -999999, -9999999),
    *(999, 999.9, 9999, 9999.9, 99999, 999999),
    *(-32768, -32767, 32767, 65535, -2147483647, 2147483647),
)
_HUGE = 0.99e20
_HIGHEST_CODE = 20
_HIGHEST_ISLAND = 9000
# A spike lies this many times the range of all lesser fields beyond it. Rain has no upper bound to speak of.
_SPIKE_FACTOR, _SPIKE_FACTOR_OF_RAIN = 2, 1000


def masked_points(series: Series) -> int:
    """Count the points that are NaN throughout, as those on land are for the sea's temperature."""
    counts = series.counts[series.counts > 0]
    if series.is_static or not len(counts):
        return 0
    # A few fields may have lost their mask.
    usual = np.quantile(counts, 0.9, method="lower")
    is_usual = series.counts == usual
    if 2 * is_usual.sum() < len(counts):
        return 0
    # A difference is NaN wherever either field is, so it counts fewer points if the NaN have moved.
    changed = series.changes[1:, COUNT][is_usual[1:] & is_usual[:-1] & series.is_finite[1:]]
    has_moved = (changed > 0) & (changed < usual)
    return 0 if has_moved.any() else int(series.points - usual)


def has_sentinel(series: Series) -> Array:
    is_low = _is_sentinel(series.lowest, series)
    return np.asarray(is_low | _is_sentinel(series.highest, series))


def _is_sentinel(extremes: Array, series: Series) -> Array:
    """Mark the minima or maxima that stand for a missing value.

    A pressure may well be 99999 Pa, so a number counts only if the other fields stay away from it.
    """
    is_huge = series.is_finite & (np.abs(extremes) >= _HUGE)
    is_listed = np.isin(extremes.astype(np.float32), np.array(_SENTINELS, np.float32))
    others = extremes[series.is_finite & ~is_listed & ~is_huge]
    if len(others) and is_listed.any():
        lowest, low, high, highest = np.quantile(others, [0, 0.25, 0.75, 1])
        # Spikes must not widen this, so it is bounded both by the quartiles and by the ends.
        least = max(low - 3 * (high - low), lowest - 0.1 * (highest - lowest))
        most = min(high + 3 * (high - low), highest + 0.1 * (highest - lowest))
        by_chance = 2 + 2 * np.unique(others, return_counts=True)[1].max()
        for value in np.unique(extremes[is_listed]):
            is_value = extremes == value
            if least <= value <= most and is_value.sum() <= by_chance:
                is_listed &= ~is_value
    # Numbers of molecules are huge in all fields, and never twice the same.
    if is_huge.sum() > 2 and len(np.unique(extremes[is_huge])) > max(3, is_huge.sum() / 2):
        return is_listed
    return np.asarray(is_listed | is_huge)


def has_spike(series: Series, is_judged: Array) -> Array:
    """Mark the fields whose minimum or maximum lies far beyond those of the others.

    `is_judged` leaves out the fields with other faults, which must not widen the usual range.
    """
    is_judged = is_judged & series.is_varied
    is_spike = np.zeros(len(series), bool)
    if series.is_static:
        return np.asarray(is_judged & _has_one_outlier(series))
    if is_judged.sum() > 1:
        lowest, highest = series.lowest[is_judged], series.highest[is_judged]
        hours = series.hour_of_day[is_judged]
        for tops, bottoms in ((highest, lowest), (-lowest, -highest)):
            factor = (
                _SPIKE_FACTOR_OF_RAIN if series.is_patchy and _is_unbounded(tops, bottoms) else _SPIKE_FACTOR
            )
            is_spike[is_judged] |= _is_far_above(tops, bottoms, hours, factor)
        # Codes, as for the type of precipitation, are far apart without meaning anything by it.
        is_of_codes = (lowest % 1 == 0) & (highest % 1 == 0) & (lowest >= 0) & (highest < _HIGHEST_CODE)
        if is_of_codes.mean() >= 0.9:
            is_spike[is_judged] &= ~is_of_codes
    return is_spike


def _is_unbounded(highest: Array, lowest: Array) -> bool:
    """Tell whether a patchy feature has no bound above, as rain has none. Cloud cover has one."""
    return bool(np.median(highest) > -np.median(lowest) and not is_capped(highest))


def _is_far_above(highest: Array, lowest: Array, hours: Array, factor: float) -> Array:
    """Mark the maxima that lie beyond a wide leap, since real extremes thin out by degrees.

    It is the first such leap in the sorted maxima, from the median upwards.
    """
    rising = np.sort(highest)[(len(highest) - 1) // 2 :]
    bottom = np.sort(lowest)[len(lowest) // 4]
    for leap in np.flatnonzero(np.diff(rising) > factor * (rising[:-1] - bottom)):
        is_above = highest > rising[leap]
        # In a small area, the sun at noon is far above all of the morning's field.
        if not happens_daily(is_above, hours).any():
            return np.asarray(is_above)
    return np.zeros(len(highest), bool)


def _has_one_outlier(series: Series) -> Array:
    """Tell whether one point makes nearly all of a field's variance.

    This is the rule for a static field, which has no others to be compared with.
    """
    counts, means = series.counts, series.means
    farthest = np.maximum(series.highest - means, means - series.lowest)
    nearest = np.minimum(series.highest - means, means - series.lowest)
    # Around a small island or lake, nearly all the other points are at the nearer extreme.
    is_island = (nearest * counts <= 1.3 * farthest) & (farthest <= _HIGHEST_ISLAND)
    is_lone = farthest**2 * counts >= 0.95 * series.moments[:, M2] * (counts - 1)
    return np.asarray((counts >= 10) & is_lone & ~is_island)
