"""A study's script. `neural_lam/test_stopping.py` runs it with real trainings."""

import json
import os
import re
import shutil
import signal
import subprocess
import zipfile
from unittest import mock

import pytest
import zarr

from tests.support.data import mdp_like, save, view
from tests.support.forked import programs, write_script
from tests.support.lam import lam_config
from tests.support.tools import ROOT, VMDP, run, snapshot, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, open_dataset
from virtual_mdp._commands.study.running import run_study

NAMES = ["baseline", "without_a"]
# Of the commands that need neural-lam, this prints the arguments and leaves the files. Others are real.
_STAND_IN = """
case "$2" in create_graph*|train_model) ;; *) exec {real} "$@";; esac
printf '%s|' "$@"; echo
[ "$2" = train_model ] || exit 0
for argument; do
    [ "$previous" = --runs_root ] && runs=$argument
    case $argument in --logger_run_name=*) name=${{argument#*=}};; esac
    previous=$argument
done
mkdir -p "$runs/$name/checkpoints" && touch "$runs/$name/checkpoints/last.ckpt"
[ "$name" = "$FAILING" ] && exit ${{STATUS:-3}}
[ "$WAITING" ] && echo waiting && exec sleep 600
case "$*" in *"--eval test"*) cp {evaluation}/* "$runs/$name";; esac
"""


def stand_in(directory, real):
    evaluation = next((ROOT / "tests/stored_samples/evaluation-v1").rglob("test_rmse.csv")).parent
    write_script(directory / "vmdp", _STAND_IN.format(real=real, evaluation=evaluation))


@pytest.fixture
def study(tmp_path, monkeypatch):
    study = tmp_path / "project/it's a $(study) `here`"
    save(mdp_like(), study.with_name("base.zarr"))
    config = lam_config(study.with_name("config.yaml"), view(study.with_name("view.yaml"), "base.zarr").name)
    vmdp("ablate", config, "-o", study, "--feature", "a")
    stand_in(tmp_path, programs().vmdp)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return study


def calls_of(study, *arguments, status=0, script="run.sh", **env):
    return run("bash", study / script, *arguments, env=env, cwd="/", status=status)


def here(study, *arguments, status=0, names=NAMES, seeds=1, **env):
    """Do in this process what the script does, which is quicker. The stand-in prints to the real stdout."""
    command = ["lam", "run_study", "--script", study / "run.sh", *(f"--name={name}" for name in names)]
    with mock.patch.dict(os.environ, env):
        return vmdp(*command, "--seeds", seeds, "--", *arguments, status=status)


@pytest.mark.slow
def test_the_script_as_an_array(study):
    assert "#SBATCH --array=0-1\n" in (study / "run.sh").read_text()
    config, runs = study / "without_a.yaml", study / "runs"
    training = (
        f"lam|train_model|--graph|a b|--config_path|{config}|--runs_root|{runs}|--logger_run_name=without_a|"
    )
    calls = calls_of(study, "--graph", "a b", SLURM_ARRAY_TASK_ID="1", GRAPH_OPTIONS="--levels 1")
    assert [line for line in calls.splitlines() if line.startswith("lam|")] == [
        f"lam|create_graph|--config_path|{config}|--name|a b|--if_missing|--levels|1|",
        training,
        f"{training}--eval|test|--load|{runs}/without_a/checkpoints/last.ckpt|",
    ]
    assert "nothing would be trained" in here(study, "--eval=val", status=2)
    assert "the script sets it" in here(study, "--runs_root", "elsewhere", status=2)

    vmdp("ablate", study / "baseline.yaml", "-o", study, "--vary", "subsetting.grid_index=[0, 1, 5]")
    assert "lam|create_graph_with_wmg|" in calls_of(study, script="run_2.sh", SLURM_ARRAY_TASK_ID="1")


