"""Finding the builds in which virtual-mdp 0.1 took a lost chunk for its fill value."""

from pathlib import Path

import numpy as np

from ..._integrity.chunks.chunk import ABSENT
from ..._integrity.chunks.chunk_index import ChunkIndex
from ..._integrity.ledger import LedgerCheck
from ..._plan.plan import Plan, all_features
from ..._plan.used_runs import UsedRun, used_runs
from ..builds.build_directory import Build, stale


def refuse_if_built_from_lost_chunks(config: Path, build: Build, plan: Plan) -> None:
    """Raise StaleBuildError if the build's ledger lists a chunk as absent that today counts as lost.

    `plan` must have the checks of that ledger. Only a ledger with an absent chunk makes this look further.
    """
    ledger = build.ledger
    if not (build.is_of_version_0_1 and ledger and np.uint64(ABSENT) in ledger.columns["checksums"]):
        return
    by_check: dict[LedgerCheck, list[UsedRun]] = {}
    for used in used_runs(all_features(plan)):
        if not used.run.fill_missing:
            by_check.setdefault(used.run.ledger_checks[-1], []).append(used)
    for check, runs in by_check.items():
        chunk_index = ChunkIndex()
        chunk_index.add(runs)
        for row in range(len(chunk_index)):
            array, number = chunk_index.place(row)
            entry = check.row(array.chunk_key(array.chunk_indices(number)))
            # Under NaN, an absent chunk was an error already.
            was_filled = entry and ABSENT in entry.checksums.values() and np.isfinite(array.fill_value)
            if was_filled and chunk_index.is_lost_if_absent(row):
                raise stale(
                    config,
                    f"virtual-mdp 0.1 read the lost {chunk_index.chunk(row).name} as "
                    f"{float(array.fill_value):g}. Restore that first",
                )
