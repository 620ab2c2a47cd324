"""The operations that go by where another datastore's points are: `domain_cropping` and `regrid`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._geometry import locating
from .._geometry.hull import Hull, NoHullError
from .._geometry.sphere import Places
from .._plan.cutting import cut_features
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat
from .._plan.weights import Weights
from .points import with_degrees
from .reshaping import reshaped, with_new_dim, with_weights
from .selectors import Ring
from .take import take

#: Takes a question, the points that it is about, and a function that works out the answer. It may know it.
Geometry: TypeAlias = Callable[[str, Sequence[Places], Callable[[], Sequence[Array]]], Sequence[Array]]
_REGRIDDED = Caveat("they are of the values before `regrid`", serious=False)
# Where mdp's measure stretches a margin by more than this, the user is told.
_MOST_STRETCH = 2
_INNER_MARGIN = 0.8


def places_of(plan: Plan, key: str) -> Places:
    if plan.grid.lat_lon is None:
        raise ConfigError(
            f"{key} needs latitudes and longitudes, which {plan.name} does not have.",
            "Give it some with `coords_from`, in a view of it.",
        )
    latitudes, longitudes = map(plan.grid.degrees, plan.grid.lat_lon)
    if not (np.isfinite(latitudes).all() and np.isfinite(longitudes).all()):
        raise ConfigError(
            f"{key} cannot be used: some points of {plan.name} have no latitude or longitude.",
            "Leave them out in a view of it.",
        )
    return Places(longitudes, latitudes, is_stacked=len(plan.grid_axes) == 2)


class Cropping(NamedTuple):
    plan: Plan
    warnings: list[str]  # The caller passes them on to the user.


def crop_around(plan: Plan, interior: Plan, ring: Ring, geometry: Geometry) -> Cropping:
    """Keep the points that mdp's `domain_cropping` keeps."""
    key = "domain_cropping"
    places, domain = places_of(plan, key), places_of(interior, key)
    try:
        is_kept, falls_short = geometry(repr(ring), [places, domain], lambda: _ring(places, domain, ring))
    except NoHullError as error:
        raise ConfigError(
            f"{key} cannot be used: the points of {interior.name} {error}, so they have no hull.",
            "Name the limited area as the interior, and the larger dataset as the base.",
        ) from None
    if not is_kept.any():
        raise ConfigError(
            f"{key} keeps no grid point of {plan.name}.",
            "Widen margin_width_degrees, or check the interior dataset.",
        )
    warnings = []
    if falls_short:
        warnings.append(
            f"{key}.margin_width_degrees is {ring.margin_degrees:g}, but {plan.name} does not reach that far "
            "from the interior, so the ring is narrower. Use a wider base."
        )
    if ring.margin_degrees and np.abs(np.cos(np.radians(domain.longitudes))).min() < 1 / _MOST_STRETCH:
        latitudes = places.latitudes[is_kept]
        warnings.append(
            f"{key}: the ring runs from latitude {latitudes.min():g} to {latitudes.max():g}. As in mdp 0.7, "
            "its margin is measured with latitude and longitude swapped, which stretches it north and south "
            "near 90 degrees east and west. To cut it back, add `subsetting.area`."
        )
    return Cropping(take(plan, GRID, np.flatnonzero(is_kept)), warnings)


def _ring(places: Places, domain: Places, ring: Ring) -> tuple[Array, Array]:
    """Return which points are kept, and whether the base ends well within the margin on all sides."""
    hull = Hull(domain)
    is_inside = hull.contains(places)
    is_kept, outside, falls_short = is_inside & ring.with_interior, places[~is_inside], False
    if ring.margin_degrees:
        is_kept[~is_inside] = hull.is_within(outside, ring.margin_degrees)
        falls_short = bool(
            is_kept[~is_inside].all() and hull.is_within(outside, _INNER_MARGIN * ring.margin_degrees).all()
        )
    return is_kept, np.array(falls_short)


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
