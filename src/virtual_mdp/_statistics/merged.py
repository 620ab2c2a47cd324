"""Statistics from cached moments, after a pass over whatever the cache lacks."""

from collections.abc import Sequence

import numpy as np

from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._reading.reader import Reader
from . import moments
from .cache import MomentsCache
from .identity import Fields, Identifier
from .passes import fill_cache
from .wanted import Wanted, over_all_times

_ALWAYS_CACHED_ORDER = 2


def from_moments(
    reader: Reader, wanted: list[Wanted], unbroken: Array, cache: MomentsCache, runner: Runner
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


def _merge(table: Array, wanted: Wanted, leading: Sequence[str | None]) -> Array:
    axes = tuple(axis for axis, dim in enumerate(leading) if dim is None or dim in wanted.reduced)
    values = moments.reduce(table[as_indexer(wanted.steps)], wanted.reduction, axes)
    return values if 0 in axes else over_all_times(values, wanted.steps, len(table))
