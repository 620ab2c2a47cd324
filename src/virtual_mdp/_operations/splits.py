"""Setting the train, validation and test periods, and keeping them within the data."""

from dataclasses import replace

from .._core.errors import ConfigError
from .._plan.plan import Plan
from .._plan.statistic_origins import SEPARATOR
from .selectors import Splitting


def clip_splits(plan: Plan, before: Plan) -> Plan:
    """Move the ends that a selection in time cut off `before`. A split left without steps is dropped."""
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


def set_splits(plan: Plan, splitting: Splitting) -> Plan:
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
        if split.statistics is not None:
            requests[name] = split.statistics
    return replace(plan, splits=splits, requests=requests)
