"""Derived features, concat and join."""

import importlib
import sys

import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import mdp_like, save, statistics_of, view, zarr_of
from tests.support.tools import unwarned, watch_reads
from tests.test_statistics import assert_exact, built
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def derived(function, category="state", **keys):
    return {
        "category": category,
        "function": function if "." in function else f"virtual_mdp.functions.{function}",
        **keys,
    }


WIND = derived("wind_speed", inputs={"u": "state.u10m", "v": "state.v10m"})


@pytest.mark.parametrize("store", [False, True])
def test_wind_speed_outlives_its_inputs(weather, tmp_path, store):
    base = zarr_of(weather)
    features = {
        "ws": {**WIND, "store": store},
        "knots": derived("rescale", inputs={"x": "state.ws"}, kwargs={"scale": 2}, attrs={"units": "kt"}),
    }
    config = view(
        tmp_path / "view.yaml",
        weather,
        derived_features=features,
        subsetting={"state_feature": ["ws", "t2m"] + ["knots"] * (not store)},
    )
    with pytest.raises(VirtualMDPError, match="needs a build, for the statistics of ws"):
        open_dataset(config)
    build(config)
    found = open_dataset(config)

    with watch_reads() as reads:
        speed = found.state.sel(state_feature="ws").values
    assert bool(reads.files("weather.datastore.zarr/state")) != store
    assert set(reads.decoded("").values()) == {1}
    expected = (
        np.hypot(*(base.state.sel(state_feature=name) for name in ("u10m", "v10m")))
        .transpose("time", ...)
        .values
    )
    np.testing.assert_array_equal(speed, expected, strict=True)
    assert found.state_feature_units.values.tolist() == ["m s-1", "K", "kt"][: 3 - store]
    for name in statistics_of(base)[4:8]:
        assert found[name].sel(state_feature="t2m") == base[name].sel(state_feature="t2m")
    # Beside statistics of mdp's, a new feature's are of the second difference too.
    assert found.state__train__diff_std[0] == pytest.approx(
        np.diff(expected[:24].astype("f8"), 2, 0).std(), rel=1e-6
    )
    if not store:
        np.testing.assert_array_equal(found.state.sel(state_feature="knots"), expected * 2)


def test_forcings_are_recomputed_to_mdps_values(weather, tmp_path):
    clock = {"time": "coords.time"}
    features = {
        "toa_radiation": derived(
            "toa_radiation",
            "forcing",
            inputs={**clock, "lat": "coords.lat", "lon": "coords.lon"},
            replace=True,
        ),
        "hour_sin": derived(
            "mllam_data_prep.ops.derive_variable.calculate_hour_of_day",
            "forcing",
            inputs=clock,
            kwargs={"component": "sin"},
            replace=True,
        ),
        "hour_cos": derived(
            "hour_of_day", "forcing", inputs=clock, kwargs={"component": "cos"}, replace=True
        ),
        "season": derived("day_of_year", "forcing", inputs=clock, kwargs={"component": "cos"}),
        "km": derived("rescale", "static", inputs={"x": "static.orography"}, kwargs={"scale": 1e-3}),
    }
    found = built(
        tmp_path / "view.yaml",
        weather,
        derived_features=features,
        subsetting={"time": {"step": "6h"}, "x": {"stride": 3}},
    )
    expected = zarr_of(weather).sel(time=found.time, grid_index=found.grid_index)
    np.testing.assert_array_equal(found.forcing[..., :4], expected.forcing.transpose(*found.forcing.dims))
    np.testing.assert_array_equal(found.forcing[3, 5:6, 4], np.cos(152 / 366 * 2 * np.pi))
    np.testing.assert_array_equal(found.static[:, 2], expected.static.sel(static_feature="orography") * 1e-3)
    assert_exact(found, hours=6, categories=["forcing"])


def test_a_base_can_gain_a_category(tmp_path):
    features = {
        "hour": derived("hour_of_day", "forcing", inputs={"time": "coords.time"}, kwargs={"component": "cos"})
    }
    found = built(
        tmp_path / "view.yaml", save(mdp_like(), tmp_path / "base.zarr"), None, derived_features=features
    )
    assert (found.forcing.shape, found.forcing.dtype, found.forcing[0, 0, 0]) == ((8, 12, 1), np.float32, 1)
    assert found.forcing__train__std.item() == pytest.approx(0.5**0.5)


