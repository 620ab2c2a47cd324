"""`regrid`: the values at the points of another datastore."""

from dataclasses import replace
from typing import Literal

import numpy as np

from .._core.errors import ConfigError
from .._geometry import locating
from .._plan.cutting import cut_features
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat
from .._plan.weights import Weights
from .placing import Geometry, places_of
from .points import with_degrees
from .reshaping import reshaped, with_new_dim, with_weights

_REGRIDDED = Caveat("they are of the values before `regrid`", serious=False)


def regrid(plan: Plan, target: Plan, method: Literal["nearest", "linear"], geometry: Geometry) -> Plan:
    """Give the Plan the target's grid and projection. Raises ConfigError for a point outside its own."""
    places, wanted = places_of(plan, "regrid"), places_of(target, "regrid.to")
    locate = locating.nearest if method == "nearest" else locating.corners
    points, *weights, is_inside = geometry(method, [places, wanted], lambda: locate(places, wanted))
    if len(outside := np.flatnonzero(~is_inside)):
        raise ConfigError(
            f"regrid.to: {len(outside):,} of the {len(wanted):,} points of {target.name} lie outside "
            f"the grid of {plan.name}, the first at {wanted.text(outside[0])}.",
            "Regrid to a smaller view of the target, by `area` or `trim_edge`, or widen the source."
            + (
                " `method: nearest` also takes points just beyond the edge, such as a pole."
                if weights
                else ""
            ),
        )
    is_repeated = any(target.coords[name].ndim > 1 for name in target.grid.lat_lon or ())
    on_grid = (with_degrees(target) if is_repeated else target).coords.coords.variables
    along = {str(name): variable for name, variable in on_grid.items() if variable.dims == (GRID,)}
    coords = with_new_dim(plan.coords, [GRID], GRID, along.pop(GRID).values, along)
    extra = {key: value for key, value in plan.extra.items() if key != "projection"}
    extra |= {key: value for key, value in target.extra.items() if key == "projection"}
    caveat = None if target.grid.checksum == plan.grid.checksum else _REGRIDDED
    plan = replace(plan, grid_axes=target.grid_axes, extra=extra)
    if weights:
        return with_weights(plan, Weights.of(GRID, points, weights[0], [len(places)]), coords, caveat)

    def picked(category: Category) -> Category:
        return replace(category, features=cut_features(category.features, GRID, points.astype(np.int64)))

    return reshaped(plan, [GRID], picked, coords, caveat)
