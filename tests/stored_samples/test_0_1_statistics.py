"""Builds, exports and a checkpoint of virtual-mdp 0.1, which passed on statistics that do not fit."""

import json

import numpy as np
import pytest
import xarray as xr
import yaml

from tests.support.data import statistics_of, view
from tests.support.lam import lam_config, train
from tests.support.samples import ROOT, unpack
from tests.support.tools import unwarned, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset


@pytest.fixture
def sample(tmp_path):
    return unpack("0.1-statistics", tmp_path)


def assert_true_diff_std(dataset):
    values = dataset.state.sel(time=slice(*dataset.splits.sel(split_name="train").values)).values
    expected = np.diff(values.astype("f8"), 2, axis=0).std((0, 1))
    np.testing.assert_allclose(dataset.state__train__diff_std, expected, rtol=1e-6)


def test_only_a_build_with_statistics_that_do_not_fit_is_stale(sample):
    with pytest.raises(VirtualMDPError, match=r"stale: virtual-mdp 0\.1 kept .* time step of 3 h"):
        open_dataset(sample / "slow.yaml")
    build(sample / "slow.yaml")
    assert_true_diff_std(open_dataset(sample / "slow.yaml"))
    for name in ("kept", "area"):
        with unwarned():
            assert len(statistics_of(open_dataset(sample / f"{name}.yaml"))) == 4
        assert "up to date" in vmdp("build", sample / f"{name}.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fitting"), [("slow", 2), ("leaky", 0)])
def test_an_export_serves_only_the_statistics_that_fit(sample, name, fitting):
    export = sample / f"{name}-export.zarr"
    config = view(sample / "of_export.yaml", export)
    for each in (export, config):
        assert len(statistics_of(open_dataset(each))) == fitting
    assert "Write a view of it" in vmdp("info", export)
    build(config)
    assert_true_diff_std(open_dataset(config))
    with unwarned():
        kept = open_dataset(view(config, export, statistics="inherit"))
    np.testing.assert_array_equal(kept.state__train__diff_std, xr.open_zarr(export).state__train__diff_std)


@pytest.mark.slow
def test_a_checkpoint_with_only_a_hash_loads_where_that_is_the_same(sample):
    pytest.importorskip("neural_lam")
    assert json.loads(vmdp("info", sample / "last.ckpt", "--json"))["features"]["state"] == ["a", "b"]
    load = ["--load", sample / "last.ckpt", "--epochs", "2"]
    train(sample / "config.yaml", "same", *load)
    forecast = [
        "lam",
        "forecast",
        *load[:2],
        "--start",
        "2020-01-01T06",
        "--steps",
        1,
        "-o",
        sample / "out.zarr",
    ]
    assert "does not record its grid" in vmdp(*forecast, "--config_path", sample / "config.yaml")
    build(view(sample / "own.yaml", "view.yaml", statistics="recompute_like_mdp"))
    config = lam_config(sample / "config.yaml", "own.yaml")
    message = train(config, "refused", *load, status=2)
    assert "holds only a hash" in message
    assert "holds only a hash" in vmdp(*forecast, "--config_path", config, "--overwrite", status=2)
    # What it was trained on is no longer where it records.
    assert "from:" not in message
    train(config, "new", *load, "--new_statistics")


@pytest.mark.slow
def test_the_lender_that_a_refusal_offers_has_the_checkpoints_statistics(sample):
    torch = pytest.importorskip("torch")
    from virtual_mdp.neural_lam import VirtualMDPDatastore, for_checkpoint

    checkpoint = torch.load(path := sample / "last.ckpt", weights_only=False)
    checkpoint["virtual_mdp"] = json.loads(
        json.dumps(checkpoint["virtual_mdp"]).replace(str(ROOT), str(sample))
    )
    torch.save(checkpoint, path)
    build(config := view(sample / "view.yaml", "base.zarr", statistics="recompute_like_mdp"))
    with pytest.raises(VirtualMDPError, match=r"new view .*from: \S+base\.zarr") as caught:
        for_checkpoint(VirtualMDPDatastore(config), path)
    offered = yaml.safe_load(caught.value.remedy.split("`")[1])
    for_checkpoint(VirtualMDPDatastore(view(sample / "new.yaml", config, **offered)), path)
