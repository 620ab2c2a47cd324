"""`splitting`: the train, validation and test periods, in mdp's syntax."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ..._config.schema import Keys, Text, Texts
from ..._core.errors import ConfigError
from ..._plan.plan import Plan
from ..._plan.statistic_origins import SEPARATOR, StatisticsRequest
from ..step import Context, Step


class StatisticsKeys(Keys):
    ops: Texts
    dims: Texts


class SplitKeys(Keys):
    start: Text
    end: Text
    compute_statistics: StatisticsKeys | None = None


class SplittingKeys(Keys):
    dim: Text | None = None
    splits: Annotated[dict[str, SplitKeys], Field(min_length=1)]


def _apply(plan: Plan, splitting: SplittingKeys, context: Context) -> Plan:
    """Replace the splits. Each then runs from its first time step to its last."""
    if plan.time_dim is None:
        raise ConfigError(f"splitting cannot be used: {plan.name} has no time dimension.", "Remove the key.")
    if splitting.dim not in (None, plan.time_dim):
        raise ConfigError(
            f"splitting.dim is {splitting.dim}, but {plan.name} is split along {plan.time_dim}.",
            f"Use `dim: {plan.time_dim}`.",
        )
    axis = plan.axis(plan.time_dim)
    as_stated = replace(
        plan, splits={name: (split.start, split.end) for name, split in splitting.splits.items()}
    )
    splits, requests = {}, dict(plan.requests)
    for name, split in splitting.splits.items():
        if SEPARATOR in name:
            raise ConfigError(
                f"splitting.splits.{name} has `__` in its name, as statistics do.", "Rename the split."
            )
        steps = as_stated.split_steps(name)
        if not steps:
            raise ConfigError(
                f"splitting.splits.{name} selects nothing: it runs from {split.start} to {split.end}, "
                f"and the data from {axis.span_text}.",
                f"Move the split, or widen subsetting.{plan.time_dim}.",
            )
        splits[name] = axis.text(steps[0]), axis.text(steps[-1])
        if wanted := split.compute_statistics:
            requests[name] = StatisticsRequest(tuple(wanted.ops), tuple(wanted.dims))
    return replace(plan, splits=splits, requests=requests)


STEP = Step("splitting", SplittingKeys, _apply)
