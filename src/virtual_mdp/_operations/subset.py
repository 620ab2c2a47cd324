"""The `subsetting` and `rename` keys."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._config.schema import check_keys, unknown_key
from .._config.yaml_text import text_of
from .._core.arrays import Array
from .._core.errors import ConfigError, listing, suggest
from .._plan.features import GRID
from .._plan.plan import Plan, time_step_of
from . import labels, points
from .splits import clip_splits
from .take import take, take_features


def subset(plan: Plan, subsetting: Mapping[str, Any], mask_values: Array | None = None) -> Plan:
    """`mask_values` is the field that `subsetting.mask` names, read beforehand."""
    by_feature_dim = {category.feature_dim: name for name, category in plan.categories.items()}
    result, masks = plan, {}
    for name, given in subsetting.items():
        key = f"subsetting.{name}"
        if name in by_feature_dim:
            result = _select_features(result, by_feature_dim[name], given, key)
        elif name == plan.time_dim:
            result = _select_times(result, name, given, key)
        elif name == GRID and GRID in plan.dims:
            masks[name] = np.isin(
                np.arange(plan.grid.size), labels.select(plan.axis(name), given, key, plan.name)
            )
        elif name in plan.dims:
            result = take(result, name, labels.select(plan.axis(name), given, key, plan.name))
        elif name in plan.grid_axes:
            masks[name] = points.along_axis(plan, name, given, key)
        elif name == "area":
            masks[name] = points.in_area(plan, given, key)
        elif name == "mask" and mask_values is not None:
            masks[name] = points.in_mask(mask_values, given, key)
        else:
            raise _unknown(plan, name, key, [*by_feature_dim, *plan.dims, *plan.grid_axes, "area", "mask"])
    if not any(category.features for category in result.categories.values()):
        raise ConfigError("subsetting leaves no feature at all.", "Keep at least one.")
    if not masks:
        return result
    kept = np.flatnonzero(np.logical_and.reduce(list(masks.values())))
    if not len(kept):
        raise ConfigError(
            f"subsetting selects nothing: {listing(masks)} have no grid point in common.", "Widen one."
        )
    return take(result, GRID, kept)


def _unknown(plan: Plan, name: str, key: str, choices: list[str]) -> ConfigError:
    if name not in ("x", "y", *(plan.grid.lat_lon or ())):
        return unknown_key(key, name, choices)
    if len(plan.grid_axes) < 2:
        return ConfigError(
            f"{key} cannot be used: {plan.name} has an unstructured grid, with no {name} axis.",
            "Use `area` or `mask`.",
        )
    axes = " and ".join(plan.grid_axes)
    return ConfigError(
        f"{key} cannot be used: the grid of {plan.name} is stacked from {axes}.", "Use those, or `area`."
    )


def _select_features(plan: Plan, name: str, given: Any, key: str) -> Plan:
    positions = labels.match_names(given, plan.categories[name].names, key, plan.name)
    # Training without forcing or static features is an ablation; without a state it is a mistake.
    if not positions and name == "state":
        raise ConfigError(
            f"{key} selects nothing.", f"Keep at least one of {listing(plan.categories[name].names)}."
        )
    return take_features(plan, name, positions)


def _select_times(plan: Plan, dim: str, given: Any, key: str) -> Plan:
    axis, step = plan.axis(dim), plan.time_step
    positions = np.sort(labels.select(axis, given, key, plan.name, spacing=step))
    if not isinstance(given, Mapping):
        step = time_step_of(axis.values[positions]) or step
    elif given.get("step") is not None and axis.is_temporal:
        step = int(axis.step(text_of(given["step"]), key))
    elif given.get("stride") is not None and step:
        step *= int(given["stride"])
    return clip_splits(replace(take(plan, dim, positions), time_step=step), plan)


def rename(plan: Plan, renaming: Mapping[str, Mapping[str, str]]) -> Plan:
    by_feature_dim = {category.feature_dim: category for category in plan.categories.values()}
    check_keys(renaming, by_feature_dim, "rename")
    for dim, new_names in renaming.items():
        category = by_feature_dim[dim]
        for old in new_names:
            if old not in category.names:
                raise ConfigError(
                    f"rename.{dim}: '{old}' is not among the features kept.",
                    f"{suggest(old, category.names)}",
                )
        names = [new_names.get(old, old) for old in category.names]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ConfigError(
                f"rename.{dim} gives two features the name {listing(repeated)}.", "Choose distinct names."
            )
        features = tuple(replace(one, name=name) for one, name in zip(category.features, names, strict=True))
        coords = plan.coords.assign_coords({dim: (dim, np.array(names, str), plan.coords[dim].attrs)})
        plan = replace(plan.with_category(replace(category, features=features)), coords=coords)
    return plan


def fill_missing_chunks(plan: Plan) -> Plan:
    return plan.map_features(lambda feature: feature.map_stored(lambda run: replace(run, fill_missing=True)))
