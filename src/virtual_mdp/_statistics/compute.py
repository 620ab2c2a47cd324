"""Giving a Plan statistics of its own data, under mdp's names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core.arrays import Array, as_indexer
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.features import Category, Feature
from .._plan.plan import Plan
from .._plan.statistic_origins import METHOD_ATTRIBUTE, ORDER_ATTRIBUTE, Origin, StatisticKey
from .._plan.used_runs import leading_dims
from .._reading.pointwise import check_pointwise
from .._reading.reader import Reader
from . import moments
from .cached_moments import Question, summarise
from .inheritance import Withheld
from .passes import unbroken_steps
from .plain_pass import by_plain_pass
from .wanted import WantedStatistic, over_all_times, wanted_of

Statistics = dict[StatisticKey, xr.Variable]


class _Chosen(NamedTuple):
    """Some features of a category, and the statistics that are wanted of them."""

    category: Category
    reader: Reader
    wanted: list[WantedStatistic]
    mergeable: list[WantedStatistic]  # those that follow from moments


def _chosen(
    plan: Plan, name: str, columns: Sequence[int], splits: Collection[str], like_mdp: bool
) -> _Chosen:
    category = plan.categories[name]
    reader = Reader.of(plan, name, [category.features[column] for column in columns])
    along = plan.time_dim if plan.time_dim in category.dims else None
    asking = replace(
        plan, requests={split: plan.requests[split] for split in plan.requests if split in splits}
    )
    wanted = list(wanted_of(asking, category, along, unbroken_steps(plan, along), like_mdp))
    mergeable = [statistic for statistic in wanted if _follows_from_moments(statistic, category, along)]
    return _Chosen(category, reader, wanted, mergeable if columns else [])


def _compute(
    plan: Plan, choices: Sequence[_Chosen], like_mdp: bool, ledger: WorkingLedger
) -> list[Statistics]:
    questions = [
        Question(
            chosen.reader,
            [(statistic.order, statistic.steps) for statistic in chosen.mergeable],
            partial(_merge_all, chosen.mergeable),
        )
        for chosen in choices
        if chosen.mergeable
    ]
    merged = iter(summarise(plan, questions, ledger))
    return [
        _completed(chosen, next(merged) if chosen.mergeable else [], like_mdp, ledger) for chosen in choices
    ]


def _completed(
    chosen: _Chosen, by_column: Sequence[Mapping[StatisticKey, Array]], like_mdp: bool, ledger: WorkingLedger
) -> Statistics:
    """Put together the statistics that moments gave `by_column`, and compute the others."""
    category, reader = chosen.category, chosen.reader
    found = {each.key: np.stack([values[each.key] for values in by_column], -1) for each in chosen.mergeable}
    if not found:
        # Otherwise the pass that fills the cache has tried the derived features.
        check_pointwise(reader)
    if reader.features and (others := [each for each in chosen.wanted if each.key not in found]):
        found |= by_plain_pass(reader, category, others, ledger.runner)
    statistics, method = {}, "recompute_like_mdp" if like_mdp else "recompute"
    for statistic in chosen.wanted:
        dims = [dim for dim in category.array_dims if dim not in statistic.reduced]
        values = (
            found[statistic.key] if reader.features else np.empty([reader.sizes.get(dim, 0) for dim in dims])
        )
        if values.dtype.kind == "f" and category.dtype.kind == "f":
            values = values.astype(category.dtype)
        attrs = {METHOD_ATTRIBUTE: method, ORDER_ATTRIBUTE: statistic.order}
        statistics[statistic.key] = xr.Variable(dims, values, attrs)
    return statistics


def _follows_from_moments(statistic: WantedStatistic, category: Category, along: str | None) -> bool:
    """Tell whether moments give a statistic: it must reduce whole fields, and keep features apart."""
    field_dim = category.dims[-1]
    return (
        statistic.reduction in moments.REDUCTIONS
        and field_dim != along
        and field_dim in statistic.reduced
        and category.feature_dim not in statistic.reduced
    )


def _merge_all(
    wanted: Sequence[WantedStatistic], feature: Feature, tables: Mapping[int, Array]
) -> dict[StatisticKey, Array]:
    return {each.key: _merge(tables[each.order], each, leading_dims(feature)) for each in wanted}


def _merge(table: Array, wanted: WantedStatistic, leading: Sequence[str | None]) -> Array:
    axes = tuple(axis for axis, dim in enumerate(leading) if dim is None or dim in wanted.reduced)
    values = moments.reduce(table[as_indexer(wanted.steps)], wanted.reduction, axes)
    return values if 0 in axes else over_all_times(values, wanted.steps, len(table))


def with_statistics(
    plan: Plan,
    computed: Mapping[str, Mapping[StatisticKey, xr.Variable]],
    columns: Mapping[str, Sequence[int]],
    like_mdp: bool,
) -> Plan:
    """Give some `columns` of each category statistics that were taken from this very data."""
    origin = plan.origin(like_mdp and plan.mdp_differs())
    for name, positions in columns.items():
        category, statistics = plan.categories[name], dict(computed.get(name, {}))
        if len(positions) < len(category.features):
            statistics = {
                key: _overlaid(category, key, variable, positions)
                for key, variable in statistics.items()
                if key in category.statistics and category.feature_dim in variable.dims
            }
        new_origin = replace(origin, keys=frozenset(statistics))
        features = tuple(
            replace(feature, origin=new_origin) if column in positions else feature
            for column, feature in enumerate(category.features)
        )
        plan = plan.with_category(replace(category, features=features, statistics=statistics))
    return plan


def _overlaid(
    category: Category, key: StatisticKey, part: xr.Variable, positions: Sequence[int]
) -> xr.Variable:
    """Return a copy of a category's statistic, with `part` for the features at `positions`."""
    whole = category.statistics[key].copy(deep=True)
    whole[{category.feature_dim: list(positions)}] = part
    return whole


