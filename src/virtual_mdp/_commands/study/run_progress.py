"""How far a run has come, and whether it may go on with the present data, graph and arguments."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..._core.errors import ConfigError, listing
from . import run_record
from .data_digests import Contents
from .run_record import TRAINED, RunRecord

#: These say where a training runs and what it logs. With any other option changed, it is another experiment.
_FREE_OPTIONS = {"--num_workers", "--devices", "--num_nodes", "--n_example_pred", "--create_gif"}
_FREE_OPTIONS |= {"--buffer", "--logger", "--logger-project", "--wandb_id"}
_START_ANEW = "Move that directory away to train it anew."


def last_checkpoint(run: Path) -> Path | None:
    """Return the checkpoint to resume from. In the first epoch, only a requeue by SLURM leaves one."""
    last = run / "checkpoints/last.ckpt"
    return last if last.exists() else _highest_numbered(run, "hpc_ckpt_")


def best_checkpoint(run: Path) -> Path | None:
    """Return the checkpoint with the lowest validation loss, or the last if nothing was validated.

    Lightning numbers a checkpoint whose name is taken, so the highest number is the latest.
    """
    return _highest_numbered(run / "checkpoints", "min_val_loss") or last_checkpoint(run)


def _highest_numbered(directory: Path, prefix: str) -> Path | None:
    paths = directory.glob(f"{prefix}*.ckpt")
    return max(paths, key=lambda path: int(re.sub(r"\D", "", path.stem) or 0), default=None)


def record_start(run: Path, present: RunRecord, all_runs: Sequence[Path]) -> None:
    """Note what the run is trained on. Raises if it, or another of its study, began with something else."""
    recorded = run_record.read_record(run)
    contents = Contents(present["settings"], present["data"], present["statistics"])
    if _has_begun(run):
        if recorded is None:
            raise ConfigError(
                f"{run} was trained by hand or by a script of virtual-mdp 0.1, so nothing says on which "
                "data, or whether it was cut short.",
                f"{_START_ANEW} `vmdp lam results` still reads it there, if it was evaluated.",
            )
        refuse_other_contents(run, recorded, contents)
        _refuse_other_training(run, recorded, present, is_same_graph=True)
        present = {
            **present,
            "baseline_data": present["baseline_data"] or recorded["baseline_data"],
            "baseline_statistics": present["baseline_statistics"] or recorded.get("baseline_statistics"),
        }
        if (run / TRAINED).exists():
            present["arguments"] = recorded["arguments"]
    if not (run / TRAINED).exists():
        # The table would refuse the mixture too, but only after the training.
        for other in filter(_has_begun, all_runs):
            if theirs := run_record.read_record(other):
                is_same_config = run_record.without_seed(other) == run_record.without_seed(run)
                if is_same_config:
                    refuse_other_contents(other, theirs, contents)
                _refuse_other_training(
                    other, theirs, present, is_same_config or share_a_graph(theirs, present)
                )
    if present != recorded:
        run_record.write_record(run, present)


def _has_begun(run: Path) -> bool:
    return (run / TRAINED).exists() or last_checkpoint(run) is not None


def share_a_graph(first: RunRecord, second: RunRecord) -> bool:
    return first["shares_graph"] and second["shares_graph"]


def _refuse_other_training(run: Path, recorded: RunRecord, present: RunRecord, is_same_graph: bool) -> None:
    is_trained = (run / TRAINED).exists()
    changed = changed_options(recorded["arguments"], present["arguments"])
    if changed := [flag for flag in changed if is_trained or flag != "--epochs"]:
        raise ConfigError(
            f"{run} is {'trained' if is_trained else 'half trained'}, with other values for "
            f"{listing(changed)}: {shlex.join(recorded['arguments'])}",
            f"Give those arguments, since a study's runs are trained alike. {_START_ANEW}",
        )
    if is_same_graph and recorded["graph"] != present["graph"]:
        raise ConfigError(
            f"The graph has changed since {run} began to train.",
            f"Delete the graph, and give the GRAPH_OPTIONS that it was first made with. {_START_ANEW}",
        )


def refuse_other_contents(run: Path, recorded: RunRecord, contents: Contents) -> None:
    if recorded["data"] != contents.data:
        raise ConfigError(f"The data has changed since {run} began to train.", _START_ANEW)
    if recorded.get("statistics", contents.statistics) != contents.statistics:
        raise ConfigError(f"The statistics have changed since {run} began to train.", _START_ANEW)
    if recorded["settings"] != contents.settings:
        raise ConfigError(f"The config has changed since {run} began to train.", _START_ANEW)


def changed_options(earlier: Sequence[str], present: Sequence[str]) -> list[str]:
    old, new = options_in(earlier), options_in(present)
    return sorted(flag for flag in {*old, *new} - _FREE_OPTIONS if old.get(flag) != new.get(flag))


def options_in(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Return the values of each flag. The last use of a flag counts, as in argparse."""
    options: dict[str, list[str]] = {}
    values: list[str] = []
    for argument in arguments:
        if argument.startswith("--"):
            flag, has_value, value = argument.partition("=")
            values = options[flag] = [value] if has_value else []
        else:
            values.append(argument)
    return options
