"""`subsetting`: the features, times, members and points to keep.

What a key under it means depends on the dimensions of the data, so it is checked only against the Plan.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import assert_never

import numpy as np

from ..._config.label_files import with_digests
from ..._config.schema import (
    check_keys,
    unknown_key,
)
from ..._config.yaml_values import YamlValue, plain, text_of
from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._operations.selecting import labels
from ..._operations.selecting.names import categories_by_feature_dim, find_feature, match_names
from ..._operations.selecting.selectors import (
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
    Selector,
    TrimEdge,
)
from ..._operations.spatial import degrees
from ..._operations.take import take, take_features, take_times
from ..._operations.windows import without_incomplete
from ..._plan.axis import as_number
from ..._plan.features import GRID, LEAD
from ..._plan.plan import Plan, time_step_of
from ..label_parsing import parse_label_list, parse_labels, whole_number
from ..lazy_values import read_static_field, with_loaded
from ..step import Context, NamesLabelFiles, Step

_SIDES = ("north", "west", "south", "east")


def _apply(plan: Plan, subsetting: Mapping[str, YamlValue], context: Context) -> Plan:
    """Features are dropped only by `turn_vectors`: one that goes may be needed to turn one that stays."""
    selectors = {
        name: selector
        for name, selector in _parsed(subsetting, plan).items()
        if not isinstance(selector, FeatureSelector)
    }
    masks = [selector.feature for selector in selectors.values() if isinstance(selector, Mask)]
    fields = {name: read_static_field(plan, name.category, name.feature) for name in masks}
    plan = with_loaded(plan, _coordinates_needed(plan, selectors.values()))
    # Incomplete steps go last, so that a `step` counts from the same time whichever windows there are.
    return only_complete(_subset(plan, selectors, fields), context)


def features_kept(plan: Plan, context: Context) -> Plan:
    """Keep the features that `subsetting` asks for. Several other steps look at those."""
    subsetting, categories = STEP.value(context.keys) or {}, categories_by_feature_dim(plan)
    of_features = {name: given for name, given in subsetting.items() if name in categories}
    return _subset(plan, _parsed(of_features, plan), {})


def only_complete(plan: Plan, context: Context) -> Plan:
    """Leave out the time steps at which the window of a kept feature is incomplete."""
    return without_incomplete(plan, features_kept(plan, context))


def _parsed(subsetting: Mapping[str, object], plan: Plan) -> dict[str, Selector]:
    """Return a selector for each key. A dimension of the data wins over `area` or `mask` of that name."""
    return {name: _selector(name, given, plan) for name, given in subsetting.items()}


def _selector(name: str, given: object, plan: Plan) -> Selector:
    key, categories = f"subsetting.{name}", categories_by_feature_dim(plan)
    if name in categories:
        return FeatureSelector(categories[name], parse_label_list(given, key))
    if name == plan.time_dim or name in plan.dims:
        return DimensionSelector(name, parse_labels(given, plan.axis(name), key))
    if name in plan.grid_axes:
        return GridAxisSelector(name, parse_labels(given, plan.axis(name), key))
    if name == "area":
        return _area(given, key)
    if name == "mask":
        return _mask(given, plan, key)
    if name == "trim_edge":
        return TrimEdge(
            whole_number(given, key, 0, "It takes the number of points to leave out on each side.")
        )
    if name in ("x", "y", *(plan.grid.lat_lon or ())):
        raise _not_a_grid_axis(name, plan, key)
    if name in ("analysis_time", LEAD) and plan.time_dim == "time" and plan.lead_dim is None:
        raise ConfigError(
            f"{key} cannot be used: by then there is one series in `time`, and no runs or lead times.",
            "Select by `time`. To choose runs before `valid_times`, use a view of them as the base.",
        )
    raise unknown_key(key, name, [*categories, *plan.dims, *plan.grid_axes, "area", "mask", "trim_edge"])


def _not_a_grid_axis(name: str, plan: Plan, key: str) -> ConfigError:
    if len(plan.grid_axes) < 2:
        return ConfigError(
            f"{key} cannot be used: {plan.name} has an unstructured grid, with no {name} axis.",
            "Use `area` or `mask`.",
        )
    axes = " and ".join(plan.grid_axes)
    return ConfigError(
        f"{key} cannot be used: the grid of {plan.name} is stacked from {axes}.", "Use those, or `area`."
    )


def _area(given: object, key: str) -> Area:
    sides = given if isinstance(given, Mapping) else {}
    check_keys(sides, _SIDES, key)
    if any(sides.get(side) is None for side in _SIDES):
        raise ConfigError(
            f"{key} needs all four sides.", "Write it as in {north: 58, west: 7, south: 54, east: 13}."
        )
    return Area(**{side: text_of(plain(sides[side])) for side in _SIDES})


def _mask(given: object, plan: Plan, key: str) -> Mask:
    example = "Write it as in {feature: static.lsm, min: 0.5}."
    if not isinstance(given, Mapping):
        raise ConfigError(f"{key} is not a mapping.", example)
    check_keys(given, ("feature", "min", "max"), key)
    minimum, maximum = given.get("min"), given.get("max")
    if given.get("feature") is None or (minimum is None and maximum is None):
        raise ConfigError(f"{key} needs a feature, and a min or a max.", example)
    feature = FeatureName(text_of(given["feature"]))
    category, _ = find_feature(plan, feature, f"{key}.feature")
    if category.dims != (GRID,):
        raise ConfigError(
            f"{key}.feature is {feature.text}, which is not static.", "A mask must be the same at all times."
        )
    return Mask(
        feature,
        -math.inf if minimum is None else as_number(minimum, f"{key}.min"),
        math.inf if maximum is None else as_number(maximum, f"{key}.max"),
    )


def _coordinates_needed(plan: Plan, selectors: Iterable[Selector]) -> list[str]:
    """Name the coordinates on the grid whose values the selectors look at."""
    names: list[str] = []
    for selector in selectors:
        if isinstance(selector, Area):
            names += [name for name in plan.grid.identifying if name != GRID]
        elif isinstance(selector, GridAxisSelector | TrimEdge):
            names += plan.grid_axes
    return names


def _subset(plan: Plan, selectors: Mapping[str, Selector], fields: Mapping[FeatureName, Array]) -> Plan:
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
                points_kept[name] = degrees.by_index(plan, selector.labels, key)
            case DimensionSelector(dim):
                result = take(result, dim, labels.select(plan.axis(dim), selector.labels, key, plan.name))
            case GridAxisSelector():
                points_kept[name] = degrees.along_axis(plan, selector, key)
            case Area():
                points_kept[name] = degrees.in_area(plan, selector, key)
            case Mask():
                points_kept[name] = degrees.in_mask(fields[selector.feature], selector, key)
            case TrimEdge(width):
                points_kept[name] = degrees.within_edge(plan, width, key)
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


STEP: Step[Mapping[str, YamlValue]] = Step(
    "subsetting",
    dict[str, YamlValue],
    _apply,
    default={},
    paths=NamesLabelFiles(),
    recipe=lambda selectors, _: with_digests(selectors),
)
