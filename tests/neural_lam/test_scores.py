"""An evaluation's errors in physical units, against numpy on the real neural-lam's predictions."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from neural_lam.models import ARForecaster
from neural_lam.weather_dataset import WeatherDataset

from tests.support.data import mdp_like, save, view
from tests.support.grids import on_lat_lon
from tests.support.lam import SMALL, lam_config, train, two_ranks
from tests.support.tools import run, unwarned, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp.neural_lam import VirtualMDPDatastore
from virtual_mdp.neural_lam._training.evaluations import _describe
from virtual_mdp.neural_lam._training.true_values import TrueValues

pytestmark = pytest.mark.slow
TRANSFORM = {
    "rain": [{"units": "mm"}, {"clip": {"min": 0}}, {"log": {"offset": 0.1}}],
    "ice": [{"fill": 0}, {"scale": {"by": 3}}],
    "q": ["sqrt"],
}
UNDO = [
    lambda x: np.maximum(np.exp(x) - 0.1, 0) / 1000,
    lambda x: x / 3,
    lambda x: x,
    lambda x: np.maximum(x, 0) ** 2,
]
# An untrained model will do, and is the same for the same seed.
EVALUATE = ["--eval", "test", "--n_example_pred", "0", "--num_future_forcing_steps", "0"]
# vmdp evaluates on one rank. A user's script may not.
_ON_ALL_RANKS = """
import virtual_mdp.neural_lam, neural_lam.train_model, pytorch_lightning

