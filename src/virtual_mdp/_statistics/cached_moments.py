"""Getting the moments of features from the cache, after a pass over whatever it lacks."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, DataError
from .._integrity.chunks.field_ids import FieldIdentifier, Fields
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.features import Feature
from .._reading.reader import Reader
from .._storage.disk.cache import Cache
from .passes import fill_cache, moments_table

_ALWAYS_CACHED_ORDER = 2
_MOST_PASSES = 3
_SAMPLED_STEPS = 3

Summary = TypeVar("Summary")


class _Lack(NamedTuple):
    """A feature whose moments are not all cached yet."""

    fields: Fields
    is_missing: Array  # by time step


def summarise(
    reader: Reader,
    needs: Sequence[tuple[int, Array]],
    unbroken: Array,
    ledger: WorkingLedger,
    summary_of: Callable[[Feature, Mapping[int, Array]], Summary],
) -> list[Summary]:
    """Give `summary_of` each feature with its moments by order of difference, one feature at a time.

    `needs` has each order with the time steps at which it is needed. `unbroken` has, for each time step, how
    many come before it without a gap.
    """
    along, orders = reader.features[0].along, sorted({order for order, _ in needs})
    identifier, summaries = FieldIdentifier(reader.sizes, along, ledger), dict[int, Summary]()

    def take_in(column: int) -> _Lack | None:
        feature = reader.features[column]
        fields, tables, is_cached = identifier.fields(feature), {}, {}
        for order in orders:
            tables[order], is_cached[order] = look_up(ledger.cache, fields, order)
        if all(is_cached[order][steps].all() for order, steps in needs):
            summaries[column] = summary_of(feature, tables)
            return None
        # All the datastore's steps, not just those needed: any later choice of splits is then free.
        by_order = [~is_cached[order] & (unbroken >= order) for order in orders]
        return _Lack(fields, np.logical_or.reduce(by_order))

    def take_in_what_is_cached() -> dict[int, _Lack]:
        waiting = [column for column in range(len(reader.features)) if column not in summaries]
        return {column: lack for column in waiting if (lack := take_in(column))}

    lacking = take_in_what_is_cached()
    if _recognise_copies(
        reader, {column: lack.fields for column, lack in lacking.items()}, identifier, ledger
    ):
        lacking = take_in_what_is_cached()
    # More than one pass is for a cache that was deleted meanwhile, or cannot be read back.
    for passes_left in reversed(range(_MOST_PASSES)):
        if not lacking:
            break
        if not passes_left:
            ledger.cache.give_up("loses what is written to it")
        highest_order = max(*orders, _ALWAYS_CACHED_ORDER) if along else 0
        missing = {column: lack.is_missing for column, lack in lacking.items()}
        fill_cache(reader, missing, identifier, unbroken, highest_order, ledger)
        lacking = take_in_what_is_cached()
    if lacking:
        raise ConfigError(
            "the moments cache loses what is written to it.", "Set VMDP_CACHE_DIR to another directory."
        )
    return [summaries[column] for column in range(len(reader.features))]


def _recognise_copies(
    reader: Reader, by_column: Mapping[int, Fields], identifier: FieldIdentifier, ledger: WorkingLedger
) -> bool:
    """Take the checksums of data that is a copy of measured data, so that its moments are found.

    For new data that would read everything twice, so a few time steps are tried first. Returns whether any
    checksum was taken.
    """
    samples = {}
    for column, fields in by_column.items():
        unknown = np.flatnonzero(~fields.is_known)
        if len(unknown) and not all(
            moments_table(ledger.cache, name, 0).is_empty() for name, _ in fields.families
        ):
            samples[column] = np.unique(unknown[np.linspace(0, len(unknown) - 1, _SAMPLED_STEPS).astype(int)])
    if not samples:
        return False
    # The pass runs into any damage too, and can name the feature and the time.
    with contextlib.suppress(DataError):
        features = {column: reader.features[column] for column in samples}
        ledger.complete(list(features.values()), np.unique(np.concatenate(list(samples.values()))))
        ledger.complete(
            [
                feature
                for column, feature in features.items()
                if look_up(ledger.cache, identifier.fields(feature, samples[column]), 0)[1].any()
            ]
        )
    return True


def look_up(cache: Cache, fields: Fields, order: int) -> tuple[Array, Array]:
    """Return the moments of every field, and for each time step whether all of its fields have them."""
    ids = fields.of_differences(order)
    found = [moments_table(cache, series, order).find(ids[rows]) for series, rows in fields.families]
    known = np.concatenate([known for _, known in found])
    table = found[0][0] if len(found) == 1 else np.concatenate([table for table, _ in found])
    return table, np.asarray(known.reshape(len(known), -1).all(1))
