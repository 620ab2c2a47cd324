"""Which statistics a view inherits, and what a build gives in place of the others. numpy is the oracle."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import OPS, mdp_like, save, statistics_of, view, zarr_of
from tests.support.statistics import splitting
from tests.support.tools import unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, load_virtual_dataset_subset, open_dataset

SIX_HOURLY = {"subsetting": {"time": {"step": "PT6H"}}}
DIFFERENCES = {"state__train__diff_mean", "state__train__diff_std"}
ALL = {f"state__train__{op}" for op in OPS}
HALVES = {"train": {"start": "2020-01-01", "end": "2020-01-01"}, "val": {"start": "2020-01-02", "end": 2020}}
SPEED = {
    "category": "state",
    "function": "virtual_mdp.functions.wind_speed",
    "inputs": {"u": "state.a", "v": "state.b"},
}


def random_walk(path, features="ab", times=16, step="3h"):
    """Its statistics are in mdp's convention by their names, and all its splits cover all its times."""
    values = np.random.default_rng(times).normal(1, 3, (times, 12, len(features))).cumsum(0).astype("f4")
    return save(mdp_like(times, features=features, step=step, values=values), path)


@pytest.fixture
def base(tmp_path):
    return random_walk(tmp_path / "base.zarr")


def assert_true(dataset, ops, split="train", category="state", **features):
    dataset = dataset.sel(features)
    values = dataset[category].sel(time=slice(*dataset.splits.sel(split_name=split).values)).values
    for op in ops:
        differenced = np.diff(values.astype("f8"), {"diff_mean": 1, "diff_std": 2}.get(op, 0), axis=0)
        expected = getattr(np, op.removeprefix("diff_"))(differenced, axis=(0, 1))
        np.testing.assert_allclose(dataset[f"{category}__{split}__{op}"], expected, 1e-5, 1e-7, err_msg=op)


def assert_inherited(dataset, base, names):
    for name in names:
        np.testing.assert_array_equal(dataset[name], xr.open_zarr(base)[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        SIX_HOURLY,
        {"subsetting": {"time": {"hours": [0, 12]}}},
        {"subsetting": {"time": ["2020-01-01T00:00", "2020-01-01T09:00", "2020-01-01T18:00"]}},
        {"interpolate": {"step": "PT90M"}},
    ],
)
def test_differences_of_another_time_step_are_absent_until_built(base, tmp_path, keys):
    config = view(tmp_path / "view.yaml", base, **keys)
    assert set(statistics_of(open_dataset(config).load())) == ALL - DIFFERENCES
    build(config)
    found = open_dataset(config)
    assert_true(found, ["diff_mean", "diff_std"])
    assert_inherited(found, base, ALL - DIFFERENCES)


def test_a_step_in_plain_numbers_counts_too(tmp_path):
    dataset = xr.open_zarr(random_walk(tmp_path / "dates.zarr")).load().drop_encoding()
    dataset = dataset.assign_coords(time=3 * np.arange(16))
    dataset["splits"] = dataset.splits.copy(data=[["0", "45"]] * 3)
    base = save(dataset, tmp_path / "base.zarr")
    assert set(statistics_of(load_virtual_dataset_subset(base, time={"start": 9}))) == ALL
    config = view(tmp_path / "view.yaml", base, subsetting={"time": {"stride": 2}})
    assert set(statistics_of(open_dataset(config))) == ALL - DIFFERENCES
    build(config)
    expected = dataset.state[::2].astype("f8").diff("time", 2).std(["time", "grid_index"])
    np.testing.assert_allclose(
        open_dataset(view(tmp_path / "child.yaml", config)).state__train__diff_std, expected, 1e-6
    )


