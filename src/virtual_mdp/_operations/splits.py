"""Train, validation and test periods."""

from dataclasses import replace

from .._config.schema import Splitting
from .._core.errors import ConfigError
from .._plan.plan import Plan
from .._plan.statistic_origins import SEPARATOR, StatisticsRequest


def clip_splits(plan: Plan, before: Plan) -> Plan:
    """Move the ends that a selection in time cut off. A split left without steps is dropped."""
    axis, splits = plan.axis(str(plan.time_dim)), {}
    for name, (start, end) in plan.splits.items():
        old, new = before.period(name), plan.period(name)
        if old and new:
            steps = plan.split_steps(name)
            splits[name] = (
                start if new.first == old.first else axis.text(steps[0]),
                end if new.last == old.last else axis.text(steps[-1]),
            )
    return replace(plan, splits=splits)


def split(plan: Plan, splitting: Splitting) -> Plan:
    """Replace the splits. Each then runs from its first time step to its last."""
    if plan.time_dim is None:
        raise ConfigError(f"splitting cannot be used: {plan.name} has no time dimension.", "Remove the key.")
    if splitting.dim not in (None, plan.time_dim):
        raise ConfigError(
            f"splitting.dim is {splitting.dim}, but {plan.name} is split along {plan.time_dim}.",
            f"Use `dim: {plan.time_dim}`.",
        )
    axis = plan.axis(plan.time_dim)
    stated = replace(plan, splits={name: (one.start, one.end) for name, one in splitting.splits.items()})
    splits, requests = {}, dict(plan.requests)
    for name, one in splitting.splits.items():
        if SEPARATOR in name:
            raise ConfigError(
                f"splitting.splits.{name} has `__` in its name, as statistics do.", "Rename the split."
            )
        steps = stated.split_steps(name)
        if not steps:
            raise ConfigError(
                f"splitting.splits.{name} selects nothing: it runs from {one.start} to {one.end}, "
                "and the data "
                f"from {axis.span_text}.",
                f"Move the split, or widen subsetting.{plan.time_dim}.",
            )
        splits[name] = axis.text(steps[0]), axis.text(steps[-1])
        if one.compute_statistics:
            requests[name] = StatisticsRequest(
                tuple(one.compute_statistics.ops), tuple(one.compute_statistics.dims)
            )
    return replace(plan, splits=splits, requests=requests)
