"""Recomputed statistics against float64 numpy and the real mdp, and what they cost."""

import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import (
    OPS,
    edit_yaml,
    mdp_like,
    run_mdp,
    sample_base,
    save,
    statistics_of,
    view,
    zarr_of,
)
from tests.support.tools import snapshot, unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, open_dataset
from virtual_mdp._reading import batches

ALL_OPS = [prefix + op for prefix in ("", "diff_") for op in ("mean", "std", "min", "max")]
pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def splitting(start, end, ops=ALL_OPS, dims=("grid_index", "time"), name="train"):
    return {
        "dim": "time",
        "splits": {
            name: {
                "start": str(start),
                "end": str(end),
                "compute_statistics": {"ops": list(ops), "dims": list(dims)},
            }
        },
    }


def built(path, base, statistics="recompute", **keys):
    build(view(path, base, statistics=statistics, **keys))
    return open_dataset(path)


def expected_statistic(data, op, dims, step):
    values = data.values.astype("f8")
    if op.startswith("diff_"):
        values = np.diff(values, axis=0)[np.diff(data.time.values) == step]
    axes = tuple(data.dims.index(dim) for dim in dims if dim in data.dims)
    if not len(values):
        return np.full(np.delete(values.shape, axes), np.nan)
    return getattr(np, "nan" + op.removeprefix("diff_"))(values, axis=axes)


def assert_exact(
    dataset, split="train", ops=OPS, dims=("grid_index", "time"), hours=3, categories=("state",)
):
    start, end = dataset.splits.sel(split_name=split).values
    for category in categories:
        data = dataset[category].sel(time=slice(start, end))
        for op in ops:
            expected = expected_statistic(data, op, dims, np.timedelta64(hours, "h"))
            np.testing.assert_allclose(
                dataset[f"{category}__{split}__{op}"],
                expected,
                rtol=1e-6,
                atol=1e-14 * np.nanmax(np.abs(data.values), initial=0),
                err_msg=op,
            )


@given(
    seed=st.integers(0, 1000),
    nan_share=st.sampled_from([0, 0.1, 0.9]),
    removed=st.sets(st.integers(8, 21), max_size=4),
    chunks=st.fixed_dictionaries(
        {"time": st.integers(1, 7), "grid_index": st.integers(5, 20), "state_feature": st.integers(1, 3)}
    ),
    stride=st.integers(1, 2),
    x_stride=st.integers(1, 2),
    members=st.lists(st.integers(0, 2), min_size=1, unique=True),
    over_members=st.booleans(),
    first=st.integers(0, 5),
    batch_bytes=st.sampled_from([100, 2000, 2**25]),
)
def test_statistics_equal_float64_numpy(
    tmp_path_factory,
    seed,
    nan_share,
    removed,
    chunks,
    stride,
    x_stride,
    members,
    over_members,
    first,
    batch_bytes,
):
    directory, random = tmp_path_factory.mktemp("statistics"), np.random.default_rng(seed)
    times = pd.date_range("2020-01-01", periods=24, freq="3h").delete(sorted(removed))
    # Features near 1e5 and near 1e-4, in float32.
    values = (random.normal(size=(len(times), 3, 20, 3)) * [3, 1e-6, 10] + [1e5, 1e-4, 0]).astype("f4")
    values[random.random(values.shape) < nan_share] = np.nan
    base = save(
        mdp_like(times, 5, 4, "abc", members=3, values=values), directory / "base.zarr", chunks=chunks
    )
    dims = ["grid_index", "time", *["ensemble_member"] * over_members]
    subsetting = {
        "time": {"step": f"{3 * stride}h"},
        "x": {"start": 1000, "stride": x_stride},
        "ensemble_member": members,
    }

    with unwarned(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "BATCH_BYTES", batch_bytes)
        found = built(
            directory / "view.yaml",
            base,
            subsetting=subsetting,
            splitting=splitting(times[first], times[-2], dims=dims),
            missing_chunks="fill",
        )

    assert found.state__train__std.dtype == np.float32
    assert_exact(found, ops=ALL_OPS, dims=dims, hours=3 * stride)


def test_awkward_float32_fields_on_a_large_grid(tmp_path):
    random, steps = np.random.default_rng(0), np.arange(6)[:, None]
    noise = random.normal(size=(6, 100_000))
    fields = {
        "binary": noise > 0.3,
        "heavy tail": np.exp(6 * noise),
        "mostly dry": np.maximum(noise - 3.5, 0),
        "trend": 1e4 * steps + 1e-3 * noise,
        "centred": noise - noise.mean(),
        "tiny": 1e-24 * noise,
        "huge": 1e22 * noise,
        "uniform": np.sin(steps) + 0 * noise,
        "pressure": 1e5 + 0.05 * noise,
    }
    for number, (name, values) in enumerate(fields.items()):
        base = save(
            mdp_like(6, 400, 250, [name], values=values[..., None].astype("f4")), tmp_path / f"{number}.zarr"
        )
        assert_exact(built(tmp_path / "view.yaml", base, splitting=splitting(2020, 2020)), ops=ALL_OPS)