@pytest.mark.slow
def test_on_a_base_that_mdp_wrote(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, **SIX_HOURLY)
    inherited = {name for name in statistics_of(zarr_of(weather)) if "diff_" not in name}
    assert set(statistics_of(load_virtual_dataset_subset(weather, time={"step": "PT6H"}))) == inherited
    before = json.loads(vmdp("info", config, "--json"))["fingerprint"]
    assert f"Run `vmdp build {config}`" in vmdp("info", config)
    assert "warning" not in vmdp("build", config)
    assert "up to date" in vmdp("build", config)
    assert json.loads(vmdp("info", config, "--json"))["fingerprint"] == before
    found = open_dataset(config)
    assert set(statistics_of(found)) == set(statistics_of(zarr_of(weather)))
    for category in ("state", "forcing"):
        assert_true(found, ["diff_mean", "diff_std"], category=category)


def test_after_a_join_only_the_features_of_another_time_step_are_computed(base, tmp_path):
    coarse = random_walk(tmp_path / "coarse.zarr", "c", 8, "6h")
    config = view(tmp_path / "view.yaml", coarse, join=[str(base)], align="intersect")
    assert set(statistics_of(open_dataset(config))) == ALL - DIFFERENCES
    build(config)
    found = open_dataset(config)
    assert_true(found, ["diff_mean", "diff_std"], state_feature=["a", "b"])
    assert_inherited(found.sel(state_feature=["c"]), coarse, ALL)


@pytest.mark.parametrize(
    ("keys", "is_inherited"),
    [
        ({"splitting": {"splits": HALVES}}, False),
        ({"splitting": {"splits": {"train": HALVES["train"]}}}, True),
        ({"subsetting": {"time": {"start": "2020-01-02"}, "x": {"end": 1000}}}, True),
    ],
)
def test_statistics_do_not_leak_from_a_redefined_split(base, tmp_path, keys, is_inherited):
    config = view(tmp_path / "view.yaml", base, **keys)
    assert set(statistics_of(open_dataset(config))) == (ALL if is_inherited else set())
    build(config)
    if is_inherited:
        assert_inherited(open_dataset(config), base, ALL)
    else:
        assert_true(open_dataset(config), OPS)
        assert_true(open_dataset(view(tmp_path / "child.yaml", config)), OPS)


def test_a_view_of_such_a_view_waits_for_the_same_build(base, tmp_path):
    parent = view(tmp_path / "parent.yaml", base, **SIX_HOURLY)
    child = view(tmp_path / "child.yaml", parent, subsetting={"x": {"end": 1000}})
    assert set(statistics_of(open_dataset(child))) == ALL - DIFFERENCES
    build(child)
    assert_true(open_dataset(parent), ["diff_std"])
    for name in ALL:
        xr.testing.assert_equal(open_dataset(child)[name], open_dataset(parent)[name])


def test_a_base_is_built_only_once_its_statistics_are_used(base, tmp_path):
    parent = view(tmp_path / "parent.yaml", base, **SIX_HOURLY)
    derived = view(tmp_path / "derived.yaml", parent, derived_features={"speed": SPEED})
    top = view(tmp_path / "top.yaml", derived, statistics="recompute_like_mdp")
    build(top)
    assert not (tmp_path / "parent.vmdp").exists()
    assert set(statistics_of(open_dataset(derived))) == ALL - DIFFERENCES
    build(parent)
    assert_true(open_dataset(derived), ["diff_mean", "diff_std"])
    assert_true(open_dataset(top), OPS)


def test_inherit_spelled_out_keeps_all_and_shares_no_build(base, tmp_path):
    keys = {"derived_features": {"speed": SPEED}, **SIX_HOURLY}
    build(config := view(tmp_path / "view.yaml", base, **keys))
    assert_true(open_dataset(config), ["diff_std"])
    view(config, base, statistics="inherit", **keys)
    with pytest.raises(VirtualMDPError, match="stale"):
        open_dataset(config)
    with unwarned():
        build(config)
    for each in (config, view(tmp_path / "child.yaml", config)):
        assert "time step of 3 h" in vmdp("info", each)
        assert_inherited(open_dataset(each).sel(state_feature=["a", "b"]), base, ALL)
    with pytest.raises(VirtualMDPError, match="stale"):
        open_dataset(view(config, base, **keys))


