"""From a split's `compute_statistics` to the statistics that it asks for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, suggest
from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.statistic_origins import StatisticKey
from . import moments

_PLAIN_REDUCTIONS = ("var", "sum", "prod", "median", "count", "all", "any")


@dataclass(frozen=True)
class WantedStatistic:
    key: StatisticKey
    reduction: str
    order: int
    reduced: tuple[str, ...]
    steps: Array  # at which a difference of that order lies wholly in the split


def check_requests(plan: Plan) -> None:
    """Raise ConfigError if a split asks for an unknown op or dimension."""
    reductions = (*moments.REDUCTIONS, *_PLAIN_REDUCTIONS)
    ops = [*reductions, *(f"diff_{name}" for name in reductions)]
    dims = plan.array_dims
    for split, request in plan.requests.items():
        for name, given, known in (("ops", request.ops, ops), ("dims", request.dims, dims)):
            for unknown in (text for text in given if text not in known):
                key = f"splitting.splits.{split}.compute_statistics.{name}"
                raise ConfigError(f"{key} has '{unknown}', which is not known.", f"{suggest(unknown, known)}")


def wanted_of(
    plan: Plan, category: Category, along: str | None, unbroken: Array, like_mdp: bool
) -> Iterator[WantedStatistic]:
    for split, request in plan.requests.items():
        steps = plan.split_steps(split) if along else range(1)
        for op, reduction, order in request.differenced(like_mdp):
            if along or not order:
                within = np.arange(steps.start + order, steps.stop)
                yield WantedStatistic(
                    StatisticKey(split, op), reduction, order, request.dims, within[unbroken[within] >= order]
                )


def over_all_times(values: Array, steps: Array, length: int) -> Array:
    """Pad a statistic that keeps the time dimension with NaN outside its split, as mdp does."""
    whole = np.full((length, *values.shape[1:]), np.nan)
    whole[steps] = values
    return whole
