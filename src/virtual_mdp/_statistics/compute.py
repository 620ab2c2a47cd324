"""From requests in mdp's terms to statistics under mdp's names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError, quiet_libraries, suggest, warn
from .._core.tasks import Runner
from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.statistics import METHOD_ATTRIBUTE, ORDER_ATTRIBUTE
from .._reading.batches import batchings
from .._reading.dataset import lazy_variable
from .._reading.reader import Reader
from .._storage.atomic import unique_name
from . import moments
from .cache import MomentsCache
from .identity import Fields, Identifier
from .passes import fill_cache, unbroken_steps

_PLAIN_REDUCTIONS = ("var", "sum", "prod", "median", "count", "all", "any")
_ALWAYS_CACHED_ORDER = 2


@dataclass(frozen=True)
class _Wanted:
    key: str
    reduction: str
    order: int
    reduced: tuple[str, ...]
    steps: Array  # at which a difference of that order lies wholly in the split


def check_requests(plan: Plan) -> None:
    reductions = (*moments.REDUCTIONS, *_PLAIN_REDUCTIONS)
    ops = [*reductions, *(f"diff_{name}" for name in reductions)]
    dims = [*plan.dims, *(category.feature_dim for category in plan.categories.values())]
    for split, request in plan.requests.items():
        for name, given, known in (("ops", request.ops, ops), ("dims", request.dims, dims)):
            for unknown in (one for one in given if one not in known):
                key = f"splitting.splits.{split}.compute_statistics.{name}"
                raise ConfigError(f"{key} has '{unknown}', which is not known.\n{suggest(unknown, known)}")


def compute(
    plan: Plan,
    category: Category,
    columns: Sequence[int],
    like_mdp: bool,
    cache: MomentsCache,
    runner: Runner,
) -> dict[str, xr.Variable]:
    """The statistics that `plan.requests` ask for, of some of a category's features, by `<split>__<op>`."""
    reader = Reader.of(plan, category.name, [category.features[column] for column in columns])
    along = plan.time_dim if plan.time_dim in category.dims else None
    unbroken = unbroken_steps(plan.size(along), plan.gaps) if along else np.zeros(1, int)
    wanted = list(_wanted(plan, category, along, unbroken, like_mdp))
    merged = [
        one
        for one in wanted
        if one.reduction in moments.REDUCTIONS
        and along != category.dims[-1]
        and category.dims[-1] in one.reduced
        and category.feature_dim not in one.reduced
    ]
    values = _from_moments(reader, merged, unbroken, cache, runner) if merged and columns else {}
    statistics = {}
    for one in wanted:
        dims = [dim for dim in (*category.dims, category.feature_dim) if dim not in one.reduced]
        if not columns:
            found = np.empty([reader.sizes.get(dim, 0) for dim in dims])
        else:
            found = values[one.key] if one.key in values else _by_plain_pass(reader, category, one, runner)
        is_measure = found.dtype.kind == "f" and category.dtype.kind == "f"
        attrs = {
            METHOD_ATTRIBUTE: "recompute_like_mdp" if like_mdp else "recompute",
            ORDER_ATTRIBUTE: one.order,
        }
        statistics[one.key] = xr.Variable(dims, found.astype(category.dtype) if is_measure else found, attrs)
    return statistics


def _wanted(
    plan: Plan, category: Category, along: str | None, unbroken: Array, like_mdp: bool
) -> Iterator[_Wanted]:
    for split, request in plan.requests.items():
        steps = plan.split_steps(split) if along else range(1)
        for op, reduction, order in request.differenced(like_mdp):
            if along or not order:
                within = np.arange(steps.start + order, steps.stop)
                yield _Wanted(
                    f"{split}__{op}", reduction, order, request.dims, within[unbroken[within] >= order]
                )


def _from_moments(
    reader: Reader, wanted: list[_Wanted], unbroken: Array, cache: MomentsCache, runner: Runner
) -> dict[str, Array]:
    along = reader.features[0].along
    identifier = Identifier(reader.sizes, along)
    leading = [along, *(dim for dim in list(reader.sizes)[:-1] if dim != along)]
    orders = sorted({one.order for one in wanted})
    results: dict[int, dict[str, Array]] = {}
    # A second round merges what the first computed. A third is for a cache that was deleted meanwhile.
    for attempt in range(4):
        missing, unfinished = {}, {}
        for column in (column for column in range(len(reader.features)) if column not in results):
            fields = identifier.fields(reader.features[column])
            found = {order: _look_up(cache, fields, order) for order in orders}
            if all(found[one.order][1][one.steps].all() for one in wanted):
                results[column] = {one.key: _merge(found[one.order][0], one, leading) for one in wanted}
            else:
                # All the datastore's steps, not just the split's: any later choice of splits is then free.
                missing[column] = np.logical_or.reduce(
                    [~found[order][1] & (unbroken >= order) for order in orders]
                )
                unfinished[column] = fields
        if not missing:
            return {
                one.key: np.stack([results[column][one.key] for column in sorted(results)], -1)
                for one in wanted
            }
        if attempt < 3:
            highest = max(*orders, _ALWAYS_CACHED_ORDER) if along else 0
            fill_cache(reader, missing, unfinished, unbroken, highest, cache, runner)
    raise ConfigError(
        "the moments cache loses what is written to it.\nSet VMDP_CACHE_DIR to another directory."
    )


