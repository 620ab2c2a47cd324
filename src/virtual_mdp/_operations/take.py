"""Keeping some positions along one dimension. Every selection ends in this."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.arrays import Indices, as_indexer, compact
from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.runs.cutting import Cutter


def take(plan: Plan, dim: str, indices: Indices) -> Plan:
    """Keep `indices` of a dimension of the data. Along time they must rise."""
    indices = compact(indices)
    if isinstance(indices, range) and indices == range(plan.size(dim)):
        return plan
    cutter, indexer = Cutter(dim), {dim: as_indexer(indices)}

    def cut(category: Category) -> Category:
        statistics = {
            key: statistic.isel(indexer, missing_dims="ignore")
            for key, statistic in category.statistics.items()
        }
        return replace(category.map_features(lambda one: cutter.feature(one, indices)), statistics=statistics)

    return replace(plan.map_categories(cut), coords=plan.coords.isel(indexer))


def take_times(plan: Plan, steps: Indices, time_step: int | None) -> Plan:
    """Keep some rising time steps, which then count as `time_step` apart, and clip the splits to them."""
    return clip_splits(replace(take(plan, str(plan.time_dim), steps), time_step=time_step), plan)


def clip_splits(plan: Plan, before: Plan) -> Plan:
    """Shorten the splits to the time steps that are left of `before`. One without any is dropped."""
    axis = plan.axis(str(plan.time_dim))
    splits = {}
    for name, (start, end) in plan.splits.items():
        old_period, new_period = before.period(name), plan.period(name)
        if old_period and new_period:
            steps = plan.split_steps(name)
            splits[name] = (
                start if new_period.first == old_period.first else axis.text(steps[0]),
                end if new_period.last == old_period.last else axis.text(steps[-1]),
            )
    return replace(plan, splits=splits)


def take_named(plan: Plan, category_name: str, names: Sequence[str]) -> Plan:
    """Keep the features of a category that have these names, in this order. It must have them all."""
    present = plan.categories[category_name].names
    return take_features(plan, category_name, [present.index(name) for name in names])


def take_features(plan: Plan, category_name: str, positions: Sequence[int]) -> Plan:
    """Keep these features of a category, in this order.

    Statistics follow their features. A kept computed feature still finds its inputs, even those dropped here.
    """
    category = plan.categories[category_name]
    if list(positions) == list(range(len(category.features))):
        return plan
    dim = category.feature_dim
    indexer = {dim: np.array(positions, int)}
    category = replace(
        category,
        features=tuple(category.features[position] for position in positions),
        # A statistic that was taken across all features describes no subset of them.
        statistics={
            key: statistic.isel(indexer)
            for key, statistic in category.statistics.items()
            if dim in statistic.dims
        },
    )
    return replace(plan.with_category(category), coords=plan.coords.isel(indexer))
