"""What the operations share that go by where points are."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._geometry.sphere import Places
from .._plan.plan import Plan

#: Takes a question, the points that it is about, and a function that works out the answer. It may know it.
Geometry: TypeAlias = Callable[[str, Sequence[Places], Callable[[], Sequence[Array]]], Sequence[Array]]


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