def test_a_stale_build_serves_nothing_and_leaves_the_data_readable(base, tmp_path):
    build(config := view(tmp_path / "view.yaml", base, **SIX_HOURLY))
    view(config, base, subsetting={"time": {"step": "PT12H"}})
    assert set(statistics_of(open_dataset(config).load())) == ALL - DIFFERENCES
    assert "subsetting.time.step changed" in vmdp("verify", config, status=1)
    build(config)
    zarr.open_array(base / "state")[4] = 100
    with pytest.raises(VirtualMDPError, match="vmdp build"):
        open_dataset(config).load()
    build(config)
    assert_true(open_dataset(config), ["diff_mean", "diff_std"])


def test_compute_statistics_is_computed_or_refused(base, tmp_path):
    asked = splitting("2020-01-01", "2020-01-01", OPS)
    asked["splits"] |= splitting("2020-01-01", 2020, ["max"], name="val")["splits"]
    config = view(tmp_path / "view.yaml", base, splitting=asked, subsetting={"x": {"end": 1000}})
    assert not statistics_of(open_dataset(config))
    build(config)
    assert_true(open_dataset(config), OPS)
    assert_true(open_dataset(config), ["max"], "val")
    build(view(config, base, splitting=asked, derived_features={"speed": SPEED}))
    assert_true(open_dataset(config), OPS)
    assert_true(open_dataset(config), ["max"], "val")
    for statistics in ("inherit", {"from": str(base)}):
        with pytest.raises(VirtualMDPError, match=r"train\.compute_statistics asks for"):
            open_dataset(view(config, base, splitting=asked, statistics=statistics))


def test_a_lender_has_to_be_built_and_then_lends_all(base, tmp_path):
    lender = view(tmp_path / "lender.yaml", base, **SIX_HOURLY)
    config = view(tmp_path / "view.yaml", base, statistics={"from": "lender.yaml"})
    with pytest.raises(VirtualMDPError, match=r"Run `vmdp build \S+lender.yaml`"):
        open_dataset(config)
    build(config)
    assert "time step of 6 h" in vmdp("info", config)
    found = open_dataset(config)
    xr.testing.assert_equal(found.state__train__diff_std, open_dataset(lender).state__train__diff_std)


def test_a_lenders_units_are_compared_by_their_meaning(base, tmp_path):
    def borrowed(units):
        lender = mdp_like(features="ab").assign_coords(state_feature_units=("state_feature", [units] * 2))
        statistics = {"from": str(save(lender, tmp_path / f"{units}.zarr"))}
        with unwarned():
            return open_dataset(view(tmp_path / "view.yaml", base, statistics=statistics))

    assert_inherited(borrowed("kelvin"), tmp_path / "kelvin.zarr", ALL)
    with pytest.raises(VirtualMDPError, match="is in 'degC' there"):
        borrowed("degC")


def test_without_a_train_split_they_stay_absent_until_a_view_has_one(base, tmp_path):
    config = view(tmp_path / "view.yaml", base, splitting={"splits": {"test": HALVES["val"]}})
    with watch_reads() as reads:
        assert "no time step in a train split" in vmdp("build", config)
    assert not reads.data_chunks
    assert not statistics_of(open_dataset(config))
    build(child := view(tmp_path / "child.yaml", config, splitting={"splits": HALVES}))
    assert_true(open_dataset(child), OPS)


@pytest.mark.slow
@pytest.mark.parametrize("is_borrowed", [True, False])
def test_verify_looks_behind_the_build_that_the_statistics_come_from(base, tmp_path, is_borrowed):
    source = view(tmp_path / "source.yaml", base, statistics="recompute")
    keys = {"statistics": {"from": "source.yaml"}} if is_borrowed else {}
    early = {"time": {"end": "2020-01-01"}}
    build(config := view(tmp_path / "view.yaml", base if is_borrowed else source, subsetting=early, **keys))
    child = view(tmp_path / "child.yaml", config)
    vmdp("verify", child)
    zarr.open_array(base / "state")[-1] = 100
    assert f"has the statistics of {source}, whose data changed" in vmdp("verify", child, status=1)
    build(child)
    vmdp("verify", child)
