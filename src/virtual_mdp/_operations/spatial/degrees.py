"""Finding the grid points that a selector means. Each search gives one boolean for every point."""

from dataclasses import replace

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._plan.axis import Axis
from ..._plan.features import GRID
from ..._plan.geography import ATTRIBUTES, DIRECTIONS, is_in_radians
from ..._plan.grid import Grid
from ..._plan.plan import Plan
from ..selecting import labels
from ..selecting.selectors import Area, GridAxisSelector, LabelSelector, Mask
from ..take import take


def by_index(plan: Plan, selector: LabelSelector, key: str) -> Array:
    """Find points by their labels along `grid_index`."""
    is_kept = np.zeros(plan.grid.size, bool)
    is_kept[labels.select(plan.axis(GRID), selector, key, plan.name)] = True
    return is_kept


def along_axis(plan: Plan, selector: GridAxisSelector, key: str) -> Array:
    """Find points by their labels along one of the stacked axes."""
    axis_labels, label_of_point = plan.grid.labels(selector.axis)
    axis, wraps = Axis(selector.axis, axis_labels), plan.grid.is_longitude(selector.axis)
    is_label_kept = np.zeros(len(axis_labels), bool)
    is_label_kept[labels.select(axis, selector.labels, key, plan.name, wraps=wraps)] = True
    is_point_kept: Array = is_label_kept[label_of_point]
    return is_point_kept


def within_edge(plan: Plan, width: int, key: str) -> Array:
    """Find the points that are at least `width` from both ends of each axis."""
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


def in_area(plan: Plan, area: Area, key: str) -> Array:
    """Find the points within the box or, on a regular grid, the smallest rectangle around them."""
    grid = plan.grid
    if grid.lat_lon is None:
        raise ConfigError(
            f"{key} needs latitudes and longitudes, which {plan.name} does not have.",
            f"Select by {' and '.join(grid.axes) or GRID} instead.",
        )
    latitude, longitude = (Axis(name, grid.degrees(name)) for name in grid.lat_lon)
    north = latitude.bounds(area.north, f"{key}.north")[1]
    west = longitude.bounds(area.west, f"{key}.west")[0]
    south = latitude.bounds(area.south, f"{key}.south")[0]
    east = longitude.bounds(area.east, f"{key}.east")[1]
    if not -90.001 <= south <= north <= 90.001:
        raise ConfigError(
            f"{key} runs from {area.south} north to {area.north}.", "It takes -90 <= south <= north <= 90."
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


def in_mask(field: Array, mask: Mask, key: str) -> Array:
    """Find points by `field`, which holds the values of the mask's feature."""
    inside: Array = (field >= mask.minimum) & (field <= mask.maximum)
    if not inside.any():
        raise ConfigError(
            f"{key} selects nothing: {mask.feature.text} runs from {np.nanmin(field):g} to "
            f"{np.nanmax(field):g}.",
            "Widen its min or max.",
        )
    return inside


def with_degrees(plan: Plan) -> Plan:
    """Give the latitudes and longitudes once for each point, and in degrees."""
    grid, changed = plan.grid, {}
    for name, direction in zip(grid.lat_lon or (), DIRECTIONS, strict=False):
        variable = plan.coords.variables[name]
        if variable.ndim > 1 or is_in_radians(variable):
            changed[name] = (GRID, grid.degrees(name), {**variable.attrs, **ATTRIBUTES[direction]})
    return replace(plan, coords=plan.coords.assign_coords(changed)) if changed else plan


def unwrap_longitudes(plan: Plan) -> Plan:
    """Make a regional grid that lies across the longitudes' seam one piece, rising from west to east."""
    grid = plan.grid
    if not grid.is_regular:
        return plan
    for name in filter(grid.is_longitude, grid.axes):
        eastern_edge = _edge_beyond_seam(grid.labels(name)[0])
        if eastern_edge is None:
            continue
        longitudes = plan.coords[name].variable
        shifted = np.where(longitudes.values > eastern_edge, longitudes.values - 360, longitudes.values)
        plan = replace(plan, coords=plan.coords.assign_coords({name: longitudes.copy(data=shifted)}))
        sort_keys = [shifted if axis == name else grid.labels(axis)[1] for axis in grid.axes]
        return take(plan, GRID, np.lexsort(sort_keys[::-1]))
    return plan


def _edge_beyond_seam(longitudes: Array) -> float | None:
    """Return the eastern edge of a region that crosses the seam, and None for any other region.

    Such a region has a hole among its sorted longitudes that is clearly wider than the step over the seam.
    """
    rising = np.sort(longitudes)
    steps = np.diff(rising)
    if len(steps) and steps.max() > 1.5 * (360 - rising[-1] + rising[0]) > 0:
        edge: float = rising[steps.argmax()]
        return edge
    return None