@pytest.mark.slow
def test_more_seeds_train_only_what_is_new(study, capfd):
    def trainings():
        lines = [line for line in capfd.readouterr().out.splitlines() if "|train_model|" in line]
        return [
            (re.search(r"run_name=([^|]+)", line)[1], re.findall(r"--seed[=|](\d+)", line)[-1])
            for line in lines
            if "--eval" not in line
        ]

    here(study, "--seed", "7", GRAPH_OPTIONS="--archetype graphcast")
    assert "lam|create_graph_with_wmg|" in capfd.readouterr().out
    again, before = ("ablate", study.with_name("config.yaml"), "-o", study, "--feature", "a"), snapshot(study)
    vmdp(*again, "--seeds", "2")
    assert "3 times each" in vmdp(*again, "--seeds", "3")
    assert dict(snapshot(study).items() - before.items()).keys() == {str(study / "run.sh")}
    assert "#SBATCH --array=0-5\n" in (study / "run.sh").read_text()
    assert os.access(study / "run.sh", os.X_OK)
    assert "--seed=9|" in calls_of(study, "--seed", "7", SLURM_ARRAY_TASK_ID="5")

    assert "these failed: baseline@3" in here(study, "--seed", "7", seeds=3, FAILING="baseline@3", status=1)
    assert trainings() == [("baseline@2", "8"), ("without_a@2", "8"), ("baseline@3", "9")]
    assert "other values for --seed" in here(study, seeds=4, SLURM_ARRAY_TASK_ID="6", status=1)
    assert "whole number" in here(study, "--seed=x", seeds=4, SLURM_ARRAY_TASK_ID="6", status=1)

    with (study / "run.sh").open("a") as script:
        script.write("# The user's own.\n")
    assert "run_2.sh" in vmdp(*again, "--seeds", "4")
    with (study / "without_a.yaml").open("a") as config:
        config.write("training: {}\n")
    assert "config has changed" in here(study, "--seed", "7", seeds=4, SLURM_ARRAY_TASK_ID="7", status=1)
    assert not trainings()


@pytest.mark.slow
def test_the_script_goes_on_after_a_failure_and_after_a_stop(study, capfd):
    here(study, "--lr", "1", FAILING="baseline", STATUS="143", status=143)
    assert "without_a" not in capfd.readouterr().out
    calls = here(study, "--lr", "1", "--epochs", "9", FAILING="baseline", status=1)
    assert "these failed: baseline" in calls
    assert "its change against without_a:" in calls
    assert "is not finished" in vmdp("lam", "results", study / "runs/baseline", status=2)

    calls = here(study, "--lr=2", status=1)
    assert "half trained, with other values for --lr" in calls
    assert "without_a is trained, with other values for --epochs, --lr: --lr 1 --epochs 9" in calls
    # The baseline itself could be resumed with these.
    assert "without_a is trained" in here(study, "--lr=1", SLURM_ARRAY_TASK_ID="0", status=1)
    capfd.readouterr()
    calls = here(study, "--lr=1", "--epochs", "9", "--num_workers", "1", "--buffer=1GB")
    calls += capfd.readouterr().out
    assert f"--load|{study}/runs/baseline/checkpoints/last.ckpt|--restore_opt|" in calls
    assert (calls.count("|train_model|"), calls.count("--eval|test"), calls.count("is done")) == (2, 1, 1)
    assert "its change against baseline" in calls


@pytest.mark.slow
def test_sigterm_to_the_script_alone_stops_the_training_too(study, tmp_path):
    stand_in(tmp_path, VMDP)  # A fork would not get the signal.
    env = {**os.environ, "WAITING": "1"}
    with subprocess.Popen(["bash", study / "run.sh"], env=env, stdout=subprocess.PIPE, text=True) as script:
        assert "waiting\n" in script.stdout
        script.send_signal(signal.SIGTERM)
        # The pipe closes only when the training has gone too.
        script.communicate(timeout=120)
    assert script.returncode == 143
    assert not list(study.glob("runs/*/trained"))


@pytest.mark.slow
def test_a_copy_under_sbatch_trains_its_own_configs(study, tmp_path):
    copy = shutil.copytree(study, study.with_name("a copy"))
    (spool := tmp_path / "spool").mkdir()
    shutil.copy(copy / "run.sh", spool)
    task = {"SLURM_ARRAY_TASK_ID": "0", "SLURM_JOB_ID": "7"}
    write_script(tmp_path / "scontrol", f"echo 'JobId=7'; echo '   Command={copy}/run.sh --lr 1'")
    assert f"the study in {copy}\n" in here(spool, SLURM_SUBMIT_DIR=str(study), **task)
    # SLURM knows no file for a script that was piped in, and a node may have no scontrol that works.
    for scontrol in ("echo '   Command=(null)'", "exit 127"):
        write_script(tmp_path / "scontrol", scontrol)
        task["SLURM_SUBMIT_DIR"] = str(study)
        assert "STUDY=" in here(spool, status=2, **task)
        assert f"{copy}/runs/baseline is done" in here(spool, STUDY="../a copy", **task)
    assert f"the study in {copy}\n" in here(spool, **{**task, "SLURM_SUBMIT_DIR": str(copy)})
    assert not (study / "runs").exists()


