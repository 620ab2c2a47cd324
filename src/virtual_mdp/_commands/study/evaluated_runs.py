"""Reading evaluated runs, and lining them up by feature name and lead time."""

import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._core.digests import digest
from ..._core.errors import ConfigError, listing, suggest, warn
from ..._core.units import same_units
from ..._storage.disk import evaluation_record
from ..._storage.disk.evaluation_record import Evaluation
from . import run_record
from .run_progress import changed_options, share_a_graph

_EVALUATE = "Evaluate it with `vmdp lam train_model --eval test --load CHECKPOINT`."
BASELINE = "baseline"


class Row(NamedTuple):
    """One feature at one lead time. Two runs share a row only if their units are the same too."""

    feature: str
    units: str
    lead_hours: float


class Run(NamedTuple):
    name: str
    record: Evaluation
    errors: dict[Row, float]


class Results(NamedTuple):
    metric: str
    runs: list[Run]  # the baseline first

    @property
    def title(self) -> str:
        return f"{self.metric.upper()} on the {self.runs[0].record['split']} split"

    @property
    def rows(self) -> list[Row]:
        """The rows of all runs: features in the order in which they first come, with lead times rising."""
        rows = list(dict.fromkeys(row for run in self.runs for row in run.errors))
        order = {feature: place for place, feature in enumerate(dict.fromkeys(row[:2] for row in rows))}
        return sorted(rows, key=lambda row: (order[row[:2]], row.lead_hours))

    def change(self, run: Run, row: Row) -> float | None:
        """Give the change against the baseline in per cent, if both have that row and are like for like."""
        if any(_unlike(run.record, self.runs[0].record)):
            return None
        baseline, error = self.runs[0].errors.get(row), run.errors.get(row)
        return 100 * (error - baseline) / baseline if baseline and error is not None else None


def read_results(given: Sequence[Path], metric: str, baseline: Path | None) -> Results:
    """Read the runs at the `given` paths, and put the baseline first.

    That is the one asked for by name or path, or else the run named `baseline`, or else the first.
    """
    named = [directory for path in given for directory in _runs_at(path)]
    if baseline:
        by_name = [directory for directory in named if directory.name == str(baseline)]
        named = (by_name if len(by_name) == 1 else _runs_at(Path(os.path.abspath(baseline)))) + named
    directories = list({os.path.realpath(directory): directory for directory in named}.values())
    if baseline is None:
        directories.sort(key=lambda directory: directory.name != BASELINE)
    _refuse_mixed_study(directories)
    runs = [
        _read(directory, name, metric)
        for directory, name in zip(directories, _names(directories), strict=True)
    ]
    for run in runs[1:]:
        if unlike := list(_unlike(run.record, runs[0].record)):
            warn(f"{run.name} was evaluated on {' and '.join(unlike)}, so no change is given for it.")
    return Results(metric, _with_one_spelling(runs))


def _refuse_mixed_study(directories: Sequence[Path]) -> None:
    """Raise if two runs of one study were trained on other data, with other arguments or graphs."""
    records = {run: record for run in directories if (record := run_record.read_record(run))}
    for (run, record), (other, theirs) in itertools.combinations(records.items(), 2):
        if run.parent.resolve() != other.parent.resolve() or record["baseline"] != theirs["baseline"]:
            continue
        for what in ("data", "statistics"):
            if len({record.get(f"baseline_{what}"), theirs.get(f"baseline_{what}")} - {None}) > 1:
                raise ConfigError(
                    f"The study's {what} changed between the runs {run} and {other.name}.",
                    "Run the study's script again. It names the runs that have to be trained anew.",
                )
        changed = changed_options(record["arguments"], theirs["arguments"])
        if share_a_graph(record, theirs) and record["graph"] != theirs["graph"]:
            changed.append("their graph")
        if changed:
            raise ConfigError(
                f"The runs {run} and {other.name} were not trained alike: they differ in {listing(changed)}.",
                f"Move one out of {run.parent}, and run the study's script again to train it anew. "
                "To compare them as they are, name the moved one here.",
            )


