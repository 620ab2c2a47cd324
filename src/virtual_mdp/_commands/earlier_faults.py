"""What `vmdp verify` finds wrong with a build of version 0.1, beyond what opening it shows."""

import contextlib

from .._config.mdp_config import MdpConfig
from .._core.errors import DataError
from .._core.text import command_text
from .._datastore.build_directory import INDEX
from .._datastore.datastore import Datastore
from .._datastore.earlier_builds import UNWRITTEN_VALUES, is_in_doubt, radians_taken_for_degrees
from .._datastore.unwritten_values import holds_default_fill
from .._direct.run_index import read_runs


def fault_report(datastore: Datastore) -> list[str]:
    """Return the lines that describe the faults of this datastore's own build, if it has any."""
    build, config, plan = datastore.build, datastore.config, datastore.plan
    if build is None or config is None or not is_in_doubt(build):
        return []
    faults = radians_taken_for_degrees(plan, config.document) if build.ledger is None else []
    # Stored features do without their sources.
    with contextlib.suppress(DataError):
        if isinstance(config, MdpConfig) and holds_default_fill(
            read_runs(plan, config, build.directory / INDEX)
        ):
            faults.append(UNWRITTEN_VALUES)
    if not faults:
        return []
    return [
        f"{datastore.name} was built by an earlier virtual-mdp, which got this wrong:",
        *(f"  {fault}" for fault in dict.fromkeys(faults)),
        f"Run {command_text('vmdp', 'build', build.config)} to mend it.",
    ]