@pytest.mark.slow
def test_only_runs_of_the_same_data_count_wherever_the_study_is(study, tmp_path):
    here(study)
    assert str(tmp_path) not in (study / "run.sh").read_text()
    # The colleague's files have other paths and other times.
    theirs = shutil.copytree(study.parent, tmp_path / "colleague", copy_function=shutil.copy)
    shutil.rmtree(study.parent)
    study = theirs / study.name
    assert here(study).count("is done") == 2

    # Only the baseline has the feature that is repaired.
    zarr.open_array(theirs / "base.zarr/state")[3, 0, 0] = -1
    calls = here(study, status=1)
    assert f"The data has changed since {study}/runs/baseline" in calls
    shutil.rmtree(study / "runs/baseline")
    zarr.open_array(theirs / "base.zarr/state")[3, 1, 1] = -1
    here(study, SLURM_ARRAY_TASK_ID="0")
    assert "data changed between the runs" in vmdp("lam", "results", study, status=2)

    with (study / "baseline.yaml").open("a") as config:
        config.write("training: {}\n")
    calls = here(study, status=1)
    assert f"The config has changed since {study}/runs/baseline" in calls
    assert f"The data has changed since {study}/runs/without_a" in calls


@pytest.mark.slow
def test_only_runs_that_were_scaled_with_the_same_statistics_count(study):
    here(study)
    zarr.open_array(study.with_name("base.zarr") / "state__train__diff_std")[1] = 99
    assert here(study, status=1).count("The statistics have changed since") == 2
    shutil.rmtree(study / "runs/baseline")
    here(study, SLURM_ARRAY_TASK_ID="0")
    assert "statistics changed between the runs" in vmdp("lam", "results", study, status=2)

    # A record may lack these keys. Its run then counts as before.
    path = study / "runs/without_a/vmdp-run.json"
    record = json.loads(path.read_text())
    del record["statistics"], record["baseline_statistics"]
    path.write_text(json.dumps(record))
    assert here(study).count("is done") == 2


@pytest.mark.slow
def test_a_repair_while_the_script_is_under_way_shows(study):
    def repair_after_the_baseline(text):
        if "baseline is done" in text:
            zarr.open_array(study.with_name("base.zarr") / "state")[3, 1, 1] = -1

    here(study, SLURM_ARRAY_TASK_ID="0")
    with mock.patch.dict(os.environ), pytest.raises(VirtualMDPError, match="data changed between the runs"):
        run_study(study / "run.sh", NAMES, 1, [], repair_after_the_baseline, print, print)


@pytest.mark.slow
def test_a_run_goes_on_from_the_checkpoint_of_a_requeue_and_only_on_its_graph(study, capfd):
    def write_graph(edges):
        (graph := study.with_name("graph") / "multiscale").mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(graph / "m2m_edge_index.pt", "w") as tensors:
            tensors.writestr("m2m_edge_index/data/0", edges)

    write_graph(b"abcd")
    here(study, FAILING="baseline", STATUS="143", status=143)
    # This is what Lightning leaves of a first epoch that was requeued several times.
    (study / "runs/baseline/checkpoints/last.ckpt").rename(latest := study / "runs/baseline/hpc_ckpt_10.ckpt")
    latest.with_name("hpc_ckpt_9.ckpt").touch()
    write_graph(b"ab")
    assert here(study, status=1).count(f"The graph has changed since {study}/runs/baseline") == 2
    write_graph(b"cdab")
    here(study, SLURM_ARRAY_TASK_ID="0")
    assert f"--load|{latest}|--restore_opt|" in capfd.readouterr().out


def test_a_run_of_version_0_1_is_not_taken_for_done(study):
    (old := study / "runs/baseline").mkdir(parents=True)
    for name in ("made_from", "arguments", "trained", "evaluated"):
        (old / name).touch()
    assert "virtual-mdp 0.1" in here(study, SLURM_ARRAY_TASK_ID="0", status=1)


@pytest.mark.slow
def test_variants_are_built_from_the_moments_of_an_audit(writable_weather, tmp_path, monkeypatch):
    vmdp("audit", writable_weather)
    config, study = lam_config(tmp_path / "config.yaml", writable_weather), tmp_path / "study"
    vmdp("ablate", config, "-o", study, "--vary", "subsetting.time.start=2021-06-02")
    stand_in(tmp_path, "false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with watch_reads() as reads:
        here(study, names=["baseline", "time.start_2021-06-02"], SLURM_ARRAY_TASK_ID="1")
    assert open_dataset(study / "time.start_2021-06-02.yaml").state__train__std.all()
    assert not reads.decodes
