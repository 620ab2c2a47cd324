"""Comparing runs: in the same units, as means over their seeds, and beside persistence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.errors import ConfigError, VirtualMDPError, listing, warn
from ..._core.units import same_units
from ..._operations.values.conversions import WantedUnits, conversion
from ..._plan.features import Feature
from ..._storage.disk.evaluation_record import Evaluation
from .evaluated_runs import EVALUATE, Row, Run, by_row
from .old_persistence import PersistenceScorer, persistence_of

PERSISTENCE = "persistence"
#: Persistence depends on the true values alone. If it differs by more than this share, so do they.
_ROUNDING = 1e-3


class Score(NamedTuple):
    mean: float
    #: The sample standard deviation over seeds. It is not known of a single seed.
    spread: float | None


class Series(NamedTuple):
    """The errors of one config over all its seeds, or those of persistence."""

    name: str
    seeds: int | None  # persistence has none
    scores: dict[Row, Score]
    #: It tells what was scored: the times, the points, and by its persistence the true values.
    run: Run


class Change(NamedTuple):
    per_cent: float
    #: Whether the two ranges of mean ± spread overlap. It is None if either has no spread.
    is_within_spread: bool | None


class Results(NamedTuple):
    metric: str
    configs: list[Series]  # the baseline first
    #: The first is on the baseline's samples and points. Runs on others may add their own.
    persistence: list[Series]
    notes: list[str]

    @property
    def baseline(self) -> Series:
        return self.configs[0]

    @property
    def series(self) -> list[Series]:
        return [*self.configs, *self.persistence]

    @property
    def has_spread(self) -> bool:
        return any(series.seeds != 1 for series in self.configs)

    @property
    def title(self) -> str:
        return f"{self.metric.upper()} on the {self.baseline.run.record['split']} split"

    @property
    def rows_by_feature(self) -> dict[tuple[str, str], list[Row]]:
        """The rows by feature and units, in the order in which those first come, with lead times rising."""
        rows: dict[tuple[str, str], set[Row]] = {}
        for series in self.configs:
            for row in series.scores:
                rows.setdefault((row.feature, row.units), set()).add(row)
        return {feature: sorted(of_feature) for feature, of_feature in rows.items()}

    def change(self, series: Series, row: Row) -> Change | None:
        """Give the change against the baseline, if both have that row and are like for like."""
        baseline = self.baseline
        old, new = baseline.scores.get(row), series.scores.get(row)
        if series is baseline or not (old and new and old.mean and math.isfinite(new.mean - old.mean)):
            return None
        if any(_unlike(series.run.record, baseline.run.record)) or _has_other_truth(
            series.run, baseline.run, row
        ):
            return None
        difference = new.mean - old.mean
        is_within = (
            None if old.spread is None or new.spread is None else abs(difference) <= old.spread + new.spread
        )
        return Change(100 * difference / old.mean, is_within)


def compare(runs: Sequence[Run], metric: str, score_persistence: PersistenceScorer) -> Results:
    """Compare runs, of which the first is one of the baseline's."""
    runs, notes = _with_persistence(runs, metric, score_persistence)
    by_name: dict[str, list[Run]] = {}
    for run in _in_common_units(runs):
        by_name.setdefault(run.name, []).append(run)
    configs = list(map(_over_seeds, by_name.values()))
    for series in configs[1:]:
        if differences := _differences(series.run, configs[0].run):
            reason = "Such errors would differ even for one model, so no change is given for them."
            warn(f"{series.name} was evaluated on {differences}. {reason}")
    return Results(metric, configs, _persistence_series([series.run for series in configs]), notes)


def _over_seeds(runs: Sequence[Run]) -> Series:
    first = runs[0]
    for run in runs[1:]:
        differences = _differences(run, first)
        if differences or run.errors.keys() != first.errors.keys():
            raise ConfigError(
                f"{run.directory} is another seed of {first.directory.name}, but was evaluated on "
                f"{differences or 'other features or lead times'}.",
                "Delete the file `evaluated` in both, and run the study's script again.",
            )
    errors = np.array([[run.errors[row] for row in first.errors] for run in runs])
    with np.errstate(invalid="ignore"):
        spreads = errors.std(0, ddof=1).tolist() if len(runs) > 1 else [None] * len(first.errors)
    scores = dict(zip(first.errors, map(Score, errors.mean(0).tolist(), spreads), strict=True))
    # Some of the seeds may be too old to have persistence.
    return Series(first.name, len(runs), scores, max(runs, key=lambda run: len(run.persistence)))


