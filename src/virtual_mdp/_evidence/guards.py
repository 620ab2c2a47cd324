"""Putting a build's ledger on a Plan, and what can be told from it without reading a chunk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._core.errors import ChangedError, DataError
from .._plan.chunking.stored_arrays import Source
from .._plan.features import Feature, Stored, stored_runs
from .._plan.ledger import Guard, Ledger
from .._plan.plan import Plan
from .._reading.chunks import Chunk
from .._reading.footprints import Footprints, UsedRun, used_runs
from .._reading.inventory import Inventory
from .outline import all_features

_SAMPLED_STEPS = 4


def source_names(features: Sequence[Feature]) -> dict[Source, str]:
    """Sources are numbered as they come, so that a base may move or be renamed."""
    sources = dict.fromkeys(run.source for run in stored_runs(features))
    return {source: str(number) for number, source in enumerate(sources)}


def guard_features(features: Sequence[Feature], ledger: Ledger, names: Mapping[Source, str]) -> list[Feature]:
    guards = {source: Guard(ledger, name) for source, name in names.items()}

    def guarded(run: Stored) -> Stored:
        return replace(run, guards=(*run.guards, guards[run.source]))

    return [feature.map_stored(guarded) for feature in features]


def guard_plan(plan: Plan, ledger: Ledger) -> Plan:
    features = all_features(plan)
    guarded = iter(guard_features(features, ledger, source_names(features)))
    return plan.map_features(lambda _: next(guarded))


def first_known_change(features: Sequence[Feature]) -> str | None:
    """Name a chunk that shows the last guard to be stale, for a base that was written, moved or rebuilt.

    Where the base has a ledger of its own, the two are compared. Otherwise a few chunks are tried, since a
    base that was replaced differs in all of them. Reads still check every chunk that they use.
    """
    by_guards: dict[tuple[Guard, ...], list[UsedRun]] = {}
    for used in used_runs(features):
        by_guards.setdefault(used.run.guards, []).append(used)
    changes = (
        _between_ledgers(runs, guards[-1], guards[-2])
        if len(guards) > 1
        else _among_a_few(runs[0], guards[0])
        for guards, runs in by_guards.items()
    )
    return next(filter(None, changes), None)


def _between_ledgers(runs: Sequence[UsedRun], guard: Guard, of_base: Guard) -> str | None:
    inventory = Inventory()
    inventory.add(runs)
    for row in range(len(inventory)):
        array, number = inventory.place(row)
        key = array.chunk_key(array.chunk_indices(number))
        then, now = guard.entry(key), of_base.entry(key)
        if then is None or now is None:
            return array.name.shown
        # Appending rewrites a chunk that had room left, and only its values can tell.
        if not then.filled_steps and not then.checksums.items() <= now.checksums.items():
            return array.name.shown
    return None


def _among_a_few(used: UsedRun, guard: Guard) -> str | None:
    footprints, steps = Footprints(), used.steps
    sampled = np.unique(steps[np.linspace(0, len(steps) - 1, _SAMPLED_STEPS).astype(int)])
    for footprint in footprints.of(used.run, used.leading, sampled):
        for unit in footprint.units.reshape(len(footprint.where), -1)[:, 0].tolist():
            member = next(member for member in reversed(footprints.members) if member.first_unit <= unit)
            number, piece = divmod(unit - member.first_unit, member.array.pieces_per_chunk)
            try:
                chunk = Chunk(member.array, number)
                entry = guard.entry(member.array.chunk_key(chunk.indices))
                # A copy has the same sizes, so opening one reads no chunk.
                if entry is None or chunk.look().size not in (entry.size, 0):
                    chunk.check([guard], [piece])
            except ChangedError:
                return chunk.name
            except DataError:
                # A read will name the damage.
                continue
    return None
