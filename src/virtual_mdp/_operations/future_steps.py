"""Giving a limited area the later time steps of its boundary, at which a real forecast knows only that."""

from dataclasses import replace

import numpy as np

from .._core import times
from .._core.arrays import Array
from .._plan.features import Category, Feature
from .._plan.kinds.settling import settled
from .._plan.plan import Plan
from .._plan.runs.unknown_run import Unknown
from .clocks import with_clocks_computed
from .reshaping import reshaped, with_new_dim
from .spatial.degrees import with_degrees


def with_future_steps(plan: Plan, other: Plan) -> Plan:
    """Append the later steps that `other` has. At those, only clock features have values."""
    dim = plan.time_dim
    if dim is None or dim != other.time_dim or plan.lead_dim or not plan.time_step:
        return plan
    plan, axis = settled(with_degrees(plan)), plan.axis(dim)
    ahead = other.axis(dim).comparable - axis.comparable[-1]
    later = times.like(axis.comparable[-1] + ahead[(ahead > 0) & (ahead % plan.time_step == 0)], axis.values)
    if not len(later):
        return plan

    def unknown(category: Category, feature: Feature) -> Feature:
        cause = f"{plan.name} has {category.name}.{feature.name} only until {axis.text(-1)}."
        return replace(feature, runs=(Unknown(len(later), cause),)) if feature.along else feature

    def with_labels(labels: Array) -> Plan:
        return replace(plan, coords=with_new_dim(plan.coords, [dim], dim, labels, {}))

    clocks = [
        (category.name, one.name) for category, one in plan.features() if one.along and one.kind.formula
    ]
    future = with_clocks_computed(with_labels(later).map_with_category(unknown), clocks, "A forecast")

    def appended(category: Category) -> Category:
        pairs = zip(category.features, future.categories[category.name].features, strict=True)
        return replace(
            category, features=tuple(replace(old, runs=(*old.runs, *new.runs)) for old, new in pairs)
        )

    return reshaped(plan, [dim], appended, with_labels(np.concatenate([axis.values, later])).coords, None)
