"""The moments of one feature over time, which are all that the audit's rules get to see."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from .._core.arrays import Array
from .._statistics.moments import COUNT, M2, MAX, MEAN, MIN

HOURS_PER_DAY = 24
HOURS_PER_YEAR = 365.25 * HOURS_PER_DAY


@dataclass(frozen=True, eq=False)
class Series:
    """The moments of one field per time step. Each lead time and member of a feature is a series."""

    moments: Array  # (step, 5)
    #: The moments of each field less the one before. They count no point where there is none before it.
    changes: Array
    hours: Array  # of each step since 1970; all zero where time is not told by dates
    points: int
    is_static: bool

    def __len__(self) -> int:
        return len(self.moments)

    @property
    def counts(self) -> Array:
        """How many points of each field are not NaN."""
        return self.moments[:, COUNT]

    @property
    def lowest(self) -> Array:
        return self.moments[:, MIN]

    @property
    def highest(self) -> Array:
        return self.moments[:, MAX]

    @property
    def means(self) -> Array:
        return self.moments[:, MEAN]

    @cached_property
    def hour_of_day(self) -> Array:
        """A number for each step, which is the same for the same time of day."""
        return np.asarray(pd.factorize(self.hours % HOURS_PER_DAY)[0])

    @cached_property
    def deviations(self) -> Array:
        return np.asarray(np.sqrt(self.moments[:, M2] / np.maximum(self.counts, 1)))

    @cached_property
    def change_sizes(self) -> Array:
        """The root mean square of each field less the one before, or 0 where that is not known."""
        variances = self.changes[:, M2] / np.maximum(self.changes[:, COUNT], 1)
        return np.asarray(np.nan_to_num(np.sqrt(variances + self.changes[:, MEAN] ** 2), posinf=0))

    @cached_property
    def is_finite(self) -> Array:
        """Whether a field has values, and no infinite one. Some of its points may be NaN."""
        return np.asarray(np.isfinite(self.lowest) & np.isfinite(self.highest))

    @cached_property
    def is_varied(self) -> Array:
        return np.asarray(self.is_finite & (self.lowest < self.highest))

    @cached_property
    def is_constant(self) -> Array:
        return np.asarray(self.is_finite & (self.lowest == self.highest) & (self.counts > 1))

    @cached_property
    def is_patchy(self) -> bool:
        """Whether it is like rain: of one sign, and small at most points but large at a few."""
        if not (is_varied := self.is_varied).any():
            return False
        lowest, highest = np.median(self.lowest[is_varied]), np.median(self.highest[is_varied])
        # Packing leaves traces of the other sign.
        has_one_sign = min(-lowest, highest) <= 0.01 * max(-lowest, highest)
        is_uneven = self.deviations[is_varied] >= 0.7 * np.abs(self.means[is_varied])
        return bool(has_one_sign and is_uneven.mean() >= 0.5)


def happens_daily(is_marked: Array, hour_of_day: Array) -> Array:
    """Mark the steps at those times of day that are marked on nearly all days."""
    marked, days = np.bincount(hour_of_day, is_marked), np.bincount(hour_of_day)
    return np.asarray(((marked >= 2) & (marked >= 0.8 * (days - 1)))[hour_of_day])


def is_capped(highest: Array) -> bool:
    """Tell whether many fields have the very same maximum, as those of cloud cover do."""
    top = np.quantile(highest, 0.9, method="lower")
    return bool(np.count_nonzero(highest == top) >= max(4, len(highest) / 4))


def stretch_ends(is_marked: Array) -> tuple[Array, Array]:
    """Return the first and the last step of each stretch of marked steps."""
    edges = np.diff(is_marked.astype(np.int8), prepend=0, append=0)
    return np.flatnonzero(edges > 0), np.flatnonzero(edges < 0) - 1


def in_stretches(length: int, firsts: Array, lasts: Array) -> Array:
    """Mark the steps of some stretches, as `stretch_ends` gives them."""
    edges = np.zeros(length + 1, int)
    edges[firsts], edges[lasts + 1] = 1, -1
    return np.cumsum(edges[:-1]) > 0
