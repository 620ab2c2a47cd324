"""`vmdp lam`, with the real neural-lam."""

import json
import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cartopy
import neural_lam.config
import numpy as np
import pandas as pd
import pytest
import torch
from neural_lam.datastore import MDPDatastore
from neural_lam.train_model import load_forecaster_module_from_checkpoint
from neural_lam.weather_dataset import WeatherDataModule, WeatherDataset

from tests.support.data import mdp_like, save, view
from tests.support.lam import FEATURES, SMALL, WEIGHTED, check, lam_config, train, two_ranks
from tests.support.tools import run, unwarned, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._reading.reader import Reader
from virtual_mdp.neural_lam import VirtualMDPDatastore, for_checkpoint
from virtual_mdp.neural_lam._training.checkpoints import record_of

ONE_MORE_EPOCH = ["--epochs", "2", "--restore_opt"]
WITH_WARNINGS = pytest.mark.filterwarnings("ignore::virtual_mdp.VirtualMDPWarning")
# It saves a checkpoint in the middle of a step, as Lightning does before SLURM requeues a job.
_LOGGING_SAMPLES = """
from neural_lam.train_model import ForecasterModule
from virtual_mdp._cli.main import main

def training_step(model, batch):
    print(f"<{[model.current_epoch, batch[3][:, 0].tolist()]}>", flush=True)
    if model.global_step == 6:
        model.trainer.save_checkpoint("within.ckpt")
    return stock(model, batch)

stock, ForecasterModule.training_step = ForecasterModule.training_step, training_step
main()
"""


def checkpoint(directory, name):
    return torch.load(directory / f"runs/{name}/checkpoints/min_val_loss.ckpt", weights_only=False)


def loss(saved):
    return next(
        state["best_model_score"].item()
        for state in saved["callbacks"].values()
        if state["best_model_score"] is not None
    )


def arguments(config, name, workers=0):
    return ["--config_path", config, *SMALL, "--num_workers", workers, "--logger_run_name", name]


@pytest.fixture(scope="module")
def trained(study, graph, lam_programs, tmp_path_factory):
    """A directory with two runs of one epoch: ours on the view, and stock neural-lam's on mdp's copy."""
    directory = tmp_path_factory.mktemp("trained")
    ours = lam_config(directory / "view.yaml", study.base, training=WEIGHTED, state_feature=FEATURES)
    run(lam_programs.vmdp, "lam", "train_model", *arguments(ours, "view", workers=1), cwd=directory)
    theirs = lam_config(directory / "copy.yaml", study.copy, "mdp", WEIGHTED)
    run(lam_programs.bare_python, "-m", "neural_lam.train_model", *arguments(theirs, "copy"), cwd=directory)
    return directory


@pytest.fixture
def load(trained):
    return ["--load", trained / "runs/view/checkpoints/last.ckpt"]


@pytest.fixture
def config(trained, tmp_path):
    """The config of our run, in a directory that the test may write to."""
    return Path(shutil.copy(trained / "view.yaml", tmp_path))


@pytest.fixture(scope="module")
def other_statistics(study, tmp_path_factory):
    """A datastore with the view's data and the statistics of `corner.yaml`, which lies beside it."""
    directory = tmp_path_factory.mktemp("other statistics")
    corner = {"x": {"end": 50000}, "y": {"end": 50000}, "time": {"start": "2021-06-02"}}
    with unwarned():
        build(view(directory / "corner.yaml", study.view, subsetting=corner, statistics="recompute"))
    return view(directory / "other.datastore.yaml", study.view, statistics={"from": "corner.yaml"})


@pytest.fixture
def other(other_statistics, tmp_path):
    return lam_config(tmp_path / "other.yaml", other_statistics, training=WEIGHTED)


@pytest.mark.slow
def test_a_view_trains_to_the_weights_of_the_copy(study, trained):
    ours, theirs = checkpoint(trained, "view"), checkpoint(trained, "copy")
    assert loss(ours) == loss(theirs)
    assert all(
        torch.equal(weights, theirs["state_dict"][name]) for name, weights in ours["state_dict"].items()
    )
    assert ours["virtual_mdp"]["features"]["state"] == FEATURES
    assert ours["virtual_mdp"]["lineage"][0]["config"] == str(study.base)


@pytest.mark.slow
@WITH_WARNINGS
def test_an_evaluation_uses_the_checkpoints_statistics(
    config, other, load, lam_programs, offline, tmp_path, monkeypatch
):
    evaluate = [*load, "--eval", "test", "--n_example_pred"]
    command = [lam_programs.vmdp, "lam", "train_model", *arguments(config, "test"), *evaluate, "1"]
    assert "test_mean_loss" in run(*command, cwd=tmp_path, env=offline)
    monkeypatch.setitem(cartopy.config, "pre_existing_data_dir", offline["CARTOPY_DATA_DIR"])
    train(other, "other_test", *evaluate, "0")
    errors = [(tmp_path / f"runs/{name}/test_rmse.csv").read_text() for name in ("test", "other_test")]
    assert errors[0] == errors[1]


