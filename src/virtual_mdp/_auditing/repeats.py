"""Rules for fields that repeat an earlier one, where that is not the feature's habit."""

import numpy as np
import pandas as pd

from .._core.arrays import Array
from .._statistics.moments import COUNT, M2, MAX, MEAN, MIN
from .series import HOURS_PER_DAY, HOURS_PER_YEAR, Series, happens_daily, in_stretches, stretch_ends

# A feature that does something at this share of its steps does so by habit.
_HABIT_SHARE = 0.2
_FEWEST_STRETCHES_OF_A_HABIT = 4


def earlier_twins(series: Series, is_judged: Array, is_state: bool) -> Array:
    """Give for each oddly repeated field the step that it repeats, and -1 for all others.

    A state is weather, and never returns. A forcing may be a climatology, the sun's height, or static.
    """
    is_judged = is_judged & series.is_varied
    steps, changes = np.arange(len(series)), series.changes
    # No difference spans a gap, so there the moments have to tell.
    is_alike = (series.moments == np.roll(series.moments, 1, 0)).all(1) & (steps > 0)
    has_no_change = (changes[:, MIN] == 0) & (changes[:, MAX] == 0)
    is_unchanged = is_judged & np.where(changes[:, COUNT] > 0, has_no_change, is_alike)
    is_new = is_judged & ~is_unchanged
    twins = _first_with_the_same_moments(series, is_new)
    # The sun's height may be a state too. It then shows by its nights.
    may_return = not is_state or series.is_constant.mean() >= _HABIT_SHARE
    if may_return:
        years = (series.hours - series.hours[twins]) / HOURS_PER_YEAR
        twins[(years > 0.5) & (np.abs(years - np.rint(years)) < 0.01)] = -1
    if not is_state and _is_like_the_sun_on_a_globe(series):
        # Within a day its values only move round in longitude, which their moments do not show.
        twins[series.hours - series.hours[twins] < HOURS_PER_DAY] = -1
    if not is_state and (twins >= 0).sum() >= is_new.sum() / 2:
        twins[:] = -1
    if is_unchanged.any():
        has_changed = is_new & (changes[:, COUNT] > 0)
        is_stuck = _is_stuck(series, is_unchanged, has_changed, is_state) & ~_is_a_trace(series)
        twins = np.where(is_stuck, steps - 1, twins)
    if may_return and (twins >= 0).any():
        # The sun is as high in the afternoon as it was in the morning.
        twins[happens_daily(twins >= 0, series.hour_of_day)] = -1
    return twins


def _is_like_the_sun_on_a_globe(series: Series) -> bool:
    """Tell whether it is always night somewhere, while the mean stays nearly the same."""
    means = series.means[series.is_varied]
    return bool(len(means) and not series.lowest[series.is_varied].any() and means.min() > 0.7 * means.max())


def _is_stuck(series: Series, is_unchanged: Array, has_changed: Array, is_state: bool) -> Array:
    """Mark the fields that equal the one before, unless the feature stands still by nature."""
    if not has_changed.any():
        may_be_daily = 0 < np.ptp(series.hours) <= HOURS_PER_DAY
        return np.asarray(is_unchanged & (is_state and not may_be_daily))
    changes, sizes = series.changes[has_changed], series.change_sizes[has_changed]
    # A running total of rain stands still whenever it is dry, and mostly does so at some point.
    if ((changes[:, MIN] == 0) | (changes[:, MAX] == 0)).mean() >= 0.5:
        return np.zeros(len(series), bool)
    firsts, lasts = stretch_ends(is_unchanged)
    lengths = lasts - firsts + 1
    changes_twice_in_a_row = (has_changed & np.roll(has_changed, 1)).sum() > _HABIT_SHARE * has_changed.sum()
    if len(firsts) >= 2 and not changes_twice_in_a_row:
        # It is renewed at a slower pace, as a sea temperature is. So it is stuck once it misses two turns.
        usual_length = np.median(lengths)
        is_long = (lengths > 3 * usual_length + 1) & ((lengths == usual_length).mean() >= 0.6)
        return in_stretches(len(series), firsts[is_long], lasts[is_long])
    # What comes to a stop by nature, as snow depth does, at other times nearly does so.
    slows_down = series.is_patchy or (sizes <= 0.05 * np.quantile(sizes, 0.9)).sum() >= 2
    return np.asarray(is_unchanged & (not slows_down or len(firsts) < _FEWEST_STRETCHES_OF_A_HABIT))


def _is_a_trace(series: Series) -> Array:
    """Mark the fields with rain at just a point or two, which may well be the same twice."""
    spans = series.highest - series.lowest
    return np.asarray(series.is_patchy & (series.moments[:, M2] <= 2.5 * spans**2))


def _may_recur_by_chance(series: Series) -> Array:
    """Mark the fields whose values are so few and so coarse that another could have the same moments."""
    totals, spans = series.means * series.counts, series.highest - series.lowest
    is_of_classes = (spans <= 255) & (series.highest % 1 == 0) & (np.abs(totals - np.rint(totals)) < 1e-3)
    is_plain = is_of_classes | (series.counts < 8) | _is_a_trace(series)
    if series.is_patchy:
        # Rain that is rounded has the same maximum in fields that otherwise differ.
        is_rounded = pd.Series(series.moments[:, M2]).groupby(series.highest).transform("nunique") > 1
        is_sparse = series.moments[:, M2] < spans**2 * np.minimum(series.counts / 32, 100)
        is_plain |= is_rounded.to_numpy() & is_sparse
    return np.asarray(is_plain)


def _first_with_the_same_moments(series: Series, is_judged: Array) -> Array:
    """Give for each field the first earlier step with the same five moments, or -1 for none."""
    steps, twins = np.flatnonzero(is_judged), np.full(len(series), -1)
    # Few fields share their M2, which spares comparing all of the rest.
    steps = steps[pd.Index(series.moments[steps, M2]).duplicated(keep=False)]
    if len(steps):
        steps = steps[~_may_recur_by_chance(series)[steps]]
        _, firsts, groups = np.unique(series.moments[steps], axis=0, return_index=True, return_inverse=True)
        originals = steps[firsts[groups]]
        twins[steps] = np.where(originals < steps, originals, -1)
    return twins


def repeats_the_lead_time_before(moments: Array, axis: int) -> Array:
    """Mark a forecast's fields that equal those of the lead time before, which is along `axis`."""
    by_lead = np.moveaxis(moments, axis, 0)
    earlier, later = by_lead[:-1], by_lead[1:]
    is_varied = later[..., MIN] < later[..., MAX]
    is_same = is_varied & (earlier == later).all(-1)
    if is_same.any():
        rises = (later[..., MEAN] - earlier[..., MEAN])[is_varied & ~is_same]
        # A total since the run's start stands still at night or when it is dry, and else goes one way.
        is_a_total = len(rises) and max((rises > 0).mean(), (rises < 0).mean()) >= 0.95
        is_same &= not is_a_total and is_same.sum() < _HABIT_SHARE * is_varied.sum()
    return np.moveaxis(np.concatenate([np.zeros_like(by_lead[:1, ..., 0], bool), is_same]), 0, axis)
