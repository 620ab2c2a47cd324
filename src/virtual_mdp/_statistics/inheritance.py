"""Dealing with inherited statistics that do not fit a view: withholding them until a build, or keeping them.

Either way their origins then count as fitting, so a view of the result judges only what it changes itself.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, Absence, Caveat, Origin, Period, StatisticKey
from .misfits import is_of_a_misfit, misfits, spacing_of

#: By category and statistic, the positions of the features for which a build has to compute it.
Withheld: TypeAlias = Mapping[str, Mapping[StatisticKey, Sequence[int]]]


class Withholding(NamedTuple):
    plan: Plan
    withheld: Withheld


def withhold_misfits(plan: Plan, like_mdp: bool, requested_splits: Collection[str] = ()) -> Withholding:
    """Withhold the statistics that do not fit, and all those of the splits that a config requests anew.

    `like_mdp` is the convention in which they are going to be computed.
    """
    withheld = {}
    for name, category in plan.categories.items():
        category, columns = _withhold(plan, category, like_mdp, requested_splits)
        plan = plan.with_category(category)
        if columns:
            withheld[name] = columns
    return Withholding(plan, withheld)


def _withhold(
    plan: Plan, category: Category, like_mdp: bool, requested_splits: Collection[str]
) -> tuple[Category, dict[StatisticKey, list[int]]]:
    computable = _computable(plan, category, like_mdp)
    requested = {
        key: f"`splitting.splits.{key.split}.compute_statistics` asks for them"
        for key in computable
        if key.split in requested_splits
    }
    reasons = {
        origin: _reasons(plan, category, origin) | requested
        for origin in {feature.origin for feature in category.features}
    }
    statistics = {key: each for key, each in category.statistics.items() if key.split not in requested_splits}
    statistics |= {key: _placeholder(plan, category, key) for key in requested}
    columns = {}
    for key in list(statistics):
        unfit = [column for column, feature in enumerate(category.features) if key in reasons[feature.origin]]
        if unfit and key in computable:
            columns[key] = unfit
        # Those of a train split that is gone stay listed as absent, so that a trainer can be told why.
        if unfit and (key in computable or (key.split == TRAIN and TRAIN not in plan.splits)):
            statistics[key] = _blanked(statistics[key], category, unfit)
        elif unfit:
            del statistics[key]

    def settled(origin: Origin | None) -> Origin | None:
        absent = {key: Absence(why, key in computable) for key, why in reasons[origin].items()}
        return _with_absent(plan, origin, absent, statistics.keys(), like_mdp)

    origins = {origin: settled(origin) for origin in reasons}
    features = tuple(replace(feature, origin=origins[feature.origin]) for feature in category.features)
    return replace(category, features=features, statistics=statistics), columns


def _computable(plan: Plan, category: Category, like_mdp: bool) -> list[StatisticKey]:
    return [
        StatisticKey(split, op)
        for split, request in plan.requests.items()
        for op, _, order in request.differenced(like_mdp)
        if split in plan.splits and (plan.time_dim in category.dims or not order)
    ]


def _reasons(plan: Plan, category: Category, origin: Origin | None) -> dict[StatisticKey, str]:
    """Return the statistics of this origin that cannot be inherited, each with the reason."""
    if origin is None:
        return {}
    beyond_the_base = {
        key: absence.reason
        for key, absence in origin.absent.items()
        if not absence.is_computable and key.split in plan.splits
    }
    found = misfits(plan, category, origin)
    return beyond_the_base | {key: misfit.reason for misfit in found for key in misfit.keys}


def _placeholder(plan: Plan, category: Category, key: StatisticKey) -> xr.Variable:
    sizes = dict(zip(category.array_dims, plan.shape(category), strict=True))
    kept = {dim: size for dim, size in sizes.items() if dim not in plan.requests[key.split].dims}
    dtype = category.dtype if category.dtype.kind == "f" else np.dtype(float)
    return xr.Variable(list(kept), np.full(list(kept.values()), np.nan, dtype))


def _blanked(statistic: xr.Variable, category: Category, columns: Sequence[int]) -> xr.Variable:
    is_fit = xr.Variable(category.feature_dim, ~np.isin(np.arange(len(category.features)), columns))
    blanked: xr.Variable = statistic.where(is_fit if category.feature_dim in statistic.dims else False)
    return blanked


def _with_absent(
    plan: Plan,
    origin: Origin | None,
    absent: Mapping[StatisticKey, Absence],
    existing: Collection[StatisticKey],
    like_mdp: bool,
) -> Origin | None:
    """Return the origin that the statistics will have once those that are `absent` are computed here."""
    if origin and any(map(is_of_a_misfit, origin.caveats)):
        origin = replace(origin, caveats=tuple(each for each in origin.caveats if not is_of_a_misfit(each)))
    if not absent:
        return origin
    fresh = plan.origin(like_mdp and plan.mdp_differs())
    inherited = {*origin.keys, *origin.absent}.intersection(existing) - absent.keys() if origin else set()
    absent = {key: absence for key, absence in absent.items() if key in existing}
    if origin is None or not inherited:
        return replace(fresh, absent=absent)
    periods = dict(fresh.periods)
    if TRAIN in origin.periods and any(key.split == TRAIN for key in inherited):
        is_mixed = any(key.split == TRAIN for key in absent)
        periods[TRAIN] = _span(origin.periods[TRAIN], periods.get(TRAIN) if is_mixed else None)
    return replace(
        origin,
        keys=origin.keys & inherited,
        absent={key: absence for key, absence in origin.absent.items() if key in inherited} | absent,
        like_mdp=origin.like_mdp if any(key.is_of_differences for key in inherited) else fresh.like_mdp,
        time_step=spacing_of(plan),
        periods=periods,
    )


def _span(period: Period, other: Period | None) -> Period:
    if other is None:
        return period
    return Period(min(period.first, other.first), max(period.last, other.last), period.steps)


def keep_misfits(plan: Plan) -> tuple[Plan, frozenset[Caveat]]:
    """Keep all statistics, as a config asks. What speaks against that becomes mild caveats.

    Those are returned too, as the Plan's origins now have them.
    """
    overruled: set[Caveat] = set()

    def kept(category: Category, origin: Origin) -> Origin:
        reasons = [misfit.reason for misfit in misfits(plan, category, origin)]
        reasons += [caveat.text for caveat in origin.caveats if caveat.serious]
        if not reasons:
            return origin
        added = [Caveat(reason, serious=False) for reason in dict.fromkeys(reasons)]
        overruled.update(added)
        periods = plan.periods()
        periods |= {split: period for split, period in origin.periods.items() if split == TRAIN}
        mild = [caveat for caveat in origin.caveats if not caveat.serious]
        return replace(origin, time_step=spacing_of(plan), periods=periods, caveats=(*mild, *added))

    result = plan.map_categories(lambda category: category.map_origins(partial(kept, category)))
    return result, frozenset(overruled)


def absences(plan: Plan) -> dict[str, Absence]:
    """Return the statistics that are withheld, by the names of their variables."""
    found = {}
    for category in plan.categories.values():
        for origin in category.origins:
            for key in category.statistics:
                if key in origin.absent and key not in origin.keys:
                    found[key.variable_name(category.name)] = origin.absent[key]
    return found
