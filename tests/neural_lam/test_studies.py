"""From bad data to the table of results, with the real neural-lam."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.support.data import mdp_like, save, view
from tests.support.lam import FEATURES, WEIGHTED, check, lam_config, train
from tests.support.tools import unwarned, vmdp, watch_reads
from virtual_mdp import build, open_dataset


@pytest.mark.slow
def test_ablate_writes_configs_that_pass_the_checks(study, graph, tmp_path):
    config = lam_config(tmp_path / "config.yaml", study.base, training=WEIGHTED, state_feature=FEATURES)
    table = vmdp("ablate", config, "-o", tmp_path / "each")
    assert len(list((tmp_path / "each").glob("*.yaml"))) == 1 + 3 + 4 + 2
    assert "as a copy" in table
    for name in ("baseline", "without_t2m", "without_swrad", "without_lsm"):
        check(tmp_path / f"each/{name}.yaml", "--graph", "g", status=0)
    assert "--overwrite" in vmdp("ablate", config, "-o", tmp_path / "each", status=2)

    vmdp("ablate", config, "-o", tmp_path / "groups", "--group", "../wind & sun=?10m,forcing.*rad*")
    (made,) = (tmp_path / "groups").glob("without*.yaml")
    training, dataset = yaml.safe_load(made.read_text())["training"], open_dataset(made)
    assert made.name == "without_.._wind___sun.yaml"
    assert (training["state_feature_weighting"]["weights"], training["output_clamping"]) == (
        {"t2m": 2.0},
        {"lower": {"t2m": 0.0}, "upper": {}},
    )
    assert [dataset[dim].values.tolist() for dim in ("state_feature", "forcing_feature")] == [
        ["t2m"],
        ["hour_sin", "hour_cos"],
    ]
    assert "no state feature" in vmdp("ablate", config, "-o", tmp_path / "none", "--group", "all=*", status=2)


def spoilt(directory, value, category="state", step=9, **keys):
    """The statistics are those of the sound data, as when a dataset is damaged later."""
    dataset = mdp_like(16, 12, 12, values=np.random.default_rng(0).normal(size=(16, 144, 5)).astype("f4"))
    for name in [name for name in dataset.variables if name.startswith("state")]:
        variable = dataset[name].variable
        dims = [dim.replace("state", "forcing") for dim in variable.dims]
        dataset[name.replace("state", "forcing")] = (dims, variable.values.copy())
    dataset = dataset.set_coords(["forcing_feature_units", "forcing_feature_long_name"])
    dataset["splits"] = dataset.splits.copy(
        data=[["2020-01-01T00:00", "2020-01-02T09:00"]] * 2 + [["2020-01-02T09:00", "2020-01-02T21:00"]]
    )
    dataset[category].values[step, 70, 2] = value
    base = save(dataset, directory / "base.zarr")
    config = view(directory / "view.yaml", base, n_boundary_points=1, **keys)
    return lam_config(directory / "config.yaml", config)


@pytest.mark.slow
@pytest.mark.parametrize("value", [np.inf, 9.96921e36])
def test_check_refuses_statistics_that_were_taken_over_fill_values(value, tmp_path):
    config = spoilt(tmp_path, value, statistics="recompute_like_mdp")
    with unwarned():
        build(config)
    assert re.search(r"error +the mean of state is \S+ for c.*vmdp audit", check(config, status=1))


def test_check_refuses_fields_that_are_known_not_to_be_finite(tmp_path):
    config = spoilt(tmp_path, np.nan, extra={"projection": {"class_name": "PlateCarree", "kwargs": {}}})
    assert "were never measured" in check(config, status=0)
    vmdp("audit", config, status=1)
    with watch_reads() as reads:
        assert re.search("error +state c at 2020-01-02T03:00: nan", check(config, status=1))
    assert not reads.data_chunks
    # The test split does not hold that field.
    assert re.search("warning +state c at", check(config, "--eval", "test", "--load", "any", status=0))


def test_check_refuses_a_known_fill_value_that_would_overflow(tmp_path):
    config = spoilt(tmp_path, 9.96921e36)
    vmdp("audit", config, status=1)
    assert re.search("error +state c at 2020-01-02T03:00: sentinel", check(config, status=1))


@pytest.mark.slow
def test_check_proposes_a_fill_that_mends_a_mask(tmp_path):
    config, own = spoilt(tmp_path, np.nan, step=slice(None)), tmp_path / "view.yaml"
    # A build measures only transformed values, and those must do.
    view(own, tmp_path / "base.zarr", n_boundary_points=1, transform={"state.c": {"scale": {"by": 2}}})
    build(config)
    lam_config(config, own, state_feature=["c"])
    finding, lines, _ = check(config, status=1).split("\n\n")
    assert re.search(rf"error +state c is NaN over the same 1 of 144 .*\nnote +Put this in {own},", finding)
    assert yaml.safe_load(lines) == {"transform": {"state.c": [{"scale": {"by": 2}}, {"fill": "mean"}]}}
    view(own, tmp_path / "base.zarr", n_boundary_points=1, **yaml.safe_load(lines))
    build(config)
    assert "fill" not in check(config, status=0).replace(str(tmp_path), "")


def test_check_proposes_no_fill_that_would_hide_a_field(tmp_path):
    dataset = mdp_like(16, 12, 12, values=np.random.default_rng(0).normal(size=(16, 144, 5)).astype("f4"))
    dataset.state.values[:, :9, 2] = dataset.state.values[5, :, 2] = np.nan
    config = view(tmp_path / "view.yaml", save(dataset, tmp_path / "base.zarr"), n_boundary_points=1)
    vmdp("audit", config, status=1)
    report = check(lam_config(tmp_path / "config.yaml", config), status=1)
    assert "First drop its bad fields" in report
    assert "transform:" not in report


@pytest.mark.slow
def test_check_says_that_a_build_has_measured_only_transformed_values(tmp_path):
    config = spoilt(tmp_path, 1e20, transform={"state.c": {"clip": {"max": 9}}}, statistics="recompute")
    build(config)
    assert "To judge c in full" in check(config, status=0)
    vmdp("audit", config, status=1)
    assert re.search("warning +state c at 2020-01-02T03:00: sentinel", check(config, status=0))


def test_check_takes_numbers_of_molecules_for_true(tmp_path):
    values = np.random.default_rng(0).normal(3e15, 1e15, (16, 144, 5)).astype("f4")
    base = save(mdp_like(16, 12, 12, values=values), tmp_path / "base.zarr")
    config = lam_config(tmp_path / "config.yaml", view(tmp_path / "view.yaml", base, n_boundary_points=1))
    assert "fill values" not in check(config, status=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "category", "step", "more"),
    [(np.nan, "state", 0, []), (9.96921e36, "state", 11, ["--stock_sampler"]), (np.inf, "forcing", 6, [])],
)
def test_a_batch_that_is_not_finite_stops_training(value, category, step, more, tmp_path):
    config = spoilt(tmp_path, value, category, step)
    vmdp("lam", "create_graph", "--config_path", config, "--name", "g", "--levels", "1")
    moment = (pd.Timestamp("2020-01-01") + step * pd.Timedelta("3h")).strftime("%Y-%m-%dT%H:%M")
    printed = train(config, "bad", "--num_future_forcing_steps", "0", *more, status=1)
    assert f"{category} c has the value {value:.6g} at {moment}" in printed
    assert not list(tmp_path.glob("runs/bad/checkpoints/*"))


def test_check_reports_the_speed_of_a_whole_short_epoch(study, tmp_path):
    report = check(lam_config(tmp_path / "config.yaml", study.view), "--speed", status=0)
    assert re.search(r"speed: [\d,.]+ samples per second, over 15 of the train split", report)
    assert "worker processes" not in report


def test_statistics_of_another_area_get_no_warning(study, tmp_path):
    area = {"x": {"end": 155000}}
    config = view(tmp_path / "area.yaml", study.view, subsetting=area)
    assert "\nIts statistics are inherited: they cover other grid points." in vmdp("info", config)
    view(config, study.view, subsetting=area, statistics={"from": str(study.view)})
    report = check(lam_config(tmp_path / "config.yaml", config), status=0)
    assert re.findall(r"(?m)^warning (.{17})", report) == ["there is no graph"]
    assert f"they are those of {study.view}" in report


def test_info_refuses_what_is_no_checkpoint_of_ours(tmp_path):
    import torch

    torch.save({"epoch": 0}, tmp_path / "stock.ckpt")
    (tmp_path / "text.ckpt").write_text("text")
    for name, cause in (("stock", "does not record"), ("text", "cannot be read"), ("none", "no such file")):
        assert cause in vmdp("info", tmp_path / f"{name}.ckpt", status=2)
