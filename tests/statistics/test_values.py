"""Recomputed and borrowed statistics against float64 numpy and the real mdp."""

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
    save,
    statistics_of,
    view,
    zarr_of,
)
from tests.support.statistics import ALL_OPS, assert_exact, built, splitting
from tests.support.tools import unwarned, vmdp
from virtual_mdp import VirtualMDPError, open_dataset
from virtual_mdp._reading import batches


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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
def test_recompute_like_mdp_matches_the_real_mdp(writable_weather, ops, dims):
    def ask(config):
        config["output"]["splitting"]["splits"]["train"]["compute_statistics"] = {"ops": ops, "dims": dims}

    run_mdp(edit_yaml(writable_weather, ask))
    expected = zarr_of(writable_weather)
    found = built(writable_weather.with_name("view.yaml"), writable_weather, "recompute_like_mdp")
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
    summary = vmdp("build", config)
    assert "\ndiff_std is of the first difference in time. mdp 0.7 takes the second" in summary
    assert "warning" not in summary
    assert "recompute_like_mdp" not in vmdp("build", config)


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


def test_unknown_requests_are_named(weather, tmp_path):
    with pytest.raises(VirtualMDPError, match="ops has 'dif_std'"):
        open_dataset(view(tmp_path / "view.yaml", weather, splitting=splitting(2021, 2021, ["dif_std"])))
    with pytest.raises(VirtualMDPError, match=r"(?s)compute_statistics.ops has 'dif_std'.*'diff_std'"):
        built(tmp_path / "view.yaml", weather, splitting=splitting(2021, 2021, ["dif_std"]))
