"""A study's script, which holds only what SLURM needs, and finding the study again from that script."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..._core.errors import ConfigError

_SCRIPT = """\
#!/usr/bin/env bash
# Written by `vmdp ablate`. For each config it builds the datastore, makes the graph, trains and evaluates.
# After a stop, run it again: it goes on from the last checkpoint.
#
#     bash SCRIPT [train_model's arguments]                      one after the other
#     sbatch [sbatch's options] SCRIPT [train_model's arguments]   one task for each
#
# GRAPH_OPTIONS goes to the command that makes a missing graph, as in GRAPH_OPTIONS="--levels 1".
# LAUNCH goes before train_model, as in LAUNCH=srun for several tasks.
# STUDY names this script's directory, should a job on a node without `scontrol` not find it.
#SBATCH --array=0-{last}
#SBATCH --open-mode=append

exec vmdp lam run_study --script "$0" \\
{options}    -- "$@"
"""


def script_text(names: Sequence[str], seeds: int) -> str:
    """Return the script for the configs with these `names`, of which the first is the baseline."""
    options = [f"--name {shlex.quote(name)}" for name in names] + [f"--seeds {seeds}"] * (seeds > 1)
    lines = (f"    {option} \\\n" for option in options)
    return _SCRIPT.format(last=len(names) * seeds - 1, options="".join(lines))


def is_script_for(path: Path, names: Sequence[str]) -> bool:
    """Tell whether a file is the unedited script for these configs, with any number of seeds."""
    content = path.read_bytes() if path.is_file() else b""
    seeds = re.search(rb"--seeds (\d+)", content)
    return content == script_text(names, int(seeds[1]) if seeds else 1).encode()


def study_of(script: Path, baseline: str) -> Path:
    """Return the directory of the study. SLURM runs a copy of the script, which lies elsewhere."""
    for path in (script, script.resolve()):
        if (path.parent / f"{baseline}.yaml").is_file():
            return path.parent
    submitted_in = Path(os.environ.get("SLURM_SUBMIT_DIR", ".")).absolute()
    directory = script.parent
    if original := _submitted_file(submitted_in):
        directory = original.resolve().parent
    elif stated := os.environ.get("STUDY"):
        directory = (submitted_in / stated).resolve()
    elif "SLURM_SUBMIT_DIR" in os.environ:
        directory = _study_in_sight(script, submitted_in) or directory
    if not (directory / f"{baseline}.yaml").is_file():
        raise ConfigError(
            f"{directory} has no {baseline}.yaml, so the study of this script cannot be found.",
            "Keep the script in its study. Where `scontrol` cannot tell a job which file was submitted, "
            "name the study, as in `STUDY=ablations sbatch ablations/run.sh`.",
        )
    return directory


def _study_in_sight(script: Path, submitted_in: Path) -> Path | None:
    """Find the study that has this very script, where sbatch was called or just below.

    If a later copy of it lies near by, that one may have been meant, and so there is no answer.
    """
    text, submitted_in = script.read_bytes(), submitted_in.resolve()
    near = (*submitted_in.glob("*/run*.sh"), *submitted_in.parent.glob("*/run*.sh"))
    equal = [path for path in near if os.access(path, os.R_OK) and path.read_bytes() == text]
    latest = max(equal, key=lambda path: path.stat().st_ctime_ns, default=None)
    if latest and (latest.parent == submitted_in or (len(equal) == 1 and latest.parents[1] == submitted_in)):
        return latest.parent
    return None


def _submitted_file(submitted_in: Path) -> Path | None:
    """Ask SLURM which file the job was made from."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return None
    try:
        answer = subprocess.run(["scontrol", "show", "job", job], capture_output=True, check=False)
    except OSError:
        return None
    command = re.search(r"(?m)^\s*Command=(.+)$", os.fsdecode(answer.stdout))
    if command is None or command[1] == "(null)":
        return None
    # The path may have spaces, and some versions put the arguments after it.
    words = command[1].split(" ")
    paths = [submitted_in / " ".join(words[:count]) for count in range(len(words), 0, -1)]
    return next(filter(os.path.isfile, paths), paths[-1])
