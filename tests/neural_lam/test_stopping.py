"""A study with real trainings, under what a cluster does to it."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.data import edit_yaml, mdp_like, save, view
from tests.support.forked import write_script
from tests.support.lam import SMALL, SRUN, lam_config, two_ranks
from tests.support.tools import ROOT, run, vmdp
from virtual_mdp import open_dataset

# This is `vmdp`, on a node with no network. It reports each step of training, and gets a signal in one.
_WATCHED = """
import os, signal
import cartopy
from neural_lam.models import ForecasterModule
from virtual_mdp._cli.main import main

def download(*arguments):
    raise AssertionError("a download")

def training_step(model, batch):
    print(f"<step {model.global_step} of epoch {model.current_epoch}>", flush=True)
    if str(model.global_step) == os.environ.get("STOP_IN"):
        os.kill(os.getpid(), signal.Signals[os.environ.get("SIGNAL", "SIGTERM")])
    return stock(model, batch)

cartopy.config.update(pre_existing_data_dir="", data_dir=os.devnull)
cartopy.io.Downloader.acquire_resource = cartopy.io.shapereader.NEShpDownloader.acquire_resource = download
stock, ForecasterModule.training_step = ForecasterModule.training_step, training_step
main()
"""
_OWN_EVALUATION = """
import sys
import neural_lam.config, pytorch_lightning, virtual_mdp.neural_lam
from neural_lam.train_model import WeatherDataModule, load_forecaster_module_from_checkpoint

