"""Cropping a grid to the points around another one, for `domain_cropping` in views and in mdp configs."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._geometry.hull import Hull, NoHullError
from ..._geometry.sphere import Places
from ..._plan.features import GRID
from ..._plan.plan import Plan
from ..take import take
from .placing import Geometry, places_of

# If no point of the base lies beyond this share of the margin, the user is warned that the ring is narrower.
_INNER_MARGIN = 0.8


class CroppingKeys(Protocol):
    """The keys under `domain_cropping`, which a virtual config and an mdp config spell alike."""

    margin_width_degrees: float
    include_interior_points: bool


@dataclass(frozen=True)
class Ring:
    """Which points to keep. Its repr goes into the names of stored geometry files, so it must not change."""

    margin_degrees: float
    with_interior: bool


class Cropping(NamedTuple):
    plan: Plan
    warnings: list[str]  # The caller passes them on to the user.


def crop_around(plan: Plan, interior: Plan, keys: CroppingKeys, key: str, geometry: Geometry) -> Cropping:
    """Keep the points within a margin of the interior's convex hull, measured along great circles."""
    ring = Ring(float(keys.margin_width_degrees), keys.include_interior_points)
    if not 0 <= ring.margin_degrees <= 180:
        raise ConfigError(
            f"{key}.margin_width_degrees is {ring.margin_degrees:g}.", "It takes 0 to 180 degrees of arc."
        )
    places, domain = places_of(plan, key), places_of(interior, key)
    question = f"{ring!r} along great circles"
    try:
        is_kept, falls_short = geometry(question, [places, domain], lambda: _ring(places, domain, ring))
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
