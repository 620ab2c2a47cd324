"""Keeping a part of a Plan, and renaming what is kept."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import assert_never

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, listing, suggest
from .._plan.features import GRID, Feature
from .._plan.kinds.settling import settled
from .._plan.plan import Plan, time_step_of
from . import labels, points
from .names import match_names
from .selectors import (
    Area,
    DimensionSelector,
    FeatureName,
    FeatureSelector,
    Filtered,
    GridAxisSelector,
    Keep,
    LabelRange,
    LabelSelector,
    Mask,
    Renaming,
    Selector,
    TrimEdge,
)
from .take import take, take_features, take_times


def coordinates_needed(plan: Plan, selectors: Iterable[Selector]) -> list[str]:
    """Name the coordinates on the grid whose values `subset` looks at."""
    names: list[str] = []
    for selector in selectors:
        if isinstance(selector, Area):
            names += [name for name in plan.grid.identifying if name != GRID]
        elif isinstance(selector, GridAxisSelector | TrimEdge):
            names += plan.grid_axes
    return names


def fields_needed(selectors: Iterable[Selector]) -> list[FeatureName]:
    """Name the static features whose values `subset` has to be given."""
    return [selector.feature for selector in selectors if isinstance(selector, Mask)]


def subset(plan: Plan, selectors: Mapping[str, Selector], fields: Mapping[FeatureName, Array]) -> Plan:
    """Keep what all the selectors agree on. They come by their keys under `subsetting`.

    Every selector of points sees the whole grid, so their order makes no difference, and the points keep
    theirs. Raises ConfigError if no feature, no point or no label of some dimension is left.
    """
    result = plan
    points_kept: dict[str, Array] = {}
    for name, selector in selectors.items():
        key = f"subsetting.{name}"
        match selector:
            case FeatureSelector():
                result = _select_features(result, selector, key)
            case DimensionSelector(dim=plan.time_dim):
                result = _select_times(result, selector, key)
            case DimensionSelector(dim) if dim == GRID:
                points_kept[name] = points.by_index(plan, selector.labels, key)
            case DimensionSelector(dim):
                result = take(result, dim, labels.select(plan.axis(dim), selector.labels, key, plan.name))
            case GridAxisSelector():
                points_kept[name] = points.along_axis(plan, selector, key)
            case Area():
                points_kept[name] = points.in_area(plan, selector, key)
            case Mask():
                points_kept[name] = points.in_mask(fields[selector.feature], selector, key)
            case TrimEdge(width):
                points_kept[name] = points.within_edge(plan, width, key)
            case _:
                assert_never(selector)
    if not any(category.features for category in result.categories.values()):
        raise ConfigError("subsetting leaves no feature at all.", "Keep at least one.")
    return _select_common_points(result, points_kept) if points_kept else result


def _select_common_points(plan: Plan, points_kept: Mapping[str, Array]) -> Plan:
    common = np.flatnonzero(np.logical_and.reduce(list(points_kept.values())))
    if not len(common):
        raise ConfigError(
            f"subsetting selects nothing: {listing(points_kept)} have no grid point in common.", "Widen one."
        )
    return take(plan, GRID, common)


def _select_features(plan: Plan, selector: FeatureSelector, key: str) -> Plan:
    category = plan.categories[selector.category]
    positions = match_names(selector.names, category.names, key, plan.name)
    # Training without forcing or static features is an ablation; without a state it is a mistake.
    if not positions and category.name == "state":
        raise ConfigError(f"{key} selects nothing.", f"Keep at least one of {listing(category.names)}.")
    return take_features(plan, category.name, positions)


def _select_times(plan: Plan, selector: DimensionSelector, key: str) -> Plan:
    positions = labels.select(
        plan.axis(selector.dim), selector.labels, key, plan.name, spacing=plan.time_step
    )
    return take_times(plan, np.sort(positions), _time_step_of(plan, selector.labels, key))


def _time_step_of(plan: Plan, selector: LabelSelector, key: str) -> int | None:
    """The time step follows the selection, except that dropped times and months only leave gaps."""
    axis, time_step = plan.axis(str(plan.time_dim)), plan.time_step
    match selector:
        case Filtered(among, hours=()):
            return _time_step_of(plan, among, key)
        case Keep() | Filtered():
            regular = replace(selector, drop=(), months=()) if isinstance(selector, Filtered) else selector
            positions = labels.select(axis, regular, key, plan.name, spacing=time_step)
            return time_step_of(axis.values[np.sort(positions)]) or time_step
        case LabelRange(step=str(step)) if axis.is_temporal:
            return int(axis.step(step, key))
        case LabelRange(stride=int(stride)) if time_step:
            return time_step * stride
    return time_step


def rename(plan: Plan, renaming: Renaming) -> Plan:
    """Rename features all at once, so that two may swap their names. Statistics follow their features."""
    # The old names may be all that tells what the features are.
    plan = _with_partners_renamed(settled(plan), renaming)
    category = plan.categories[renaming.category]
    dim = category.feature_dim
    for old_name in renaming.new_names:
        if old_name not in category.names:
            raise ConfigError(
                f"rename.{dim}: '{old_name}' is not among the features kept.",
                suggest(old_name, category.names),
            )
    names = [renaming.new_names.get(name, name) for name in category.names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(
            f"rename.{dim} gives two features the name {listing(repeated)}.", "Choose distinct names."
        )
    features = tuple(
        replace(feature, name=name) for feature, name in zip(category.features, names, strict=True)
    )
    coords = plan.coords.assign_coords({dim: (dim, np.array(names, str), plan.coords[dim].attrs)})
    return replace(plan.with_category(replace(category, features=features)), coords=coords)


def _with_partners_renamed(plan: Plan, renaming: Renaming) -> Plan:
    renamed = [feature for feature in plan.categories[renaming.category].features if feature.kind.component]
    new_partners = {
        (feature.kind.component and feature.kind.component.partner, feature.name): renaming.new_names[
            feature.name
        ]
        for feature in renamed
        if feature.name in renaming.new_names
    }

    def told(feature: Feature) -> Feature:
        half = feature.kind.component
        if half is None or (feature.name, half.partner) not in new_partners:
            return feature
        half = replace(half, partner=new_partners[feature.name, str(half.partner)])
        return replace(feature, kind=replace(feature.kind, component=half))

    return plan.map_features(told)


def fill_missing_chunks(plan: Plan) -> Plan:
    """Make absent chunks read as their fill value, where they would be an error."""
    return plan.map_features(lambda feature: feature.map_stored(lambda run: replace(run, fill_missing=True)))
