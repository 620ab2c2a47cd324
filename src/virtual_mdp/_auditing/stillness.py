"""Rules for fields that are constant or repeated, where that is not the feature's habit.

Radiation is zero every night, rain on dry days, and a sea temperature changes only once a day. None of that
is told by a name or a unit: a habit is what the feature's own fields show.
"""

import numpy as np
import pandas as pd

from .._core.arrays import Array
from .._statistics.moments import COUNT, M2, MAX, MIN
from .series import HOURS_PER_DAY, Series, count_stretches, happens_daily, stretch_ends

_HOURS_PER_YEAR = 365.25 * HOURS_PER_DAY
# So few steps of one value may be a dry spell, or a night.
_FEWEST_STEPS_TO_TELL = 4


def is_oddly_constant(series: Series, is_judged: Array) -> Array:
    """`is_judged` leaves out the fields with other faults."""
    is_constant, is_varied = series.is_constant & is_judged, series.is_varied & is_judged
    if not is_constant.any():
        return np.asarray(is_constant)
    values, counts = np.unique(series.lowest[is_constant], return_counts=True)
    if not is_varied.any():
        # The hour of the day is the same at every point, but it does change.
        can_tell = series.is_static or len(series) >= _FEWEST_STEPS_TO_TELL
        return np.asarray(is_constant & (len(values) == 1 and can_tell))
    usual_value = values[counts.argmax()]
    is_at_rest = is_constant & (series.lowest == usual_value)
    if not _comes_to_rest(series, usual_value, is_at_rest, is_varied):
        return np.asarray(is_constant)
    # Packing may give zero as a slightly different number in each field.
    tolerance = 1e-3 * np.median((series.highest - series.lowest)[is_varied])
    is_at_rest = is_constant & (np.abs(series.lowest - usual_value) <= tolerance)
    is_out_of_turn = _is_daytime(series, usual_value, is_at_rest, is_varied) | _lasts_a_year(
        series, is_at_rest
    )
    return np.asarray(is_constant & (~is_at_rest | is_out_of_turn))


def _comes_to_rest(series: Series, value: float, is_at_rest: Array, is_varied: Array) -> bool:
    """Tell whether being `value` everywhere is a state that the feature has by nature."""
    low, high = np.quantile(series.lowest[is_varied], 0.1), np.quantile(series.highest[is_varied], 0.9)
    slack = 0.02 * (high - low)
    if low + slack < value < high - slack:
        return False  # Wind is on both sides of zero, so it never rests there.
    is_near = low - (high - low) <= value <= high + (high - low)
    if series.is_patchy and min(abs(value - low), abs(value - high)) <= 5 * slack:
        return True
    if _nearly_rests(series, value, is_varied).sum() >= max(2, 0.1 * is_at_rest.sum()):
        return True
    stretches, share = count_stretches(is_at_rest), is_at_rest.mean()
    if not is_near:
        return bool(share >= 0.2 and stretches >= 3)
    is_brief = np.ptp(series.hours) <= 2 * HOURS_PER_DAY
    return bool((share >= 0.1 and stretches >= 3) or (share >= 0.2 and (stretches >= 2 or is_brief)))


def _nearly_rests(series: Series, value: float, is_varied: Array) -> Array:
    """Mark the fields that are close to `value` all over, as at dawn or under a nearly clear sky."""
    distances = np.hypot(series.means - value, series.deviations)
    return np.asarray(is_varied & (distances <= 0.05 * np.quantile(distances[is_varied], 0.9)))


def _is_daytime(series: Series, value: float, is_at_rest: Array, is_varied: Array) -> Array:
    """For a feature that rests every night, mark the hours of the day at which it does not."""
    hour_of_step = series.hour_of_day
    days = np.bincount(hour_of_step)
    shares = np.bincount(hour_of_step, is_at_rest) / days
    if series.is_patchy or days.min() < 3 or shares.max() < 0.9:
        return np.zeros(len(series), bool)
    has_twilight = np.bincount(hour_of_step, _nearly_rests(series, value, is_varied)) > 0
    return np.asarray(((shares <= 1 / 3) & ~has_twilight)[hour_of_step])


def _lasts_a_year(series: Series, is_at_rest: Array) -> Array:
    """No polar night or dry season is that long."""
    firsts, lasts = stretch_ends(is_at_rest)
    is_long = series.hours[lasts] - series.hours[firsts] >= _HOURS_PER_YEAR - 2 * HOURS_PER_DAY
    return _in_stretches(len(series), firsts[is_long], lasts[is_long])