def test_first_and_second_difference_of_squares(tmp_path):
    base = save(
        mdp_like(5, 1, 1, "a", values=np.array([0, 1, 4, 9, 16], "f4").reshape(5, 1, 1)),
        tmp_path / "base.zarr",
    )
    first, second = (
        built(tmp_path / f"{mode}.yaml", base, mode).state__train__diff_std
        for mode in ("recompute", "recompute_like_mdp")
    )
    assert (first.item(), second.item()) == (pytest.approx(2.236068), 0)
    assert first.attrs == {"virtual_mdp_method": "recompute", "virtual_mdp_difference_order": 1}
    assert second.attrs == {"virtual_mdp_method": "recompute_like_mdp", "virtual_mdp_difference_order": 2}


@pytest.mark.parametrize(
    ("ops", "dims"),
    [
        (OPS, ["grid_index", "time"]),
        (["max", "diff_min", "mean", "diff_max", "diff_std"], ["grid_index", "time"]),
        (["mean", "std", "diff_std"], ["time"]),
        (["mean", "diff_mean"], ["grid_index"]),
        (["var", "sum", "count", "median", "diff_var"], ["grid_index", "time"]),
    ],
)
def test_recompute_like_mdp_matches_the_real_mdp(own_weather, ops, dims):
    def ask(config):
        config["output"]["splitting"]["splits"]["train"]["compute_statistics"] = {"ops": ops, "dims": dims}

    run_mdp(edit_yaml(own_weather, ask))
    expected = zarr_of(own_weather)
    found = built(own_weather.with_name("view.yaml"), own_weather, "recompute_like_mdp")
    assert set(statistics_of(found)) == set(statistics_of(expected))
    for name in statistics_of(expected):
        # mdp sums in float32, so its error scales with the values, not with the result.
        data = np.abs(expected[name.partition("__")[0]])
        scale = data.max([dim for dim in data.dims if not dim.endswith("_feature")]) * (
            4032 if "sum" in name else 1
        )
        error = np.abs(found[name] - expected[name])
        assert found[name].dtype == expected[name].dtype
        assert (found[name].isnull() == expected[name].isnull()).all()
        assert (error.fillna(0) <= 1e-6 * scale + 2e-5 * np.abs(expected[name]).fillna(0)).all(), name


def test_the_second_difference_is_mentioned_once(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, statistics="recompute")
    assert vmdp("build", config).count("recompute_like_mdp") == 1
    assert "recompute_like_mdp" not in vmdp("build", config)


def test_a_second_datastore_reads_no_chunk(own_weather):
    with watch_reads() as reads:
        built(own_weather.with_name("first.yaml"), own_weather)
    # Each task starts two steps early, for its differences.
    assert 40 <= reads.decoded("/state/").total() <= 40 + 2 * (len(os.sched_getaffinity(0)) - 1)

    keys = {
        "subsetting": {"state_feature": ["t2m", "u10m"], "time": {"start": "2021-06-02"}},
        "rename": {"state_feature": {"t2m": "u10m", "u10m": "t2m"}},
        "splitting": splitting("2021-06-03", "2021-06-05", name="late"),
    }
    with watch_reads() as reads:
        found = built(own_weather.with_name("second.yaml"), own_weather, **keys)
        vmdp("build", view(own_weather.with_name("third.yaml"), own_weather, statistics="recompute_like_mdp"))
    assert not reads.data_chunks
    assert_exact(found, "late", ALL_OPS, categories=["state", "forcing"])


def test_the_cache_holds_only_what_was_asked_for_and_tells_selections_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_CACHE_DIR", str(tmp_path / "shared"))
    values = np.random.default_rng(0).normal(size=(12, 12, 5)).astype("f4")
    base = save(mdp_like(12, values=values), tmp_path / "base.zarr", chunks={"state_feature": 1})
    with watch_reads() as reads:
        built(
            tmp_path / "a/view.yaml", base, subsetting={"state_feature": "b", "time": {"end": "2020-01-01"}}
        )
    assert reads.data_chunks == {f"{base}/state/c/{step}/1/0" for step in range(8)}
    with watch_reads() as reads:
        assert_exact(built(tmp_path / "b/view.yaml", base, subsetting={"state_feature": "b"}))
    assert not (tmp_path / "a/.vmdp-cache").exists()
    assert_exact(built(tmp_path / "c.yaml", base, subsetting={"time": {"step": "6h"}}), hours=6)
    for x in ([0, 1000], [1000, 2000]):
        assert_exact(built(tmp_path / "d.yaml", base, subsetting={"x": x}))


