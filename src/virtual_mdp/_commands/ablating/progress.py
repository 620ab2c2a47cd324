"""How far a run has come, and whether it may go on with the present data and arguments."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..._core.errors import ConfigError, listing, warn
from ..._storage import study_runs
from ..._storage.study_runs import TRAINED, RunRecord

#: These may change when a training is resumed. Any other option would make it half one run and half another.
_FREE_OPTIONS = {"--epochs", "--num_workers", "--devices", "--num_nodes", "--n_example_pred"}
_START_ANEW = "Move that directory away to train it anew."


def last_checkpoint(run: Path) -> Path | None:
    """Within the first epoch there is only what Lightning saves when SLURM asks it to requeue."""
    last = run / "checkpoints/last.ckpt"
    return last if last.exists() else _highest_numbered(run, "hpc_ckpt_")


def best_checkpoint(run: Path) -> Path | None:
    """With fewer epochs than --val_interval, none is best. Lightning numbers one whose name is taken."""
    return _highest_numbered(run / "checkpoints", "min_val_loss") or last_checkpoint(run)


def _highest_numbered(directory: Path, prefix: str) -> Path | None:
    paths = directory.glob(f"{prefix}*.ckpt")
    return max(paths, key=lambda path: int(re.sub(r"\D", "", path.stem) or 0), default=None)


def record_start(run: Path, present: RunRecord) -> None:
    """Note what the run is trained on. Raises if it has begun with something else."""
    is_trained = (run / TRAINED).exists()
    recorded = study_runs.read_record(run)
    if is_trained or last_checkpoint(run):
        if recorded is None:
            raise ConfigError(
                f"{run} was trained by hand or by a script of virtual-mdp 0.1, so nothing says on which "
                "data, or whether it was cut short.",
                f"{_START_ANEW} `vmdp lam results` still reads it there, if it was evaluated.",
            )
        refuse_other_contents(run, recorded, present["settings"], present["data"])
        earlier = recorded["arguments"]
        if is_trained:
            if earlier != present["arguments"]:
                warn(f"{run} was trained with other arguments: {shlex.join(earlier)}")
            present = {**present, "arguments": earlier}
        elif changed := _changed_options(earlier, present["arguments"]):
            raise ConfigError(
                f"{run} is half trained, with other values for {listing(changed)}: {shlex.join(earlier)}",
                f"Give those arguments to resume it. {_START_ANEW}",
            )
        present = {**present, "baseline_data": present["baseline_data"] or recorded["baseline_data"]}
    if present != recorded:
        study_runs.write_record(run, present)


def refuse_other_contents(run: Path, recorded: RunRecord, settings: str, data: str) -> None:
    if recorded["data"] != data:
        raise ConfigError(f"The data has changed since {run} began to train.", _START_ANEW)
    if recorded["settings"] != settings:
        raise ConfigError(f"The config has changed since {run} began to train.", _START_ANEW)


def _changed_options(earlier: Sequence[str], present: Sequence[str]) -> list[str]:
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
