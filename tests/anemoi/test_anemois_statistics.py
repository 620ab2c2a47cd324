"""The statistics behind `vmdp://`, against numpy, and when a build computes them."""

import shutil

import numpy as np
import pandas as pd
import pytest
import zarr

from tests.support.anemoi import STATISTICS, as_anemoi, in_anemois_order, write_anemoi
from tests.support.data import edit_yaml, mdp_like, save, view, zarr_of
from tests.support.tools import snapshot, unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPWarning, build, open_dataset
from virtual_mdp._anemoi import anemoi_statistics
from virtual_mdp._core.errors import BuildNeededError, ChangedError, ConfigError

TENDENCIES = "statistics_tendencies_3h_"


def assert_statistics(group, values, tendencies, prefix=TENDENCIES):
    for name, reduce in STATISTICS.items():
        for key, sample in ((name, values), (prefix + name, tendencies)):
            expected = reduce(sample, axis=(0, 2, 3))
            np.testing.assert_allclose(group[key][:], expected, rtol=1e-5, atol=1e-4, err_msg=key)


@pytest.fixture
def small(tmp_path):
    """A plain view, whose train split is all of its 8 steps."""
    return view(tmp_path / "view.yaml", save(mdp_like(), tmp_path / "base.zarr"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["view", "derived", "direct"])
def test_a_build_provides_them_and_changes_nothing_else(kind, writable_weather):
    base, config = zarr_of(writable_weather).load(), writable_weather
    if kind != "direct":
        keys = {"statistics": "recompute_like_mdp"} if kind == "derived" else {}
        config = view(config.with_name("view.yaml"), config, subsetting={"x": {"end": 9000}}, **keys)
        base = base.isel(grid_index=base.x.values <= 9000)
    if kind != "view":
        vmdp_without_anemoi("build", config)
    before = open_dataset(config)
    for name in ("mean", "minimum", f"{TENDENCIES}stdev"):
        with pytest.raises(BuildNeededError, match=f"Run `vmdp build {config}`"):
            as_anemoi(config)[name][:]

    with watch_reads() as reads:
        assert "Its statistics for anemoi are kept in" in vmdp("build", config)
    assert bool(reads.bytes("/state/c") + reads.bytes("/u/c")) == (kind == "view")
    train = in_anemois_order(base)[:24].astype(float)
    shutil.rmtree(config.with_name(".vmdp-cache"))
    assert_statistics(as_anemoi(config), train, np.diff(train, axis=0))
    assert open_dataset(config).identical(before)
    files = snapshot(config.with_suffix(".vmdp")).keys()
    assert "anemoi are kept" not in vmdp("build", config)
    assert snapshot(config.with_suffix(".vmdp")).keys() == files


def vmdp_without_anemoi(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VMDP_ANEMOI", "0")
        return vmdp(*arguments)


def test_they_pool_the_members_and_span_no_gap(tmp_path):
    time = pd.date_range("2020-01-01", periods=9, freq="3h", unit="ns").delete([3])
    dataset = mdp_like(
        time, members=2, values=np.random.default_rng(0).normal(size=(8, 2, 12, 5)).astype("f4")
    )
    with pytest.warns(VirtualMDPWarning, match="gap"):
        vmdp("build", config := view(tmp_path / "view.yaml", save(dataset, tmp_path / "base.zarr")))
        open_dataset(config)
    values = in_anemois_order(dataset).astype(float)
    assert_statistics(as_anemoi(config), values, np.delete(np.diff(values, axis=0), 2, 0))


def test_a_stored_feature_has_them_too(small):
    doubled = {
        "function": "virtual_mdp.functions.rescale",
        "inputs": {"x": "state.a"},
        "kwargs": {"scale": 2},
    }
    derived = {"twice": {"category": "state", "store": True, **doubled}}
    build(edit_yaml(small, lambda keys: keys.update(derived_features=derived)))
    group = as_anemoi(small)
    assert group["maximum"][-1] == group["data"][:, -1].max() == 2 * 475
    listed = vmdp("dependents", small.with_name("base.zarr"), small.parent)
    assert "view.vmdp" in listed and "view.vmdp/anemoi" not in listed


def test_our_own_reader_of_anemoi_datasets_opens_it(small):
    build(small)
    found, expected = open_dataset(f"vmdp://{small}"), mdp_like()
    for name in ("state", "state__train__std", "state__train__diff_mean"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6)


def test_they_are_never_those_of_an_earlier_config_or_of_other_data(small, tmp_path):
    build(small)
    edit_yaml(small, lambda keys: keys.update(subsetting={"state_feature": ["b"]}))
    assert as_anemoi(small)["data"][0].shape == (1, 1, 12)
    with pytest.raises(BuildNeededError, match=r"out of date.*\nRun `vmdp build"):
        as_anemoi(small)["maximum"][:]
    build(small)

    zarr.open_array(tmp_path / "base.zarr/state")[3] = 9999
    with pytest.raises(ChangedError, match="vmdp build"):
        as_anemoi(small)["data"][3]
    build(small)
    assert as_anemoi(small)["maximum"][:] == [9999]


def test_only_those_who_use_anemoi_pay_for_a_long_pass(small, tmp_path, monkeypatch, capsys):
    # The crop is smaller than this, and its chunks are not.
    monkeypatch.setattr(anemoi_statistics, "_SMALL_BYTES", 1000)
    edit_yaml(small, lambda keys: keys.update(subsetting={"grid_index": [10, 11]}))
    (tmp_path / "script").mkdir()
    (tmp_path / "script/anemoi.py").write_text("raise SystemExit('The script of a user was run.')")
    monkeypatch.syspath_prepend(tmp_path / "script")
    before = snapshot(tmp_path)
    with watch_reads() as reads:
        build(small)
    assert not reads.bytes("/state/c") and snapshot(tmp_path) == before
    with pytest.raises(BuildNeededError, match=f"Run `VMDP_ANEMOI=1 vmdp build {small}`"):
        as_anemoi(small)["maximum"][:]

    (tmp_path / "installed/anemoi_datasets-1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "installed")
    build(view(tmp_path / "outer.yaml", small))
    assert "VMDP_ANEMOI=0 skips them" in capsys.readouterr().err
    assert as_anemoi(tmp_path / "outer.yaml")["maximum"][0] == 475
    assert not small.with_suffix(".vmdp").exists()

    monkeypatch.setenv("VMDP_ANEMOI", "yes")
    with pytest.raises(ConfigError, match="VMDP_ANEMOI is 'yes'"):
        build(small)


@pytest.mark.parametrize("obstacle", ["holds other files", "cannot be written", "is missing"])
def test_a_view_that_cannot_have_them_builds_and_warns_only_if_asked(obstacle, small, monkeypatch):
    if obstacle == "holds other files":
        small.with_suffix(".vmdp").mkdir()
        (small.with_suffix(".vmdp") / "notes.txt").touch()
    elif obstacle == "cannot be written":
        edit_yaml(small, lambda keys: keys.update(build_path="view.txt/build"))
        small.with_suffix(".txt").touch()
    else:
        small.with_name("base.zarr").joinpath("state/c/2/0/0").unlink()
    with unwarned():
        build(small)
    with pytest.raises(BuildNeededError, match="VMDP_ANEMOI=1 makes it say why"):
        as_anemoi(small)["maximum"][:]
    monkeypatch.setenv("VMDP_ANEMOI", "1")
    with pytest.warns(VirtualMDPWarning, match=f"no statistics for anemoi.*{obstacle}"):
        build(small)


def test_bad_values_give_no_warning(tmp_path):
    dataset = mdp_like()
    dataset.state[:4, :, 0], dataset.state[2:4, 0, 1] = np.nan, np.inf
    base = save(dataset, tmp_path / "base.zarr")
    with unwarned():
        build(config := view(tmp_path / "view.yaml", base))
    assert as_anemoi(config)["minimum"][0] == np.nanmin(dataset.state[..., 0])


def test_tendencies_of_another_step_are_refused_and_not_absent(small):
    build(small)
    key = "statistics_tendencies_6h_mean"
    with pytest.raises(ConfigError, match=r"over 6h, but its step is 3h.\n.*step: PT6H.*\?tendencies=none"):
        as_anemoi(small)[key]
    without = as_anemoi(small, "?tendencies=none")
    assert key not in without and f"{TENDENCIES}mean" not in without and without["minimum"][0] == 0

    edit_yaml(small, lambda keys: keys.update(subsetting={"time": {"step": "PT6H"}}))
    build(small)
    assert (as_anemoi(small)[key][:] == 2 * 12 * 5).all()


def test_a_datastore_that_has_all_four_keeps_them(tmp_path):
    base = write_anemoi(tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, subsetting={"state_feature": ["u10"], "grid_index": [0, 1]})
    for _ in ("before", "after"):
        for name in STATISTICS:
            assert as_anemoi(config)[name][0] == zarr.open_array(base / name)[2]
        build(config)


def test_extremes_that_mdp_took_of_differences_do_not_count(tmp_path):
    dataset = mdp_like()
    dataset.update({f"state__train__{op}": dataset.state__train__diff_mean for op in ("min", "max")})
    ops = "{ops: [mean, std, diff_mean, min, max], dims: [grid_index, time]}"
    dataset.attrs["creation_config"] = (
        f"output: {{splitting: {{splits: {{train: {{compute_statistics: {ops}}}}}}}}}"
    )
    with pytest.raises(BuildNeededError):
        as_anemoi(save(dataset, tmp_path / "base.zarr"))["minimum"][:]


def test_borrowed_statistics_stay_borrowed(small, tmp_path):
    lender = mdp_like(times=4)
    lent = {"from": {"base_dataset_path": str(save(lender, tmp_path / "lender.zarr"))}}
    build(edit_yaml(small, lambda keys: keys.update(statistics=lent)))
    group = as_anemoi(small)
    np.testing.assert_array_equal(group["mean"][:], lender.state__train__mean)
    assert group["maximum"][0] == 475


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".yaml", ".zarr"])
def test_a_dataset_is_told_how_to_get_a_view(suffix, weather, tmp_path):
    given = weather.with_suffix(suffix)
    with pytest.raises(BuildNeededError, match=f"Write a view of it with `vmdp init {given}`"):
        as_anemoi(given)["minimum"][:]
    vmdp("init", given, "-o", tmp_path / "view.yaml")
    build(tmp_path / "view.yaml")
    assert np.isfinite(as_anemoi(tmp_path / "view.yaml")["minimum"][:]).all()


def test_without_a_train_split_the_data_still_reads(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, subsetting={"time": {"start": "2021-06-05"}})
    group = as_anemoi(config)
    assert group["data"][:].shape[0] == 8
    with pytest.raises(ConfigError, match="train split, which has no time step"):
        group["minimum"][:]


@pytest.mark.parametrize("kept", [[0], [0, 2]])
def test_a_train_split_without_two_steps_in_a_row_has_no_tendencies(kept, tmp_path):
    dataset = mdp_like().isel(time=[*kept, 4, 5, 6, 7])
    dates = [str(time)[:16] for time in dataset.time.values]
    splits = {"train": {"start": dates[0], "end": dates[-5]}, "val": {"start": dates[-4], "end": dates[-1]}}
    base = save(dataset, tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, splitting={"dim": "time", "splits": splits})
    vmdp("build", config)
    group = as_anemoi(config)
    assert group["maximum"][0] == dataset.state[: len(kept), :, 0].max()
    with pytest.raises(ConfigError, match=r"no two time steps in a row.*\n.*\?tendencies=none"):
        group[f"{TENDENCIES}stdev"][:]
