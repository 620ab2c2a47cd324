"""A study with real trainings, under what a cluster does to it."""

import os
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support.data import mdp_like, save, view
from tests.support.forked import write_script
from tests.support.lam import SMALL, lam_config
from tests.support.tools import run, vmdp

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


@pytest.mark.slow
def test_a_stopped_training_ends_with_all_its_epochs_once_and_is_evaluated_on_one_rank(
    lam_programs, tmp_path
):
    dataset = mdp_like(16, 10, 10, values=np.random.default_rng(0).normal(size=(16, 100, 5)).astype("f4"))
    # These give 8 samples to train on, in 2 batches, and 3 to evaluate on.
    periods = [["2020-01-01T00:00", "2020-01-02T03:00"]] + [["2020-01-02T06:00", "2020-01-02T21:00"]] * 2
    dataset["splits"] = dataset.splits.copy(data=periods)
    extra = {"projection": {"class_name": "LambertConformal", "kwargs": {}}}
    path = view(
        tmp_path / "view.yaml", save(dataset, tmp_path / "base.zarr"), n_boundary_points=1, extra=extra
    )
    vmdp("ablate", lam_config(tmp_path / "config.yaml", path), "-o", tmp_path / "first", "--feature", "a")
    (tmp_path / "watched.py").write_text(_WATCHED)
    write_script(tmp_path / "vmdp", f'exec {lam_programs.python} {tmp_path}/watched.py "$@"')
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_ARRAY_TASK_ID": "0",
        "GRAPH_OPTIONS": "--levels 1",
    }
    arguments = [*SMALL, "--epochs", "3", "--num_future_forcing_steps", "0", "--n_example_pred", "0"]

    def steps_in(printed):
        return [tuple(map(int, found)) for found in re.findall(r"<step (\d+) of epoch (\d+)>", printed)]

    # Asked to requeue within the first epoch, Lightning saves a checkpoint of its own, and calls scontrol.
    write_script(tmp_path / "scontrol", "kill -KILL $PPID")
    job = {"SLURM_NTASKS": "1", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "study", "SIGNAL": "SIGUSR1"}
    run("bash", tmp_path / "first/run.sh", *arguments, env={**env, **job, "STOP_IN": "1"}, status=1)

    printed = run("bash", tmp_path / "first/run.sh", *arguments, env={**env, "STOP_IN": "2"}, status=143)
    assert steps_in(printed) == [(1, 0), (2, 1)]
    assert "not an evaluated run" in vmdp("lam", "results", tmp_path / "first", status=2)

    # It goes on elsewhere, where Lightning alone would forget the best checkpoint and number the next one.
    study = shutil.move(tmp_path / "first", tmp_path / "second")
    printed = run("bash", study / "run.sh", *arguments, env=env)
    assert steps_in(printed) == [(2, 1), (3, 1), (4, 2), (5, 2)]
    assert "without the coastlines" in printed
    checkpoints = study / "runs/baseline/checkpoints"
    assert sorted(os.listdir(checkpoints)) == ["last.ckpt", "min_val_loss.ckpt"]
    last = torch.load(checkpoints / "last.ckpt", weights_only=False)
    assert {int(state["step"]) for state in last["optimizer_states"][0]["state"].values()} == {6}
    assert "RMSE on the test split" in vmdp("lam", "results", study)

    evaluate = [tmp_path / "vmdp", "lam", "train_model", *arguments, "--config_path", study / "baseline.yaml"]
    evaluate += ["--eval", "test", "--load", checkpoints / "min_val_loss.ckpt", "--devices", "0", "1"]
    evaluate += ["--runs_root", tmp_path, "--logger_run_name", "two"]
    srun = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_JOB_NAME": "study"}
    srun |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    assert "nothing to do" in run(*evaluate, env={**srun, "SLURM_PROCID": "1"})
    run(*evaluate, env={**srun, "SLURM_PROCID": "0"})
    expected = (study / "runs/baseline/test_rmse.csv").read_text()
    assert (tmp_path / "two/test_rmse.csv").read_text() == expected

    def two_ranks():
        with socket.create_server(("127.0.0.1", 0)) as free:
            both = srun | {"MASTER_PORT": str(free.getsockname()[1]), "SLURM_NODEID": "0"}
        return [{**both, "SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]

    (tmp_path / "own.py").write_text(_OWN_EVALUATION)
    own = [lam_programs.python, tmp_path / "own.py", study / "baseline.yaml", checkpoints / "last.ckpt"]
    with ThreadPoolExecutor() as pool:
        printed = "".join(pool.map(lambda rank: run(*own, env=rank, cwd=tmp_path, status=1), two_ranks()))
    assert "2 ranks cannot share 3 samples" in printed

    # Of two ranks that train, only one gets the signal.
    train = [*evaluate[: evaluate.index("--eval")], "--devices", "0", "1", "--runs_root", tmp_path]
    first, second = two_ranks()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(run, "sh", "-c", '"$@" || echo unfinished', "sh", *train, env=second)
        run(*train, env={**first, "STOP_IN": "1"}, status=143)
    assert "unfinished" in other.result()