config, datastore = neural_lam.config.load_config_and_datastore(sys.argv[1])
model = load_forecaster_module_from_checkpoint(sys.argv[2], config, datastore)
data = WeatherDataModule(datastore, ar_steps_eval=2, num_future_forcing_steps=0, num_workers=0)
pytorch_lightning.Trainer(accelerator="cpu", devices=2, logger=False).test(model, datamodule=data)
"""


ARGUMENTS = [*SMALL, "--epochs", "3", "--num_future_forcing_steps", "0", "--n_example_pred", "0"]
pytestmark = pytest.mark.slow


class Stopped(NamedTuple):
    study: Path
    #: What the second and the third start of `run.sh` printed, and `vmdp lam results` between them.
    second: str
    results: str
    third: str


@pytest.fixture(scope="module")
def stopped(lam_programs, tmp_path_factory):
    """A study whose training was requeued, then stopped, and then finished in another directory."""
    directory = tmp_path_factory.mktemp("stopped")
    dataset = mdp_like(16, 10, 10, values=np.random.default_rng(0).normal(size=(16, 100, 5)).astype("f4"))
    # These give 8 samples to train on, in 2 batches, and 3 to evaluate on.
    periods = [["2020-01-01T00:00", "2020-01-02T03:00"]] + [["2020-01-02T06:00", "2020-01-02T21:00"]] * 2
    dataset["splits"] = dataset.splits.copy(data=periods)
    extra = {"projection": {"class_name": "LambertConformal", "kwargs": {}}}
    path = view(
        directory / "view.yaml", save(dataset, directory / "base.zarr"), n_boundary_points=1, extra=extra
    )
    vmdp("ablate", lam_config(directory / "config.yaml", path), "-o", directory / "first", "--feature", "a")
    (directory / "watched.py").write_text(_WATCHED)
    write_script(directory / "vmdp", f'exec {lam_programs.python} {directory}/watched.py "$@"')
    env = {
        "PATH": f"{directory}:{os.environ['PATH']}",
        "SLURM_ARRAY_TASK_ID": "0",
        "GRAPH_OPTIONS": "--levels 1",
    }

    # Asked to requeue within the first epoch, Lightning saves a checkpoint of its own, and calls scontrol.
    write_script(directory / "scontrol", "kill -KILL $PPID")
    job = {"SLURM_NTASKS": "1", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "study", "SIGNAL": "SIGUSR1"}
    run("bash", directory / "first/run.sh", *ARGUMENTS, env={**env, **job, "STOP_IN": "1"}, status=1)
    second = run("bash", directory / "first/run.sh", *ARGUMENTS, env={**env, "STOP_IN": "2"}, status=143)
    results = vmdp("lam", "results", directory / "first", status=2)
    # It goes on elsewhere, where Lightning alone would forget the best checkpoint and number the next one.
    study = shutil.move(directory / "first", directory / "second")
    return Stopped(study, second, results, run("bash", study / "run.sh", *ARGUMENTS, env=env))


def steps_in(printed):
    return [tuple(map(int, found)) for found in re.findall(r"<step (\d+) of epoch (\d+)>", printed)]


def on_two_devices(study, runs_root):
    command = [study.with_name("vmdp"), "lam", "train_model", *ARGUMENTS, "--devices", "0", "1"]
    return [*command, "--config_path", study / "baseline.yaml", "--runs_root", runs_root]


def test_a_stopped_training_ends_with_all_its_epochs_once(stopped):
    assert steps_in(stopped.second) == [(1, 0), (2, 1)]
    assert "not an evaluated run" in stopped.results
    assert steps_in(stopped.third) == [(2, 1), (3, 1), (4, 2), (5, 2)]
    assert "without the coastlines" in stopped.third
    checkpoints = stopped.study / "runs/baseline/checkpoints"
    assert sorted(os.listdir(checkpoints)) == ["last.ckpt", "min_val_loss.ckpt"]
    last = torch.load(checkpoints / "last.ckpt", weights_only=False)
    assert {int(state["step"]) for state in last["optimizer_states"][0]["state"].values()} == {6}
    assert "RMSE on the test split" in vmdp("lam", "results", stopped.study)


def test_persistence_is_scored_also_for_an_evaluation_that_did_not_record_it(stopped, tmp_path):
    def table():
        printed = vmdp("lam", "results", tmp_path / "study", "--metric", "mae", "-o", tmp_path / "table.csv")
        return printed, pd.read_csv(tmp_path / "table.csv").persistence

    for name, source in {"study": stopped.study, "base.zarr": stopped.study.with_name("base.zarr")}.items():
        shutil.copytree(source, tmp_path / name)
    config = Path(shutil.copy(stopped.study.with_name("view.yaml"), tmp_path))
    state = open_dataset(config).state.values.reshape(16, 10, 10, 5)[11:, 1:-1, 1:-1]
    expected = np.ravel([abs(state[lead : lead + 3] - state[:3]).mean((0, 1, 2)) for lead in (1, 2)], "F")
    np.testing.assert_allclose(table()[1], expected, rtol=1e-5)

    path = tmp_path / "study/runs/baseline/vmdp-evaluation.json"
    old_keys = json.loads((ROOT / "tests/stored_samples/evaluation-v1" / path.name).read_text())
    path.write_text(
        json.dumps({key: json.loads(path.read_text())[key] for key in old_keys} | {"format_version": 1})
    )
    np.testing.assert_allclose(table()[1], expected, rtol=1e-5)
    edit_yaml(config, lambda document: document.update(n_boundary_points=2))
    printed, persistence = table()
    assert "is not the datastore that it was evaluated on" in printed
    assert persistence.isna().all()


def test_an_evaluation_runs_on_one_rank(stopped, tmp_path):
    baseline = stopped.study / "runs/baseline"
    evaluate = [*on_two_devices(stopped.study, tmp_path), "--logger_run_name", "two"]
    evaluate += ["--eval", "test", "--load", baseline / "checkpoints/min_val_loss.ckpt"]
    assert "nothing to do" in run(*evaluate, env={**SRUN, "SLURM_PROCID": "1"})
    run(*evaluate, env={**SRUN, "SLURM_PROCID": "0"})
    assert (tmp_path / "two/test_rmse.csv").read_text() == (baseline / "test_rmse.csv").read_text()


def test_a_script_cannot_evaluate_on_ranks_that_would_repeat_a_sample(stopped, lam_programs, tmp_path):
    (tmp_path / "own.py").write_text(_OWN_EVALUATION)
    own = [lam_programs.python, tmp_path / "own.py", stopped.study / "baseline.yaml"]
    own.append(stopped.study / "runs/baseline/checkpoints/last.ckpt")
    with ThreadPoolExecutor() as pool:
        printed = "".join(pool.map(lambda rank: run(*own, env=rank, cwd=tmp_path, status=1), two_ranks()))
    assert "2 ranks cannot share 3 samples" in printed


def test_a_signal_to_one_of_two_ranks_stops_both(stopped, tmp_path):
    train, (first, second) = on_two_devices(stopped.study, tmp_path), two_ranks()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(run, "sh", "-c", '"$@" || echo unfinished', "sh", *train, env=second)
        run(*train, env={**first, "STOP_IN": "1"}, status=143)
    assert "unfinished" in other.result()
