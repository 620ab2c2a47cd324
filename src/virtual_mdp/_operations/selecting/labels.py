"""Finding the positions that a selector means along one dimension."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..._core import times
from ..._core.arrays import Array, spans_spelled_out
from ..._core.errors import ConfigError, listing
from ..._plan.axis import Axis
from .names import match_names
from .selectors import Drop, Filtered, Keep, LabelFile, LabelRange, LabelSelector, ListEntry

_LABELS_IN_A_MESSAGE = 8


def select(
    axis: Axis,
    selector: LabelSelector,
    key: str,
    owner: str,
    *,
    spacing: float | None = None,
    wraps: bool = False,
) -> Array:
    """Return the selected positions, of which there is at least one. A range needs an ordered axis.

    `spacing` is the axis's step, if that is known. With `wraps`, the labels are longitudes, so that a range
    may cross their seam.
    """
    if isinstance(selector, Keep | Drop) and not axis.is_ordered:
        positions = np.array(match_names(selector, [str(value) for value in axis.values], key, owner), int)
    else:
        positions = _Search(axis, owner, spacing, wraps).select(selector, key)
    if not len(positions):
        raise _selects_nothing(axis, key, owner)
    return positions


def _selects_nothing(axis: Axis, key: str, owner: str) -> ConfigError:
    extent = axis.span_text if axis.is_ordered else listing(axis.values)
    return ConfigError(f"{key} selects nothing: {owner} has {axis.name} {extent}.", "Widen the selection.")


def comparable_numbers(axis: Axis) -> Array:
    """Return the labels as numbers that compare exactly with what `Axis.bounds` gives."""
    return axis.numbers if axis.is_temporal else axis.numbers.astype(np.float64)


@dataclass(frozen=True)
class _Search:
    """Looks up labels and ranges on an ordered axis, which it sorts only once."""

    axis: Axis
    owner: str
    spacing: float | None
    wraps: bool

    @cached_property
    def _numbers(self) -> Array:
        return comparable_numbers(self.axis)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self._numbers, kind="stable")

    @cached_property
    def _rising(self) -> Array:
        return self._numbers[self._order]

    def select(self, selector: LabelSelector, key: str) -> Array:
        if isinstance(selector, LabelRange):
            return self._in_range(selector, key)
        if isinstance(selector, Keep):
            return self._listed(selector.labels, key)
        if isinstance(selector, Drop):
            return np.flatnonzero(self._passing(Filtered(LabelRange(), selector.labels), key))
        positions = self.select(selector.among, key)
        kept: Array = positions[self._passing(selector, key)[positions]]
        return kept

    def _passing(self, filters: Filtered, key: str) -> Array:
        """Mark the labels that are not dropped, and that lie in the wanted months and hours."""
        passes = np.ones(len(self._numbers), bool)
        passes[self._listed(filters.drop, f"{key}.drop")] = False
        if filters.months:
            passes &= np.isin(times.months_of(self.axis.values), filters.months)
        if filters.hours:
            passes &= np.isin(times.hours_of(self.axis.numbers), filters.hours)
        return passes

    def _listed(self, entries: Sequence[ListEntry], key: str) -> Array:
        """Return the positions that a list matches, each once and in its order. Every entry has to match."""
        found = [np.empty(0, int)]
        for are_labels, neighbours in itertools.groupby(entries, lambda entry: isinstance(entry, str)):
            if are_labels:
                found.append(self._of_labels(list(map(str, neighbours)), key))
            else:
                found += [self._of_entry(entry, key) for entry in neighbours if not isinstance(entry, str)]
        distinct: Array = pd.unique(np.concatenate(found))
        return distinct

    def _of_entry(self, entry: LabelRange | LabelFile, key: str) -> Array:
        if isinstance(entry, LabelFile):
            try:
                return self._of_labels(entry.labels, f"{key}: {entry.name}")
            except ConfigError as error:
                remedy = f"{error.remedy} A text file has one label on each line, and `#` before any header."
                raise ConfigError(error.cause, remedy, where=error.where) from None
        positions = self._in_range(entry, key)
        if not len(positions):
            ends = f"from {entry.start or 'the start'} to {entry.end or 'the end'}"
            raise _selects_nothing(self.axis, f"{key}: the range {ends}", self.owner)
        return positions

    def _of_labels(self, labels: Sequence[str] | Array, key: str) -> Array:
        """Return the positions of some labels. One may match many, as a date does the times of that day."""
        lows, highs = self.axis.bounds_of_each(labels, key)
        starts, stops = np.searchsorted(self._rising, lows), np.searchsorted(self._rising, highs, "right")
        if len(absent := np.flatnonzero(starts == stops)):
            raise ConfigError(
                f"{self.owner} has no {self.axis.name} '{labels[absent[0]]}'.",
                f"It has {self.axis.span_text}: {_first_labels(self.axis)}.",
                where=key,
            )
        return self._order[spans_spelled_out(starts, stops - starts)]

    def _in_range(self, selector: LabelRange, key: str) -> Array:
        axis, numbers = self.axis, self._numbers
        if self.wraps and selector.start is not None and selector.end is not None:
            west = axis.bounds(selector.start, f"{key}.start")[0]
            east = axis.bounds(selector.end, f"{key}.end")[1]
            positions = np.flatnonzero(within_longitudes(numbers, west, east))
            numbers = (numbers - west) % 360
            # Across the seam, count on from the start, so that a stride keeps the spacing even.
            if (np.diff(positions) > 1).any():
                positions = positions[np.argsort(numbers[positions], kind="stable")]
        else:
            low, high = _limits(axis, selector, key)
            within = slice(np.searchsorted(self._rising, low), np.searchsorted(self._rising, high, "right"))
            positions = np.sort(self._order[within])
        if selector.step is not None and len(positions):
            positions = every_step(
                axis, numbers, positions, selector.step, f"{key}.step", self.owner, self.spacing
            )
        if selector.stride is not None and len(positions):
            positions = _every_stride(numbers, positions, selector.stride, self.spacing)
        return np.sort(positions)


def _first_labels(axis: Axis) -> str:
    count = len(axis.values)
    shown = listing(map(axis.text, range(min(count, _LABELS_IN_A_MESSAGE))))
    return f"{shown}, ..." if count > _LABELS_IN_A_MESSAGE else shown


def _limits(axis: Axis, selector: LabelRange, key: str) -> tuple[float, float]:
    """Return the lowest and the highest number in a range. Except in time, its ends may be swapped."""
    start, end = selector.start, selector.end
    start_low, start_high = (-np.inf, -np.inf) if start is None else axis.bounds(start, f"{key}.start")
    end_low, end_high = (np.inf, np.inf) if end is None else axis.bounds(end, f"{key}.end")
    if start_low <= end_high:
        return start_low, end_high
    if axis.is_temporal:
        raise ConfigError(f"{key} starts at {start}, after its end at {end}.", "Swap the two.")
    return end_low, start_high


def _every_stride(numbers: Array, positions: Array, stride: int, spacing: float | None) -> Array:
    """Keep every `stride`-th of the positions."""
    if spacing is None:
        return positions[::stride]
    # The stride is counted in time, so that the steps stay in phase after a gap.
    steps_from_first = np.round((numbers[positions] - numbers[positions[0]]) / spacing)
    kept: Array = positions[steps_from_first % stride == 0]
    return kept


def within_longitudes(longitudes: Array, west: float, east: float) -> Array:
    """Mark what lies eastwards from `west` to `east`, whichever of 0..360 and -180..180 the three use."""
    width = east - west if east >= west else (east - west) % 360
    inside: Array = (longitudes - west) % 360 <= width
    return inside


def every_step(
    axis: Axis, numbers: Array, positions: Array, step_text: str, key: str, owner: str, spacing: float | None
) -> Array:
    """Keep those of `positions` that lie a whole number of steps from the first.

    Raises ConfigError unless the step is a multiple of the axis's spacing.
    """
    step = abs(axis.step(step_text, key))
    if spacing is None and len(numbers) > 1:
        spacing = float(np.median(np.abs(np.diff(numbers))))
    spacing = spacing or step
    # A float32 coordinate is even only to a fraction of its spacing.
    tolerance = 0 if axis.is_temporal else 1e-2
    ratio = step / spacing if step else 0
    if not np.isfinite(ratio) or round(ratio) < 1 or abs(ratio - round(ratio)) > tolerance:
        once, twice = _distance_text(axis, spacing), _distance_text(axis, 2 * spacing)
        raise ConfigError(
            f"{key} is {step_text}, but {owner} has a {axis.name} step of {once}.",
            f"A selection can skip steps but cannot interpolate. Use a multiple of {once}, such as {twice}.",
        )
    distances = np.abs(numbers[positions] - numbers[positions[0]])
    if axis.is_temporal:
        distances = times.whole_seconds(distances)
    off_step = np.abs(distances - np.round(distances / step) * step)
    kept: Array = positions[off_step <= 10 * tolerance * spacing]
    return kept


def _distance_text(axis: Axis, distance: float) -> str:
    return times.duration_text(int(distance)) if axis.is_temporal else f"{distance:g}"
