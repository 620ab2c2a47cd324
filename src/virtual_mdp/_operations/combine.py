"""Making one Plan of several: `concat` adds time steps, and `join` adds features."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from .._core import times
from .._core.errors import ConfigError, listing
from .._plan.features import GRID, Category
from .._plan.plan import Plan, time_step_of
from .._plan.statistic_origins import StatisticKey
from .common_kinds import check_units, with_common_kinds, with_resets_at_the_seams
from .label_arrays import label_kind, same_labels, side_by_side
from .same_grid import check_same_grid
from .take import take, take_features, take_times


def coordinates_to_concat(first: Plan, others: Sequence[Plan]) -> list[str]:
    """Name the coordinates whose values `concat` looks at."""
    compared = [name for other in others for name in coordinates_to_compare(first, other)]
    return compared + _shared_along_time(first, others)


def coordinates_to_compare(first: Plan, other: Plan) -> list[str]:
    """Name the coordinates whose values tell whether two Plans have the same grid."""
    return [*first.grid.identifying, *other.grid.identifying]


def _shared_along_time(first: Plan, others: Sequence[Plan]) -> list[str]:
    return [
        str(name)
        for name, variable in first.coords.variables.items()
        if first.time_dim in variable.dims and all(name in other.coords.variables for other in others)
    ]


def concat(first: Plan, others: Mapping[str, Plan]) -> Plan:
    """Put the Plans in order of time. `others` come by their config keys.

    All that does not vary in time is the first's, such as static features, statistics and splits. Raises
    ConfigError if the Plans overlap in time, or differ in their features, units, kinds or other labels.
    """
    dim = first.time_dim
    if dim is None:
        raise ConfigError(f"concat cannot be used: {first.name} has no time dimension.", "Remove the key.")
    matched = {key: _matched_to(first, other, key) for key, other in others.items()}
    for key, other in matched.items():
        first = with_resets_at_the_seams(with_common_kinds(first, other, key))
    plans = {"the base": first, **matched}
    pieces = _in_order_of_time(plans, dim)
    coords = _concat_coords(first, pieces, dim)
    categories = {
        name: _concat_category(category, pieces) if dim in category.dims else category
        for name, category in first.categories.items()
    }
    known_step = next((plan.time_step for plan in plans.values() if plan.time_step), None)
    time_step = known_step or time_step_of(coords[dim].values)
    return replace(first, categories=categories, coords=coords, time_step=time_step)


def _in_order_of_time(plans: Mapping[str, Plan], dim: str) -> list[Plan]:
    axes = {key: plan.axis(dim) for key, plan in plans.items()}
    keys = sorted(plans, key=lambda key: axes[key].numbers[0])
    for earlier, later in itertools.pairwise(keys):
        if axes[later].numbers[0] <= axes[earlier].numbers[-1]:
            raise ConfigError(
                f"{later} ({axes[later].span_text}) overlaps {earlier} ({axes[earlier].span_text}).",
                f"Concatenate a view of one of them that leaves out the shared {dim} steps.",
            )
    return [plans[key] for key in keys]


def _concat_coords(first: Plan, pieces: Sequence[Plan], dim: str) -> xr.Dataset:
    """A variable along time is left out unless every piece has it."""
    coords = first.coords.drop_dims(dim)
    for name in _shared_along_time(first, pieces):
        whole = xr.Variable.concat([piece.coords.variables[name].to_base_variable() for piece in pieces], dim)
        is_coordinate = name in first.coords.coords
        coords = coords.assign_coords({name: whole}) if is_coordinate else coords.assign({name: whole})
    return coords


def _concat_category(category: Category, pieces: Sequence[Plan]) -> Category:
    parts = [piece.categories[category.name] for piece in pieces]
    dtype = np.result_type(*(part.dtype for part in parts))
    features = tuple(
        replace(feature, dtype=dtype, runs=tuple(run for part in parts for run in part.features[column].runs))
        for column, feature in enumerate(category.features)
    )
    return replace(category, dtype=dtype, features=features)


def _matched_to(first: Plan, other: Plan, key: str) -> Plan:
    """Check that `other` can continue `first`, and return it with its features in the first's order."""
    _check_time_axis(first, other, key)
    _check_labels(first, other, [dim for dim in first.dims if dim != first.time_dim], key)
    _check_feature_names(first, other, key)
    for name, category in first.categories.items():
        if not category.features or _lacks_static(first, other, category):
            other = other.with_category(category)
            continue
        check_dims(category, other.categories[name], key)
        other_names = other.categories[name].names
        other = take_features(other, name, [other_names.index(feature) for feature in category.names])
    check_units(first, other, key)
    return other


