"""The real neural-lam on a view of an anemoi dataset."""

import numpy as np
import pytest
import torch
from neural_lam.weather_dataset import WeatherDataset
from numpy.testing import assert_array_equal

from tests.support.anemoi import random_values, stored, write_anemoi
from tests.support.data import view
from tests.support.lam import lam_config
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError
from virtual_mdp.neural_lam import VirtualMDPDatastore

SPLITS = {
    "train": {"start": "2020-01-01", "end": "2020-01-02"},
    "val": {"start": "2020-01-03", "end": "2020-01-04"},
    "test": {"start": "2020-01-03", "end": "2020-01-04"},
}


@pytest.mark.slow
def test_it_trains(tmp_path):
    base = write_anemoi(tmp_path / "base.zarr", shape=(18, 20), missing=[6])
    datastore = view(
        tmp_path / "view.yaml",
        base,
        categories={"forcing": "v10"},
        splitting={"splits": SPLITS},
        n_boundary_points=2,
    )
    config = ["--config_path", lam_config(tmp_path / "lam.yaml", datastore)]
    vmdp("lam", "create_graph", *config, "--name", "g", "--levels", "1")
    small = "--graph g --hidden_dim 4 --processor_layers 1 --epochs 1 --ar_steps_eval 1 --val_steps_to_log 1"
    runs = ["--runs_root", tmp_path / "runs", "--logger_run_name", "run", "--num_workers", 0]
    vmdp("lam", "train_model", *config, *small.split(), *runs)

    saved = torch.load(tmp_path / "runs/run/checkpoints/min_val_loss.ckpt", weights_only=False)
    losses = [state["best_model_score"] for state in saved["callbacks"].values()]
    assert saved["global_step"] and any(loss is not None and 0 < loss < np.inf for loss in losses)
    vmdp("ablate", config[1], "-o", tmp_path / "ablations", "--feature", "v10")


@pytest.mark.parametrize("members", [1, 2])
def test_a_sample_holds_the_stored_values(members, tmp_path):
    base = write_anemoi(tmp_path / "base.zarr", random_values(members=members), skew=0.01)
    samples = WeatherDataset(VirtualMDPDatastore(base), "train", ar_steps=1)
    initial, target, forcing, _ = samples[len(samples) - 1]

    assert_array_equal(torch.cat([initial, target]), stored(base, ["t2m", "u10", "v10"])[4:7, -1])
    assert_array_equal(forcing[0], stored(base, ["insolation"])[5:8, -1, :, 0].T)


def test_without_tendencies_it_says_what_to_do(tmp_path):
    datastore = VirtualMDPDatastore(write_anemoi(tmp_path / "base.zarr", tendencies=False))
    with pytest.raises(
        VirtualMDPError, match=r"no diff_mean, diff_std of state.*\n.*`statistics: recompute`"
    ):
        datastore.get_standardization_dataarray("state")