def all_columns(plan: Plan) -> dict[str, list[int]]:
    """Return the positions of all the features, by category."""
    return {name: list(range(len(category.features))) for name, category in plan.categories.items()}


def with_computed(
    plan: Plan,
    columns: Mapping[str, Sequence[int]],
    like_mdp: bool,
    ledger: WorkingLedger,
    withheld: Withheld | None = None,
) -> Plan:
    """Compute all statistics of some `columns` and, in the same pass, those that are `withheld` of others."""
    choices = [_chosen(plan, name, chosen, plan.requests, like_mdp) for name, chosen in columns.items()]
    withheld = withheld or {}
    lacking = {name: sorted(set().union(*by_key.values())) for name, by_key in withheld.items()}
    for name, by_key in withheld.items():
        choices.append(_chosen(plan, name, lacking[name], {key.split for key in by_key}, like_mdp))
    found = _compute(plan, choices, like_mdp, ledger)
    of_withheld = {
        name: {
            key: statistics[key].isel(
                {plan.categories[name].feature_dim: np.searchsorted(lacking[name], positions)},
                missing_dims="ignore",
            )
            for key, positions in withheld[name].items()
        }
        for name, statistics in zip(withheld, found[len(columns) :], strict=True)
    }
    measured = with_statistics(plan, dict(zip(columns, found, strict=False)), columns, like_mdp)
    return with_withheld(measured, of_withheld, withheld)


def with_withheld(
    plan: Plan, computed: Mapping[str, Mapping[StatisticKey, xr.Variable]], withheld: Withheld
) -> Plan:
    """Put in the statistics that `with_computed` gave for what was withheld."""
    for name, by_key in withheld.items():
        category = plan.categories[name]
        statistics = dict(category.statistics)
        for key, positions in by_key.items():
            part = computed[name][key]
            is_whole = len(positions) == len(category.features)
            statistics[key] = part if is_whole else _overlaid(category, key, part, positions)
        origins: dict[Origin | None, Origin] = {}
        for column, feature in enumerate(category.features):
            # Features that share an origin lack the same statistics.
            if (origin := feature.origin) and origin not in origins:
                added = {key for key, positions in by_key.items() if column in positions}
                absent = {key: absence for key, absence in origin.absent.items() if key not in added}
                origins[origin] = replace(origin, keys=origin.keys | added, absent=absent)
        features = tuple(replace(each, origin=origins.get(each.origin)) for each in category.features)
        plan = plan.with_category(replace(category, features=features, statistics=statistics))
    return plan
