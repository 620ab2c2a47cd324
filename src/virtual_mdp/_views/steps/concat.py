"""`concat`: more time steps, from datastores with the same features and grid."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._config.references import Use
from ..._config.schema import Entries, EntryKeys
from ..._core import times
from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._operations.combining.combine import check_dims, check_labels, coordinates_to_compare
from ..._operations.combining.common_kinds import check_units, with_common_kinds
from ..._operations.label_arrays import label_kind
from ..._operations.take import take_named
from ..._plan.features import Category, Feature
from ..._plan.plan import Plan, time_step_of
from ..lazy_values import read_static_field, with_loaded
from ..step import Context, NamesDatastores, Step, not_in_recipe
from . import missing_chunks

# What packing the same field twice may change, as a share of its largest value.
_TOLERANCE = 1e-4


def _apply(plan: Plan, entries: Sequence[EntryKeys], context: Context) -> Plan:
    others = context.plans_under(STEP.key)
    if not others:
        return plan
    needed = [name for other in others.values() for name in coordinates_to_compare(plan, other)]
    needed += _shared_along_time(plan, list(others.values()))
    others = {key: with_loaded(other, needed) for key, other in others.items()}
    whole = _concatenated(with_loaded(plan, needed), others)
    for key, other in others.items():
        mine, theirs = (missing_chunks.STEP.applied(one, context) for one in (plan, other))
        _refuse_other_static_fields(mine, theirs, key)
    return whole


def _shared_along_time(first: Plan, others: Sequence[Plan]) -> list[str]:
    """Name the variables over time that all the Plans have."""
    return [
        str(name)
        for name, variable in first.coords.variables.items()
        if first.time_dim in variable.dims and all(name in other.coords.variables for other in others)
    ]


def _concatenated(first: Plan, others: Mapping[str, Plan]) -> Plan:
    """Put the Plans in order of time. `others` come by their config keys.

    All that does not vary in time is the first's, such as static features, statistics and splits. Raises
    ConfigError if the Plans overlap in time, or differ in their features, units, kinds or other labels.
    """
    dim = first.time_dim
    if dim is None:
        raise ConfigError(f"concat cannot be used: {first.name} has no time dimension.", "Remove the key.")
    matched = {key: _matched_to(first, other, key) for key, other in others.items()}
    for key, other in matched.items():
        first = _with_resets_at_the_seams(with_common_kinds(first, other, key))
    plans = {"the base": first, **matched}
    pieces = _in_order_of_time(plans, dim)
    coords = _concat_coords(first, pieces, dim)
    whole = first.map_categories(lambda each: _concat_category(each, pieces) if dim in each.dims else each)
    known_step = next((plan.time_step for plan in plans.values() if plan.time_step), None)
    time_step = known_step or time_step_of(coords[dim].values)
    return replace(whole, coords=coords, time_step=time_step)


def _with_resets_at_the_seams(plan: Plan) -> Plan:
    """Note that running totals may start again where one datastore ends and the next begins."""

    def marked(feature: Feature) -> Feature:
        if feature.kind.resets != "never" or plan.lead_dim in feature.dims:
            return feature
        return replace(feature, kind=replace(feature.kind, resets="irregularly"))

    return plan.map_features(marked)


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
    """Concatenate the coordinates. A variable over time is left out unless every piece has it."""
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
        replace(_concat_feature(feature, [part.features[column] for part in parts]), dtype=dtype)
        for column, feature in enumerate(category.features)
    )
    return replace(category, dtype=dtype, features=features)


def _concat_feature(first: Feature, parts: Sequence[Feature]) -> Feature:
    """String the parts' runs together. A mask of NaN holds only if all have it."""
    masks = [set(part.transform.masks) for part in parts if part.transform]
    transform = first.transform and first.transform.with_masks(set.intersection(*masks))
    return replace(first, runs=tuple(run for part in parts for run in part.runs), transform=transform)


def _matched_to(first: Plan, other: Plan, key: str) -> Plan:
    """Check that `other` can continue `first`, and return it with its features in the first's order."""
    _check_time_axis(first, other, key)
    check_labels(first, other, [dim for dim in first.dims if dim != first.time_dim], key)
    _check_feature_names(first, other, key)
    for name, category in first.categories.items():
        if not category.features or _lacks_static(first, other, category):
            other = other.with_category(category)
            continue
        check_dims(category, other.categories[name], key)
        other = take_named(other, name, category.names)
    check_units(first, other, key)
    return other


def _lacks_static(first: Plan, other: Plan, category: Category) -> bool:
    """Tell whether a category is static and the entry has none of it. That is allowed: the base's is used."""
    theirs = other.categories.get(category.name)
    return first.time_dim not in category.dims and not (theirs and theirs.features)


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


def _refuse_other_static_fields(plan: Plan, other: Plan, key: str) -> None:
    """Raise if an entry's static fields differ from the base's, which `concat` serves at all times."""
    differing = [
        name
        for category in plan.categories.values()
        if plan.time_dim not in category.dims and (theirs := other.categories.get(category.name))
        for name in category.names
        if name in theirs.names
        and not _have_same_statistics(category, theirs, name)
        and not _are_close(*(read_static_field(one, category.name, name) for one in (plan, other)))
    ]
    if differing:
        raise ConfigError(
            f"{key} has other values of the static features {listing(differing)} than {plan.name}.",
            f"To give each period its own, set `categories: {{forcing: [{listing(differing)}]}}`. To use the "
            "base's at all times, name a view of the entry with `static_feature: []`.",
        )


def _have_same_statistics(category: Category, other: Category, name: str) -> bool:
    """Tell whether a feature has equal statistics in both. That spares reading it from each entry."""
    pairs = [
        [
            one.statistics[key].isel({one.feature_dim: one.names.index(name)}).values
            for one in (category, other)
        ]
        for key in category.statistics.keys() & other.statistics.keys()
        if all(one.feature_dim in one.statistics[key].dims for one in (category, other))
    ]
    return bool(pairs) and all(np.array_equal(mine, theirs) for mine, theirs in pairs)


def _are_close(first: Array, second: Array) -> bool:
    largest = np.abs(first[np.isfinite(first)].astype(float)).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * largest, equal_nan=True)


STEP: Step[Sequence[EntryKeys]] = Step(
    "concat",
    Entries,
    _apply,
    paths=NamesDatastores(Use.GRID | Use.VALUES, takes_a_list=True),
    recipe=not_in_recipe,
)
