"""Computing clock features, such as the sun's radiation and the hour of the day, for other times."""

from collections.abc import Collection
from dataclasses import replace

import xarray as xr

from .._core.errors import ConfigError
from .._plan.features import GRID, Category, Feature
from .._plan.kinds.formulas import computed_from, needs_places, valid_dates
from .._plan.kinds.kind import Coordinate
from .._plan.plan import Plan
from .selecting.names import FullName


def with_clocks_computed(plan: Plan, names: Collection[FullName], key: str) -> Plan:
    """Compute the named features anew from their formulas, at the Plan's valid times."""
    if not names:
        return plan
    coordinates: dict[Coordinate, xr.Variable] = {"time": valid_dates(plan)}
    if plan.grid.lat_lon:
        latitudes, longitudes = (xr.Variable(GRID, plan.grid.degrees(name)) for name in plan.grid.lat_lon)
        coordinates |= {"latitude": latitudes, "longitude": longitudes}

    def computed(category: Category, feature: Feature) -> Feature:
        if (category.name, feature.name) not in names:
            return feature
        formula = feature.kind.formula
        if formula is None:
            raise ConfigError(
                f"{key} cannot compute {feature.name} for the new times: it follows the clock, but by a "
                "function or from inputs that are not known here.",
                "Drop it under `subsetting`, and derive it in a view of this config. If it changes so slowly "
                "that this does not matter, list it under `kinds.plain`.",
            )
        if needs_places(formula) and not plan.grid.lat_lon:
            raise ConfigError(
                f"{key} needs latitudes and longitudes to compute {feature.name} for the new times, and "
                f"{plan.name} has none.",
                "Give it some with `coords_from`, or drop the feature under `subsetting`.",
            )
        kind = replace(feature.kind, is_of_valid_time=True)
        return replace(computed_from(formula, feature, coordinates), kind=kind)

    return plan.map_with_category(computed)