def _with_one_spelling(runs: Sequence[Run]) -> list[Run]:
    """Spell units as the first run does that has them."""
    spellings = list(dict.fromkeys((row.feature, row.units) for run in runs for row in run.errors))
    first = {
        (feature, units): next(own for name, own in spellings if name == feature and same_units(own, units))
        for feature, units in spellings
    }
    return [
        run._replace(errors={row._replace(units=first[row[:2]]): error for row, error in run.errors.items()})
        for run in runs
    ]


def _runs_at(path: Path) -> list[Path]:
    """List the evaluated runs at a path: a run, its CSV file, a directory of runs, or a study."""
    is_csv = path.is_file() and path.match("test_*.csv")
    if run_record.is_unfinished(run := path.parent if is_csv else path):
        raise ConfigError(f"{run} is not finished.", "Run its study's script again, which resumes it.")
    if is_csv:
        return [run]
    if not path.is_dir():
        raise ConfigError(f"{path} is not a directory.", "Give a run's directory, as in runs/NAME.")
    if _is_evaluated(path):
        return [path]
    children = sorted(child for child in path.iterdir() if child.is_dir())
    found = list(filter(_is_evaluated, children))
    if not found and (path / "runs").is_dir():
        return _runs_at(path / "runs")
    if not found:
        raise ConfigError(f"{path} holds no test_rmse.csv, so it is not an evaluated run.", _EVALUATE)
    if pending := [
        child.name
        for child in children
        if child not in found and ((child / "checkpoints").is_dir() or run_record.is_unfinished(child))
    ]:
        warn(f"These runs in {path} are left out, since they are not evaluated: {listing(pending)}.")
    return found


def _is_evaluated(directory: Path) -> bool:
    has_errors = evaluation_record.metric_path(directory, "rmse").is_file()
    return has_errors and not run_record.is_unfinished(directory)


def _names(directories: Sequence[Path]) -> list[str]:
    """Name each by as few of the last parts of its path as tell them all apart."""
    length = 1
    while len({directory.parts[-length:] for directory in directories}) < len(directories):
        length += 1
    return [str(Path(*directory.parts[-length:])) for directory in directories]


def _read(directory: Path, name: str, metric: str) -> Run:
    record, path = evaluation_record.read_record(directory), evaluation_record.metric_path(directory, metric)
    if record is None:
        raise ConfigError(
            f"{directory} has no {evaluation_record.RECORD_FILE}, "
            "so nothing says which feature each column is.",
            _EVALUATE,
        )
    if metric not in record["checksums"]:
        raise ConfigError(f"{directory} has no metric '{metric}'.", suggest(metric, record["checksums"]))
    content = path.read_bytes() if path.is_file() else b""
    if digest(content) != record["checksums"][metric]:
        raise ConfigError(
            f"{path} was changed after its evaluation, so its columns may be of other features.", _EVALUATE
        )
    table = np.loadtxt(io.BytesIO(content), delimiter=",", ndmin=2)
    errors = {
        Row(feature, units, lead / 3600): float(table[row, column])
        for column, (feature, units) in enumerate(zip(record["features"], record["units"], strict=True))
        for row, lead in enumerate(record["lead_seconds"])
    }
    return Run(name, record, errors)


def _unlike(record: Evaluation, baseline: Evaluation) -> Iterator[str]:
    """Yield in words how a run's evaluation differs from the baseline's: in its times, or its points."""
    if record["period"] != baseline["period"]:
        periods = ("{} to {}, {} steps".format(*each["period"]) for each in (record, baseline))
        yield "other times ({}, against the baseline's {})".format(*periods)
    if record["points"] != baseline["points"]:
        yield f"other points ({record['point_count']:,}, against the baseline's {baseline['point_count']:,})"
