"""Derived features."""

import importlib
import sys

import numpy as np
import pytest

from tests.support.data import mdp_like, save, statistics_of, view, zarr_of
from tests.support.features import WIND, derived
from tests.support.grids import noisy
from tests.support.statistics import assert_exact, built
from tests.support.tools import watch_reads
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._plan.runs import radiation

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_radiation_on_a_large_grid_has_mdps_bits(tmp_path, dtype):
    from mllam_data_prep.ops.derive_variable import calculate_toa_radiation

    base = noisy(mdp_like(30, 41, 27, "a", dtype="f8", step="317h"))
    base = base.assign(state=base.state.astype("f8"))
    base = base.assign_coords(lat=(base.y / 150 - 87).astype(dtype), lon=(base.x / 111).astype(dtype))
    toa = derived("toa_radiation", inputs={name: f"coords.{name}" for name in ("lat", "lon", "time")})
    found = open_dataset(
        view(
            tmp_path / "view.yaml",
            save(base, tmp_path / "base.zarr", chunks={"time": 30}),
            derived_features={"toa": toa},
        )
    )
    expected = calculate_toa_radiation(base.lat, base.lon, base.time).transpose("time", "grid_index").values
    computed = radiation._of_hour.cache_info().misses
    assert found.state[..., 1].values.tobytes() == expected.tobytes()
    assert radiation._of_hour.cache_info().misses - computed == 24
