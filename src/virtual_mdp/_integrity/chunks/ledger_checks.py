"""Giving the stored runs of a Plan their ledger checks, and running a quick sample of them on opening."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..._core.errors import ChangedError, DataError
from ..._plan.chunking.stored_arrays import Source
from ..._plan.features import Feature, Stored, stored_runs
from ..._plan.plan import Plan, all_features
from ..._plan.used_runs import UsedRun, used_runs
from ..ledger import Ledger, LedgerCheck
from .chunk import Chunk
from .chunk_index import ChunkIndex
from .slab_numbers import SlabNumbering

_SAMPLED_STEPS = 4


def source_names(features: Sequence[Feature]) -> dict[Source, str]:
    """Name each source for a ledger. They are numbered as they come, so a base may move or be renamed."""
    sources = dict.fromkeys(run.source for run in stored_runs(features))
    return {source: str(number) for number, source in enumerate(sources)}


def features_with_ledger(
    features: Sequence[Feature], ledger: Ledger, names: Mapping[Source, str]
) -> list[Feature]:
    """Return the features with one more ledger check on each stored run. `names` are those of the ledger."""
    checks = {source: LedgerCheck(ledger, name) for source, name in names.items()}

    def checked(run: Stored) -> Stored:
        return replace(run, ledger_checks=(*run.ledger_checks, checks[run.source]))

    return [feature.map_stored(checked) for feature in features]


def plan_with_ledger(plan: Plan, ledger: Ledger) -> Plan:
    features = all_features(plan)
    checked = iter(features_with_ledger(features, ledger, source_names(features)))
    return plan.map_features(lambda _: next(checked))


def first_known_change(features: Sequence[Feature]) -> str | None:
    """Name a chunk or array that differs from the latest ledger, if a quick search finds one.

    Opening asks this when a base was written, moved or rebuilt. Where the base has a ledger of its own, the
    two are compared. Otherwise a few chunks are tried, since a base that was replaced differs in all of
    them. Reads still check every chunk that they use.
    """
    by_checks: dict[tuple[LedgerCheck, ...], list[UsedRun]] = {}
    for used in used_runs(features):
        by_checks.setdefault(used.run.ledger_checks, []).append(used)
    changes = (
        _between_ledgers(runs, checks[-1], checks[-2])
        if len(checks) > 1
        else _among_a_few(runs[0], checks[0])
        for checks, runs in by_checks.items()
    )
    return next(filter(None, changes), None)


def _between_ledgers(runs: Sequence[UsedRun], check: LedgerCheck, of_base: LedgerCheck) -> str | None:
    index = ChunkIndex(runs)
    for row in range(len(index)):
        key = index.key(row)
        then, now = check.row(key), of_base.row(key)
        # Appending rewrites a chunk that had room left, and only its values can tell.
        if not (then and now and (then.filled_steps or then.checksums.items() <= now.checksums.items())):
            return index.member(row).array.name.shown
    return None


def _among_a_few(used: UsedRun, check: LedgerCheck) -> str | None:
    numbering, steps = SlabNumbering(), used.steps
    sampled = np.unique(steps[np.linspace(0, len(steps) - 1, _SAMPLED_STEPS).astype(int)])
    for fields in numbering.of(used.run, used.leading, sampled):
        for serial in fields.serials.reshape(len(fields.where), -1)[:, 0].tolist():
            array, number, slab = numbering.place(serial)
            try:
                chunk = Chunk(array, number)
                recorded = check.row(array.chunk_key(chunk.indices))
                # A copy has the same sizes, so opening one reads no chunk.
                if recorded is None or chunk.stamp().size not in (recorded.size, 0):
                    chunk.check([check], [slab])
            except ChangedError:
                return chunk.name
            except DataError:
                # A read will name the damage.
                continue
    return None
