"""Reading fields without time, which is all of the data that opening ever needs."""

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._plan.features import Category
from .._plan.plan import Plan
from .._reading.reader import Reader

# What packing the same field twice may change, as a share of its largest value.
_TOLERANCE = 1e-4


def read_static_field(plan: Plan, category: str, name: str) -> Array:
    column = plan.categories[category].names.index(name)
    return Reader.of(plan, category).read(columns=np.array([column]))[..., 0]


def refuse_other_static_fields(plan: Plan, other: Plan, key: str) -> None:
    """`concat` serves the base's static fields at all times, so the entry has to have the same."""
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
    """That spares a read, which counts with hundreds of entries."""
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