def test_datasets_alike_in_all_but_their_values_share_no_moments(tmp_path):
    for seed in (0, 1):
        dataset = mdp_like(values=np.random.default_rng(seed).normal(size=(8, 12, 5)).astype("f4"))
        base = save(dataset.drop_vars(statistics_of(dataset)).drop_attrs(), tmp_path / f"{seed}.zarr")
        assert_exact(built(tmp_path / f"{seed}.yaml", base))


def test_memory_does_not_grow_with_the_time_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2**20)
    monkeypatch.setenv("VMDP_THREADS", "1")
    peaks = []
    for steps in (8, 32, 320):
        base = save(mdp_like(steps, 100, 100, "abcd"), tmp_path / f"{steps}.zarr")
        config = view(tmp_path / f"{steps}.yaml", base, statistics="recompute")
        tracemalloc.start()
        build(config)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The 288 more steps are 46 MB.
    assert peaks[2] < peaks[1] + 1e6


def test_stale_builds_are_refused_and_say_why(own_weather):
    parent = view(
        own_weather.with_name("parent.yaml"),
        own_weather,
        statistics="recompute",
        subsetting={"x": {"end": 9000}},
    )
    child = view(
        own_weather.with_name("child.yaml"),
        parent,
        statistics="recompute",
        subsetting={"state_feature": "t2m"},
    )
    with pytest.raises(
        VirtualMDPError, match=r"needs a build, for `statistics: recompute`.\nRun `vmdp build .*parent.yaml`"
    ):
        open_dataset(parent)
    build(child)

    parent.write_text("# a new comment\n" + parent.read_text())
    for path in own_weather.with_suffix(".zarr").rglob("*"):
        path.touch()
    before = snapshot(own_weather.parent)
    assert "up to date" in vmdp("build", child)
    # Only the chunks' new stamps are taken down.
    changed = snapshot(own_weather.parent).items() - before.items()
    assert {Path(name).name for name, _ in changed if ".vmdp-cache" not in name} <= {
        "ledger.npz",
        "manifest.json",
    }

    edit_yaml(parent, lambda config: config["subsetting"]["x"].update(end=12000))
    with pytest.raises(
        VirtualMDPError, match=r"(?s)child.yaml.*parent.yaml: its build is stale: subsetting.x.end changed"
    ):
        open_dataset(child)
    build(parent)
    with pytest.raises(VirtualMDPError, match=r"(?s)child.yaml: its build is stale: the base .*vmdp build"):
        open_dataset(child)
    build(child)

    sample_base(own_weather.parent, seed=2)
    with pytest.raises(VirtualMDPError, match="the base"):
        open_dataset(parent)
    build(child)
    assert_exact(open_dataset(child))


def test_a_build_is_plain_files_and_needs_no_cache(weather, tmp_path):
    found = built(tmp_path / "view.yaml", weather, build_path="else/where.vmdp")
    shutil.rmtree(tmp_path / ".vmdp-cache")
    root = tmp_path / "else/where.vmdp"
    current = root / json.loads((root / "current.json").read_text())["build"]
    manifest = json.loads((current / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["lineage"][-1]["kind"]) == (2, "derived")
    stored = xr.open_zarr(current / "statistics.zarr")
    for name in [*statistics_of(found), "splits"]:
        np.testing.assert_array_equal(stored[name], open_dataset(tmp_path / "view.yaml")[name])


@pytest.mark.parametrize("place", [".", "weather.datastore.zarr/build", "levels.zarr"])
def test_a_build_never_goes_among_other_files(own_weather, place):
    config = view(own_weather.with_name("view.yaml"), own_weather, statistics="recompute", build_path=place)
    before = snapshot(own_weather.parent)
    assert "build_path" in vmdp("build", config, status=2)
    assert snapshot(own_weather.parent) == before


def test_statistics_from_another_datastore(weather, tmp_path):
    lender = built(
        tmp_path / "lender.yaml",
        weather,
        subsetting={"x": {"end": 9000}, "state_feature": ["u10m", "t2m", "sp"]},
    )
    keys = {"statistics": {"from": "lender.yaml"}}
    found = open_dataset(
        view(tmp_path / "view.yaml", weather, subsetting={"state_feature": ["sp", "u10m"]}, **keys)
    )
    for name in statistics_of(lender):
        xr.testing.assert_equal(found[name], lender.sel(state_feature=["sp", "u10m"])[name])
    with pytest.raises(VirtualMDPError, match=r"statistics\.from.*lacks the state features v10m"):
        open_dataset(view(tmp_path / "view.yaml", weather, subsetting={"state_feature": "v10m"}, **keys))


def test_ignored_or_unknown_requests_are_named(weather, tmp_path):
    with pytest.warns(VirtualMDPWarning, match="`compute_statistics` has no effect"):
        open_dataset(view(tmp_path / "view.yaml", weather, splitting=splitting("2021-06-01", "2021-06-03")))
    with pytest.raises(VirtualMDPError, match=r"(?s)compute_statistics.ops has 'dif_std'.*'diff_std'"):
        built(tmp_path / "view.yaml", weather, splitting=splitting(2021, 2021, ["dif_std"]))
