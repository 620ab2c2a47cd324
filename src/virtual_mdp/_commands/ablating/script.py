"""The script that builds, trains and evaluates each config of a study, locally or as a SLURM array."""

import shlex
from collections.abc import Mapping
from pathlib import Path

_HEAD = """\
#!/usr/bin/env bash
# Written by `vmdp ablate`. For each config it builds the datastore, makes the graph, trains and evaluates.
#
#     bash SCRIPT [train_model's arguments]                      one after the other
#     sbatch [sbatch's options] SCRIPT [train_model's arguments]   one task for each
#
# GRAPH_OPTIONS goes to the command that makes a missing graph, as in GRAPH_OPTIONS="--levels 1".
# LAUNCH goes before train_model, as in LAUNCH=srun for several tasks.
#SBATCH --array=0-{last}
set -euo pipefail

names=({names})
graph_makers=({graph_makers})
study=$(cd "$(dirname "$0")" && pwd)
# SLURM runs a copy of this file, which lies elsewhere.
if [[ ! -e $study/${{names[0]}}.yaml ]]; then study={directory}; fi
cache={cache}
export VMDP_CACHE_DIR=${{VMDP_CACHE_DIR:-$cache}}
"""
_BODY = """
arguments=("$@")
given="$*"
graph=multiscale
previous=
for argument in "$@"; do
    if [[ $previous == --graph ]]; then graph=$argument; fi
    if [[ $argument == --graph=* ]]; then graph=${argument#--graph=}; fi
    previous=$argument
done

train_model() {
    ${LAUNCH:-} vmdp lam train_model ${arguments[@]+"${arguments[@]}"} \
        --config_path "$config" --runs_root "$study/runs" --logger_run_name "$name" "$@"
}

run() {
    name=${names[$1]}
    config=$study/$name.yaml
    directory=$study/runs/$name
    vmdp build "$config"
    made_from=$({ cat "$config"; vmdp info --json "$config" | grep '^  "fingerprint"'; } | cksum)
    if [[ -e $directory/trained ]]; then
        if [[ $(cat "$directory/made_from") != "$made_from" ]]; then
            echo "$config or its data has changed since $directory was trained." \
                "Move that away to run it again." >&2
            exit 1
        fi
        if [[ $(cat "$directory/arguments") != "$given" ]]; then
            echo "warning: $directory was trained with other arguments: $(cat "$directory/arguments")" >&2
        fi
    fi
    if [[ -e $directory/evaluated ]]; then
        echo "$directory is done. Delete it to run it again."
        return
    fi
    if [[ ! -e $directory/trained ]]; then
        if [[ -n $(ls "$directory/checkpoints" 2> /dev/null) ]]; then
            echo "$directory holds an unfinished run. Delete it to start again; or resume it with" \
                "train_model's --load, and then create the file 'trained' in it." >&2
            exit 1
        fi
        vmdp lam "${graph_makers[$1]}" --config_path "$config" --name "$graph" --if_missing ${GRAPH_OPTIONS:-}
        mkdir -p "$directory"
        echo "$made_from" > "$directory/made_from"
        printf '%s\\n' "$given" > "$directory/arguments"
        train_model
        touch "$directory/trained"
    fi
    # With fewer epochs than --val_interval, there is no best checkpoint.
    checkpoint=$directory/checkpoints/min_val_loss.ckpt
    if [[ ! -e $checkpoint ]]; then checkpoint=$directory/checkpoints/last.ckpt; fi
    train_model --eval test --load "$checkpoint"
    touch "$directory/evaluated"
}

if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
    run "$SLURM_ARRAY_TASK_ID"
else
    # One config that fails does not hold up the others.
    trap 'exit 130' INT
    set +e
    finished=()
    failed=
    for number in "${!names[@]}"; do
        (set -e; run "$number")
        if (($? == 0)); then finished+=("./${names[$number]}"); else failed+=" ${names[$number]}"; fi
    done
    set -e
    if [[ -n ${finished[0]:-} ]]; then cd "$study/runs"; vmdp lam results "${finished[@]}"; fi
    if [[ -n $failed ]]; then echo "error: these failed:$failed" >&2; exit 1; fi
fi
"""


def script_text(directory: Path, cache: Path, has_a_rectangle: Mapping[str, bool]) -> str:
    """`has_a_rectangle` says for each config, by its name, whether its grid is a full rectangle."""
    makers = ("create_graph" if is_full else "create_graph_with_wmg" for is_full in has_a_rectangle.values())
    head = _HEAD.format(
        last=len(has_a_rectangle) - 1,
        directory=shlex.quote(str(directory)),
        cache=shlex.quote(str(cache)),
        names=shlex.join(has_a_rectangle),
        graph_makers=" ".join(makers),
    )
    return head + _BODY
