"""Persistence for an evaluation that was recorded without it, from the datastore of its checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from ..._core.errors import ConfigError
from ..._storage.disk import checkpoint_record
from ..._storage.disk.evaluation_record import Errors, Evaluation
from . import run_record
from .evaluated_runs import Run
from .run_progress import best_checkpoint

#: Takes a config, a checkpoint that was trained on it, and the record of that checkpoint's evaluation.
#: Only the neural-lam adapter knows the samples and the boundary, so the command line hands this in.
PersistenceScorer: TypeAlias = Callable[[str, Path, Evaluation], Errors]


def persistence_of(run: Run, score: PersistenceScorer) -> Errors:
    """Read the run's split to score persistence. Raises if that split cannot be found as it was."""
    checkpoint = best_checkpoint(run.directory)
    trained_on = checkpoint_record.read_record(checkpoint) if checkpoint else None
    if not (checkpoint and trained_on and trained_on["lineage"]):
        raise ConfigError(f"{run.directory} has no checkpoint that names its datastore.")
    # A study may have moved since it was trained.
    in_study = run.directory.parent.parent / f"{run_record.without_seed(run.directory).name}.yaml"
    last = trained_on["lineage"][-1]
    config = in_study if in_study.is_file() else last.get("config") or last.get("dataset")
    return score(str(config), checkpoint, run.record)