@pytest.mark.slow
@WITH_WARNINGS
def test_a_resumed_training_keeps_the_checkpoints_statistics(trained, config, other, load, tmp_path):
    train(config, "resumed", *load, *ONE_MORE_EPOCH)
    train(other, "other", *load, *ONE_MORE_EPOCH)
    expected, found = checkpoint(tmp_path, "resumed"), checkpoint(tmp_path, "other")
    assert expected["epoch"] == 1
    assert loss(found) == loss(expected)
    torch.testing.assert_close(found["state_dict"], expected["state_dict"], rtol=0, atol=0)
    for key in ("statistics", "difference_orders"):
        assert found["virtual_mdp"][key] == checkpoint(trained, "view")["virtual_mdp"][key]


@pytest.mark.slow
def test_a_checkpoint_lends_the_very_scaling_of_its_model(trained, other_statistics, load, tmp_path):
    borrower = view(tmp_path / "view.yaml", other_statistics, statistics={"from": str(load[1])})
    datastores = VirtualMDPDatastore(borrower), VirtualMDPDatastore(trained / "view.yaml")
    for category in ("state", "forcing", "static"):
        found, expected = (each.get_standardization_dataarray(category) for each in datastores)
        assert all(found[name].values.tobytes() == expected[name].values.tobytes() for name in expected)
    assert checkpoint(trained, "view")["virtual_mdp"]["difference_orders"] == dict.fromkeys(FEATURES, 2)


@pytest.mark.slow
@pytest.mark.parametrize(("statistics", "order"), [("recompute", 1), ("inherit", 2)])
def test_a_training_under_kind_mdp_records_the_convention_of_its_dataset(statistics, order, study, tmp_path):
    keys = {"subsetting": {"state_feature": FEATURES}, "statistics": statistics}
    build(path := view(tmp_path / "view.yaml", study.base, **keys))
    vmdp("export", path, tmp_path / "copy.zarr", "--format", "copy")
    orders = record_of(MDPDatastore(tmp_path / "copy.yaml"))["difference_orders"]
    assert orders == dict.fromkeys(FEATURES, order)


@pytest.mark.slow
@WITH_WARNINGS
def test_new_statistics_replace_the_checkpoints(other_statistics, other, load, tmp_path):
    train(other, "new", *load, *ONE_MORE_EPOCH, "--new_statistics")
    renewed, statistics = checkpoint(tmp_path, "new"), open_dataset(other_statistics)
    mean, std = (statistics[f"state__train__{op}"].values for op in ("mean", "std"))
    assert renewed["virtual_mdp"]["statistics"]["state"]["state_std"]["values"] == std.tolist()
    lowest = renewed["state_dict"]["forecaster.predictor.softplus_lower_lims"].item()
    assert lowest == pytest.approx((0 - mean[0]) / std[0])


@pytest.mark.slow
@WITH_WARNINGS
def test_a_script_has_to_adapt_its_datastore_to_the_checkpoint(study, other, load):
    lam, datastore = neural_lam.config.load_config_and_datastore(other)
    adapted = for_checkpoint(datastore, load[1])
    model = load_forecaster_module_from_checkpoint(load[1], lam, pickle.loads(pickle.dumps(adapted)))
    assert model.state_std.tolist() == open_dataset(study.view).state__train__std.values.tolist()
    with pytest.raises(VirtualMDPError, match="for_checkpoint"):
        load_forecaster_module_from_checkpoint(load[1], lam, datastore)


@pytest.mark.slow
@WITH_WARNINGS
def test_a_checkpoint_of_other_features_or_units_is_refused(study, config, load, tmp_path):
    swapped = lam_config(tmp_path / "swapped.yaml", study.base, state_feature=["t2m", "v10m", "u10m"])
    assert "was trained on the state features t2m, u10m, v10m" in train(swapped, "swapped", *load, status=2)
    saved = torch.load(load[1], weights_only=False)
    for units, status in (("kelvin", 0), ("degC", 2)):
        saved["virtual_mdp"]["units"]["state"][0] = units
        torch.save(saved, tmp_path / "edited.ckpt")
        report = check(config, "--load", tmp_path / "edited.ckpt", status=status)
    assert "other units: state.t2m in 'degC', not 'K'" in report


