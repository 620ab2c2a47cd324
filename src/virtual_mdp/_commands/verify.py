"""`vmdp verify`: is all that a datastore refers to there, and unchanged?"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._core.arrays import stretches
from .._core.errors import DataError, MissingBaseError, StaleBuildError, listing
from .._core.tasks import progress_bar
from .._datastore.resolve import open_datastore
from .._reading.damage import Damage, find_damage
from .._reading.reader import Reader

_MOST_LINES = 50


class Verdict(NamedTuple):
    text: str
    sound: bool


def verify(given: str, deep: bool) -> Verdict:
    try:
        datastore = open_datastore(given)
        plan, lines, count = datastore.plan, [], 0
        built_at = min(
            (one.build.manifest["started_ns"] for one in datastore.family() if one.build), default=None
        )
        with progress_bar("Verifying", None, "chunks") as advance:

            def seen(chunks: int) -> None:
                nonlocal count
                count += chunks
                advance(chunks)

            for name in plan.categories:
                reader = Reader.of(plan, name)
                lines += _summary(reader, find_damage(reader, deep, built_at, seen))
    except (DataError, MissingBaseError, StaleBuildError) as error:
        return Verdict(str(error), False)
    if not lines:
        how = (
            "decode"
            if deep
            else "are there, with the right size where that can be told (--deep decodes them)"
        )
        return Verdict(f"{datastore.name}: all {count:,} chunks {how}.", True)
    shown = lines[:_MOST_LINES] + [f"  and {len(lines) - _MOST_LINES:,} more ranges"] * (
        len(lines) > _MOST_LINES
    )
    remedy = "Restore or rebuild that data, or leave it out with `subsetting`."
    return Verdict("\n".join([f"{datastore.name} is damaged:", *shown, remedy]), False)


def _summary(reader: Reader, damages: Iterable[Damage]) -> list[str]:
    """A line per range of time, for the features that are damaged at the same times."""
    causes: dict[str, dict[int, str]] = defaultdict(dict)
    for damage in damages:
        for feature in damage.features:
            causes[feature].update(dict.fromkeys(damage.steps or (0,), damage.cause))
    together: dict[tuple[int, int], list[str]] = defaultdict(list)
    for feature, by_step in causes.items():
        for steps in stretches(np.array(sorted(by_step))):
            together[int(steps[0]), int(steps[-1])].append(feature)
    lines = []
    for (first, last), features in sorted(together.items()):
        distinct = list(
            dict.fromkeys(causes[feature][step] for feature in features for step in range(first, last + 1))
        )
        when = f" at {reader.period_text(first, last)}" if reader.time else ""
        lines.append(f"  {reader.category} {listing(features, most=60)}{when}: {listing(distinct, most=2)}")
    return lines
