"""Finding the positions that a selector means along one dimension."""

import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, listing, suggest
from .._plan.axis import Axis
from .._plan.features import Category
from .._plan.plan import Plan
from .selectors import Drop, FeatureName, Keep, LabelList, LabelRange, LabelSelector

_LABELS_IN_A_MESSAGE = 8


class FeaturePlace(NamedTuple):
    category: str
    column: int

    def name_in(self, plan: Plan) -> str:
        return plan.categories[self.category].features[self.column].name


def match_features(plan: Plan, pattern: str, key: str) -> list[FeaturePlace]:
    """A name or a glob matches in every category, unless it starts with one, as in `state.u*`."""
    has_category = "." in pattern and pattern.partition(".")[0] in plan.categories
    names = {
        FeaturePlace(category.name, column): f"{category.name}.{name}" if has_category else name
        for category in plan.categories.values()
        for column, name in enumerate(category.names)
    }
    distinct = list(dict.fromkeys(names.values()))
    hits = {distinct[position] for position in match_names(Keep((pattern,)), distinct, key, plan.name)}
    return [place for place, name in names.items() if name in hits]


def find_feature(plan: Plan, name: FeatureName, key: str) -> tuple[Category, int]:
    """Return the feature's category, and its position there."""
    category = plan.categories.get(name.category)
    if category is None or name.feature not in category.names:
        choices = [f"{category.name}.{feature.name}" for category, feature in plan.features()]
        raise ConfigError(
            f"{key} is '{name.text}', which is not a feature of {plan.name}.", suggest(name.text, choices)
        )
    return category, category.names.index(name.feature)


def match_names(selector: LabelList, names: Sequence[str], key: str, owner: str) -> list[int]:
    """Return positions in `names`. An exact name beats a glob, and a name stays where it first matched."""
    positions = {name: position for position, name in enumerate(names)}
    matched: dict[int, None] = {}
    for pattern in selector.labels:
        if pattern in positions:
            hits = [pattern]
        else:
            hits = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not hits:
            advice = "Put a list in brackets: [a, b]. " if "," in pattern else ""
            raise ConfigError(
                f"'{pattern}' matches nothing in {owner}.", f"{advice}{suggest(pattern, names)}", where=key
            )
        matched.update(dict.fromkeys(positions[name] for name in hits))
    if isinstance(selector, Drop):
        return [position for position in range(len(names)) if position not in matched]
    return list(matched)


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
    if isinstance(selector, LabelRange):
        positions = _in_range(axis, selector, key, owner, spacing, wraps)
    elif axis.is_ordered:
        positions = _listed(axis, selector, key, owner)
    else:
        positions = np.array(match_names(selector, [str(value) for value in axis.values], key, owner), int)
    if not len(positions):
        extent = axis.span_text if axis.is_ordered else listing(axis.values)
        raise ConfigError(f"{key} selects nothing: {owner} has {axis.name} {extent}.", "Widen the selection.")
    return positions


def comparable_numbers(axis: Axis) -> Array:
    """Return the labels as numbers that compare exactly with what `Axis.bounds` gives."""
    return axis.numbers if axis.is_temporal else axis.numbers.astype(np.float64)


def _listed(axis: Axis, selector: LabelList, key: str, owner: str) -> Array:
    """One text may match many labels, as a date matches all the times of that day."""
    order = np.argsort(axis.numbers, kind="stable")
    rising = comparable_numbers(axis)[order]
    matched: dict[int, None] = {}
    for text in selector.labels:
        low, high = axis.bounds(text, key)
        hits = order[np.searchsorted(rising, low) : np.searchsorted(rising, high, "right")]
        if not len(hits):
            raise ConfigError(
                f"{owner} has no {axis.name} '{text}'.",
                f"It has {axis.span_text}: {_first_labels(axis)}.",
                where=key,
            )
        matched.update(dict.fromkeys(hits.tolist()))
    if isinstance(selector, Drop):
        return np.setdiff1d(np.arange(len(order)), list(matched))
    return np.array(list(matched), int)


def _first_labels(axis: Axis) -> str:
    count = len(axis.values)
    shown = listing(map(axis.text, range(min(count, _LABELS_IN_A_MESSAGE))))
    return f"{shown}, ..." if count > _LABELS_IN_A_MESSAGE else shown


def _in_range(
    axis: Axis, selector: LabelRange, key: str, owner: str, spacing: float | None, wraps: bool
) -> Array:
    numbers = comparable_numbers(axis)
    if wraps and selector.start is not None and selector.end is not None:
        west = axis.bounds(selector.start, f"{key}.start")[0]
        east = axis.bounds(selector.end, f"{key}.end")[1]
        positions = np.flatnonzero(within_longitudes(numbers, west, east))
        numbers = (numbers - west) % 360
        # Across the seam, count on from the start, so that a stride keeps the spacing even.
        if (np.diff(positions) > 1).any():
            positions = positions[np.argsort(numbers[positions], kind="stable")]
    else:
        low, high = _limits(axis, selector, key)
        positions = np.flatnonzero((numbers >= low) & (numbers <= high))
    if selector.step is not None and len(positions):
        positions = every_step(axis, numbers, positions, selector.step, f"{key}.step", owner, spacing)
    if selector.stride is not None and len(positions):
        positions = _every_stride(numbers, positions, selector.stride, spacing)
    return np.sort(positions)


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
            f"A view can skip steps but cannot interpolate. Use a multiple of {once}, such as {twice}.",
        )
    distances = np.abs(numbers[positions] - numbers[positions[0]])
    if axis.is_temporal:
        distances = times.whole_seconds(distances)
    off_step = np.abs(distances - np.round(distances / step) * step)
    kept: Array = positions[off_step <= 10 * tolerance * spacing]
    return kept


def _distance_text(axis: Axis, distance: float) -> str:
    return times.duration_text(int(distance)) if axis.is_temporal else f"{distance:g}"