@pytest.mark.slow
@WITH_WARNINGS
def test_a_stock_checkpoint_says_nothing_of_its_statistics(trained, config, other_statistics, tmp_path):
    stock = ["--load", trained / "runs/copy/checkpoints/last.ckpt"]
    assert "cannot be compared" in check(config, *stock, status=0)
    own = lam_config(tmp_path / "own.yaml", other_statistics.with_name("corner.yaml"))
    assert "does not record its statistics" in check(own, *stock, status=2)


@pytest.mark.slow
@WITH_WARNINGS
def test_our_checkpoint_needs_no_statistics_of_the_datastore_and_so_no_build(study, load, tmp_path):
    slower = lam_config(tmp_path / "slower.yaml", study.view, time={"step": "6h"})
    assert "the checkpoint's own" in check(slower, *load, status=1)
    assert "vmdp build" in check(slower, *load, "--new_statistics", status=1)
    assert "3 h would be taken for forecasts for 6 h" in check(slower, *load, "--eval", "val", status=2)


@pytest.mark.slow
def test_a_direct_datastore_and_the_stock_sampler_give_the_loss_of_the_copy(study, graph, tmp_path):
    direct = study.copy.with_name("direct.yaml")
    direct.write_text(study.copy.read_text() + "statistics: recompute_like_mdp\n")
    build(direct)
    train(lam_config(tmp_path / "copy.yaml", study.copy, "mdp"), "copy")
    train(lam_config(tmp_path / "direct.yaml", direct), "direct")
    train(lam_config(tmp_path / "stock.yaml", study.view), "stock", "--stock_sampler")
    expected = loss(checkpoint(tmp_path, "copy"))
    assert loss(checkpoint(tmp_path, "stock")) == expected
    # mdp sums its statistics in float32.
    assert loss(checkpoint(tmp_path, "direct")) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_two_ranks_on_the_cpu_give_the_weights_of_the_copy(study, graph, lam_programs, tmp_path):
    for name, kind, datastore in (("ours", "virtual-mdp", study.view), ("theirs", "mdp", study.copy)):
        config = lam_config(tmp_path / f"{name}.yaml", datastore, kind)
        env = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        more = ["--epochs", "2", "--devices", "0", "1"]
        output = run(
            lam_programs.vmdp, "lam", "train_model", *arguments(config, name), *more, cwd=tmp_path, env=env
        )
        assert "Starting with 2 processes" in output
    ours, theirs = (
        torch.load(tmp_path / f"runs/{name}/checkpoints/last.ckpt", weights_only=False)
        for name in ("ours", "theirs")
    )
    assert ours["global_step"] == 4
    assert loss(checkpoint(tmp_path, "ours")) == loss(checkpoint(tmp_path, "theirs"))
    assert all(
        torch.equal(weights, theirs["state_dict"][name]) for name, weights in ours["state_dict"].items()
    )


@pytest.mark.slow
def test_blocks_on_two_ranks_resume_within_an_epoch(study, graph, lam_programs, tmp_path):
    config, script = lam_config(tmp_path / "lam.yaml", study.view), tmp_path / "logged.py"
    script.write_text(_LOGGING_SAMPLES)
    command = [lam_programs.python, script, "lam", "train_model", *arguments(config, "blocks")]
    command += ["--shuffle", "blocks", "--buffer", "1GB", "--epochs", "2", "--batch_size", "2"]

    def samples(*more):
        """By rank, the epoch and the samples of each step."""

        def on_rank(rank):
            printed = run(*command, "--devices", "0", "1", *more, cwd=tmp_path, env=rank)
            return [json.loads(line) for line in re.findall(r"<(\[.*?\])>", printed)]

        with ThreadPoolExecutor() as pool:
            return list(pool.map(on_rank, two_ranks()))

    whole = samples()
    expected = [sample[3][0].item() for sample in WeatherDataset(VirtualMDPDatastore(study.view), ar_steps=1)]
    orders = [
        [time for at, batch in whole[0] + whole[1] if at == epoch for time in batch] for epoch in (0, 1)
    ]
    assert sorted(orders[0]) == sorted(orders[1]) == expected
    assert orders[0] != orders[1]
    assert len(whole[0]) == len(whole[1]) == 8
    assert samples("--load", tmp_path / "within.ckpt", "--restore_opt") == [steps[6:] for steps in whole]


@pytest.mark.slow
def test_an_exception_within_neural_lam_is_exit_1(study, graph, tmp_path):
    assert "must be between 1 and 2" in train(
        lam_config(tmp_path / "config.yaml", study.view),
        "bad",
        "--val_steps_to_log",
        "9",
        status=1,
        crashes=True,
    )


