"""The record beside an evaluation's CSV files, which says what their rows and columns are.

It also holds the errors that those files lack: of transformed features in physical units, and of persistence.
"""

import json
from pathlib import Path
from typing import NotRequired, TypeAlias, TypedDict

from ..._core.digests import digest
from ..._core.errors import ConfigError
from .atomic import write_file

RECORD_FILE = "vmdp-evaluation.json"
_VERSION = 2

#: By metric, and then by feature, the error at each lead time. None stands for one that is not finite.
Errors: TypeAlias = dict[str, dict[str, list[float | None]]]


class Transformed(TypedDict):
    units: str  # the physical ones
    steps: str  # as a config spells them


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

    # Version 1 lacks these.
    #: As `points`, but of latitudes and longitudes, on which neither a projection nor a boundary bears.
    places: NotRequired[str | None]
    samples: NotRequired[str]  # a digest of the time of each sample's first target
    sample_count: NotRequired[int]
    transformed: NotRequired[dict[str, Transformed]]  # by feature
    physical: NotRequired[Errors]  # of the transformed features
    persistence: NotRequired[Errors]  # of all features, in physical units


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
