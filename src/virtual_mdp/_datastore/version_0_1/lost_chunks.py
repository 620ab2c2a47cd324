"""Finding the builds in which virtual-mdp 0.1 took a lost chunk for its fill value."""

from pathlib import Path

import numpy as np

from ..._evidence.outline import all_features
from ..._plan.ledger import Guard
from ..._plan.plan import Plan
from ..._reading.chunks import ABSENT
from ..._reading.footprints import UsedRun, used_runs
from ..._reading.inventory import Inventory
from ..builds.build_directory import Build, stale


def refuse_if_built_from_lost_chunks(config: Path, build: Build, plan: Plan) -> None:
    """`plan` has the build's guards. Only a ledger that lists an absent chunk makes this look further."""
    ledger = build.ledger
    if not (build.is_of_version_0_1 and ledger and np.uint64(ABSENT) in ledger.columns["checksums"]):
        return
    by_guard: dict[Guard, list[UsedRun]] = {}
    for used in used_runs(all_features(plan)):
        if not used.run.fill_missing:
            by_guard.setdefault(used.run.guards[-1], []).append(used)
    for guard, runs in by_guard.items():
        inventory = Inventory()
        inventory.add(runs)
        for row in range(len(inventory)):
            array, number = inventory.place(row)
            entry = guard.entry(array.chunk_key(array.chunk_indices(number)))
            # Under NaN, an absent chunk was an error already.
            was_filled = entry and ABSENT in entry.checksums.values() and np.isfinite(array.fill_value)
            if was_filled and inventory.is_lost_if_absent(row):
                raise stale(
                    config,
                    f"virtual-mdp 0.1 read the lost {inventory.chunk(row).name} as "
                    f"{float(array.fill_value):g}. Restore that first",
                )