def _in_stretches(length: int, firsts: Array, lasts: Array) -> Array:
    edges = np.zeros(length + 1, int)
    edges[firsts], edges[lasts + 1] = 1, -1
    return np.cumsum(edges[:-1]) > 0


def earlier_twins(series: Series, is_judged: Array, is_state: bool) -> Array:
    """Give for each oddly repeated field the step that it repeats, and -1 for all others."""
    is_judged = is_judged & series.is_varied
    steps, changes = np.arange(len(series)), series.changes
    is_unchanged = is_judged & (changes[:, COUNT] > 0) & (changes[:, MIN] == 0) & (changes[:, MAX] == 0)
    # No difference spans a gap, so there the moments have to tell.
    is_alike = (series.moments == np.roll(series.moments, 1, 0)).all(1) & (steps > 0)
    is_unchanged |= is_judged & (changes[:, COUNT] == 0) & is_alike
    twins = _first_with_the_same_moments(series, is_judged & ~is_unchanged)
    if not is_state:
        # The sun's height and a climatology return each year.
        lags = (series.hours - series.hours[twins]) / _HOURS_PER_YEAR
        twins[(lags > 0.5) & (np.abs(lags - np.rint(lags)) < 0.01)] = -1
    # A forcing may also go through the same fields every day.
    if (twins >= 0).sum() >= 0.5 * (is_judged & ~is_unchanged).sum() and not is_state:
        twins[:] = -1
    twins = np.where(_is_stuck(series, is_unchanged, is_judged), steps - 1, twins)
    if (twins >= 0).any() and series.is_constant.mean() >= 0.2:
        # The sun is as high in the afternoon as it was in the morning.
        twins[happens_daily(twins >= 0, series.hour_of_day)] = -1
    return twins


def _is_stuck(series: Series, is_unchanged: Array, is_judged: Array) -> Array:
    """Mark the fields that equal the one before, unless the feature often stands still."""
    is_compared = is_unchanged | (is_judged & (series.changes[:, COUNT] > 0))
    if not is_unchanged.any() or (is_unchanged == is_compared).all():
        return np.zeros(len(series), bool)
    changes = series.changes[is_compared & ~is_unchanged]
    # A running total of rain stands still whenever it is dry, and mostly does so at some point.
    if ((changes[:, MIN] == 0) | (changes[:, MAX] == 0)).mean() >= 0.5:
        return np.zeros(len(series), bool)
    firsts, lasts = stretch_ends(is_unchanged)
    share = is_unchanged.sum() / is_compared.sum()
    is_habit = (share >= 0.5 and len(firsts) >= 2) or (
        len(firsts) >= 4 and (share >= 0.2 or series.is_patchy)
    )
    if not is_habit:
        return is_unchanged
    lengths = lasts - firsts + 1
    usual_length = np.median(lengths)
    # What is renewed at a fixed pace is stuck once it misses two turns.
    is_long = (lengths > 3 * usual_length + 1) & ((lengths == usual_length).mean() >= 0.6)
    return _in_stretches(len(series), firsts[is_long], lasts[is_long])


def _first_with_the_same_moments(series: Series, is_judged: Array) -> Array:
    """Fields that agree in all five moments are the same, unless they are so plain that chance does it."""
    totals, spans = series.means * series.counts, series.highest - series.lowest
    is_of_classes = (spans <= 255) & (series.highest % 1 == 0) & (np.abs(totals - np.rint(totals)) < 1e-3)
    is_sparse = series.moments[:, M2] < 0.25 * spans**2 * np.minimum(series.counts / 8, 400)
    steps = np.flatnonzero(
        is_judged & ~is_of_classes & ~(is_sparse & series.is_patchy) & (series.counts >= 8)
    )
    twins = np.full(len(series), -1)
    # Few fields share their M2, which spares comparing all of the rest.
    steps = steps[pd.Index(series.moments[steps, M2]).duplicated(keep=False)]
    if len(steps):
        _, firsts, groups = np.unique(series.moments[steps], axis=0, return_index=True, return_inverse=True)
        originals = steps[firsts[groups]]
        twins[steps] = np.where(originals < steps, originals, -1)
    return twins
