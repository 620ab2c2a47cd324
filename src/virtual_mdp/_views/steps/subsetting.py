"""`subsetting`: the features, times, members and points to keep.

What a key under it means depends on the dimensions of the data, so it is checked only against the Plan.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ..._config.label_files import with_digests
from ..._config.schema import unknown_key
from ..._config.yaml_values import YamlValue
from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._operations.selecting import labels
from ..._operations.selecting.names import categories_by_feature_dim, match_names
from ..._operations.selecting.selectors import Filtered, Keep, LabelRange, LabelSelector
from ..._operations.take import take, take_features, take_times
from ..._operations.time_axis import ticks_of
from ..._plan.features import GRID, LEAD
from ..._plan.plan import Plan, time_step_of
from ..label_parsing import parse_label_list, parse_labels
from ..lazy_values import with_loaded
from ..step import Context, NamesLabelFiles, Step
from . import subsetting_points
from .transform_parsing import filler_names

#: The keys that select points and are no dimension or axis.
_REGIONS = {
    "area": subsetting_points.in_area,
    "mask": subsetting_points.in_mask,
    "trim_edge": subsetting_points.within_edge,
}


def _apply(plan: Plan, subsetting: Mapping[str, YamlValue], context: Context) -> Plan:
    """Keep the labels and points that all the keys agree on.

    Features are dropped later, by `turn_vectors`: one that goes may be needed to turn one that stays. Every
    key that selects points sees the whole grid, so their order makes no difference.
    """
    result = plan = with_loaded(plan, _coordinates_needed(plan, subsetting))
    points_kept: dict[str, Array] = {}
    for name, given in subsetting.items():
        key = f"subsetting.{name}"
        if name in categories_by_feature_dim(plan):
            continue
        if name == plan.time_dim or (name in plan.dims and name != GRID):
            result = _select_along(result, name, given, key)
        else:
            points_kept[name] = _points(plan, name, given, key)
    if points_kept:
        common = np.flatnonzero(np.logical_and.reduce(list(points_kept.values())))
        if not len(common):
            raise ConfigError(
                f"subsetting selects nothing: {listing(points_kept)} have no grid point in common.",
                "Widen one.",
            )
        result = take(result, GRID, common)
    # Incomplete steps go last, so that a `step` counts from the same time whichever windows there are.
    return only_complete(result, context)


def _coordinates_needed(plan: Plan, names: Collection[str]) -> list[str]:
    """Name the coordinates on the grid whose values these keys look at."""
    if "area" in names:
        return [name for name in plan.grid.identifying if name != GRID]
    return list(plan.grid_axes) if any(name in names for name in (*plan.grid_axes, "trim_edge")) else []


def _points(plan: Plan, name: str, given: object, key: str) -> Array:
    """Mark the points that a key selects. An axis of the grid wins over `area` or `mask` of that name."""
    if name == GRID and GRID in plan.dims:
        return subsetting_points.by_index(plan, given, key)
    if name in plan.grid_axes:
        return subsetting_points.along_axis(plan, name, given, key)
    if name in _REGIONS:
        return _REGIONS[name](plan, given, key)
    if name in ("x", "y", *(plan.grid.lat_lon or ())):
        raise _not_a_grid_axis(name, plan, key)
    if name in ("analysis_time", LEAD) and plan.time_dim == "time" and plan.lead_dim is None:
        raise ConfigError(
            f"{key} cannot be used: by then there is one series in `time`, and no runs or lead times.",
            "Select by `time`. To choose runs before `valid_times`, use a view of them as the base.",
        )
    raise unknown_key(key, name, [*categories_by_feature_dim(plan), *plan.dims, *plan.grid_axes, *_REGIONS])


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


def _select_along(plan: Plan, dim: str, given: object, key: str) -> Plan:
    """Select along a dimension other than the grid. Times keep their order, and others take that given."""
    axis = plan.axis(dim)
    selector = parse_labels(given, axis, key)
    if dim != plan.time_dim:
        return take(plan, dim, labels.select(axis, selector, key, plan.name))
    positions = labels.select(axis, selector, key, plan.name, spacing=plan.time_step)
    return take_times(plan, np.sort(positions), _time_step_of(plan, selector, key))


def _time_step_of(plan: Plan, selector: LabelSelector, key: str) -> int | None:
    """Return the time step after a selection. Dropped times and months only leave gaps, and do not count."""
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


def features_kept(plan: Plan, context: Context, spares_fillers: bool = True) -> Plan:
    """Keep the features that `subsetting` asks for. Several other steps look at those.

    Until `transform` has taken its values from them, those that it fills from stay too.
    """
    fillers = filler_names(context.keys) if spares_fillers else set()
    categories = categories_by_feature_dim(plan)
    for dim, given in (STEP.value(context.keys) or {}).items():
        if dim not in categories:
            continue
        category, key = plan.categories[categories[dim]], f"subsetting.{dim}"
        positions = match_names(parse_label_list(given, key), category.names, key, plan.name)
        # Training without forcing or static features is an ablation; without a state it is a mistake.
        if not positions and category.name == "state":
            raise ConfigError(f"{key} selects nothing.", f"Keep at least one of {listing(category.names)}.")
        spared = (
            column for column, name in enumerate(category.names) if f"{category.name}.{name}" in fillers
        )
        plan = take_features(plan, category.name, list(dict.fromkeys((*positions, *spared))))
    if not any(category.features for category in plan.categories.values()):
        raise ConfigError("subsetting leaves no feature at all.", "Keep at least one.")
    return plan


def only_complete(plan: Plan, context: Context) -> Plan:
    """Leave out the steps at which the window of a kept feature is incomplete, and note that in the Plan."""
    waiting = [feature for _, feature in features_kept(plan, context).features() if feature.incomplete]
    if any(feature.incomplete for _, feature in plan.features()):
        plan = plan.map_features(lambda feature: replace(feature, incomplete=frozenset()))
    if not waiting:
        return plan
    dim = str(plan.lead_dim or plan.time_dim)
    ticks = ticks_of(plan, dim, "window")
    by_feature = {feature.name: np.isin(ticks, list(feature.incomplete)) for feature in waiting}
    is_incomplete = np.logical_or.reduce(list(by_feature.values()))
    if not is_incomplete.any():
        return plan
    names, axis = listing(name for name, found in by_feature.items() if found.any()), plan.axis(dim)
    if is_incomplete.all():
        raise ConfigError(
            f"derived_features: the window of {names} is incomplete at every {dim} step ({axis.span_text}).",
            "Shorten the window, or select later steps.",
        )
    dropped, steps = np.flatnonzero(is_incomplete), np.flatnonzero(~is_incomplete)
    shown = listing(map(axis.text, dropped[:3].tolist())) + (", ..." if len(dropped) > 3 else "")
    count = f"{len(dropped):,} {dim} {'step' if len(dropped) == 1 else 'steps'}"
    plan = replace(
        plan, left_out=(*plan.left_out, f"{count} at which the window of {names} is incomplete: {shown}")
    )
    return take_times(plan, steps, plan.time_step) if dim == plan.time_dim else take(plan, dim, steps)


STEP: Step[Mapping[str, YamlValue]] = Step(
    "subsetting",
    dict[str, YamlValue],
    _apply,
    default={},
    paths=NamesLabelFiles(),
    recipe=lambda selectors, _: with_digests(selectors),
)