def _look_up(cache: MomentsCache, fields: Fields, order: int) -> tuple[Array, Array]:
    """The moments of every field, and for each time step whether all of its fields have them."""
    ids = fields.of_differences(order)
    found = [cache.find(series, order, ids[steps]) for series, steps in fields.series]
    known = np.concatenate([known for _, known in found])
    table = found[0][0] if len(found) == 1 else np.concatenate([table for table, _ in found])
    return table, np.asarray(known.reshape(len(known), -1).all(1))


def _merge(table: Array, wanted: _Wanted, leading: Sequence[str | None]) -> Array:
    axes = tuple(axis for axis, dim in enumerate(leading) if dim is None or dim in wanted.reduced)
    values = moments.reduce(table[as_indexer(wanted.steps)], wanted.reduction, axes)
    return values if 0 in axes else _over_all_times(values, wanted.steps, len(table))


def _over_all_times(values: Array, steps: Array, length: int) -> Array:
    """A statistic that keeps the time dimension is NaN outside its split, as in mdp."""
    whole = np.full((length, *values.shape[1:]), np.nan)
    whole[steps] = values
    return whole


def _by_plain_pass(reader: Reader, category: Category, wanted: _Wanted, runner: Runner) -> Array:
    along = reader.features[0].along
    variable: Any = lazy_variable(reader, category)
    chunks: dict[str, Any] = dict.fromkeys(variable.dims, -1)
    if along:
        batches = batchings(reader, together=True)[0].batches(np.arange(reader.sizes[along]))
        chunks[along] = tuple(map(len, batches))
    array = xr.DataArray(variable).chunk(chunks, token=unique_name()).astype(np.float64)
    if along:
        array = array.diff(along, wanted.order) if wanted.order else array
        array = array.isel({along: as_indexer(wanted.steps - wanted.order)})
    reduced = [dim for dim in wanted.reduced if dim in array.dims]
    with quiet_libraries():
        values: Array = runner.compute(getattr(array, wanted.reduction)(dim=reduced)).values
    return (
        values
        if along is None or along in reduced
        else _over_all_times(values, wanted.steps, reader.sizes[along])
    )


def with_statistics(
    plan: Plan,
    computed: Mapping[str, Mapping[str, xr.Variable]],
    columns: Mapping[str, Sequence[int]],
    like_mdp: bool,
) -> Plan:
    """Give some `columns` of each category statistics that were taken from this very data."""
    origin = plan.origin((), like_mdp and any(request.mdp_differs for request in plan.requests.values()))
    for name, positions in columns.items():
        category, statistics = plan.categories[name], dict(computed.get(name, {}))
        if len(positions) < len(category.features):
            statistics = {
                key: _overlaid(category, key, one, positions)
                for key, one in statistics.items()
                if key in category.statistics
            }
        own = replace(origin, keys=frozenset(statistics))
        features = tuple(
            replace(one, origin=own) if at in positions else one for at, one in enumerate(category.features)
        )
        plan = plan.with_category(replace(category, features=features, statistics=statistics))
    return plan


def _overlaid(category: Category, key: str, part: xr.Variable, positions: Sequence[int]) -> xr.Variable:
    whole = category.statistics[key].copy(deep=True)
    whole[{category.feature_dim: list(positions)}] = part
    return whole


def with_computed(
    plan: Plan, columns: Mapping[str, Sequence[int]], like_mdp: bool, cache: MomentsCache, runner: Runner
) -> Plan:
    computed = {
        name: compute(plan, plan.categories[name], own, like_mdp, cache, runner)
        for name, own in columns.items()
    }
    return with_statistics(plan, computed, columns, like_mdp)


def warn_of_first_difference(config: object, other: str) -> None:
    warn(
        f"{config}: diff_std is now that of the first difference in time. It differs from {other}, "
        "which is of the "
        "second difference, as mdp 0.7 differences again for each diff_ op. To match that, set "
        "`statistics: recompute_like_mdp`."
    )
