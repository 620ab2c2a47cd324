"""Finding the inherited statistics that would be wrong for a Plan, and not just a little off."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core import times
from .._core.errors import ConfigError
from .._plan.features import Category, Feature, Stored
from .._plan.plan import Plan, all_features
from .._plan.statistic_origins import SPLIT_TOTALS, TRAIN, Caveat, Origin, Period, StatisticKey

# Exports of virtual-mdp 0.1 hold such statistics, with a caveat that begins in one of these ways.
_OTHER_STEP, _OVERLAP = "the diff_* statistics are for a time step of", "their period overlaps the redefined"


class Misfit(NamedTuple):
    reason: str
    keys: frozenset[StatisticKey]


def misfits(plan: Plan, category: Category, origin: Origin) -> list[Misfit]:
    """List the reasons why statistics of this origin would be wrong here, each with those it concerns.

    Statistics that a base has yet to compute are judged too, so the result is the same once it has.
    """
    if plan.time_dim not in category.dims:
        return []
    keys = {key for key in category.statistics if key in origin.keys or key in origin.absent}
    differenced = frozenset(key for key in keys if is_differenced(plan, origin, key))

    def of_split(split: str) -> frozenset[StatisticKey]:
        return frozenset(key for key in keys if key.split == split)

    def concerned(caveat: Caveat) -> frozenset[StatisticKey]:
        if caveat == SPLIT_TOTALS:
            return frozenset(keys)
        return differenced if caveat.text.startswith(_OTHER_STEP) else of_split(TRAIN)

    found = [Misfit(caveat.text, concerned(caveat)) for caveat in origin.caveats if is_of_a_misfit(caveat)]
    if steps := _changed_time_step(plan, origin):
        found.append(Misfit(f"{_OTHER_STEP} {steps}", differenced))
    for held_out in _redefined_splits(plan, origin):
        found += [
            Misfit(f"{_OVERLAP} {held_out} split", of_split(split))
            for split in origin.periods
            if split != held_out and _overlaps(plan, origin, split, held_out)
        ]
        found.append(Misfit(f"they are of the {held_out} split before it was redefined", of_split(held_out)))
    return [misfit for misfit in found if misfit.keys]


def refuse_leaking_means(plan: Plan, base: Plan) -> None:
    """Raise if a `fill: mean` of `base` was taken over steps that the Plan newly holds out.

    Unlike a statistic, it is part of the base's values, so a view cannot compute it again.
    """
    of_the_base = {period for _, period in _periods_of_means(all_features(base))}
    in_use = {period: name for name, period in _periods_of_means(all_features(plan))} if of_the_base else {}
    for period in sorted(of_the_base & in_use.keys()):
        origin = replace(base.origin(like_mdp=False), periods={**base.periods(), TRAIN: period})
        for held_out in _redefined_splits(plan, origin):
            if _overlaps(plan, origin, TRAIN, held_out):
                raise ConfigError(
                    f"{base.name} took the `fill: mean` of {in_use[period]} over a period that overlaps "
                    f"the redefined {held_out} split, so training would see something of that split.",
                    "Give `transform` and `splitting` in one config, which then takes the mean of its own "
                    "train split. To keep this mean and all statistics, set `statistics: inherit`.",
                )


def _periods_of_means(features: Iterable[Feature]) -> Iterator[tuple[str, Period]]:
    """Yield each `fill: mean` of the features or of what they are made from, with its feature's name."""
    for feature in features:
        fills = feature.transform.fills.values() if feature.transform else ()
        yield from ((feature.name, fill.period) for fill in fills if fill.period)
        for run in feature.runs:
            stored_from = [run.made_from] if isinstance(run, Stored) and run.made_from else []
            yield from _periods_of_means([*run.operands.values(), *stored_from])


def is_of_a_misfit(caveat: Caveat) -> bool:
    return caveat.serious and caveat.text.startswith((_OTHER_STEP, _OVERLAP, SPLIT_TOTALS.text))


def spacing_of(plan: Plan) -> float | None:
    """Return the time step. A dimension of plain numbers, such as lead hours, has its smallest one."""
    if plan.time_dim is None or plan.axis(plan.time_dim).is_temporal:
        return plan.time_step
    steps = np.diff(plan.axis(plan.time_dim).numbers)
    return float(steps.min()) if len(steps) else None


def _changed_time_step(plan: Plan, origin: Origin) -> str | None:
    """Give the old step and the new one in words, if they differ."""
    old, new = origin.time_step, spacing_of(plan)
    if new is None:
        return None
    if plan.time_step:
        was = _step_text(int(old)) if old else "unknown length"
        return f"{was}, not {_step_text(plan.time_step)}" if old != new else None
    # Plain numbers can only be thinned out, and their origin may know just their mean spacing.
    means = ((last - first) / (count - 1) for first, last, count in origin.periods.values() if count > 1)
    old = old or min(means, default=new)
    return f"{old:g}, not {new:g}" if new > 1.001 * old else None


def is_differenced(plan: Plan, origin: Origin, key: StatisticKey) -> bool:
    """Tell whether a statistic is of differences in time. In mdp, even a `mean` after a `diff_` op is."""
    request = plan.requests.get(key.split)
    ops = request.differenced(origin.like_mdp) if request else ()
    return key.is_of_differences or any(op == key.op and order for op, _, order in ops)


def _steps_at_origin(plan: Plan, origin: Origin, split: str) -> range:
    """Return the Plan's time steps within the period that `split` had where the statistics were taken."""
    period = origin.periods.get(split)
    return plan.steps_between(period.first, period.last) if period else range(0)


def _redefined_splits(plan: Plan, origin: Origin) -> Iterator[str]:
    """Yield the held-out splits that now have other time steps. Being cut short does not count."""
    for split in plan.splits:
        if split != TRAIN and plan.split_steps(split) != _steps_at_origin(plan, origin, split):
            yield split


def _overlaps(plan: Plan, origin: Origin, split: str, held_out: str) -> bool:
    """Tell whether the statistics of `split` were taken from steps that are now in `held_out`.

    mdp's own splits often touch or overlap, so steps that both had, and still have, do not count.
    """
    shared = _common(_steps_at_origin(plan, origin, split), plan.split_steps(held_out))
    still_in_split = plan.split_steps(split) if split in plan.splits else range(0)
    excused = _common(_steps_at_origin(plan, origin, held_out), still_in_split)
    return len(_common(shared, excused)) < len(shared)


def _common(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _step_text(length: int) -> str:
    hours = length / (3600 * times.SECOND)
    return f"{hours:g} h ({times.duration_text(length)})" if hours >= 1 else times.duration_text(length)