def test_own_functions_need_the_allow_list_and_go_stale_when_edited(weather, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = tmp_path / "my_physics.py"
    module.write_text(
        "from os import getcwd\ndef double(x):\n    return 2 * x\ndef anomaly(x):\n    return x - x.mean()\n"
    )

    def config(function):
        return view(
            tmp_path / "view.yaml",
            weather,
            derived_features={"new": derived(function, inputs={"x": "state.t2m"})},
        )

    with pytest.raises(
        VirtualMDPError, match=r"(?s)derived_features.new.function.*VMDP_ALLOW_MODULES=my_physics"
    ):
        build(config("my_physics.double"))
    monkeypatch.setenv("VMDP_ALLOW_MODULES", "other,my_physics")
    for function, cause in (
        ("getcwd", "not in a module that a config may run"),
        ("anomaly", "point by point"),
        ("duble", "Did you mean 'double'"),
    ):
        with pytest.raises(VirtualMDPError, match=cause):
            build(config(f"my_physics.{function}"))
    build(config("my_physics.double"))
    module.write_text("# only a comment\n" + module.read_text())
    assert (
        open_dataset(tmp_path / "view.yaml").state[0, 0, -1]
        == 2 * zarr_of(weather).state.sel(state_feature="t2m")[0, 0]
    )
    module.write_text(module.read_text().replace("2 *", "3 *"))
    for call in (open_dataset, build):
        with pytest.raises(VirtualMDPError, match=r"(?s)new.function.*my_physics.py has changed.*restart"):
            call(tmp_path / "view.yaml")
    importlib.reload(sys.modules["my_physics"])
    with pytest.raises(VirtualMDPError, match=r"the module of my_physics\.double changed"):
        open_dataset(tmp_path / "view.yaml")
    build(tmp_path / "view.yaml")
    tripled = 3 * zarr_of(weather).state.sel(state_feature="t2m")[0, 0]
    assert open_dataset(tmp_path / "view.yaml").state[0, 0, -1] == tripled


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("t2m", {}, "already a state feature"),
        ("ws", {"replace": True}, "no such state feature"),
        ("ws", {"inputs": {"u": "state.u10", "v": "state.v10m"}}, "Did you mean 'state.u10m'"),
        ("ws", {"category": "static"}, "varies over time"),
        ("ws", {"kwargs": {"w": 1}}, "unexpected keyword"),
    ],
)
def test_bad_derived_features(weather, tmp_path, name, keys, cause):
    with pytest.raises(VirtualMDPError, match=cause):
        open_dataset(view(tmp_path / "view.yaml", weather, derived_features={name: {**WIND, **keys}}))


def random_base(seed, times=8, **keys):
    values = (
        np.random.default_rng(seed).normal(size=(times, 12, len(keys.get("features", "abcde")))).astype("f4")
    )
    return mdp_like(times, values=values, **keys)


def test_concat_and_join_across_layouts(tmp_path):
    early, middle, late = (random_base(day, start=f"2020-01-0{day}") for day in (1, 2, 4))
    whole = xr.concat([early.state, middle.state, late.state], "time")
    other = mdp_like(pd.DatetimeIndex(whole.time), features=["p", "q"], dtype="f8")
    save(middle, tmp_path / "middle.zarr")
    save(
        early.isel(state_feature=[4, 2, 0, 1, 3]),
        tmp_path / "early.zarr",
        ("state_feature", "grid_index"),
        {"time": 3},
        2,
        compressors=numcodecs.Zlib(),
    )
    save(
        late,
        tmp_path / "late.zarr",
        ("grid_index", "time"),
        {"grid_index": 5, "state_feature": 2},
        shards={"time": 4},
    )
    save(other, tmp_path / "other.zarr", chunks={"time": 5})
    keys = {
        "concat": ["late.zarr", {"base_dataset_path": "early.zarr"}],
        "join": "other.zarr",
        "subsetting": {"state_feature": ["q", "d", "a"]},
    }

    with pytest.warns(VirtualMDPWarning) as caught:
        found = open_dataset(view(tmp_path / "view.yaml", tmp_path / "middle.zarr", **keys))
    assert any("a gap in time: 2020-01-02T21:00 to 2020-01-04T00:00" in str(one.message) for one in caught)
    expected = xr.concat([whole, other.state], "state_feature").sel(state_feature=["q", "d", "a"])
    xr.testing.assert_equal(found.state, expected)
    xr.testing.assert_equal(found.state[[23, 0, 9, 0]], expected[[23, 0, 9, 0]])
    assert found.state.dtype == np.float64
    assert found.state__train__std.values.tolist() == [
        other.state__train__std[1],
        *middle.state__train__std[[3, 0]],
    ]
    xr.testing.assert_equal(found.splits, middle.splits)

    with unwarned():
        everything = {"splits": {"train": {"start": 2020, "end": 2020}}}
        assert_exact(built(tmp_path / "view.yaml", tmp_path / "middle.zarr", splitting=everything, **keys))


@pytest.mark.parametrize(
    ("key", "other", "cause"),
    [
        ("concat", mdp_like(start="2020-01-01T21:00"), "overlaps"),
        ("concat", mdp_like(start="2021", features="abcdz"), "lacks state.e and adds state.z"),
        ("concat", mdp_like(start="2021", step="1h"), "time step of PT1H"),
        ("concat", mdp_like(start="2021", nx=3, ny=4), "another grid"),
        (
            "concat",
            mdp_like(start="2021").assign_coords(state_feature_units=("state_feature", ["C"] * 5)),
            "units of 'C'",
        ),
        ("join", mdp_like(features="az"), "features a, which are already there"),
        ("join", mdp_like(features="z", start="2021"), "other time labels"),
        ("join", mdp_like(features="z", members=2), "same dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_refused(tmp_path, key, other, cause):
    config = view(
        tmp_path / "view.yaml",
        save(mdp_like(), tmp_path / "base.zarr"),
        **{key: [str(save(other, tmp_path / "other.zarr"))]},
    )
    with pytest.raises(VirtualMDPError, match=rf"(?s)view.yaml: .*{key}\[0\].*{cause}"):
        open_dataset(config)
