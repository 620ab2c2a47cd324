"""Tidying the latitudes and longitudes of a Plan, for graphs, maps and regridding."""

from dataclasses import replace

import numpy as np

from ..._core.arrays import Array
from ..._plan.features import GRID
from ..._plan.geography import ATTRIBUTES, DIRECTIONS, is_in_radians
from ..._plan.plan import Plan
from ..take import take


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
