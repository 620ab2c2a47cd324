"""What a study keeps in the directory of each run: what it is trained on, and how far it has come."""

import json
import re
from pathlib import Path
from typing import NotRequired, TypedDict

from ..._core.errors import ConfigError
from ..._storage.disk.atomic import write_file, writing_to

RECORD_FILE = "vmdp-run.json"
#: These empty files appear in this order.
TRAINED, EVALUATED = "trained", "evaluated"
_VERSION = 1


class RunRecord(TypedDict):
    """What a run is trained on. It is stored, so its keys must stay as they are."""

    arguments: list[str]  # for train_model
    settings: str  # a digest of its neural-lam config
    data: str  # a digest of the values and labels of its datastores
    baseline: str  # the name of its study's baseline
    #: The baseline's `data` when this run's own was last found unchanged, if it could be read then.
    baseline_data: str | None
    graph: str  # a digest of its graph's size
    shares_graph: bool  # with the baseline
    #: As `data` and `baseline_data`, for the statistics. They are not compared where a record lacks them.
    statistics: NotRequired[str]
    baseline_statistics: NotRequired[str | None]


def write_record(run: Path, record: RunRecord) -> None:
    with writing_to(run):
        write_file(run / RECORD_FILE, json.dumps({"format_version": _VERSION, **record}, indent=2).encode())


def read_record(run: Path) -> RunRecord | None:
    path = run / RECORD_FILE
    try:
        document = json.loads(path.read_bytes())
        if document.pop("format_version") > _VERSION:
            raise ConfigError(f"{path} was written by a later virtual-mdp.", "Upgrade virtual-mdp.")
        if lacking := RunRecord.__required_keys__ - document.keys():
            raise KeyError(*lacking)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} cannot be read ({error}).", "Move that run away to train anew.") from error
    record: RunRecord = document
    return record


def run_name(config: str, repeat: int) -> str:
    """Name a config's run with its first seed (`repeat` 0) or a later one. No config has `@` in its name."""
    return f"{config}@{repeat + 1}" if repeat else config


def without_seed(run: Path) -> Path:
    """Return the path of the same config's first run."""
    return run.with_name(re.sub(r"(?<=.)@\d+$", "", run.name))


def is_unfinished(run: Path) -> bool:
    return (run / RECORD_FILE).exists() and not (run / EVALUATED).exists()