stock = pytorch_lightning.Trainer
pytorch_lightning.Trainer = lambda **asked: stock(**asked | {"devices": 2})
neural_lam.train_model.main.__wrapped__()
"""


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """Five dates of two members, in batches of 4, 4 and 2. The NaN of `ice` move about."""
    directory, random = tmp_path_factory.mktemp("scores"), np.random.default_rng(0)
    raw = random.normal([5e-4, 1, 280, 9], [1e-3, 1, 5, 1], (8, 2, 100, 4)).astype("f4")
    raw[..., 1][random.random(raw.shape[:-1]) < 0.3] = np.nan
    dataset = mdp_like(8, 10, 10, ["rain", "ice", "t", "q"], members=2, values=raw)
    dataset["state_feature_units"] = dataset.state_feature_units.copy(data=["m", "1", "K", "1"])
    # Without its first point it is no rectangle, which spares the maps.
    keys = {"n_boundary_points": 1, "subsetting": {"grid_index": {"drop": 0}}, "transform": TRANSFORM}
    keys["extra"] = {"projection": {"class_name": "LambertConformal", "kwargs": {}}}
    with unwarned():
        build(path := view(directory / "view.yaml", save(dataset, directory / "base.zarr"), **keys))
    config, predictions = lam_config(directory / "config.yaml", path), []
    vmdp("lam", "create_graph_with_wmg", "--config_path", config, "--name", "g")

    def watch(module, inputs, result):
        if isinstance(module, ARForecaster):
            predictions.append(result[0].numpy().copy())

    with torch.nn.modules.module.register_module_forward_hook(watch):
        train(config, "one", *EVALUATE)
    opened = open_dataset(path)
    scaled = np.concatenate(predictions) * opened.state__train__std.values + opened.state__train__mean.values
    is_interior = np.pad(np.ones((8, 8), bool), 1).ravel()
    return directory, raw[:, :, is_interior].astype("f8"), scaled[:, :, is_interior[1:]].astype("f8")


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_the_table_has_the_errors_against_the_raw_values(evaluated, metric, tmp_path):
    def score(errors):
        power = 2 if metric == "rmse" else 1
        return (np.nanmean(abs(errors) ** power, (0, 2)) ** (1 / power)).T.ravel()

    directory, raw, scaled = evaluated
    states = np.array([raw[start : start + 3, member] for start in range(1, 6) for member in (0, 1)])
    predicted = np.stack([undo(scaled[..., column]) for column, undo in enumerate(UNDO)], -1)
    vmdp("lam", "results", directory / "runs/one", "--metric", metric, "-o", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv", dtype={"units": str})
    assert table.units[::2].tolist() == ["m", "'1", "K", "'1"]
    np.testing.assert_allclose(table.one, score(predicted - states[:, 1:]), rtol=1e-5)
    np.testing.assert_allclose(table.persistence, score(states[:, :1] - states[:, 1:]), rtol=1e-5)
    own = np.loadtxt(directory / f"runs/one/test_{metric}.csv", delimiter=",")
    np.testing.assert_allclose(table.one[table.feature == "t"], own[:, 2], rtol=1e-7)


def test_a_view_has_the_truth_of_its_base_and_a_copy_only_what_can_be_undone(evaluated, tmp_path):
    directory, raw, _ = evaluated
    finer = view(
        tmp_path / "finer.yaml",
        directory / "view.yaml",
        interpolate={"step": "90min"},
        statistics="inherit",
        kinds={"plain": ["*"]},
    )
    vmdp("export", directory / "view.yaml", tmp_path / "copy.zarr", "--format", "copy")
    copy = view(tmp_path / "copy.yaml", tmp_path / "copy.zarr", n_boundary_points=1)
    with unwarned():
        truths = []
        for datastore in map(VirtualMDPDatastore, (finer, copy)):
            loader = torch.utils.data.DataLoader(WeatherDataset(datastore, "test", ar_steps=1))
            initial, targets, _, times = next(iter(loader))
            states = np.concatenate([initial[:, 1:], targets], 1)[:, :, datastore.boundary_mask == 0]
            truths.append(TrueValues(datastore, loader, "test").next_batch(states[..., [0, 1, 3]], times)[0])
    np.testing.assert_allclose(truths[0][..., 0], [raw[:2, 0, :, 0].mean(0), raw[1, 0, :, 0]], atol=1e-9)
    np.testing.assert_allclose(truths[1][..., 0], raw[1:3, 0, :, 0].clip(0), atol=1e-8)
    assert np.isnan(truths[1][..., 1]).all()

    backwards = torch.utils.data.DataLoader(
        WeatherDataset(VirtualMDPDatastore(directory / "view.yaml"), "test", ar_steps=1), sampler=[7]
    )
    with pytest.raises(VirtualMDPError, match="does not shuffle"):
        TrueValues(backwards.dataset.datastore, backwards, "test").next_batch(states[..., [0, 1, 3]], times)


def test_two_ranks_give_the_scores_of_one(evaluated, lam_programs):
    directory = evaluated[0]
    (directory / "own.py").write_text(_ON_ALL_RANKS)
    own = [lam_programs.python, directory / "own.py", "--config_path", directory / "config.yaml", *SMALL]
    own += [*EVALUATE, "--num_workers", "0", "--logger_run_name", "two"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: run(*own, env=rank, cwd=directory), two_ranks()))
    one, two = (
        json.loads((directory / f"runs/{name}/vmdp-evaluation.json").read_text()) for name in ("one", "two")
    )
    assert (two["samples"], two["sample_count"]) == (one["samples"], 10)
    for key in ("physical", "persistence"):
        np.testing.assert_allclose(*(list(each[key]["rmse"].values()) for each in (one, two)), rtol=1e-5)


def test_the_interior_of_a_cutout_is_the_same_with_any_margin(tmp_path):
    inner = save(on_lat_lon(np.arange(5.1, 9, 0.5), np.arange(52.1, 56, 0.5)), tmp_path / "inner.zarr")
    outer = save(on_lat_lon(range(3, 20), range(45, 65)), tmp_path / "outer.zarr")
    records = []
    for margin in (2, 5):
        cropping = {"interior_dataset_config_path": str(inner), "margin_width_degrees": margin}
        ring = view(tmp_path / f"ring{margin}.yaml", outer, domain_cropping=cropping)
        config = view(tmp_path / f"{margin}.yaml", inner, cutout=str(ring))
        records.append(_describe(VirtualMDPDatastore(config), "test", 1))
    # The default projection follows the middle of all points.
    assert records[0]["points"] != records[1]["points"]
    assert records[0]["places"] == records[1]["places"]
