"""From the features of all inputs to one Plan."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from .._config.mdp_config import MdpConfig, stacked_dims
from .._core import times
from .._core.errors import ConfigError, listing
from .._formats.cf.decoding import UNDECODED_UNITS
from .._operations.label_arrays import nearly_same, same_labels, side_by_side
from .._plan.axis import Axis
from .._plan.features import GRID, Category
from .._plan.grid import Grid, find_axes
from .._plan.plan import Plan, time_step_of
from .._plan.statistic_origins import StatisticsRequest
from .inputs import VariableFeatures
from .parsed_config import ParsedConfig, ParsedOutput, time_dim_of


def merge(
    config: MdpConfig, parsed: ParsedConfig, by_target: Mapping[str, Sequence[VariableFeatures]]
) -> Plan:
    """Make a category of each target."""
    time_dim, stacked = time_dim_of(parsed), stacked_dims(config.document)
    by_target = _on_one_grid(by_target)
    _check_labels([variable for variables in by_target.values() for variable in variables], stacked)
    categories: dict[str, Category] = {}
    coords_by_target = []
    for target, variables in by_target.items():
        categories[target] = _category(target, variables, categories)
        coords_by_target.append(_coordinates(variables))
    coords = _agreed_coordinates(coords_by_target)
    if time_dim not in coords.dims:
        time_dim = None
    splits = parsed.output.splitting.splits if parsed.output.splitting else {}
    plan = Plan(
        name=config.name,
        categories=categories,
        coords=coords,
        time_dim=time_dim,
        time_step=_time_step(coords, time_dim, parsed.output) if time_dim else None,
        grid_axes=find_axes(coords, stacked),
        splits={split_name: (split.start, split.end) for split_name, split in splits.items()},
        requests={
            split_name: StatisticsRequest(tuple(asked.ops), tuple(asked.dims))
            for split_name, split in splits.items()
            if (asked := split.compute_statistics)
        },
        extra=parsed.extra,
    )
    _check_splits(plan)
    return plan


def _on_one_grid(by_target: Mapping[str, Sequence[VariableFeatures]]) -> dict[str, list[VariableFeatures]]:
    """Give all variables the first one's grid coordinates, where theirs differ only by rounding."""
    first: dict[Hashable, xr.Variable] = {}

    def snapped(variable: VariableFeatures) -> VariableFeatures:
        own = {name: labels for name, labels in variable.coords.variables.items() if labels.dims == (GRID,)}
        same = {
            name: first[name]
            for name, labels in own.items()
            if nearly_same(first.setdefault(name, labels), labels)
        }
        return replace(variable, coords=variable.coords.assign_coords(same))

    return {target: list(map(snapped, variables)) for target, variables in by_target.items()}


def _agreed_coordinates(coords_by_target: Sequence[Mapping[Hashable, xr.Variable]]) -> xr.Dataset:
    """Leave out any coordinate on which the targets disagree, since it would describe none of them."""
    agreed: dict[Hashable, xr.Variable | None] = {}
    for coords in coords_by_target:
        for label, variable in coords.items():
            earlier = agreed.get(label, variable)
            agreed[label] = earlier if same_labels(earlier, variable) else None
    return xr.Dataset(coords={label: variable for label, variable in agreed.items() if variable is not None})


def _time_step(coords: xr.Dataset, time_dim: str, output: ParsedOutput) -> int | None:
    """Return the step that `output.coord_ranges` states, or else the one that is usual in the data."""
    step = time_step_of(coords[time_dim].values)
    stated = (output.coord_ranges or {}).get(time_dim)
    if step and stated and stated.step:
        return times.duration(str(stated.step), f"output.coord_ranges.{time_dim}.step")
    return step


