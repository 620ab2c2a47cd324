"""Views against xarray's selection on the base."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import (
    an_input,
    assert_same,
    gridded,
    mdp_config,
    mdp_like,
    run_mdp,
    save,
    statistics_of,
    view,
    zarr_of,
)
from tests.support.layouts import DIMS, FEATURES, layouts, ranges
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, load_virtual_dataset_subset, open_dataset


@pytest.mark.slow
@settings(max_examples=70)
@given(
    layout=layouts(),
    dtype=st.sampled_from(["f4", "f8"]),
    names=st.lists(st.sampled_from(FEATURES), min_size=1, unique=True),
    members=st.lists(st.integers(0, 2), min_size=1, unique=True),
    times=ranges(6),
    xs=ranges(5),
    ys=ranges(4),
)
def test_view_equals_xarray_selection(tmp_path_factory, layout, dtype, names, members, times, xs, ys):
    path = save(
        mdp_like(6, 5, 4, members=3, dtype=dtype), tmp_path_factory.mktemp("base") / "any name", **layout
    )
    base = xr.open_zarr(path, chunks=None).load()
    x, y = (np.arange(low, high + 1, stride) * 1000.0 for low, high, stride in (xs, ys))
    expected = base.sel(state_feature=names, ensemble_member=members).isel(
        time=slice(times[0], times[1] + 1, times[2]), grid_index=(base.x.isin(x) & base.y.isin(y)).values
    )

    with unwarned():
        found = load_virtual_dataset_subset(
            path,
            state_feature=names,
            ensemble_member=members,
            time={
                "start": base.time.values[times[0]],
                "end": base.time.values[times[1]],
                "step": f"PT{3 * times[2]}H",
            },
            x={"start": xs[0] * 1000, "end": xs[1] * 1000, "stride": xs[2]},
            y={"start": ys[1] * 1000, "end": ys[0] * 1000, "stride": ys[2]},
        )

    if times[2] > 1:
        expected = expected.drop_vars(["state__train__diff_mean", "state__train__diff_std"])
    assert list(found.state.dims) == DIMS
    assert_same(found, expected, ignore=["splits"])


def test_feature_subset_keeps_the_bases_statistics_bit_for_bit(weather):
    found = load_virtual_dataset_subset(
        weather, state_feature=["v10m", "t1000"], forcing_feature={"drop": "swrad"}
    )
    expected = zarr_of(weather).sel(state_feature=["v10m", "t1000"]).drop_sel(forcing_feature="swrad")
    assert len(statistics_of(found)) == 10
    assert_same(found, expected)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (["t2", "t*"], ["t2", "t*"]),  # an exact name beats a glob
        (["u", "t?", "t2"], ["u", "t1", "t2", "t*"]),
        ({"drop": ["t?"]}, ["u", "T[1]"]),
        ("T[1]", ["T[1]"]),
    ],
)
def test_names_and_globs(tmp_path, selector, expected):
    path = save(mdp_like(features=["t1", "t2", "t*", "u", "T[1]"]), tmp_path / "base.zarr")
    assert load_virtual_dataset_subset(path, state_feature=selector).state_feature.values.tolist() == expected


def test_hourly_base_with_a_step_of_three_hours(tmp_path):
    base = mdp_like(12, step="1h")
    path = save(base, tmp_path / "base.zarr")
    found = load_virtual_dataset_subset(path, time={"step": "PT3H"})
    assert statistics_of(found) == ["state__train__mean", "state__train__std"]
    xr.testing.assert_equal(found.state, base.state.isel(time=slice(None, None, 3)))


def test_step_stays_in_phase_after_a_gap(tmp_path):
    times = pd.date_range("2020-01-01", periods=12, freq="3h").delete([3])
    path = save(mdp_like(times), tmp_path / "base.zarr")
    with unwarned():
        for selector in ({"step": "6h"}, {"stride": 2}):
            assert load_virtual_dataset_subset(path, time=selector).time.dt.hour.values.tolist() == [
                0,
                6,
                12,
                18,
                0,
                6,
            ]


def test_splits_are_clipped_or_resolved(weather, tmp_path):
    def splits(**keys):
        with unwarned():
            found = open_dataset(view(tmp_path / "view.yaml", weather, **keys)).splits
        return dict(zip(found.split_name.values, found.values.tolist(), strict=True))

    assert splits(subsetting={"time": {"start": "2021-06-02", "end": "2021-06-04T06:00"}}) == {
        "train": ["2021-06-02T00:00", "2021-06-03T21:00"],
        "val": ["2021-06-04T00:00", "2021-06-04T06:00"],
    }
    requested = {
        "train": {"start": 2020, "end": "2021-06-02"},
        "val": {"start": "2021-06-05", "end": "2021-06"},
    }
    assert splits(splitting={"dim": "time", "splits": requested}) == {
        "train": ["2021-06-01T00:00", "2021-06-02T21:00"],
        "val": ["2021-06-05T00:00", "2021-06-05T21:00"],
    }


def test_area_on_a_projected_grid_is_the_enclosing_rectangle(weather):
    base = zarr_of(weather)
    inside = (base.lat >= 54.55) & (base.lat <= 54.7) & (base.lon >= 8.1) & (base.lon <= 8.3105)
    x, y = base.x[inside], base.y[inside]
    rectangle = (base.x >= x.min()) & (base.x <= x.max()) & (base.y >= y.min()) & (base.y <= y.max())
    assert rectangle.sum() > inside.sum()
    found = load_virtual_dataset_subset(
        weather, area={"north": 54.7, "west": 8.1, "south": 54.55, "east": 8.3105}
    )
    assert_same(found, base.isel(grid_index=rectangle.values))


def test_longitudes_wrap_and_latitudes_may_fall(tmp_path):
    base = mdp_like(2, 36, 5).drop_vars(["x", "y"])
    base = base.assign_coords(
        lon=("grid_index", np.repeat(np.arange(36) * 10.0, 5)),
        lat=("grid_index", np.tile([60.0, 50, 40, 30, 20], 36)),
    )
    path = save(base, tmp_path / "globe.zarr")
    expected = base.isel(grid_index=(base.lon.isin([340, 350, 0, 10]) & base.lat.isin([50, 40])).values)
    with unwarned():
        assert_same(
            load_virtual_dataset_subset(path, area={"north": 50, "south": 40, "west": -20, "east": 10}),
            expected,
        )
        assert_same(
            load_virtual_dataset_subset(path, lon={"start": 340, "end": 10}, lat={"start": 40, "end": 50}),
            expected,
        )
        strided = load_virtual_dataset_subset(path, lon={"start": -30, "end": 30, "stride": 2})
    assert np.unique(strided.lon).tolist() == [10, 30, 330, 350]


def test_mask_and_range_are_intersected(weather):
    base = zarr_of(weather)
    kept = (base.static.sel(static_feature="lsm") >= 0.5) & (base.x <= 20000)
    with unwarned():
        found = load_virtual_dataset_subset(
            weather, mask={"feature": "static.lsm", "min": 0.5}, x={"end": 20000}, static_feature="orography"
        )
    assert_same(found, base.isel(grid_index=kept.values).sel(static_feature=["orography"]))


def test_boundary_dataset_without_state_keeps_its_ring(tmp_path):
    base = mdp_like(nx=12, ny=10)
    ring = ~((base.x >= 4000) & (base.x < 8000) & (base.y >= 3000) & (base.y < 7000))
    base = base.isel(grid_index=ring.values)
    base = base.rename({name: name.replace("state", "forcing") for name in base.variables if "state" in name})
    base.to_zarr(tmp_path / "ring.zarr")
    found = load_virtual_dataset_subset(tmp_path / "ring.zarr", forcing_feature=["c"])
    assert found.sizes["grid_index"] == 104
    assert_same(found, base.sel(forcing_feature=["c"]))
    with unwarned():
        strip = load_virtual_dataset_subset(
            tmp_path / "ring.zarr", x={"start": 4000, "end": 5000}, y={"stride": 2}
        )
    assert_same(strip, base.isel(grid_index=(base.x.isin([4000, 5000]) & (base.y % 2000 == 0)).values))


def test_unstructured_grid(tmp_path):
    random = np.random.default_rng(1)
    source = xr.Dataset(
        {name: (("time", "cell"), random.normal(size=(3, 50))) for name in "ab"},
        {
            "time": pd.date_range("2020", periods=3),
            "cell": np.arange(50),
            "lat": ("cell", random.uniform(50, 60, 50)),
            "lon": ("cell", random.uniform(0, 9, 50)),
        },
    )
    source.to_zarr(tmp_path / "cells.zarr")
    config = mdp_config(
        tmp_path / "base.yaml",
        {"cells": an_input("cells.zarr", ["a", "b"], dims=["time", "cell"], stack=["cell"])},
    )
    run_mdp(config)
    base = zarr_of(config)
    found = load_virtual_dataset_subset(
        config, state_feature="b", area={"north": 56, "south": 52, "west": 0, "east": 9}
    )
    assert_same(
        found, base.sel(state_feature=["b"]).isel(grid_index=((base.lat >= 52) & (base.lat <= 56)).values)
    )
    with pytest.raises(VirtualMDPError, match=r"subsetting\.x cannot be used.*unstructured"):
        load_virtual_dataset_subset(config, x={"start": 0, "end": 1})


def test_outputs_without_a_grid_index(tmp_path):
    source = gridded(names=["t", "q"]).drop_vars(["lat", "lon"])
    source.assign(mean=source.t.mean(["x", "y"])).to_zarr(tmp_path / "source.zarr")
    inputs = {
        "plane": an_input("source.zarr", ["t", "q"]),
        "series": an_input("source.zarr", ["mean"], "forcing", dims=["time"]),
    }
    for mdp_input in inputs.values():
        del mdp_input["dim_mapping"]["grid_index"]
    config = mdp_config(tmp_path / "base.yaml", inputs)
    run_mdp(config)
    found = load_virtual_dataset_subset(config, state_feature="q", x=[30, 10], time={"step": "12h"})
    assert_same(found, zarr_of(config).sel(state_feature=["q"], x=[30, 10]).isel(time=[0, 2]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "features", "start", "end", "area"),
    [
        ("ifs_pl", ["z_500.0", "t_850.0"], "2024-06-03T12:00", "2024-06-04", (60, -20, 20, 30)),
        ("era5_members", ["t_500.0"], "2017-01-02", "2017-01-02", (70, 350, 40, 30)),
        ("air", ["air"], "2014-10-05", "2014-10-22T06:00", (70, -100, 60, -80)),
        ("hadgem360", ["pr"], "2095-02-29", "2095-03", (44, -74, 43, -72)),
    ],
)
def test_real_datasets(real_files, copy_real, name, features, start, end, area):
    config = real_files / f"{name}.yaml"
    copy_real(config)
    base = zarr_of(config).load()
    north, west, south, east = area
    latitude, longitude = (base.latitude, base.longitude) if "latitude" in base else (base.lat, base.lon)
    inside = (latitude >= south) & (latitude <= north) & ((longitude - west) % 360 <= (east - west) % 360)
    assert 0 < inside.sum() < inside.size
    with unwarned():
        assert_same(
            load_virtual_dataset_subset(config, state_feature=features), base.sel(state_feature=features)
        )
        in_time = load_virtual_dataset_subset(config, time={"start": start, "end": end})
        in_area = load_virtual_dataset_subset(
            config, area={"north": north, "west": west, "south": south, "east": east}
        )
    assert_same(in_time, base.sel(time=slice(start, end)), ignore=["splits", "split_name"])
    assert_same(in_area, base.isel(grid_index=inside.values))
