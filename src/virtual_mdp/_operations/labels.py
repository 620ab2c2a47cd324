"""From what a config says about one dimension to positions along it."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._config.schema import as_list, check_keys
from .._config.yaml_text import text_of
from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, listing, suggest
from .._plan.axis import Axis

_RANGE_KEYS = ("start", "end", "step", "stride")


def _entries(given: Any, key: str) -> tuple[list[str], bool]:
    """The labels that are listed, and whether they are to be dropped."""
    if drop := isinstance(given, Mapping):
        check_keys(given, ("drop",), key)
        given = given.get("drop", [])
    items = as_list(given)
    if any(item is None or isinstance(item, list | dict) for item in items):
        raise ConfigError(
            f"{key} is empty or nested.", "Give a name, a list of names, or `drop: [...]`; or remove the key."
        )
    return [text_of(item) for item in items], drop


def match_names(given: Any, names: Sequence[str], key: str, owner: str) -> list[int]:
    """An exact name beats a glob, and a name keeps its first position."""
    patterns, drop = _entries(given, key)
    positions = {name: position for position, name in enumerate(names)}
    matched: dict[int, None] = {}
    for pattern in patterns:
        hits = (
            [pattern]
            if pattern in positions
            else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        )
        if not hits:
            advice = "Put a list in brackets: [a, b]. " if "," in pattern else ""
            raise ConfigError(
                f"'{pattern}' matches nothing in {owner}.", f"{advice}{suggest(pattern, names)}", where=key
            )
        matched.update(dict.fromkeys(positions[name] for name in hits))
    return [position for position in range(len(names)) if position not in matched] if drop else list(matched)


def select(
    axis: Axis, given: Any, key: str, owner: str, *, spacing: float | None = None, wraps: bool = False
) -> Array:
    """Positions for a range, a label, a list of labels, or `drop`. `spacing` is the axis's step, if known."""
    if not axis.is_ordered:
        positions = np.array(match_names(given, [str(value) for value in axis.values], key, owner), int)
    elif isinstance(given, Mapping) and "drop" not in given:
        check_keys(given, (*_RANGE_KEYS, "drop"), key)
        positions = _range(axis, given, key, owner, spacing, wraps)
    else:
        positions = _listed(axis, given, key, owner)
    if not len(positions):
        extent = axis.span_text if axis.is_ordered else listing(axis.values)
        raise ConfigError(f"{key} selects nothing: {owner} has {axis.name} {extent}.", "Widen the selection.")
    return positions


def _listed(axis: Axis, given: Any, key: str, owner: str) -> Array:
    texts, drop = _entries(given, key)
    order = np.argsort(axis.numbers, kind="stable")
    ordered = axis.numbers[order]
    ordered = ordered.astype(np.float64) if ordered.dtype.kind == "f" or not axis.is_temporal else ordered
    matched: dict[int, None] = {}
    for text in texts:
        low, high = axis.bounds(text, key)
        hits = order[np.searchsorted(ordered, low) : np.searchsorted(ordered, high, "right")]
        if not len(hits):
            some = listing(map(axis.text, range(min(len(ordered), 8)))) + ", ..." * (len(ordered) > 8)
            raise ConfigError(
                f"{owner} has no {axis.name} '{text}'.", f"It has {axis.span_text}: {some}.", where=key
            )
        matched.update(dict.fromkeys(hits.tolist()))
    return np.setdiff1d(np.arange(len(order)), list(matched)) if drop else np.array(list(matched), int)


def _range(
    axis: Axis, given: Mapping[str, Any], key: str, owner: str, spacing: float | None, wraps: bool
) -> Array:
    start, end, step, stride = (
        None if given.get(name) is None else text_of(given[name]) for name in _RANGE_KEYS
    )
    first = (-np.inf, -np.inf) if start is None else axis.bounds(start, f"{key}.start")
    last = (np.inf, np.inf) if end is None else axis.bounds(end, f"{key}.end")
    numbers = axis.numbers if axis.is_temporal else axis.numbers.astype(np.float64)
    if wraps and start is not None and end is not None:
        positions = np.flatnonzero(within_longitudes(numbers, first[0], last[1]))
        # Across the seam, count on from the start, so that a stride keeps the spacing even.
        if (np.diff(positions) > 1).any():
            positions = positions[np.argsort((numbers[positions] - first[0]) % 360, kind="stable")]
        numbers = (numbers - first[0]) % 360
    else:
        if first[0] > last[1]:
            if axis.is_temporal:
                raise ConfigError(f"{key} starts at {start}, after its end at {end}.", "Swap the two.")
            first, last = last, first
        positions = np.flatnonzero((numbers >= first[0]) & (numbers <= last[1]))
    if step is not None and stride is not None:
        raise ConfigError(f"{key} has both a step and a stride.", "Keep one of them.")
    if step is not None and len(positions):
        positions = every_step(axis, numbers, positions, step, f"{key}.step", owner, spacing)
    if stride is not None:
        if not stride.isdecimal() or len(stride) > 9 or int(stride) < 1:
            raise ConfigError(
                f"{key}.stride is {stride}.", "It takes a whole number from 1 up: 2 keeps every second label."
            )
        if spacing is None:
            positions = positions[:: int(stride)]
        elif len(positions):
            # Counted in time, so that the steps stay in phase after a gap.
            elapsed = np.round((numbers[positions] - numbers[positions[0]]) / spacing)
            positions = positions[elapsed % int(stride) == 0]
    return np.sort(positions)


def within_longitudes(longitudes: Array, west: float, east: float) -> Array:
    """Eastwards from `west` to `east`, whichever of 0..360 and -180..180 the three use."""
    width = east - west if east >= west else (east - west) % 360
    inside: Array = (longitudes - west) % 360 <= width
    return inside


def every_step(
    axis: Axis, numbers: Array, positions: Array, text: str, key: str, owner: str, spacing: float | None
) -> Array:
    """Those of `positions` that lie a whole number of steps from the first."""
    step = abs(axis.step(text, key))
    if spacing is None and len(numbers) > 1:
        spacing = float(np.median(np.abs(np.diff(numbers))))
    spacing = spacing or step
    # A float32 coordinate is even only to a fraction of its spacing.
    tolerance = 0 if axis.is_temporal else 1e-2
    ratio = step / spacing if step else 0
    if not np.isfinite(ratio) or round(ratio) < 1 or abs(ratio - round(ratio)) > tolerance:
        own, twice = (
            times.duration_text(int(size)) if axis.is_temporal else f"{size:g}"
            for size in (spacing, 2 * spacing)
        )
        raise ConfigError(
            f"{key} is {text}, but {owner} has a {axis.name} step of {own}.",
            f"A view can skip steps but cannot interpolate. Use a multiple of {own}, such as {twice}.",
        )
    elapsed = np.abs(numbers[positions] - numbers[positions[0]])
    elapsed = times.whole_seconds(elapsed) if axis.is_temporal else elapsed
    kept: Array = positions[np.abs(elapsed - np.round(elapsed / step) * step) <= 10 * tolerance * spacing]
    return kept
