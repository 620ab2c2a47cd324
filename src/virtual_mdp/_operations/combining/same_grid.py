"""Whether two Plans have the same points in the same order, as `concat` and `join` need."""

import xarray as xr

from ..._core.errors import ConfigError
from ..._core.text import jsonable
from ..._geometry.sphere import around
from ..._plan.features import GRID
from ..._plan.geography import in_degrees
from ..._plan.plan import Plan
from ..label_arrays import nearly_same
from .matching import shared_coordinates


def check_same_grid(first: Plan, other: Plan, key: str) -> None:
    if difference := _difference(first, other):
        raise ConfigError(
            f"{key} has {difference}.",
            "Use views that cut both to what they share, or `regrid` one to the other.",
        )


def _difference(first: Plan, other: Plan) -> str | None:
    """Say how the other grid differs from the first, or return None.

    Equal x and y labels are the same places only in the same projection. So latitudes and longitudes decide
    where both grids have them, and else the projections that they state.
    """
    other_grid = f"another grid ({other.grid.text}) or order of points than the base ({first.grid.text})"
    mine, theirs = first.coords.variables, other.coords.variables
    shared = shared_coordinates(first, other)
    labels = [name for name in shared if name not in (first.grid.lat_lon or ())]
    if not all(nearly_same(mine[name], theirs[name]) for name in labels):
        return other_grid
    if first.grid.lat_lon and other.grid.lat_lon:
        if first.grid.size != other.grid.size:
            return other_grid
        return (
            None if _at_the_same_places(first, other) else f"{other_grid}: its latitudes or longitudes differ"
        )
    if not shared:
        return other_grid
    for what, stated in (("`extra.projection`", _extra_projection), ("grid mapping", _grid_mapping)):
        if stated(first) and stated(other) and stated(first) != stated(other):
            return (
                f"the base's labels in another projection, as its {what} shows, so its points lie elsewhere"
            )
    return None


def _at_the_same_places(first: Plan, other: Plan) -> bool:
    (latitudes, longitudes), (other_latitudes, other_longitudes) = (
        [_first_in_time(plan, name) for name in plan.grid.lat_lon or ()] for plan in (first, other)
    )
    # Longitudes may count from 0 or from -180. Either may be the one that is rounded more coarsely.
    return nearly_same(latitudes, other_latitudes) and any(
        nearly_same(one, another.copy(data=around(another.values, one.values)))
        for one, another in ((longitudes, other_longitudes), (other_longitudes, longitudes))
    )


def _first_in_time(plan: Plan, name: str) -> xr.Variable:
    """Give a coordinate in degrees and once for each point. mdp's copy of WRF output repeats it over time."""
    variable = plan.coords.variables[name].to_base_variable()
    first = variable.isel({dim: 0 for dim in variable.dims if dim != GRID})
    return xr.Variable(GRID, in_degrees(first))


def _extra_projection(plan: Plan) -> object:
    return jsonable(plan.extra.get("projection"))


def _grid_mapping(plan: Plan) -> object:
    mappings = (variable.attrs for variable in plan.coords.variables.values())
    return jsonable(next((attrs for attrs in mappings if "grid_mapping_name" in attrs), None))
