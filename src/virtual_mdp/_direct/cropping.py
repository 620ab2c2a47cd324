"""mdp's `domain_cropping`, which keeps the points around another dataset's convex hull."""

import numpy as np
import xarray as xr

from .._core.errors import ConfigError
from .._operations.take import take
from .._plan.features import GRID
from .._plan.plan import Plan
from .parsed_config import ParsedCropping

_KEY = "output.domain_cropping"


def crop(plan: Plan, interior: Plan, cropping: ParsedCropping) -> Plan:
    from mllam_data_prep.ops.cropping import create_convex_hull_mask, crop_with_convex_hull

    points, reference = _points(plan), _points(interior)
    margin, with_interior = cropping.margin_width_degrees, cropping.include_interior_points
    if margin > 0:
        kept = crop_with_convex_hull(
            points, reference, margin_thickness=margin, include_interior_points=with_interior
        )
        positions = kept[GRID].values
    else:
        # mdp's own function fails without a margin.
        positions = np.flatnonzero(create_convex_hull_mask(points, reference)[0].values & with_interior)
    if not len(positions):
        raise ConfigError(
            f"{_KEY} keeps no grid point.", "Widen margin_width_degrees, or check the interior dataset."
        )
    return take(plan, GRID, positions)


def _points(plan: Plan) -> xr.Dataset:
    if plan.grid.lat_lon is None:
        raise ConfigError(
            f"{_KEY} needs latitudes and longitudes, which {plan.name} lacks.", "Add them to its sources."
        )
    latitude, longitude = map(plan.grid.degrees, plan.grid.lat_lon)
    numbers = np.arange(plan.grid.size)
    return xr.Dataset(
        {"number": (GRID, numbers)}, {GRID: numbers, "lat": (GRID, latitude), "lon": (GRID, longitude)}
    )
