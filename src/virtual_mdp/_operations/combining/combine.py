"""Appending features to a category, and checking that two Plans have the same dimensions and labels."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core.errors import ConfigError, listing
from ..._plan.features import GRID, Category
from ..._plan.plan import Plan
from ..._plan.statistic_origins import StatisticKey
from ..label_arrays import same_labels, side_by_side
from .same_grid import check_same_grid


def coordinates_to_compare(first: Plan, other: Plan) -> list[str]:
    """Name the coordinates whose values tell whether two Plans have the same grid."""
    return [*first.grid.identifying, *other.grid.identifying]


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
    # An origin lists the statistics that its features have.
    added = added.map_origins(lambda origin: replace(origin, keys=origin.keys.intersection(usable)))
    features = (*category.features, *(replace(feature, dims=category.dims) for feature in added.features))
    dtype = np.result_type(category.dtype, added.dtype)
    category = replace(category, features=features, statistics=statistics).astype(dtype)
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


def check_dims(category: Category, other: Category, key: str) -> None:
    if set(category.dims) != set(other.dims) or category.feature_dim != other.feature_dim:
        raise ConfigError(
            f"{key} has {category.name} over {listing((*other.dims, other.feature_dim))}, and the base over "
            f"{listing((*category.dims, category.feature_dim))}.",
            "Only data with the same dimensions can be combined.",
        )


def check_labels(first: Plan, other: Plan, dims: Sequence[str], key: str) -> None:
    """Raise ConfigError unless both Plans have the same labels, in the same order, along each of `dims`."""
    remedy = "Use views that cut both to what they share."
    for dim in dims:
        if dim == GRID:
            check_same_grid(first, other, key)
        elif not same_labels(first.coords[dim], other.coords.get(dim)):
            if dim == first.time_dim:
                remedy = "Set `align: intersect` to keep the times that they share."
            raise ConfigError(
                f"{key} has other {dim} labels ({extent_text(other, dim)}) than the base "
                f"({extent_text(first, dim)}).",
                remedy,
            )


def extent_text(plan: Plan, dim: str) -> str:
    """Describe the labels along a dimension, for a message."""
    if dim not in plan.dims:
        return "none"
    axis = plan.axis(dim)
    return f"{len(axis.values)} from {axis.span_text}" if axis.is_ordered else listing(axis.values)
