"""Selectors of grid points. Each gives a mask over the input's points."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._config.schema import check_keys
from .._config.yaml_text import text_of
from .._core.arrays import Array
from .._core.errors import ConfigError, suggest
from .._plan.axis import Axis, as_number
from .._plan.features import GRID
from .._plan.plan import Plan
from . import labels
from .take import take

_SIDES = ("north", "west", "south", "east")


def along_axis(plan: Plan, name: str, given: Any, key: str) -> Array:
    values, codes = plan.grid.labels(name)
    kept = np.zeros(len(values), bool)
    kept[labels.select(Axis(name, values), given, key, plan.name, wraps=plan.grid.is_longitude(name))] = True
    points: Array = kept[codes]
    return points


def in_area(plan: Plan, given: Any, key: str) -> Array:
    """The points within a latitude and longitude box; on a regular grid, the rectangle around them."""
    if not isinstance(given, Mapping) or any(given.get(side) is None for side in _SIDES):
        check_keys(given if isinstance(given, Mapping) else {}, _SIDES, key)
        raise ConfigError(
            f"{key} needs all four sides.", "Write it as in {north: 58, west: 7, south: 54, east: 13}."
        )
    check_keys(given, _SIDES, key)
    grid = plan.grid
    if grid.lat_lon is None:
        other = (
            f"Select by {' and '.join(grid.axes)} instead." if grid.axes else "Select by grid_index instead."
        )
        raise ConfigError(
            f"{key} needs latitudes and longitudes, which {plan.name} does not have.", f"{other}"
        )
    latitude, longitude = (plan.axis(name) for name in grid.lat_lon)
    north, west, south, east = (
        (latitude if side in ("north", "south") else longitude).bounds(text_of(given[side]), f"{key}.{side}")
        for side in _SIDES
    )
    if not -90.001 <= south[0] <= north[1] <= 90.001:
        raise ConfigError(
            f"{key} runs from {given['south']} north to {given['north']}.",
            "It takes -90 <= south <= north <= 90.",
        )
    latitudes = latitude.values.astype(np.float64)
    inside: Array = (latitudes >= south[0]) & (latitudes <= north[1])
    inside &= labels.within_longitudes(longitude.values.astype(np.float64), west[0], east[1])
    if not inside.any():
        raise ConfigError(
            f"{key} selects nothing: {plan.name} has latitudes {latitude.span_text} and longitudes "
            f"{longitude.span_text}.",
            "Widen the area.",
        )
    if not grid.is_regular:
        return inside
    rectangle = np.ones(grid.size, bool)
    for name in grid.axes:
        values, codes = grid.labels(name)
        touched = np.bincount(codes[inside], minlength=len(values)) > 0
        if name != longitude.name:
            first, last = np.flatnonzero(touched)[[0, -1]]
            touched[first:last] = True
        rectangle &= touched[codes]
    return rectangle


def mask_feature(plan: Plan, given: Any, key: str) -> tuple[str, str]:
    """The category and the name of the feature that a mask is made from."""
    example = "Write it as in {feature: static.lsm, min: 0.5}."
    if not isinstance(given, Mapping):
        raise ConfigError(f"{key} is not a mapping.", f"{example}")
    check_keys(given, ("feature", "min", "max"), key)
    if given.get("feature") is None or (given.get("min") is None and given.get("max") is None):
        raise ConfigError(f"{key} needs a feature, and a min or a max.", f"{example}")
    text = text_of(given["feature"])
    category, name = find_feature(plan, text, f"{key}.feature")
    if plan.categories[category].dims != (GRID,):
        raise ConfigError(
            f"{key}.feature is {text}, which is not static.", "A mask must be the same at all times."
        )
    return category, name


def in_mask(values: Array, given: Mapping[str, Any], key: str) -> Array:
    low, high = (
        default if given.get(name) is None else as_number(given[name], f"{key}.{name}")
        for name, default in (("min", -np.inf), ("max", np.inf))
    )
    inside: Array = (values >= low) & (values <= high)
    if not inside.any():
        raise ConfigError(
            f"{key} selects nothing: {given['feature']} runs from {np.nanmin(values):g} to "
            f"{np.nanmax(values):g}.",
            "Widen its min or max.",
        )
    return inside


def find_feature(plan: Plan, text: str, key: str) -> tuple[str, str]:
    """`category.feature`, split at the first dot."""
    category, _, name = text.partition(".")
    if category not in plan.categories or name not in plan.categories[category].names:
        choices = [f"{category.name}.{feature.name}" for category, feature in plan.features()]
        raise ConfigError(
            f"{key} is '{text}', which is not a feature of {plan.name}.", f"{suggest(text, choices)}"
        )
    return category, name


def unwrap_longitudes(plan: Plan) -> Plan:
    """Make a regional grid that lies across the longitudes' seam one piece, rising from west to east."""
    grid = plan.grid
    for name in filter(grid.is_longitude, grid.axes if grid.is_regular else ()):
        values = np.sort(grid.labels(name)[0])
        steps = np.diff(values)
        if len(steps) and steps.max() > 1.5 * (360 - values[-1] + values[0]) > 0:
            longitudes = plan.coords[name].variable
            shifted = np.where(
                longitudes.values > values[steps.argmax()], longitudes.values - 360, longitudes.values
            )
            plan = replace(plan, coords=plan.coords.assign_coords({name: longitudes.copy(data=shifted)}))
            ranks = [shifted if axis == name else grid.labels(axis)[1] for axis in grid.axes]
            return take(plan, GRID, np.lexsort(ranks[::-1]))
    return plan
