"""Presenting an anemoi dataset as mllam-data-prep would have laid it out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array, compact
from ..._plan.chunking.stated_constants import StatedConstant, StatedConstants
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import GRID, Category, Feature, IndexMap, Stored, feature_labels
from ..._plan.geography import ATTRIBUTES, PLATE_CARREE
from ..._plan.plan import Plan, time_step_of
from ..._plan.statistic_origins import TRAIN, StatisticKey, StatisticsRequest
from .anemoi_constants import seen_to_change, stated_constants
from .anemoi_metadata import AnemoiMetadata
from .mdp_statistics import with_origin

_TIME, _MEMBER = "time", "ensemble_member"
#: Differences are asked for even if the dataset has none, so that recomputing gives what neural-lam needs.
_OPS = ("mean", "std", "min", "max", "diff_mean", "diff_std")


def anemoi_plan(name: str, metadata: AnemoiMetadata, array: ChunkedArray, fill_missing: bool) -> Plan:
    plan = _plan_without_categories(name, metadata)
    slots = np.flatnonzero(~metadata.is_missing)
    indices = {_TIME: compact(slots), _MEMBER: range(metadata.members), GRID: range(plan.grid.size)}
    maps = {dim: IndexMap(dim, positions) for dim, positions in indices.items() if dim in plan.coords.dims}

    def runs(numbers: Sequence[int], dims: tuple[str, ...]) -> dict[int, Stored]:
        """A dimension that is not among `dims` is read at its first position."""
        date, member, point = (maps[dim] if dim in dims else int(indices[dim][0]) for dim in indices)
        length = len(slots) if _TIME in dims else 1
        return {
            number: Stored(length, array, (date, number, member, point), fill_missing) for number in numbers
        }

    constants = stated_constants(metadata, array)
    by_category, all_dims = _variables_by_category(metadata, constants), tuple(maps)
    for category, numbers in by_category.items():
        plan = _with_category(plan, category, all_dims, runs(numbers, all_dims), metadata)
    if "static" in by_category:
        plan = replace(plan, static_as_stored=plan.categories["static"])
        first_fields = {
            number: StatedConstant(run.length, array, run.axes, fill_missing, among=constants)
            for number, run in runs(by_category["static"], (GRID,)).items()
        }
        plan = _with_category(plan, "static", (GRID,), first_fields, metadata)
    return with_origin(plan, plan.origin(like_mdp=False))


def _plan_without_categories(name: str, metadata: AnemoiMetadata) -> Plan:
    dates = metadata.dates[~metadata.is_missing]
    grid_axes, on_grid = _grid(metadata)
    members = {_MEMBER: np.arange(metadata.members)} if metadata.members > 1 else {}
    coords = xr.Dataset(
        coords={_TIME: dates, **members, GRID: np.arange(len(metadata.latitudes)), **on_grid},
        attrs=dict(metadata.attrs),
    )
    extra = {"projection": PLATE_CARREE} if "latitude" in grid_axes else {}
    # The step is that of all the slots, so that missing dates are gaps however many there are.
    plan = Plan(name, {}, coords, _TIME, time_step_of(metadata.dates), grid_axes, extra=extra)
    steps, axis = plan.steps_between(*times.ticks(metadata.statistics_period)), plan.axis(_TIME)
    return replace(
        plan,
        splits={TRAIN: (axis.text(steps[0]), axis.text(steps[-1]))},
        requests={TRAIN: StatisticsRequest(_OPS, (GRID, _TIME, *members))},
    )


def _grid(metadata: AnemoiMetadata) -> tuple[tuple[str, ...], dict[str, xr.Variable]]:
    """Return the grid's axes, slowest first, and the coordinates of its points."""
    degrees = {"latitude": metadata.latitudes, "longitude": metadata.longitudes}
    coords = {name: xr.Variable(GRID, values, ATTRIBUTES[name]) for name, values in degrees.items()}
    shape = metadata.field_shape
    if len(shape) == 1:
        return (), coords
    for axes in (("latitude", "longitude"), ("longitude", "latitude")):
        slow, fast = (coords[name].values.reshape(shape) for name in axes)
        if _labels_rows(slow) and _labels_rows(fast.T):
            return axes, coords
    rows, columns = np.indices(shape).reshape(2, -1)
    return ("y", "x"), {"y": xr.Variable(GRID, rows), "x": xr.Variable(GRID, columns), **coords}


def _labels_rows(plane: Array) -> bool:
    """Tell whether each row has one value, which no other row has."""
    return bool((plane == plane[:, :1]).all()) and len(np.unique(plane[:, 0])) == len(plane)


def _variables_by_category(metadata: AnemoiMetadata, constants: StatedConstants) -> dict[str, list[int]]:
    by_category: dict[str, list[int]] = {"state": [], "forcing": [], "static": []}
    for number, variable in enumerate(metadata.variables):
        if number not in constants.names:
            by_category["forcing" if variable.is_computed_forcing else "state"].append(number)
    # A field such as a revised orography is nothing to predict, and its tendencies may be zero.
    changing = seen_to_change(constants, metadata)
    for number in constants.names:
        by_category["forcing" if number in changing else "static"].append(number)
    return {category: numbers for category, numbers in by_category.items() if numbers}


def _with_category(
    plan: Plan, name: str, dims: tuple[str, ...], runs: Mapping[int, Stored], metadata: AnemoiMetadata
) -> Plan:
    """Add a category with its statistics. `runs` has the run of each of its variables, by their numbers."""
    feature_dim, along = f"{name}_feature", _TIME if _TIME in dims else None
    variables = [metadata.variables[number] for number in runs]
    features = tuple(
        Feature(
            variable.name,
            dims,
            metadata.dtype,
            along,
            (run,),
            {"units": variable.units, "long_name": variable.long_name},
            kind=metadata.kinds[number],
            level=metadata.levels[number],
        )
        for variable, (number, run) in zip(variables, runs.items(), strict=True)
    )
    statistics = {
        key: xr.Variable(feature_dim, values[list(runs)])
        for op, values in metadata.statistics.items()
        if not (key := StatisticKey(TRAIN, op)).is_of_differences or along
    }
    attrs = {"variables_mapping_dim": feature_dim}
    plan = replace(plan, coords=plan.coords.assign_coords(feature_labels(features, feature_dim, "anemoi")))
    return plan.with_category(Category(name, dims, feature_dim, metadata.dtype, features, attrs, statistics))
