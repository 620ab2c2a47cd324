"""From a Plan's grid to the points and axes that `_geometry` works on, and the cache of its answers."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..._core.arrays import Array
from ..._core.digests import digest
from ..._core.errors import ConfigError
from ..._geometry.lattice import Lattice, NoProjectionError
from ..._geometry.sphere import Places, western_edge
from ..._plan.plan import Plan
from ..._plan.xy_axes import named_xy

#: A cache of slow geometry. It takes a question as text, the points that it is about, and a function that
#: works out the answer. Questions go into the names of stored files, so their wording must not change.
Geometry: TypeAlias = Callable[[str, Sequence[Places], Callable[[], Sequence[Array]]], Sequence[Array]]


def places_of(plan: Plan, key: str) -> Places:
    """Return the Plan's points in degrees. Raises ConfigError if any has no latitude or longitude."""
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


def lattice_answer(
    question: str,
    plans: Sequence[Plan],
    key: str,
    remedy: str,
    geometry: Geometry,
    work_out: Callable[..., Sequence[Array]],
) -> Sequence[Array]:
    """Answer a question about grids with two axes, through `geometry`. `work_out` takes their Lattices."""
    lattices = [_lattice_of(plan, key, remedy) for plan in plans]
    labels = digest(*(part for one in lattices for part in (one.x, one.y, one.columns, one.rows)))
    are_named = [one.is_named for one in lattices]
    try:
        return geometry(
            f"{question}, {labels}, {are_named}",
            [one.places for one in lattices],
            lambda: work_out(*lattices),
        )
    except NoProjectionError as error:
        owners = " or of ".join(plan.name for plan in plans)
        raise ConfigError(f"{key} cannot be used: the points of {owners} {error}.", remedy) from None


def _lattice_of(plan: Plan, key: str, remedy: str) -> Lattice:
    places, grid = places_of(plan, key), plan.grid
    grid.require_axes(key, plan.name, remedy)

    def lines(axis: str) -> tuple[Array, Array]:
        labels, line_of_point = grid.labels(axis)
        numbers = labels.astype(float) if labels.dtype.kind in "iuf" else np.arange(len(labels))
        if grid.is_longitude(axis):
            # The longitudes of a region across their seam have to be in one piece.
            numbers = (numbers - (west := western_edge(numbers))) % 360 + west
        rising, ranks = np.unique(numbers, return_inverse=True)
        if len(rising) < len(numbers):
            raise ConfigError(
                f"{key} cannot be used: {plan.name} has one meridian twice, a full turn apart in {axis}.",
                f"Leave out its last {axis} in a view of it.",
            )
        return rising, ranks[line_of_point]

    named = named_xy(grid.axis_attrs)
    (x, columns), (y, rows) = map(lines, named or plan.grid_axes)
    return Lattice(places, x, y, columns, rows, is_named=named is not None)
