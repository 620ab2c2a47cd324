"""`concat` adds time steps, and `join` adds features."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, listing, warn
from .._plan.features import GRID, Category
from .._plan.plan import Plan, time_step_of
from .take import take_features


def concat(first: Plan, others: Mapping[str, Plan]) -> Plan:
    """Put the Plans in order of time. All but the data is the first's. `others` are by config key."""
    dim = first.time_dim
    if dim is None:
        raise ConfigError(f"concat cannot be used: {first.name} has no time dimension.", "Remove the key.")
    plans = {"the base": first} | {key: _like(first, other, key) for key, other in others.items()}
    ordered = sorted(plans.items(), key=lambda item: item[1].axis(dim).numbers[0])
    for (key, earlier), (next_key, later) in itertools.pairwise(ordered):
        if later.axis(dim).numbers[0] <= earlier.axis(dim).numbers[-1]:
            raise ConfigError(
                f"{next_key} ({later.axis(dim).span_text}) overlaps {key} ({earlier.axis(dim).span_text}).",
                f"Concatenate a view of one of them that leaves out the shared {dim} steps.",
            )
    pieces = [plan for _, plan in ordered]
    coords = first.coords.drop_dims(dim)
    for name, variable in first.coords.variables.items():
        if dim in variable.dims and all(name in piece.coords.variables for piece in pieces):
            whole = xr.Variable.concat(
                [piece.coords.variables[name].to_base_variable() for piece in pieces], dim
            )
            coords = (
                coords.assign_coords({name: whole})
                if name in first.coords.coords
                else coords.assign({name: whole})
            )
    categories = dict(first.categories)
    for name, category in first.categories.items():
        if dim in category.dims:
            parts = [piece.categories[name] for piece in pieces]
            dtype = np.result_type(*(part.dtype for part in parts))
            features = tuple(
                replace(
                    feature,
                    dtype=dtype,
                    runs=tuple(run for part in parts for run in part.features[number].runs),
                )
                for number, feature in enumerate(category.features)
            )
            categories[name] = replace(category, dtype=dtype, features=features)
    step = next((plan.time_step for plan in plans.values() if plan.time_step), None)
    return replace(
        first, categories=categories, coords=coords, time_step=step or time_step_of(coords[dim].values)
    )


def _like(first: Plan, other: Plan, key: str) -> Plan:
    """`other` with its features in the first's order, once it is known to continue it."""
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
    _check_labels(first, other, [name for name in first.dims if name != dim], key)
    names = [
        {f"{category.name}.{feature.name}" for category, feature in plan.features()}
        for plan in (first, other)
    ]
    if names[0] != names[1]:
        raise ConfigError(
            f"{key} must have the base's features. It lacks {listing(sorted(names[0] - names[1]))} and adds "
            f"{listing(sorted(names[1] - names[0]))}.",
            "Use views that keep the shared ones.",
        )
    for name, category in first.categories.items():
        if not category.features:
            other = other.with_category(category)
            continue
        _check_dims(category, other.categories[name], key)
        other = take_features(
            other, name, [other.categories[name].names.index(one) for one in category.names]
        )
        for mine, theirs in zip(category.features, other.categories[name].features, strict=True):
            if mine.attrs.get("units") != theirs.attrs.get("units"):
                raise ConfigError(
                    f"{key} has {name}.{mine.name} in units of '{theirs.attrs.get('units')}', "
                    "and the base in "
                    f"'{mine.attrs.get('units')}'.",
                    "Convert one with a derived feature and `replace: true`.",
                )
        if dim not in category.dims and _statistics_differ(category, other.categories[name]):
            warn(f"{key} has other {name} values than {first.name}, whose values are used at all times.")
    return other


def _statistics_differ(mine: Category, theirs: Category) -> bool:
    """A sign that the fields differ, which costs no read."""
    pairs = ((one, theirs.statistics.get(key)) for key, one in mine.statistics.items())
    return any(
        other is not None
        and one.shape == other.shape
        and not np.allclose(one, other, rtol=1e-4, equal_nan=True)
        for one, other in pairs
    )


def join(first: Plan, other: Plan, key: str) -> Plan:
    """Add the features of `other`. Each keeps the statistics of its own store."""
    _check_labels(first, other, [dim for dim in other.dims if dim in first.dims], key)
    new_dims = {dim for dim in other.dims if dim not in first.dims}
    new_dims |= {one.feature_dim for name, one in other.categories.items() if name not in first.categories}
    added = {name: one for name, one in other.coords.coords.variables.items() if new_dims & set(one.dims)}
    plan = replace(
        first,
        coords=first.coords.assign_coords({name: one.to_base_variable() for name, one in added.items()}),
    )
    for name, theirs in other.categories.items():
        if name not in plan.categories:
            plan = plan.with_category(theirs)
        elif theirs.features:
            _check_dims(plan.categories[name], theirs, key)
            if repeated := [one for one in theirs.names if one in plan.categories[name].names]:
                raise ConfigError(
                    f"{key} has the {name} features {listing(repeated)}, which are already there.",
                    "Join a view of it that drops or renames them.",
                )
            plan = append_features(plan, theirs, other.coords)
    if first.time_dim is None and other.time_dim:
        plan = replace(plan, time_dim=other.time_dim, time_step=other.time_step)
    return plan