def _check_splits(plan: Plan) -> None:
    for split, (start, _) in plan.splits.items():
        if plan.time_dim and not plan.axis(plan.time_dim).is_temporal and re.match(r"\d{4}-\d", str(start)):
            attrs = plan.coords[plan.time_dim].attrs
            units = attrs.get("units") or attrs.get(UNDECODED_UNITS)
            found = f"numbers in '{units}'" if units else "labels without units"
            raise ConfigError(
                f"the inputs give {plan.time_dim} no dates, but {found}, so {split} cannot be found.",
                "In `dim_mapping`, rename a variable that holds dates, or give this one units such as "
                "'hours since 2020-01-01'.",
            )
        if plan.time_dim is None or (not plan.split_steps(split) and split in plan.requests):
            span = f" ({plan.axis(plan.time_dim).span_text})" if plan.time_dim else ""
            raise ConfigError(
                f"output.splitting.splits.{split} selects nothing, so it has no statistics.",
                f"Move it into the data{span}.",
            )


def _check_labels(variables: Sequence[VariableFeatures], stacked: tuple[str, ...]) -> None:
    """Refuse differing labels, which mdp would fill with NaN or, on two grids, pair by their number."""
    first_with: dict[Hashable, VariableFeatures] = {}
    for variable in variables:
        coords = variable.coords
        on_grid = Grid(coords, find_axes(coords, stacked)).identifying if GRID in coords.dims else []
        for label in (*(dim for dim in coords.dims if dim != variable.feature_dim), *on_grid):
            first = first_with.setdefault(label, variable)
            if not same_labels(first.coords[label], coords[label]):
                what = f"another grid (in {label})" if label in (GRID, *on_grid) else f"other {label} labels"
                raise ConfigError(
                    f"{variable.key} has {what} than {first.key}: "
                    f"{_extent(coords[label])}, against {_extent(first.coords[label])}.",
                    "Cut both to what they share with `coord_ranges`, "
                    "and stack their grids in the same order.",
                )


def _extent(labels: xr.DataArray) -> str:
    axis = Axis(str(labels.name), labels.values)
    return f"{labels.size:,} from {axis.span_text}" if axis.is_ordered else listing(labels.values)


def _category(
    target: str, variables: Sequence[VariableFeatures], earlier: Mapping[str, Category]
) -> Category:
    first, dim = variables[0], variables[0].feature_dim
    dims = first.features[0].dims
    for variable in variables:
        if variable.feature_dim != dim or set(variable.features[0].dims) != set(dims):
            raise ConfigError(
                f"{variable.key} gives {target} the dimensions {listing(variable.coords.dims)}, "
                f"but {first.key} gives it {listing(first.coords.dims)}.",
                "Map both to the same dimensions.",
            )
    if any(category.feature_dim == dim for category in earlier.values()):
        raise ConfigError(
            f"{dim} is the feature dimension of two outputs.", f"Name that of {target} `{target}_feature`."
        )
    dtype = np.result_type(*{feature.dtype for variable in variables for feature in variable.features})
    features = tuple(
        replace(feature, dtype=dtype, dims=dims) for variable in variables for feature in variable.features
    )
    if repeated := [
        name for name, count in Counter(feature.name for feature in features).items() if count > 1
    ]:
        raise ConfigError(
            f"{target} would have {listing(repeated)} twice.", "Give the inputs different `name_format`s."
        )
    return Category(target, dims, dim, dtype, features, {**first.attrs, "variables_mapping_dim": dim})


def _coordinates(variables: Sequence[VariableFeatures]) -> dict[Hashable, xr.Variable]:
    """Join coordinates as xarray's concat does: one that differs between features gains their dimension."""
    dim, counts = variables[0].feature_dim, [len(variable.features) for variable in variables]
    merged = {}
    for label in dict.fromkeys(label for variable in variables for label in variable.coords.variables):
        parts = [variable.coords.variables.get(label) for variable in variables]
        given = [part for part in parts if part is not None]
        if any(dim in part.dims or not same_labels(given[0], part) for part in given):
            merged[label] = side_by_side(parts, dim, counts)
        else:
            merged[label] = given[0].to_base_variable()
    return merged
