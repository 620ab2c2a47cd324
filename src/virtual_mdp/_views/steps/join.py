"""`join`: more features, from datastores with the same times and grid. `align` says on which times."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr

from ..._config.references import Use
from ..._config.schema import Entries, EntryKeys
from ..._core.errors import ConfigError, listing, warn
from ..._operations.combining.combine import (
    append_features,
    check_dims,
    check_labels,
    coordinates_to_compare,
    extent_text,
)
from ..._operations.combining.matching import match_labels, refuse_repeated_labels
from ..._operations.take import take, take_times
from ..._plan.plan import Plan
from ..._plan.transforms.in_datasets import masks_in
from ..lazy_values import with_loaded
from ..step import Context, NamesDatastores, Step, not_in_recipe
from . import stated_kinds


def _apply(plan: Plan, entries: Sequence[EntryKeys], context: Context) -> Plan:
    others = context.plans_under(STEP.key)
    if intersects(context) and not others and not context.plans_under("cutout"):
        warn(f"{context.path}: `align` has no effect without `join` or `cutout`. Remove the key.")
    for key, other in others.items():
        if intersects(context):
            plan, other = on_common_times(plan, other, key)
        needed = coordinates_to_compare(plan, other)
        plan = _joined(with_loaded(plan, needed), with_loaded(other, needed), key)
    # The halves of a vector may come from two datastores, so `kinds` applies to the whole.
    return stated_kinds.STEP.applied(plan, context) if others else plan


def intersects(context: Context) -> bool:
    return ALIGN.value(context.keys) == "intersect"


def on_common_times(first: Plan, other: Plan, key: str) -> tuple[Plan, Plan]:
    """Cut both Plans to the times, and the lead times, that they share."""
    for dim in (dim for dim in (first.time_dim, first.lead_dim) if dim and dim in other.dims):
        refuse_repeated_labels(other, dim, key)
        positions = match_labels(first, other, dim)
        kept = np.flatnonzero(positions >= 0)
        if not len(kept):
            raise ConfigError(
                f"{key} has no {dim} label ({extent_text(other, dim)}) in common with the base "
                f"({extent_text(first, dim)}).",
                "Combine data of the same period and calendar.",
            )
        if dim == first.time_dim:
            steps = [plan.time_step for plan in (first, other) if plan.time_step]
            first = take_times(first, kept, math.lcm(*steps) if steps else None)
        else:
            first = take(first, dim, kept)
        other = take(other, dim, positions[kept])
        other = replace(other, coords=other.coords.assign_coords({dim: first.coords.variables[dim]}))
    return first, other


def _joined(first: Plan, other: Plan, key: str) -> Plan:
    """Add the features of `other`. Each keeps the statistics of its own store.

    Raises ConfigError if a shared dimension has other labels, or if a feature is there already.
    """
    check_labels(first, other, [dim for dim in other.dims if dim in first.dims], key)
    plan = replace(
        first, coords=first.coords.assign_coords(_coords_of_new_dims(first, other) | masks_in(other.coords))
    )
    for name, category in other.categories.items():
        if name not in plan.categories:
            plan = plan.with_category(category)
        elif category.features:
            check_dims(plan.categories[name], category, key)
            if repeated := [feature for feature in category.names if feature in plan.categories[name].names]:
                raise ConfigError(
                    f"{key} has the {name} features {listing(repeated)}, which are already there.",
                    "Drop or rename them there, with `subsetting` or `rename` beside its `base_*` key.",
                )
            plan = append_features(plan, category, other.coords)
    if first.time_dim is None and other.time_dim:
        plan = replace(plan, time_dim=other.time_dim, time_step=other.time_step)
    return plan


def _coords_of_new_dims(first: Plan, other: Plan) -> dict[Hashable, xr.Variable]:
    """Return the coordinates of `other` along the dimensions that only it has."""
    new_dims = {dim for dim in other.dims if dim not in first.dims}
    new_dims |= {
        category.feature_dim for name, category in other.categories.items() if name not in first.categories
    }
    return {
        name: variable.to_base_variable()
        for name, variable in other.coords.coords.variables.items()
        if new_dims & set(variable.dims)
    }


STEP: Step[Sequence[EntryKeys]] = Step(
    "join",
    Entries,
    _apply,
    default=(),
    paths=NamesDatastores(Use.ALL, takes_a_list=True),
    recipe=not_in_recipe,
)
ALIGN = Step[str]("align", Literal["exact", "intersect"], apply=None)
