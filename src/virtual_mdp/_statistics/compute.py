"""Giving a Plan statistics of its own data, under mdp's names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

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
from .cached_moments import summarise
from .inheritance import Withheld
from .passes import unbroken_steps
from .plain_pass import by_plain_pass
from .wanted import WantedStatistic, over_all_times, wanted_of


def compute(
    plan: Plan,
    category: Category,
    columns: Sequence[int],
    like_mdp: bool,
    ledger: WorkingLedger,
) -> dict[StatisticKey, xr.Variable]:
    """Compute the statistics that `plan.requests` ask for, of some of a category's features."""
    reader = Reader.of(plan, category.name, [category.features[column] for column in columns])
    along = plan.time_dim if plan.time_dim in category.dims else None
    unbroken = unbroken_steps(plan, along)
    wanted = list(wanted_of(plan, category, along, unbroken, like_mdp))
    mergeable = [statistic for statistic in wanted if _follows_from_moments(statistic, category, along)]
    merged = _from_moments(reader, mergeable, unbroken, ledger) if mergeable and columns else {}
    if not mergeable:
        # Otherwise the pass that fills the cache has tried the derived features.
        check_pointwise(reader)
    statistics, method = {}, "recompute_like_mdp" if like_mdp else "recompute"
    for statistic in wanted:
        dims = [dim for dim in category.array_dims if dim not in statistic.reduced]
        if not columns:
            values = np.empty([reader.sizes.get(dim, 0) for dim in dims])
        elif statistic.key in merged:
            values = merged[statistic.key]
        else:
            values = by_plain_pass(reader, category, statistic, ledger.runner)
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


def _from_moments(
    reader: Reader, wanted: list[WantedStatistic], unbroken: Array, ledger: WorkingLedger
) -> dict[StatisticKey, Array]:
    """Merge the moments of fields into the `wanted` statistics. The features lie along their last axis."""

    def merge_all(feature: Feature, tables: Mapping[int, Array]) -> dict[StatisticKey, Array]:
        return {
            statistic.key: _merge(tables[statistic.order], statistic, leading_dims(feature))
            for statistic in wanted
        }

    needs = [(statistic.order, statistic.steps) for statistic in wanted]
    by_column = summarise(reader, needs, unbroken, ledger, merge_all)
    return {
        statistic.key: np.stack([values[statistic.key] for values in by_column], -1) for statistic in wanted
    }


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
    plan: Plan, columns: Mapping[str, Sequence[int]], like_mdp: bool, ledger: WorkingLedger
) -> Plan:
    computed = {
        name: compute(plan, plan.categories[name], chosen, like_mdp, ledger)
        for name, chosen in columns.items()
    }
    return with_statistics(plan, computed, columns, like_mdp)


def compute_withheld(
    plan: Plan, withheld: Withheld, like_mdp: bool, ledger: WorkingLedger
) -> dict[str, dict[StatisticKey, xr.Variable]]:
    """Compute each withheld statistic, for just the features that lack it."""
    computed: dict[str, dict[StatisticKey, xr.Variable]] = {}
    for name, by_key in withheld.items():
        category, splits = plan.categories[name], {key.split for key in by_key}
        columns = sorted({column for positions in by_key.values() for column in positions})
        requests = {split: request for split, request in plan.requests.items() if split in splits}
        found = compute(replace(plan, requests=requests), category, columns, like_mdp, ledger)
        computed[name] = {
            key: found[key].isel(
                {category.feature_dim: np.searchsorted(columns, positions)}, missing_dims="ignore"
            )
            for key, positions in by_key.items()
        }
    return computed


def with_withheld(
    plan: Plan, computed: Mapping[str, Mapping[StatisticKey, xr.Variable]], withheld: Withheld
) -> Plan:
    """Put in the statistics that `compute_withheld` gave."""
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
