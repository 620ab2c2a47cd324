"""`regrid`: the values at the points of another datastore."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from ..._config.references import Use
from ..._config.schema import EntryKeys, Keys
from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._geometry import locating
from ..._geometry.shared_areas import shared_areas
from ..._operations.reshaping import reshaped, with_new_dim, with_weights
from ..._operations.spatial.degrees import with_degrees
from ..._operations.spatial.placing import Geometry, lattice_answer, places_of
from ..._operations.spatial.poles import with_vectors_mended
from ..._operations.values.fills import with_masks_moved
from ..._plan.features import GRID, Category
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.runs.cutting import cut_features
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import Caveat
from ..lazy_values import with_grid_loaded
from ..step import Context, NamesDatastores, Step

_REGRIDDED = Caveat("they are of the values before `regrid`", serious=False)


class RegridKeys(Keys):
    to: EntryKeys
    method: Literal["nearest", "linear", "conservative"] = "nearest"


def _apply(plan: Plan, keys: RegridKeys, context: Context) -> Plan:
    """Give the Plan the target's grid and projection. Raises ConfigError for a point outside its own grid.

    `turn_vectors` has made its vectors point east and north by now.
    """
    plan, target = with_grid_loaded(plan), with_grid_loaded(context.plans["regrid.to"])
    weights = _weights(plan, target, keys.method, context.geometry)
    coords = _coords_on(target, plan)
    extra = {key: value for key, value in plan.extra.items() if key != "projection"}
    extra |= {key: value for key, value in target.extra.items() if key == "projection"}
    caveat = None if target.grid.checksum == plan.grid.checksum else _REGRIDDED
    # Kinds are settled first: a clock feature is known by its inputs being the coordinates of its own grid.
    source = settled(plan)
    plan = replace(source, grid_axes=target.grid_axes, extra=extra)
    if keys.method == "nearest":
        nearest = weights.matrix.indices.astype(np.int64)
        result = reshaped(plan, [GRID], partial(_at_points, points=nearest), coords, caveat)
        result = with_masks_moved(result, [source], weights)
    else:
        result = with_weights(plan, weights, coords, caveat, "regrid")
    return with_vectors_mended(result, source, weights, "regrid")


def _weights(plan: Plan, target: Plan, method: str, geometry: Geometry) -> Weights:
    """Return the weights from the Plan's points to the target's."""
    places, wanted = places_of(plan, "regrid"), places_of(target, "regrid.to")
    if method == "conservative":
        key, remedy = "regrid.method: conservative", "It needs to know each cell. Use `method: linear`."
        *answer, is_inside = lattice_answer(method, [plan, target], key, remedy, geometry, shared_areas)
    else:
        locate = locating.nearest if method == "nearest" else locating.corners
        *answer, is_inside = geometry(method, [places, wanted], lambda: locate(places, wanted))
    if len(outside := np.flatnonzero(~is_inside)):
        other_method = " `method: nearest` also takes points just beyond the edge, such as a pole."
        raise ConfigError(
            f"regrid.to: {len(outside):,} of the {len(wanted):,} points of {target.name} lie outside "
            f"the grid of {plan.name}, the first at {wanted.text(outside[0])}.",
            "Regrid to a smaller view of the target, by `area` or `trim_edge`, or widen the source."
            + (other_method if method == "linear" else ""),
        )
    if method == "conservative":
        starts, points, shares = answer
        return Weights.of_means(GRID, starts, points, shares, len(places))
    if method == "linear":
        points, shares = answer
        return Weights.of(GRID, points, shares, [len(places)])
    (points,) = answer
    return Weights.of(GRID, points[:, None], 1, [len(places)])


def _coords_on(target: Plan, plan: Plan) -> xr.Dataset:
    """Return the Plan's coordinates, with the target's in place of those on the grid."""
    is_repeated = any(target.coords[name].ndim > 1 for name in target.grid.lat_lon or ())
    on_grid = (with_degrees(target) if is_repeated else target).coords.coords.variables
    along = {str(name): variable for name, variable in on_grid.items() if variable.dims == (GRID,)}
    return with_new_dim(plan.coords, [GRID], GRID, along.pop(GRID).values, along)


def _at_points(category: Category, points: Array) -> Category:
    return replace(category, features=cut_features(category.features, GRID, points))


STEP = Step(
    "regrid",
    RegridKeys,
    _apply,
    paths=NamesDatastores(Use.GRID, under="to"),
    recipe=lambda keys, _: {"method": keys.method},
)
