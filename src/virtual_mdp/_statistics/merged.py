"""Statistics from cached moments, after a pass over whatever the cache lacks."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError, DataError
from .._evidence.survey import Survey
from .._plan.statistic_origins import StatisticKey
from .._reading.reader import Reader
from .._storage.cache import Cache
from . import moments
from .field_ids import Fields, Identifier
from .passes import fill_cache, moments_table
from .wanted import WantedStatistic, over_all_times

_ALWAYS_CACHED_ORDER = 2
_MOST_PASSES = 3
_SAMPLED_STEPS = 3


def from_moments(
    reader: Reader, wanted: list[WantedStatistic], unbroken: Array, survey: Survey
) -> dict[StatisticKey, Array]:
    along = reader.features[0].along
    leading = (along, *(dim for dim in list(reader.sizes)[:-1] if dim != along))
    identifier = Identifier(reader.sizes, along, survey)
    orders = sorted({one.order for one in wanted})
    results: dict[int, dict[StatisticKey, Array]] = {}

    def merge_what_is_cached() -> dict[int, tuple[Fields, Array]]:
        """By column of those that cannot be merged yet: their fields, and the steps that lack moments."""
        lacking = {}
        for column in (column for column in range(len(reader.features)) if column not in results):
            fields = identifier.fields(reader.features[column])
            found = {order: _look_up(survey.cache, fields, order) for order in orders}
            if all(found[one.order][1][one.steps].all() for one in wanted):
                results[column] = {one.key: _merge(found[one.order][0], one, leading) for one in wanted}
            else:
                # All the datastore's steps, not just the split's: any later choice of splits is then free.
                by_order = [~found[order][1] & (unbroken >= order) for order in orders]
                lacking[column] = fields, np.logical_or.reduce(by_order)
        return lacking

    lacking = merge_what_is_cached()
    if _recognise_copies(
        reader, {column: fields for column, (fields, _) in lacking.items()}, identifier, survey
    ):
        lacking = merge_what_is_cached()
    # More than one pass is for a cache that was deleted meanwhile, or cannot be read back.
    for passes_left in reversed(range(_MOST_PASSES)):
        if lacking:
            if not passes_left:
                survey.cache.give_up("loses what is written to it")
            highest = max(*orders, _ALWAYS_CACHED_ORDER) if along else 0
            missing = {column: steps for column, (_, steps) in lacking.items()}
            fill_cache(reader, missing, identifier, unbroken, highest, survey)
            lacking = merge_what_is_cached()
    if lacking:
        raise ConfigError(
            "the moments cache loses what is written to it.", "Set VMDP_CACHE_DIR to another directory."
        )
    return {one.key: np.stack([results[column][one.key] for column in sorted(results)], -1) for one in wanted}


def _recognise_copies(
    reader: Reader, by_column: Mapping[int, Fields], identifier: Identifier, survey: Survey
) -> bool:
    """Chunks under new stamps may be a copy of measured data, whose checksums lead to its moments.

    For new data that would read all of it twice, so a few time steps are tried first. Returns whether
    any checksum was taken.
    """
    samples = {}
    for column, fields in by_column.items():
        unknown = np.flatnonzero(~fields.is_known)
        if len(unknown) and not all(
            moments_table(survey.cache, name, 0).is_empty() for name, _ in fields.series
        ):
            samples[column] = np.unique(unknown[np.linspace(0, len(unknown) - 1, _SAMPLED_STEPS).astype(int)])
    if not samples:
        return False
    # The pass runs into any damage too, and can name the feature and the time.
    with contextlib.suppress(DataError):
        features = {column: reader.features[column] for column in samples}
        survey.complete(list(features.values()), np.unique(np.concatenate(list(samples.values()))))
        survey.complete(
            [
                feature
                for column, feature in features.items()
                if _look_up(survey.cache, identifier.fields(feature, samples[column]), 0)[1].any()
            ]
        )
    return True


def _look_up(cache: Cache, fields: Fields, order: int) -> tuple[Array, Array]:
    """The moments of every field, and for each time step whether all of its fields have them."""
    ids = fields.of_differences(order)
    found = [moments_table(cache, series, order).find(ids[rows]) for series, rows in fields.series]
    known = np.concatenate([known for _, known in found])
    table = found[0][0] if len(found) == 1 else np.concatenate([table for table, _ in found])
    return table, np.asarray(known.reshape(len(known), -1).all(1))


def _merge(table: Array, wanted: WantedStatistic, leading: Sequence[str | None]) -> Array:
    axes = tuple(axis for axis, dim in enumerate(leading) if dim is None or dim in wanted.reduced)
    values = moments.reduce(table[as_indexer(wanted.steps)], wanted.reduction, axes)
    return values if 0 in axes else over_all_times(values, wanted.steps, len(table))