def _lacks_static(first: Plan, other: Plan, category: Category) -> bool:
    """An entry may do without all the features that do not vary in time, which are the base's anyway."""
    theirs = other.categories.get(category.name)
    return first.time_dim not in category.dims and not (theirs and theirs.features)


def join(first: Plan, other: Plan, key: str) -> Plan:
    """Add the features of `other`. Each keeps the statistics of its own store.

    Raises ConfigError if a shared dimension has other labels, or if a feature is there already.
    """
    _check_labels(first, other, [dim for dim in other.dims if dim in first.dims], key)
    plan = replace(first, coords=first.coords.assign_coords(_coords_of_new_dims(first, other)))
    for name, category in other.categories.items():
        if name not in plan.categories:
            plan = plan.with_category(category)
        elif category.features:
            check_dims(plan.categories[name], category, key)
            if repeated := [feature for feature in category.names if feature in plan.categories[name].names]:
                raise ConfigError(
                    f"{key} has the {name} features {listing(repeated)}, which are already there.",
                    "Join a view of it that drops or renames them.",
                )
            plan = append_features(plan, category, other.coords)
    if first.time_dim is None and other.time_dim:
        plan = replace(plan, time_dim=other.time_dim, time_step=other.time_step)
    return plan


def on_common_times(first: Plan, other: Plan, key: str) -> tuple[Plan, Plan]:
    """Cut both Plans to the times, and the lead times, that they share."""
    for dim in (dim for dim in (first.time_dim, first.lead_dim) if dim and dim in other.dims):
        axes = first.axis(dim), other.axis(dim)
        mine, theirs = (axis.comparable for axis in axes)
        positions = pd.Index(theirs).get_indexer(mine)
        kept = np.flatnonzero(positions >= 0)
        if not len(kept) or label_kind(axes[0].values) != label_kind(axes[1].values):
            raise ConfigError(
                f"{key} has no {dim} label ({_extent_text(other, dim)}) in common with the base "
                f"({_extent_text(first, dim)}).",
                "Join data of the same period and calendar.",
            )
        if dim == first.time_dim:
            steps = [plan.time_step for plan in (first, other) if plan.time_step]
            first = take_times(first, kept, math.lcm(*steps) if steps else None)
        else:
            first = take(first, dim, kept)
        other = take(other, dim, positions[kept])
        other = replace(other, coords=other.coords.assign_coords({dim: first.coords.variables[dim]}))
    return first, other


def _coords_of_new_dims(first: Plan, other: Plan) -> dict[Hashable, xr.Variable]:
    new_dims = {dim for dim in other.dims if dim not in first.dims}
    new_dims |= {
        category.feature_dim for name, category in other.categories.items() if name not in first.categories
    }
    return {
        name: variable.to_base_variable()
        for name, variable in other.coords.coords.variables.items()
        if new_dims & set(variable.dims)
    }


