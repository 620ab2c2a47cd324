"""The record beside an evaluation's CSV files, which says what their rows and columns are."""

import json
from pathlib import Path
from typing import TypedDict

from ..._core.digests import digest
from ..._core.errors import ConfigError
from .atomic import write_file

RECORD_FILE = "vmdp-evaluation.json"
_VERSION = 1


class Evaluation(TypedDict):
    """The content of the record. It is a stored format, so its keys must stay as they are."""

    features: list[str]  # one for each column
    units: list[str]
    lead_seconds: list[float]  # one for each row
    split: str
    #: What the errors were averaged over: the first and the last time of the split, and their number.
    period: list[str | int]
    points: str  # a digest of the places of the points within the boundary
    point_count: int
    checksums: dict[str, str]  # of the CSV files, by metric


def metric_path(run: Path, metric: str) -> Path:
    """Return the path of a metric's CSV file, which neural-lam calls `test_` whatever the split."""
    return run / f"test_{metric}.csv"


def checksums_in(run: Path) -> dict[str, str]:
    return {path.stem.removeprefix("test_"): digest(path.read_bytes()) for path in run.glob("test_*.csv")}


def write_record(run: Path, evaluation: Evaluation) -> None:
    write_file(run / RECORD_FILE, json.dumps({"format_version": _VERSION, **evaluation}, indent=2).encode())


def read_record(run: Path) -> Evaluation | None:
    path = run / RECORD_FILE
    try:
        document = json.loads(path.read_bytes())
        if document["format_version"] > _VERSION:
            raise ConfigError(f"{path} was written by a later virtual-mdp.", "Upgrade virtual-mdp.")
        if lacking := Evaluation.__required_keys__ - document.keys():
            raise KeyError(*lacking)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{path} cannot be read ({error}).", "Evaluate that run again.") from error
    record: Evaluation = document
    return record