def append_features(plan: Plan, added: Category, labels: xr.Dataset) -> Plan:
    """Put more features after a category's own. `labels` has their coordinates."""
    category = plan.categories[added.name]
    dim, counts = category.feature_dim, (len(category.features), len(added.features))

    own = {name: one for name, one in plan.coords.coords.variables.items() if dim in one.dims}
    theirs = {name: one for name, one in labels.coords.variables.items() if dim in one.dims}
    coords = {name: side_by_side([own.get(name), theirs.get(name)], dim, counts) for name in own | theirs}
    statistics, usable = {}, set()
    for key, mine in category.statistics.items():
        if dim not in mine.dims:
            continue
        other = added.statistics.get(key)
        if other is not None and set(other.dims) == set(mine.dims):
            usable.add(key)
        statistics[key] = side_by_side([mine, other if key in usable else None], dim, counts)
    dtype = np.result_type(category.dtype, added.dtype)
    origins = {
        one.origin: replace(one.origin, keys=one.origin.keys & usable) for one in added.features if one.origin
    }
    appended = (
        replace(one, dims=category.dims, origin=one.origin and origins[one.origin]) for one in added.features
    )
    features = tuple(replace(one, dtype=dtype) for one in (*category.features, *appended))
    category = replace(category, dtype=dtype, features=features, statistics=statistics)
    return replace(plan.with_category(category), coords=plan.coords.drop_dims(dim).assign_coords(coords))


def side_by_side(parts: Sequence[xr.Variable | None], dim: str, counts: Sequence[int]) -> xr.Variable:
    """Concatenate along `dim`, with blanks for a part that is None, and repeating one that lacks `dim`."""
    given = [one.to_base_variable() for one in parts if one is not None]
    sizes = {
        name: size for one in sorted(given, key=lambda one: -one.ndim) for name, size in one.sizes.items()
    }
    sizes = sizes if dim in sizes else {dim: 0, **sizes}
    model = given[0].isel({dim: slice(0)}, missing_dims="ignore").set_dims({**sizes, dim: 0})
    values = [
        _blank(model, dim, count)
        if one is None
        else one.to_base_variable().set_dims({**sizes, dim: count}).values
        for one, count in zip(parts, counts, strict=True)
    ]
    return xr.Variable(model.dims, np.concatenate(values, model.dims.index(dim)), given[0].attrs)


def _blank(model: xr.Variable, dim: str, count: int) -> Array:
    shape = [count if name == dim else size for name, size in model.sizes.items()]
    kind = model.dtype.kind
    blank: Any = "" if kind in "USOT" else "NaT" if kind in "mM" else np.nan
    return np.full(shape, blank, np.float64 if kind in "biu" else model.dtype)


def label_kind(values: Array) -> str:
    return times.calendar_of(values) if times.is_dates(values) else str(times.is_temporal(values))


def _check_dims(mine: Category, theirs: Category, key: str) -> None:
    if set(mine.dims) != set(theirs.dims) or mine.feature_dim != theirs.feature_dim:
        raise ConfigError(
            f"{key} has {mine.name} over {listing((*theirs.dims, theirs.feature_dim))}, and the base over "
            f"{listing((*mine.dims, mine.feature_dim))}.",
            "Only data with the same dimensions can be combined.",
        )


def _check_labels(first: Plan, other: Plan, dims: Sequence[str], key: str) -> None:
    for dim in dims:
        if dim == GRID:
            names = [name for name in first.grid.identifying if name in other.grid.identifying] or [""]
            if all(same_labels(first.coords.get(name), other.coords.get(name)) for name in names):
                continue
            found = f"another grid ({other.grid.text}) or order of points than the base ({first.grid.text})"
        elif not same_labels(first.coords[dim], other.coords.get(dim)):
            spans = [_extent(plan, dim) for plan in (other, first)]
            found = f"other {dim} labels ({spans[0]}) than the base ({spans[1]})"
        else:
            continue
        raise ConfigError(f"{key} has {found}.", "Use views that cut both to what they share.")


def _extent(plan: Plan, dim: str) -> str:
    if dim not in plan.dims:
        return "none"
    axis = plan.axis(dim)
    return f"{len(axis.values)} from {axis.span_text}" if axis.is_ordered else listing(axis.values)


def same_labels(first: Any, second: Any) -> bool:
    """Equal, or the one is the other rounded to float32."""
    if first is None or second is None or first.shape != second.shape:
        return False
    mine, theirs = first.values, second.values
    if times.is_temporal(mine) or times.is_temporal(theirs):
        return label_kind(mine) == label_kind(theirs) and np.array_equal(
            times.ticks(mine), times.ticks(theirs)
        )
    if mine.dtype.kind == theirs.dtype.kind == "f":
        coarser = min(mine.dtype, theirs.dtype, key=lambda dtype: dtype.itemsize)
        return np.array_equal(mine.astype(coarser), theirs.astype(coarser), equal_nan=True)
    return np.array_equal(mine, theirs)


def same_values(first: xr.Variable, second: xr.Variable | None) -> bool:
    """`same_labels`, quick for the many files that share one array."""
    if second is None or set(first.dims) != set(second.dims):
        return False
    return first.data is second.data or same_labels(first, second.transpose(*first.dims))