def append_features(plan: Plan, added: Category, added_coords: xr.Dataset) -> Plan:
    """Put the features of `added` after those of the Plan's category of that name.

    A statistic or a coordinate that the added features lack gets blanks for them.
    """
    category = plan.categories[added.name]
    dim, counts = category.feature_dim, (len(category.features), len(added.features))

    old_labels, new_labels = _coords_along(plan.coords, dim), _coords_along(added_coords, dim)
    labels = {
        name: side_by_side([old_labels.get(name), new_labels.get(name)], dim, counts)
        for name in old_labels | new_labels
    }
    usable = _usable_statistics(category, added)
    statistics = {
        key: side_by_side([statistic, usable.get(key)], dim, counts)
        for key, statistic in category.statistics.items()
        if dim in statistic.dims
    }
    # An origin lists the statistics that its features have, and features that shared one still do.
    origins = {
        feature.origin: replace(feature.origin, keys=feature.origin.keys.intersection(usable))
        for feature in added.features
        if feature.origin
    }
    appended = [
        replace(feature, dims=category.dims, origin=origins[feature.origin] if feature.origin else None)
        for feature in added.features
    ]
    dtype = np.result_type(category.dtype, added.dtype)
    features = tuple(replace(feature, dtype=dtype) for feature in (*category.features, *appended))
    category = replace(category, dtype=dtype, features=features, statistics=statistics)
    return replace(plan.with_category(category), coords=plan.coords.drop_dims(dim).assign_coords(labels))


def _coords_along(dataset: xr.Dataset, dim: str) -> dict[Hashable, xr.Variable]:
    return {name: variable for name, variable in dataset.coords.variables.items() if dim in variable.dims}


def _usable_statistics(category: Category, added: Category) -> dict[StatisticKey, xr.Variable]:
    """Return those statistics of `added` that `category` has too, per feature and in the same dimensions."""
    return {
        key: added.statistics[key]
        for key, statistic in category.statistics.items()
        if category.feature_dim in statistic.dims
        and key in added.statistics
        and set(added.statistics[key].dims) == set(statistic.dims)
    }


def _check_time_axis(first: Plan, other: Plan, key: str) -> None:
    dim = str(first.time_dim)
    if other.time_dim != dim or label_kind(other.coords[dim].values) != label_kind(first.coords[dim].values):
        raise ConfigError(
            f"{key} does not have the base's time dimension and calendar.",
            "Only such data can be concatenated.",
        )
    if first.time_step and other.time_step and first.time_step != other.time_step:
        raise ConfigError(
            f"{key} has a time step of {times.duration_text(other.time_step)}, and the base of "
            f"{times.duration_text(first.time_step)}.",
            "Give the finer one the other's step in a view, and use that.",
        )


def _check_feature_names(first: Plan, other: Plan, key: str) -> None:
    wanted, found = (
        {
            f"{category.name}.{feature.name}"
            for category, feature in plan.features()
            if not _lacks_static(first, other, category)
        }
        for plan in (first, other)
    )
    if wanted != found:
        raise ConfigError(
            f"{key} must have the base's features. It lacks {listing(sorted(wanted - found))} and adds "
            f"{listing(sorted(found - wanted))}.",
            "Use views that keep the shared ones.",
        )


def check_dims(category: Category, other: Category, key: str) -> None:
    if set(category.dims) != set(other.dims) or category.feature_dim != other.feature_dim:
        raise ConfigError(
            f"{key} has {category.name} over {listing((*other.dims, other.feature_dim))}, and the base over "
            f"{listing((*category.dims, category.feature_dim))}.",
            "Only data with the same dimensions can be combined.",
        )


def _check_labels(first: Plan, other: Plan, dims: Sequence[str], key: str) -> None:
    remedy = "Use views that cut both to what they share."
    for dim in dims:
        if dim == GRID:
            check_same_grid(first, other, key)
        if dim != GRID and not same_labels(first.coords[dim], other.coords.get(dim)):
            if dim == first.time_dim:
                remedy = "Set `align: intersect` to keep the times that they share."
            raise ConfigError(
                f"{key} has other {dim} labels ({_extent_text(other, dim)}) than the base "
                f"({_extent_text(first, dim)}).",
                remedy,
            )


def _extent_text(plan: Plan, dim: str) -> str:
    if dim not in plan.dims:
        return "none"
    axis = plan.axis(dim)
    return f"{len(axis.values)} from {axis.span_text}" if axis.is_ordered else listing(axis.values)
