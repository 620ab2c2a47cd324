"""`vmdp verify`: is all that a datastore refers to there, and unchanged?"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._core.arrays import stretches
from ..._core.errors import DataError, MissingBaseError, StaleBuildError, listing
from ..._core.progress import progress_bar
from ..._core.text import command_text
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_datastore
from ..._datastore.version_0_1.direct_checks import check_all_values
from ..._integrity.chunks.damage import Damage, DamageSearch, Depth
from ..._plan.features import stored_runs
from ..._plan.plan import Plan, all_features
from ..._reading.reader import Reader
from .statistics_notes import absence_lines

_MOST_LINES = 50
# By whether the check was deep, and whether a build has checksums of them all.
_SOUND = {
    (False, False): "are there, with the right size where that can be told (--deep decodes them)",
    (False, True): "are there and unchanged since the build (--deep decodes them, and trusts no mtime)",
    (True, False): "decode",
    (True, True): "decode, and have the checksums that the build recorded",
}


class Verdict(NamedTuple):
    text: str
    sound: bool


def verify(given: str, deep: bool) -> Verdict:
    try:
        datastore = open_datastore(given)
        if stale := next((member.staleness for member in datastore.family() if member.staleness), None):
            raise stale
        builds = [member.build for member in datastore.family() if member.build]
        without_checksums = [build for build in builds if build.ledger is None]
        built_at = min((build.manifest["started_ns"] for build in without_checksums), default=None)
        lines, count = _inspect(datastore.plan, "values" if deep else "headers", built_at)
        if not lines:
            for member in datastore.family():
                check_all_values(member)
        outdated = [] if lines else _outdated_statistics(datastore, deep, built_at)
    except (DataError, MissingBaseError, StaleBuildError) as error:
        return Verdict(str(error), False)
    if lines:
        remedy = "Restore or rebuild that data, or leave it out with `subsetting`."
        if builds:
            remedy += f" To take in a change, run {_rebuild_text(given, deep)}."
        return Verdict("\n".join([f"{datastore.name} is damaged:", *_shortened(lines), remedy]), False)
    if outdated:
        return Verdict("\n".join(outdated), False)
    has_checksums = all(run.ledger_checks for run in stored_runs(all_features(datastore.plan)))
    notes = [
        f"The build of {build.config} has no checksums, so a changed chunk may go unnoticed. "
        f"Run {command_text('vmdp', 'build', build.config)} to add them."
        for build in without_checksums
    ]
    notes += absence_lines(datastore)
    return Verdict(
        "\n".join([f"{datastore.name}: all {count:,} chunks {_SOUND[deep, has_checksums]}.", *notes]), True
    )


def _outdated_statistics(datastore: Datastore, deep: bool, built_at: int | None) -> list[str]:
    """Return lines that say so, if data changed under a build that its statistics come from.

    The datastore itself may read only a part of that data, or none.
    """
    for source in dict.fromkeys(datastore.statistics_sources()):
        if source.build is None:
            continue
        # A base's chunks that the datastore reads have been looked at closely already.
        depth: Depth = "stamps" if not datastore.lender else "values" if deep else "headers"
        if lines := _inspect(source.plan, depth, built_at)[0]:
            return [
                f"{datastore.name} has the statistics of {source.name}, whose data changed after its build:",
                *_shortened(lines),
                f"Restore that data, or run {_rebuild_text(datastore.name, deep)} to take "
                "in the change. `statistics: recompute` does without that datastore's.",
            ]
    return []


def _inspect(plan: Plan, depth: Depth, built_at: int | None) -> tuple[list[str], int]:
    """Return the lines that describe any damage, and the number of chunks that were looked at."""
    lines: list[str] = []
    counts: list[int] = []
    with progress_bar("Verifying", None, "chunks") as advance:

        def note_progress(chunks: int) -> None:
            counts.append(chunks)
            advance(chunks)

        search = DamageSearch(depth, built_at, note_progress)
        for name in plan.categories:
            reader = Reader.of(plan, name)
            lines += _summary(reader, search.damage(reader.features))
    return lines, sum(counts)


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[:_MOST_LINES], f"  and {len(lines) - _MOST_LINES:,} more ranges"]


def _rebuild_text(config: str, deep: bool) -> str:
    # A change that left its stamp as it was shows only to a build that trusts none.
    force = " (with --force if only --deep finds it)" if deep else ""
    return command_text("vmdp", "build", config) + force


def _summary(reader: Reader, damages: Iterable[Damage]) -> list[str]:
    """Write a line per range of time, for the features that are damaged at the same times."""
    causes: dict[str, dict[int, str]] = defaultdict(dict)
    for damage in damages:
        causes[damage.feature].update(damage.causes)
    together: dict[tuple[int, int], list[str]] = defaultdict(list)
    for feature in (feature.name for feature in reader.features if causes.get(feature.name)):
        for steps in stretches(np.array(sorted(causes[feature]))):
            together[int(steps[0]), int(steps[-1])].append(feature)
    lines = []
    for (first, last), features in sorted(together.items()):
        distinct = dict.fromkeys(causes[name][step] for name in features for step in range(first, last + 1))
        when = f" at {reader.period_text(first, last)}" if reader.time else ""
        lines.append(f"  {reader.category} {listing(features, most=60)}{when}: {listing(distinct, most=2)}")
    return lines
