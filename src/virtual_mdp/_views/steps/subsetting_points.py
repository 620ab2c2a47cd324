"""The grid points that a key under `subsetting` selects. Each function gives one boolean for every point."""

import math
from collections.abc import Mapping

import numpy as np

from ..._config.schema import check_keys
from ..._config.yaml_values import plain, text_of
from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._operations.selecting import labels
from ..._operations.selecting.names import find_feature
from ..._plan.axis import Axis, as_number
from ..._plan.features import GRID
from ..._plan.grid import Grid
from ..._plan.plan import Plan
from ..label_parsing import parse_labels, whole_number
from ..lazy_values import read_static_field

_SIDES = ("north", "west", "south", "east")


def by_index(plan: Plan, given: object, key: str) -> Array:
    """Find points by their labels along `grid_index`."""
    axis, is_kept = plan.axis(GRID), np.zeros(plan.grid.size, bool)
    is_kept[labels.select(axis, parse_labels(given, axis, key), key, plan.name)] = True
    return is_kept


def along_axis(plan: Plan, name: str, given: object, key: str) -> Array:
    """Find points by their labels along one of the stacked axes."""
    axis_labels, label_of_point = plan.grid.labels(name)
    axis, wraps = Axis(name, axis_labels), plan.grid.is_longitude(name)
    is_label_kept = np.zeros(len(axis_labels), bool)
    is_label_kept[labels.select(axis, parse_labels(given, axis, key), key, plan.name, wraps=wraps)] = True
    is_point_kept: Array = is_label_kept[label_of_point]
    return is_point_kept


def within_edge(plan: Plan, given: object, key: str) -> Array:
    """Find the points that are at least the given number from both ends of each axis."""
    width = whole_number(given, key, 0, "It takes the number of points to leave out on each side.")
    grid = plan.grid
    grid.require_axes(key, plan.name, "Use `area` or `mask`.")
    if 2 * width >= min(grid.shape):
        raise ConfigError(
            f"{key} is {width}, which leaves nothing of {plan.name} ({grid.shape[0]} x {grid.shape[1]}).",
            f"Use at most {(min(grid.shape) - 1) // 2}.",
        )
    inside = np.ones(grid.size, bool)
    for axis in grid.axes:
        ranks = grid.ranks(axis)
        inside &= ((ranks >= width) & (ranks < len(ranks) - width))[grid.labels(axis)[1]]
    return inside


def in_area(plan: Plan, given: object, key: str) -> Array:
    """Find the points within the box or, on a regular grid, the smallest rectangle around them."""
    area, grid = _sides(given, key), plan.grid
    if grid.lat_lon is None:
        raise ConfigError(
            f"{key} needs latitudes and longitudes, which {plan.name} does not have.",
            f"Select by {' and '.join(grid.axes) or GRID} instead.",
        )
    latitude, longitude = (Axis(name, grid.degrees(name)) for name in grid.lat_lon)
    north = latitude.bounds(area["north"], f"{key}.north")[1]
    west = longitude.bounds(area["west"], f"{key}.west")[0]
    south = latitude.bounds(area["south"], f"{key}.south")[0]
    east = longitude.bounds(area["east"], f"{key}.east")[1]
    if not -90.001 <= south <= north <= 90.001:
        raise ConfigError(
            f"{key} runs from {area['south']} north to {area['north']}.",
            "It takes -90 <= south <= north <= 90.",
        )
    latitudes = latitude.values.astype(np.float64)
    inside: Array = (latitudes >= south) & (latitudes <= north)
    inside &= labels.within_longitudes(longitude.values.astype(np.float64), west, east)
    if not inside.any():
        raise ConfigError(
            f"{key} selects nothing: {plan.name} has latitudes {latitude.span_text} and longitudes "
            f"{longitude.span_text}.",
            "Widen the area.",
        )
    return _rectangle_around(inside, grid, longitude.name) if grid.is_regular else inside


def _sides(given: object, key: str) -> dict[str, str]:
    sides = given if isinstance(given, Mapping) else {}
    check_keys(sides, _SIDES, key)
    if any(sides.get(side) is None for side in _SIDES):
        raise ConfigError(
            f"{key} needs all four sides.", "Write it as in {north: 58, west: 7, south: 54, east: 13}."
        )
    return {side: text_of(plain(sides[side])) for side in _SIDES}


def _rectangle_around(inside: Array, grid: Grid, longitude: str) -> Array:
    rectangle = np.ones(grid.size, bool)
    for axis in grid.axes:
        axis_labels, label_of_point = grid.labels(axis)
        is_touched = np.bincount(label_of_point[inside], minlength=len(axis_labels)) > 0
        # A hole along the longitudes is the outside of an area that crosses their seam, so it stays.
        if axis != longitude:
            first, last = np.flatnonzero(is_touched)[[0, -1]]
            is_touched[first:last] = True
        rectangle &= is_touched[label_of_point]
    return rectangle


def in_mask(plan: Plan, given: object, key: str) -> Array:
    """Find the points at which a static feature lies within two bounds, both included. This reads it."""
    example = "Write it as in {feature: static.lsm, min: 0.5}."
    if not isinstance(given, Mapping):
        raise ConfigError(f"{key} is not a mapping.", example)
    check_keys(given, ("feature", "min", "max"), key)
    minimum, maximum = given.get("min"), given.get("max")
    if given.get("feature") is None or (minimum is None and maximum is None):
        raise ConfigError(f"{key} needs a feature, and a min or a max.", example)
    name = text_of(given["feature"])
    category, column = find_feature(plan, name, f"{key}.feature")
    if category.dims != (GRID,):
        raise ConfigError(
            f"{key}.feature is {name}, which is not static.", "A mask must be the same at all times."
        )
    lowest = -math.inf if minimum is None else as_number(minimum, f"{key}.min")
    highest = math.inf if maximum is None else as_number(maximum, f"{key}.max")
    field = read_static_field(plan, category.name, category.names[column])
    inside: Array = (field >= lowest) & (field <= highest)
    if not inside.any():
        raise ConfigError(
            f"{key} selects nothing: {name} runs from {np.nanmin(field):g} to {np.nanmax(field):g}.",
            "Widen its min or max.",
        )
    return inside
