"""Statistics from cached moments, after a pass over whatever the cache lacks."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError, DataError
from .._evidence.survey import Survey
from .._plan.statistic_origins import StatisticKey
from .._reading.footprints import leading_dims
from .._reading.reader import Reader
from .._storage.cache import Cache
from . import moments
from .field_ids import Fields, Identifier
from .passes import fill_cache, moments_table
from .wanted import WantedStatistic, over_all_times

_ALWAYS_CACHED_ORDER = 2
_MOST_PASSES = 3
_SAMPLED_STEPS = 3


class _Lack(NamedTuple):
    """A feature whose statistics cannot be merged yet."""

    fields: Fields
    is_missing: Array  # by time step


def from_moments(
    reader: Reader, wanted: list[WantedStatistic], unbroken: Array, survey: Survey
) -> dict[StatisticKey, Array]:
    """`unbroken` has, for each time step, how many come before it without a gap."""
    merger = _Merger(reader, wanted, unbroken, survey)
    lacking = merger.merge_what_is_cached()
    if _recognise_copies(
        reader, {column: lack.fields for column, lack in lacking.items()}, merger.identifier, survey
    ):
        lacking = merger.merge_what_is_cached()
    # More than one pass is for a cache that was deleted meanwhile, or cannot be read back.
    for passes_left in reversed(range(_MOST_PASSES)):
        if not lacking:
            break
        if not passes_left:
            survey.cache.give_up("loses what is written to it")
        highest_order = max(*merger.orders, _ALWAYS_CACHED_ORDER) if reader.features[0].along else 0
        missing = {column: lack.is_missing for column, lack in lacking.items()}
        fill_cache(reader, missing, merger.identifier, unbroken, highest_order, survey)
        lacking = merger.merge_what_is_cached()
    if lacking:
        raise ConfigError(
            "the moments cache loses what is written to it.", "Set VMDP_CACHE_DIR to another directory."
        )
    by_column = [merger.results[column] for column in range(len(reader.features))]
    return {
        statistic.key: np.stack([values[statistic.key] for values in by_column], -1) for statistic in wanted
    }


class _Merger:
    def __init__(
        self, reader: Reader, wanted: list[WantedStatistic], unbroken: Array, survey: Survey
    ) -> None:
        self._features, self._wanted, self._unbroken, self._cache = (
            reader.features,
            wanted,
            unbroken,
            survey.cache,
        )
        self.identifier = Identifier(reader.sizes, reader.features[0].along, survey)
        self.orders = sorted({statistic.order for statistic in wanted})
        self.results: dict[int, dict[StatisticKey, Array]] = {}  # by column

    def merge_what_is_cached(self) -> dict[int, _Lack]:
        """Add to the results, and return by column what is still lacking."""
        waiting = [column for column in range(len(self._features)) if column not in self.results]
        return {column: lack for column in waiting if (lack := self._merge_feature(column))}

    def _merge_feature(self, column: int) -> _Lack | None:
        feature = self._features[column]
        fields, tables, is_cached = self.identifier.fields(feature), {}, {}
        for order in self.orders:
            tables[order], is_cached[order] = _look_up(self._cache, fields, order)
        if not all(is_cached[statistic.order][statistic.steps].all() for statistic in self._wanted):
            # All the datastore's steps, not just the split's: any later choice of splits is then free.
            by_order = [~is_cached[order] & (self._unbroken >= order) for order in self.orders]
            return _Lack(fields, np.logical_or.reduce(by_order))
        self.results[column] = {
            statistic.key: _merge(tables[statistic.order], statistic, leading_dims(feature))
            for statistic in self._wanted
        }
        return None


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
    """Return the moments of every field, and for each time step whether all of its fields have them."""
    ids = fields.of_differences(order)
    found = [moments_table(cache, series, order).find(ids[rows]) for series, rows in fields.series]
    known = np.concatenate([known for _, known in found])
    table = found[0][0] if len(found) == 1 else np.concatenate([table for table, _ in found])
    return table, np.asarray(known.reshape(len(known), -1).all(1))


def _merge(table: Array, wanted: WantedStatistic, leading: Sequence[str | None]) -> Array:
    axes = tuple(axis for axis, dim in enumerate(leading) if dim is None or dim in wanted.reduced)
    values = moments.reduce(table[as_indexer(wanted.steps)], wanted.reduction, axes)
    return values if 0 in axes else over_all_times(values, wanted.steps, len(table))
