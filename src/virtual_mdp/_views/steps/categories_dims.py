"""For `categories`: adding and dropping the dimensions of features that move, such as time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import xarray as xr

from ..._plan.features import Category
from ..._plan.plan import Plan
from ..._plan.runs.cutting import Dropper, Repeater
from ..._plan.statistic_origins import Origin, StatisticKey

#: The reductions that give the same however often each value is repeated.
_UNCHANGED_BY_REPEATS = frozenset({"mean", "std", "var", "min", "max", "median"})


def with_dims(plan: Plan, category: Category, dims: tuple[str, ...]) -> Category:
    """Return the category over `dims`. A dropped dimension gives its first value, and a new one repeats it.

    Statistics stay as far as they are still true. That the values were the same along a dropped dimension is
    not checked here.
    """
    if dims == category.dims:
        return category
    features = category.features
    for dropper in (Dropper(dim) for dim in category.dims if dim not in dims):
        features = tuple(dropper.feature(feature, range(1)) for feature in features)
    for repeater in (Repeater(dim, plan.time_dim) for dim in dims if dim not in category.dims):
        features = tuple(repeater.feature(feature, range(plan.size(repeater.dim))) for feature in features)

    statistics = dict(_statistics_still_true(plan, category, dims))
    bases = {key: key for key in statistics}
    if plan.time_dim in dims and plan.time_dim not in category.dims:
        zeros = _differences_of_constants(plan, statistics)
        # Multiplying keeps the NaN of a feature that has no values.
        statistics |= {key: abs(statistics[mean]) * 0 for key, mean in zeros.items()}
        bases |= zeros
    moved = replace(category, dims=dims, features=tuple(replace(one, dims=dims) for one in features))
    return replace(moved.map_origins(lambda origin: _with_keys(origin, bases)), statistics=statistics)


def _statistics_still_true(
    plan: Plan, category: Category, dims: tuple[str, ...]
) -> Iterator[tuple[StatisticKey, xr.Variable]]:
    """Yield the statistics that repeating or dropping equal values leaves as they are, over `dims`."""
    changed = set(dims).symmetric_difference(category.dims)
    like_mdp = any(origin.like_mdp for origin in category.origins)
    for split, request in plan.requests.items():
        for op, reduction, order in request.differenced(like_mdp):
            statistic = category.statistics.get(StatisticKey(split, op))
            if statistic is None or reduction not in _UNCHANGED_BY_REPEATS:
                continue
            if plan.time_dim in changed and (order or plan.time_dim not in request.dims):
                continue
            if category.feature_dim in statistic.dims:
                first = statistic.isel(dict.fromkeys(changed, 0), missing_dims="ignore")
                sizes = {dim: plan.size(dim) for dim in dims if dim not in request.dims} | dict(first.sizes)
                yield StatisticKey(split, op), first.set_dims(sizes).copy()


def _differences_of_constants(
    plan: Plan, statistics: Mapping[StatisticKey, xr.Variable]
) -> dict[StatisticKey, StatisticKey]:
    """Name the statistics of time differences, which are zero for a constant, each with its split's mean."""
    return {
        key: mean
        for category in plan.categories.values()
        for key in category.statistics
        if key.is_of_differences
        and key.op.removeprefix("diff_") in _UNCHANGED_BY_REPEATS
        and (mean := StatisticKey(key.split, "mean")) in statistics
    }


def _with_keys(origin: Origin, bases: Mapping[StatisticKey, StatisticKey]) -> Origin:
    """List in an origin the statistics that it has now. `bases` maps each to the one that it follows from."""
    return replace(origin, keys=frozenset(key for key, base in bases.items() if base in origin.keys))


def is_known_to_vary(category: Category, column: int) -> bool:
    """Tell whether a feature's statistics show that it changes in time."""
    return any(
        (abs(statistic.isel({category.feature_dim: column}).values) > 0).any()
        for key, statistic in category.statistics.items()
        if key.is_of_differences
        and key.op.removeprefix("diff_") in _UNCHANGED_BY_REPEATS
        and category.feature_dim in statistic.dims
        and column not in category.lacking(key)
    )
