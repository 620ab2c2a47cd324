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
#SBATCH --array=0-{last}
#SBATCH --open-mode=append

exec vmdp lam run_study --script "$0" \\
{names}    -- "$@"
"""


def script_text(names: Sequence[str]) -> str:
    """`names` are those of the configs, with the baseline first."""
    lines = (f"    --name {shlex.quote(name)} \\\n" for name in names)
    return _SCRIPT.format(last=len(names) - 1, names="".join(lines))


def study_of(script: Path, baseline: str) -> Path:
    """Return the directory of the study. SLURM runs a copy of the script, which lies elsewhere."""
    if (script.parent / f"{baseline}.yaml").is_file():
        return script.parent
    submitted_in = Path(os.environ.get("SLURM_SUBMIT_DIR", ".")).absolute()
    original = script.resolve()
    if "SLURM_JOB_ID" in os.environ or "SLURM_ARRAY_TASK_ID" in os.environ:
        original = _submitted_file(submitted_in) or _equal_file(script, submitted_in) or original
    if not (original.parent / f"{baseline}.yaml").is_file():
        raise ConfigError(
            f"{original} has no {baseline}.yaml beside it, so its study cannot be found.",
            "Keep the script in its study. Where jobs cannot run `scontrol`, call sbatch in that directory.",
        )
    return original.resolve().parent


def _submitted_file(submitted_in: Path) -> Path | None:
    """Ask SLURM which file the job was made from."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return None
    try:
        answer = subprocess.run(["scontrol", "show", "job", job], capture_output=True, check=False)
    except OSError:
        return None
    if answer.returncode:
        raise ConfigError(
            f"`scontrol show job {job}` failed, so it is not known which copy of the study was submitted: "
            f"{os.fsdecode(answer.stderr).strip()}",
            "Submit it again.",
        )
    command = re.search(r"(?m)^\s*Command=(.+)$", os.fsdecode(answer.stdout))
    if command is None or command[1] == "(null)":
        return None
    # The path may have spaces, and some versions put the arguments after it.
    words = command[1].split(" ")
    paths = [submitted_in / " ".join(words[:count]) for count in range(len(words), 0, -1)]
    return next(filter(os.path.isfile, paths), paths[-1])


def _equal_file(script: Path, directory: Path) -> Path | None:
    return next((path for path in directory.glob("*.sh") if path.read_bytes() == script.read_bytes()), None)
