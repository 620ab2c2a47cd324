"""Getting the moments of features from the cache, after a pass over whatever it lacks."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, DataError
from .._integrity.chunks.field_ids import FieldIdentifier, Fields
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.features import Feature
from .._plan.plan import Plan
from .._reading.reader import Reader
from .._storage.disk.cache import Cache
from .passes import Unmeasured, fill_cache, moments_table, unbroken_steps

_ALWAYS_CACHED_ORDER = 2
_MOST_PASSES = 3
_SAMPLED_STEPS = 3

Summary = TypeVar("Summary")


class Question(NamedTuple, Generic[Summary]):
    """What is to be made of the moments of some features."""

    reader: Reader
    #: Each order of difference, with the time steps at which it is needed.
    needs: Sequence[tuple[int, Array]]
    #: It is given each feature with its moments by order, one feature at a time.
    summary_of: Callable[[Feature, Mapping[int, Array]], Summary]


class _Lack(NamedTuple):
    """A feature whose moments are not all cached yet."""

    fields: Fields
    is_missing: Array  # by time step


class _Answer(Generic[Summary]):
    """The summaries that the cache has given for a question so far."""

    def __init__(self, question: Question[Summary], unbroken: Array, ledger: WorkingLedger) -> None:
        self.reader, self._question, self._unbroken, self._cache = (
            question.reader,
            question,
            unbroken,
            ledger.cache,
        )
        self.identifier = FieldIdentifier(self.reader.sizes, self.reader.features[0].along, ledger)
        self.orders = sorted({order for order, _ in question.needs})
        self.summaries: dict[int, Summary] = {}
        self.lacking: dict[int, _Lack] = {}

    def take_in_what_is_cached(self) -> None:
        waiting = [column for column in range(len(self.reader.features)) if column not in self.summaries]
        self.lacking = {column: lack for column in waiting if (lack := self._take_in(column))}

    def _take_in(self, column: int) -> _Lack | None:
        feature = self.reader.features[column]
        fields, tables, is_cached = self.identifier.fields(feature), {}, {}
        if not fields.is_known.any() and any(len(steps) for _, steps in self._question.needs):
            return _Lack(fields, self._unbroken >= self.orders[0])
        for order in self.orders:
            tables[order], is_cached[order] = look_up(self._cache, fields, order)
        if all(is_cached[order][steps].all() for order, steps in self._question.needs):
            self.summaries[column] = self._question.summary_of(feature, tables)
            return None
        # All the datastore's steps, not just those needed: any later choice of splits is then free.
        by_order = [~is_cached[order] & (self._unbroken >= order) for order in self.orders]
        return _Lack(fields, np.logical_or.reduce(by_order))

    @property
    def unmeasured(self) -> Unmeasured:
        is_missing = {column: lack.is_missing for column, lack in self.lacking.items()}
        return Unmeasured(self.reader, self.identifier, is_missing)


def summarise(
    plan: Plan, questions: Sequence[Question[Summary]], ledger: WorkingLedger
) -> list[list[Summary]]:
    """Return for each question about a Plan the summaries of its features.

    What the cache lacks takes one pass for all of them, since they may be about the same chunks.
    """
    alongs = [question.reader.features[0].along for question in questions]
    unbroken = {along: unbroken_steps(plan, along) for along in alongs}
    answers = [_Answer(each, unbroken[along], ledger) for each, along in zip(questions, alongs, strict=True)]
    for along, its_unbroken in unbroken.items():
        _complete([each for each in answers if each.reader.features[0].along == along], its_unbroken, ledger)
    return [[answer.summaries[column] for column in sorted(answer.summaries)] for answer in answers]


def _complete(answers: Sequence[_Answer[Summary]], unbroken: Array, ledger: WorkingLedger) -> None:
    for answer in answers:
        answer.take_in_what_is_cached()
        by_column = {column: lack.fields for column, lack in answer.lacking.items()}
        if _recognise_copies(answer.reader, by_column, answer.identifier, ledger):
            answer.take_in_what_is_cached()
    orders = [order for answer in answers for order in answer.orders]
    highest_order = max(*orders, _ALWAYS_CACHED_ORDER) if answers[0].reader.features[0].along else 0
    # More than one pass is for a cache that was deleted meanwhile, or cannot be read back.
    for passes_left in reversed(range(_MOST_PASSES)):
        if not (answers := [answer for answer in answers if answer.lacking]):
            return
        if not passes_left:
            ledger.cache.give_up("loses what is written to it")
        fill_cache([answer.unmeasured for answer in answers], unbroken, highest_order, ledger)
        for answer in answers:
            answer.take_in_what_is_cached()
    if any(answer.lacking for answer in answers):
        raise ConfigError(
            "the moments cache loses what is written to it.", "Set VMDP_CACHE_DIR to another directory."
        )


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
        if not len(unknown):
            continue
        # New chunks that follow on known ones were appended, and trying them would fetch them twice.
        is_tail = 0 < unknown[0] == len(fields.is_known) - len(unknown)
        if is_tail and not ledger.may_be_unchanged(reader.features[column], unknown[:1]):
            continue
        if not all(moments_table(ledger.cache, name, 0).is_empty() for name, _ in fields.families):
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
