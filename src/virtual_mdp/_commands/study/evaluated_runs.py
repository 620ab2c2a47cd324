"""Finding evaluated runs, and reading their errors in physical units by feature name and lead time."""

import io
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._core.digests import digest
from ..._core.errors import ConfigError, listing, suggest, warn
from ..._storage.disk import evaluation_record
from ..._storage.disk.evaluation_record import Evaluation
from . import run_record
from .run_progress import changed_options, share_a_graph

EVALUATE = "Evaluate it with `vmdp lam train_model --eval test --load CHECKPOINT`."
BASELINE = "baseline"


class Row(NamedTuple):
    """One feature at one lead time. Two runs share a row only if their errors are in the same units."""

    feature: str
    units: str
    lead_hours: float


class Run(NamedTuple):
    name: str  # which it shares with the runs of its other seeds
    directory: Path
    record: Evaluation
    errors: dict[Row, float]
    persistence: dict[Row, float]  # empty if its record is too old to have that


def read_runs(given: Sequence[Path], metric: str, baseline: Path | None) -> list[Run]:
    """Read the runs at the `given` paths, and put one of the baseline's first.

    That is the one asked for by name or path, or else the one named `baseline`, or else the first.
    """
    named = [directory for path in given for directory in _runs_at(path)]
    if baseline:
        by_name = [directory for directory in named if _first_seed(directory).name == str(baseline)]
        is_clear = len(set(map(_first_seed, by_name))) == 1
        named = (by_name if is_clear else _runs_at(Path(os.path.abspath(baseline)))) + named
    directories = list({os.path.realpath(directory): directory for directory in named}.values())
    if baseline is None:
        directories.sort(key=lambda directory: _first_seed(directory).name != BASELINE)
    _refuse_mixed_study(directories)
    names = _names(set(map(_first_seed, directories)))
    return [_read(directory, names[_first_seed(directory)], metric) for directory in directories]


def _first_seed(run: Path) -> Path:
    """Return the path that stands for all seeds of a run. Only a study's runs have several."""
    return run_record.without_seed(run) if (run / run_record.RECORD_FILE).exists() else run


def _refuse_mixed_study(directories: Sequence[Path]) -> None:
    """Raise if two runs of one study were trained on other data, with other arguments or graphs."""
    records = {run: record for run in directories if (record := run_record.read_record(run))}
    for (run, record), (other, theirs) in itertools.combinations(records.items(), 2):
        if run.parent.resolve() != other.parent.resolve() or record["baseline"] != theirs["baseline"]:
            continue
        is_same_config = _first_seed(run).name == _first_seed(other).name
        for what in ("data", "statistics"):
            if _differ(record.get(f"baseline_{what}"), theirs.get(f"baseline_{what}")):
                raise ConfigError(
                    f"The study's {what} changed between the runs {run} and {other.name}.",
                    "Run the study's script again. It names the runs that have to be trained anew.",
                )
        changed = changed_options(record["arguments"], theirs["arguments"])
        own_keys = ["settings", "data", "statistics"] if is_same_config else []
        own_keys += ["graph"] if is_same_config or share_a_graph(record, theirs) else []
        changed += [f"their {key}" for key in own_keys if _differ(record.get(key), theirs.get(key))]
        if changed:
            raise ConfigError(
                f"The runs {run} and {other.name} were not trained alike: they differ in {listing(changed)}.",
                f"Move one out of {run.parent}, and run the study's script again to train it anew. "
                "To compare them as they are, name the moved one here.",
            )


def _differ(first: object, second: object) -> bool:
    """Compare two digests, of which one may not be known."""
    return None not in (first, second) and first != second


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
        raise ConfigError(f"{path} holds no test_rmse.csv, so it is not an evaluated run.", EVALUATE)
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


def _names(directories: set[Path]) -> dict[Path, str]:
    """Name each by as few of the last parts of its path as tell them all apart."""
    length = 1
    while len({directory.parts[-length:] for directory in directories}) < len(directories):
        length += 1
    return {directory: str(Path(*directory.parts[-length:])) for directory in directories}


def _read(directory: Path, name: str, metric: str) -> Run:
    record, path = evaluation_record.read_record(directory), evaluation_record.metric_path(directory, metric)
    if record is None:
        raise ConfigError(
            f"{directory} has no {evaluation_record.RECORD_FILE}, "
            "so nothing says which feature each column is.",
            EVALUATE,
        )
    if metric not in record["checksums"]:
        raise ConfigError(f"{directory} has no metric '{metric}'.", suggest(metric, record["checksums"]))
    content = path.read_bytes() if path.is_file() else b""
    if digest(content) != record["checksums"][metric]:
        raise ConfigError(
            f"{path} was changed after its evaluation, so its columns may be of other features.", EVALUATE
        )
    columns = np.loadtxt(io.BytesIO(content), delimiter=",", ndmin=2).T.tolist()
    errors, physical = dict(zip(record["features"], columns, strict=True)), record.get("physical", {})
    if lacking := [name for name in record.get("transformed", {}) if name not in physical.get(metric, {})]:
        raise ConfigError(
            f"{directory} has its {metric} of {listing(lacking)} only in transformed units.",
            suggest(metric, physical),
        )
    errors |= physical.get(metric, {})
    persistence = record.get("persistence", {}).get(metric, {})
    return Run(name, directory, record, by_row(record, errors), by_row(record, persistence))


def by_row(record: Evaluation, errors: Mapping[str, Sequence[float | None]]) -> dict[Row, float]:
    """Label errors in physical units, which are given by feature and then by lead time."""
    units = dict(zip(record["features"], record["units"], strict=True))
    units |= {name: transformed["units"] for name, transformed in record.get("transformed", {}).items()}
    return {
        Row(feature, units[feature], seconds / 3600): np.nan if error is None else error
        for feature, by_lead in errors.items()
        for seconds, error in zip(record["lead_seconds"], by_lead, strict=True)
    }
