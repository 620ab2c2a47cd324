"""How two Plans differ in all but their values. Each function yields a sentence for each difference."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array, stretches
from ..._core.errors import listing
from ..._core.units import same_units
from ..._operations.combining.matching import in_float32, match_labels, shared_coordinates
from ..._plan.features import GRID, Category, Feature
from ..._plan.plan import Plan
from ..._plan.statistic_origins import StatisticKey
from ..._plan.transforms.transform import same_transform, transform_text
from ..._statistics.suitability import difference_orders, difference_text

_SIDES = ("A", "B")
#: mdp sums its statistics in float32, and a build in float64. They then differ by less than this share.
_ROUNDING = 1e-5


class Match(NamedTuple):
    """Where each of two Plans has the labels that both have along a dimension, in the order of the first."""

    first: Array
    second: Array

    @classmethod
    def along(cls, dim: str, first: Plan, second: Plan) -> "Match":
        are_equal = first.label_digest(dim) == second.label_digest(dim)
        positions = np.arange(first.size(dim)) if are_equal else match_labels(first, second, dim)
        return cls(np.flatnonzero(positions >= 0), positions[positions >= 0])


def in_features(first: Plan, second: Plan, name: str) -> Iterator[str]:
    categories = first.categories.get(name), second.categories.get(name)
    features = [{feature.name: feature for feature in each.features} if each else {} for each in categories]
    for side, mine, theirs in zip(_SIDES, features, reversed(features), strict=True):
        if only := [feature for feature in mine if feature not in theirs]:
            yield f"only in {side}: {listing(only, most=200)}"
    common = [feature for feature in features[0] if feature in features[1]]
    if not (common and categories[0] and categories[1]):
        return
    if common != (order := [feature for feature in features[1] if feature in features[0]]):
        yield f"in another order: {listing(common, most=200)} in A; {listing(order, most=200)} in B"
    if categories[0].dims != categories[1].dims:
        yield f"over {listing(categories[0].dims)} in A; over {listing(categories[1].dims)} in B"
    if categories[0].dtype != categories[1].dtype:
        yield f"{categories[0].dtype} in A, {categories[1].dtype} in B"
    for feature in common:
        units = [side[feature].units for side in features]
        transforms = [side[feature].transform for side in features]
        if not same_transform(*transforms):
            texts = list(map(transform_text, transforms))
            yield f"{feature} has {texts[0]} in A, and {texts[1]} in B"
        elif not same_units(*units):
            yield f"{feature} is in '{units[0]}' in A, and in '{units[1]}' in B"


def in_labels(first: Plan, second: Plan, dim: str, found: Match) -> Iterator[str]:
    plans = (first, second)
    if dim == first.time_dim and first.time_step != second.time_step:
        steps = [times.duration_text(plan.time_step) if plan.time_step else "none" for plan in plans]
        yield f"the step is {steps[0]} in A, {steps[1]} in B"
    if dim == GRID and not len(found.first) == first.size(dim) == second.size(dim):
        yield f"A has {first.grid.text}; B has {second.grid.text}; {len(found.first):,} are in both"
    for side, plan, common in zip(_SIDES, plans, found, strict=True):
        if dim != GRID and len(only := np.setdiff1d(np.arange(plan.size(dim)), common)):
            yield f"{len(only):,} only in {side}: {_positions_text(plan, dim, only)}"
    if (np.diff(found.second) < 0).any():
        yield "in another order"


def _positions_text(plan: Plan, dim: str, positions: Array) -> str:
    axis = plan.axis(dim)
    parts = stretches(positions) if axis.is_ordered else list(positions[:, None])
    shown = [" to ".join(dict.fromkeys(axis.text(part[end]) for end in (0, -1))) for part in parts[:4]]
    return listing(shown) + (", ..." if len(parts) > len(shown) else "")


def in_places(first: Plan, second: Plan, found: Match) -> Iterator[str]:
    """Compare the coordinates of the points that both have."""
    for name in shared_coordinates(first, second):
        one, other = first.coords[name].values[found.first], second.coords[name].values[found.second]
        if one.dtype.kind == "f" and not np.array_equal(in_float32(one), in_float32(other), equal_nan=True):
            yield f"{name} differs at the same points, by up to {np.nanmax(np.abs(one - other)):.3g}"


def in_boundary(widths: tuple[int | None, int | None], first: Plan, second: Plan) -> Iterator[str]:
    """Compare the width of the boundary and the projection, which neural-lam takes from a datastore."""
    if widths[0] != widths[1]:
        texts = ["not set" if width is None else width for width in widths]
        yield f"n_boundary_points is {texts[0]} in A, {texts[1]} in B"
    if first.extra.get("projection") != second.extra.get("projection"):
        yield "extra.projection differs"


def in_splits(first: Plan, second: Plan) -> Iterator[str]:
    for split in dict.fromkeys([*first.splits, *second.splits]):
        if first.period(split) != second.period(split):
            yield f"{split}: {_split_text(first, split)} in A; {_split_text(second, split)} in B"


def _split_text(plan: Plan, split: str) -> str:
    if not plan.period(split):
        return "none"
    steps, axis = plan.split_steps(split), plan.axis(str(plan.time_dim))
    return f"{axis.text(steps[0])} to {axis.text(steps[-1])}, {len(steps):,} steps"


def in_convention(first: Plan, second: Plan) -> Iterator[str]:
    """Compare whether `diff_std` is of first differences in time or, as in mdp, of second ones."""
    orders = [set(difference_orders(plan).values()) for plan in (first, second)]
    if all(orders) and orders[0] != orders[1]:
        yield (
            f"diff_std is of the {difference_text(orders[0])} in A, and of the {difference_text(orders[1])} "
            "in B, so their losses cannot be compared"
        )


def in_statistics(first: Plan, second: Plan, name: str, tolerance: float = _ROUNDING) -> Iterator[str]:
    """Compare the statistics of one category, for the features that both Plans have."""
    one, other = first.categories[name], second.categories[name]
    common = [feature for feature in one.names if feature in other.names]
    found = [_statistics_of(category, common) for category in (one, other)]
    for side, mine, theirs in zip(_SIDES, found, reversed(found), strict=True):
        if only := [key.text for key in mine if key not in theirs]:
            yield f"{name}: only in {side}: {listing(only)}"
    for key in (key for key in found[0] if key in found[1]):
        # A mean may be close to zero, so its difference is held against the deviation.
        spreads = found[0].get(key._replace(op=key.op.replace("mean", "std")), {})
        if difference := _in_statistic(found[0][key], found[1][key], spreads, tolerance):
            yield f"{name} {key.text}: {difference}"


def _statistics_of(category: Category, names: list[str]) -> dict[StatisticKey, dict[str, xr.Variable]]:
    def has(feature: Feature, key: StatisticKey) -> bool:
        return feature.name in names and feature.origin is not None and key in feature.origin.keys

    found = {
        key: {
            feature.name: variable.isel({category.feature_dim: column}, missing_dims="ignore")
            for column, feature in enumerate(category.features)
            if has(feature, key)
        }
        for key, variable in category.statistics.items()
        if not key.is_of_statistics
    }
    return {key: by_feature for key, by_feature in found.items() if by_feature}


def _in_statistic(
    first: Mapping[str, xr.Variable],
    second: Mapping[str, xr.Variable],
    spreads: Mapping[str, xr.Variable],
    tolerance: float,
) -> str | None:
    pairs = {name: (first[name], second[name]) for name in first if name in second}
    if any(one.sizes != other.sizes for one, other in pairs.values()):
        return "it is taken over other dimensions"
    largest: dict[str, tuple[float, str]] = {}
    for name, (one, other) in pairs.items():
        ours, theirs = np.ravel(one.values), np.ravel(other.transpose(*one.dims).values)
        spread = np.nan_to_num(spreads[name].values, posinf=0).min() if name in spreads else 0
        with np.errstate(all="ignore"):
            scale = np.fmax(np.fmax(np.abs(ours), np.abs(theirs)), spread)
            relative = np.nan_to_num(np.abs(ours.astype(float) - theirs) / scale, nan=np.inf)
        sizes = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, relative)
        if sizes[place := int(sizes.argmax())] > tolerance:
            largest[name] = sizes[place], f"{ours[place]!s} in A, {theirs[place]!s} in B"
    if not largest:
        return None
    name = max(largest, key=lambda name: largest[name][0])
    return f"differs for {len(largest)} of {len(pairs)} features, most for {name}: {largest[name][1]}"