@pytest.mark.slow
def test_check(study, graph, tmp_path):
    config = tmp_path / "config.yaml"
    report = check(lam_config(config, study.view, training=WEIGHTED), "--graph", "g", status=0)
    assert all(part in report for part in ("train: 15 samples", "val: 2 samples", "24 are interior", "fits"))
    assert "val: no sample" in check(config, "--ar_steps_eval", "10", status=1)
    assert "no graph" in check(config, "--graph", "other", status=1)

    report = check(lam_config(config, study.view, training=WEIGHTED, state_feature=["v10m", "sp"]), status=1)
    assert all(
        part in report
        for part in ("weights names t2m, u10m", "weights lacks sp", "lower names t2m", "upper names u10m")
    )
    assert "time step of 3 h" in check(lam_config(config, study.view, time={"step": "6h"}), status=1)
    assert "no time step in a val split" in check(
        lam_config(config, study.view, time={"end": "2021-06-02"}), status=1
    )

    report = check(lam_config(config, study.view, x={"end": 122500}), "--graph", "g", status=1)
    assert all(part in report for part in ("no interior point", "other grid points", "no graph"))
    assert "nothing was started" in train(config, "none", status=1)
    assert not (tmp_path / "runs").exists()


def test_check_finds_gaps_and_bad_statistics(tmp_path):
    base = mdp_like(pd.date_range("2020-01-01", periods=40, freq="3h").delete(range(10, 18)))
    base["state__train__std"][1:3] = [0, np.nan]
    config = lam_config(
        tmp_path / "config.yaml",
        view(tmp_path / "view.yaml", save(base, tmp_path / "base.zarr"), n_boundary_points=1),
    )
    report = check(config, status=1)
    assert all(
        part in report
        for part in (
            "2020-01-02T03:00 to 2020-01-03T06:00",
            "train: 26 samples",
            "std is zero or NaN for the state features b, c",
        )
    )
    assert "would step across gaps" in check(config, "--stock_sampler", status=1)
    with unwarned():
        module = WeatherDataModule(VirtualMDPDatastore(tmp_path / "view.yaml"), 1, 1, num_workers=0)
    module.setup("fit")
    with pytest.raises(VirtualMDPError, match="would step across gaps in time in the train split"):
        module.train_dataloader()


@pytest.mark.slow
def test_graphs_of_other_grids_stay_apart(study, graph, tmp_path):
    before = {path: path.read_bytes() for path in graph.iterdir()}

    def crop(start):
        subsetting = {"x": {"start": start, "end": start + 50000}, "y": {"end": 50000}}
        return lam_config(
            tmp_path / "config.yaml",
            view(tmp_path / "crop.yaml", study.view, subsetting=subsetting, n_boundary_points=2),
        )

    def graph_of(output):
        return re.search(r"(\S+/graph/g)\b", output)[1]

    west = graph_of(vmdp("lam", "create_graph_with_wmg", "--config_path", crop(0), "--name", "g"))
    train(crop(0), "crop")
    assert "leads out" in vmdp("lam", "create_graph", "--config_path", crop(0), "--name", graph, status=2)
    east = graph_of(check(crop(5000), "--graph", "g", status=1))
    shutil.copytree(west, east)
    assert "another grid of the same size" in check(crop(5000), "--graph", "g", status=1)
    shutil.copytree(graph, east, dirs_exist_ok=True)
    assert "is for 4,224 grid points" in check(crop(5000), "--graph", "g", status=1)
    assert "another --name" in vmdp(
        "lam", "create_graph", "--config_path", crop(5000), "--name", "g", status=2
    )
    assert {path: path.read_bytes() for path in graph.iterdir()} == before


@pytest.mark.slow
def test_a_masked_grid_trains_on_a_graph_of_its_points(study, tmp_path):
    subsetting = {
        "mask": {"feature": "static.lsm", "min": 0.5},
        "x": {"end": 75000},
        "static_feature": "orography",
    }
    config = lam_config(
        tmp_path / "config.yaml",
        view(tmp_path / "land.yaml", study.view, subsetting=subsetting, n_boundary_points=2),
    )
    assert "create_graph_with_wmg" in vmdp("lam", "create_graph", "--config_path", config, status=2)
    vmdp("lam", "create_graph_with_wmg", "--config_path", config, "--name", "g")
    assert "not a full rectangle" in train(config, "land")
    assert np.isfinite(loss(checkpoint(tmp_path, "land")))


@pytest.mark.slow
def test_a_crash_of_ours_below_neural_lam_is_exit_3(study, graph, tmp_path, monkeypatch):
    monkeypatch.setattr(Reader, "read_into", None)
    config = lam_config(tmp_path / "config.yaml", study.view)
    assert "TypeError" in train(config, "crash", status=3, crashes=True)