def _in_common_units(runs: Sequence[Run]) -> list[Run]:
    """Convert each feature's errors to the first units that any run has for it, of those that they can be."""
    spellings = list(dict.fromkeys((row.feature, row.units) for run in runs for row in run.errors))
    conversions = {
        (feature, units): next(
            (first, factor)
            for name, first in spellings
            if name == feature and (factor := _factor(name, units, first)) is not None
        )
        for feature, units in spellings
    }

    def converted(errors: Mapping[Row, float]) -> dict[Row, float]:
        parts = ((row, error, *conversions[row.feature, row.units]) for row, error in errors.items())
        return {row._replace(units=units): error * factor for row, error, units, factor in parts}

    return [
        run._replace(errors=converted(run.errors), persistence=converted(run.persistence)) for run in runs
    ]


def _factor(name: str, units: str, to: str) -> float | None:
    """Return the factor that converts an error. An error is a difference, so no offset applies."""
    if same_units(units, to):
        return 1
    # The name counts too, since kg m-2 are millimetres only of water.
    feature = Feature(name, (), np.dtype(float), None, (), {"units": units})
    try:
        return conversion(feature, WantedUnits(to), key="", restate="").by
    except ConfigError:
        return None


def _with_persistence(
    runs: Sequence[Run], metric: str, score: PersistenceScorer
) -> tuple[list[Run], list[str]]:
    """Score persistence for the older runs to which no earlier one's applies. The notes say how that went."""
    completed, scored, failures = list(runs), [], {}
    for place, run in enumerate(runs):
        if PERSISTENCE in run.record or any(_has_persistence_for(run, other) for other in completed[:place]):
            continue
        try:
            errors = persistence_of(run, score).get(metric, {})
        except VirtualMDPError as error:
            failures[run.name] = error.finding
        else:
            completed[place] = run._replace(persistence=by_row(run.record, errors))
            scored.append(run.name)
    notes = []
    if scored:
        notes.append(
            f"Persistence was not recorded for {listing(scored)}, so it is of the data as it is now."
        )
    if failures:
        reason = next(iter(failures.values()))
        notes.append(f"Persistence was not recorded for {listing(failures)}, and {reason}. {EVALUATE}")
    return completed, notes


def _has_persistence_for(run: Run, other: Run) -> bool:
    return _have_the_same_samples(run, other) and run.errors.keys() <= other.persistence.keys()


def _have_the_same_samples(run: Run, other: Run) -> bool:
    # Older records do not name their samples. With more lead times, fewer samples fit into a period.
    has_the_same_leads = run.record["lead_seconds"] == other.record["lead_seconds"]
    return has_the_same_leads and not any(_unlike(run.record, other.record))


def _persistence_series(runs: Sequence[Run]) -> list[Series]:
    """Make a series of persistence for the first run, and one for each later run that fits no earlier one."""
    references = [runs[0]]
    for run in runs[1:]:
        for place, known in enumerate(references):
            if known.persistence and _have_the_same_samples(run, known) and not _differences(run, known):
                references[place] = known._replace(persistence=run.persistence | known.persistence)
                break
        else:
            references += [run] if run.persistence else []
    is_name_taken = any(run.name == PERSISTENCE for run in runs)
    return [
        Series(
            f"{PERSISTENCE} for {run.name}" if place or is_name_taken else PERSISTENCE,
            None,
            {row: Score(error, 0) for row, error in run.persistence.items()},
            run,
        )
        for place, run in enumerate(references)
    ]


def _differences(run: Run, other: Run) -> str:
    """Say what one run was scored on that the other was not. The text is empty if they are like for like."""
    if unlike := list(_unlike(run.record, other.record)):
        return " and ".join(unlike)
    features = dict.fromkeys(row.feature for row in run.persistence if _has_other_truth(run, other, row))
    return f"other values of {listing(features)}" if features else ""


def _unlike(record: Evaluation, other: Evaluation) -> Iterator[str]:
    """Yield in words how an evaluation differs from another: in its times or samples, and in its points."""
    if record["period"] != other["period"]:
        periods = ("{} to {}, {} steps".format(*each["period"]) for each in (record, other))
        yield "other times ({}, against {})".format(*periods)
    elif "samples" in record and "samples" in other and record["samples"] != other["samples"]:
        yield f"other samples ({record['sample_count']:,}, against {other['sample_count']:,})"
    key = "places" if record.get("places") and other.get("places") else "points"
    if record.get(key) != other.get(key):
        yield f"other points ({record['point_count']:,}, against {other['point_count']:,})"


def _has_other_truth(run: Run, other: Run, row: Row) -> bool:
    mine, theirs = (each.persistence.get(row, math.nan) for each in (run, other))
    return abs(mine - theirs) > _ROUNDING * theirs
