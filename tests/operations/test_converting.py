"""`units:`, in the base and in the datastores that are combined with it."""

import re

import numpy as np
import pytest
import yaml

from tests.support.data import mdp_like, save, view, write_yaml
from virtual_mdp import build, open_dataset, to_gridded
from virtual_mdp._core.errors import ConfigError
from virtual_mdp._operations.values.conversions import WantedUnits, conversion
from virtual_mdp._plan.features import Feature
from virtual_mdp._plan.kinds.kind import Kind
from virtual_mdp._plan.kinds.settling import recognised_kind


def converting(long_name, units, to):
    attrs = {"units": units, "long_name": long_name}
    feature = Feature("f", (), np.dtype("f4"), None, (), attrs, kind=recognised_kind("f", attrs, Kind()))
    step = conversion(feature, WantedUnits(to), "units.f", "as in %s")
    return step.by, step.offset


@pytest.mark.parametrize(
    ("long_name", "units", "to", "by", "offset"),
    [
        ("temperature", "K", "degC", 1, -273.15),
        ("temperature", "degrees Fahrenheit", "Celsius", 5 / 9, -160 / 9),
        ("temperature anomaly", "K", "delta_degF", 1.8, 0),
        ("pressure", "mb", "Pa", 100, 0),
        ("wind speed", "knots", "m s**-1", 1852 / 3600, 0),
        ("cloud cover", "(0 - 1)", "%", 100, 0),
        ("specific humidity", "kg kg**-1", "g/kg", 1000, 0),
        ("ozone", "mol mol-1", "ppmv", 1e6, 0),
        ("wind direction", "Degree true", "rad", np.pi / 180, 0),
        ("Total precipitation", "kg m**-2", "m", 0.001, 0),
        ("Total precipitation", "m", "kg m-2", 1000, 0),
        ("precipitation flux", "kg m-2 s-1", "mm day-1", 86400, 0),
        ("Snow depth", "m of water equivalent", "kg m-2", 1000, 0),
        ("Snow amount", "kg m-2", "mm of water equivalent", 1, 0),
        ("height", "gpm", "m2 s-2", 9.80665, 0),
        ("Geopotential", "m**2 s**-2", "dam", 0.1 / 9.80665, 0),
    ],
)
def test_conversions(long_name, units, to, by, offset):
    assert converting(long_name, units, to) == pytest.approx((by, offset), rel=1e-11)


@pytest.mark.parametrize(
    ("long_name", "units", "to", "message"),
    [
        ("temperature", "K", "m", "measures something else"),
        ("temperature", "K", "warmth", "'warmth' for f, which are not known"),
        ("temperature", "warmth", "K", "its units 'warmth' are not known"),
        ("cloud cover", "", "%", "it has no units"),
        ("temperature anomaly", "K", "degC", "delta_degC"),
        ("temperature", "degC", "delta_degC", "only one of them is of a difference"),
        ("temperature", "delta_degF", "degC", "only one of them is of a difference"),
        ("temperature", "K", "0 K", "not known"),
        ("height", "m", "1e400 m", "not known"),
        ("soil type", "1", "%", "it is a code"),
        ("wind direction", "degrees", "%", "measures something else"),
        ("ozone", "kg kg-1", "mol mol-1", "ratios of different things"),
        ("ozone", "kg kg-1", "ppm", "ratios of different things"),
        ("gain", "dB", "%", "measures something else"),
        ("Snow depth", "m", "kg m-2", "water equivalent"),
        ("Total column ozone", "kg m-2", "mm", "water equivalent"),
        ("Turbulent kinetic energy", "J kg-1", "m", "gpm"),
        ("z0", "m", "m2 s-2", "gpm"),
    ],
)
def test_refusals(long_name, units, to, message):
    with pytest.raises(ConfigError, match=message):
        converting(long_name, units, to)


def data(path, units, features=("a",), statistics=False, **keywords):
    dataset = mdp_like(features=features, **keywords)
    dataset = dataset.drop_vars([] if statistics else [name for name in dataset if "__" in name])
    return str(
        save(dataset.assign_coords(state_feature_units=("state_feature", [units] * len(features))), path)
    )


def test_a_converted_feature_is_measured_again_and_is_no_transform(tmp_path):
    base = data(tmp_path / "b.zarr", "K", ["a", "b"], statistics=True, dtype="i2")
    build(view(tmp_path / "v.yaml", base, units={"a": "degC", "b": "kelvin"}))

    dataset, raw = open_dataset(tmp_path / "v.yaml"), open_dataset(base)

    np.testing.assert_allclose(dataset.state, raw.state - [273.15, 0], rtol=1e-6)
    np.testing.assert_allclose(dataset.state__train__mean, raw.state__train__mean - [273.15, 0], rtol=1e-6)
    assert set(dataset.coords) == set(raw.coords)
    assert to_gridded(dataset, physical=True).a.units == "degC"
    # Another spelling changes no number, and so needs no build.
    open_dataset(view(tmp_path / "w.yaml", base, units={"b": "kelvin"}))


def with_proposed_line(config):
    with pytest.raises(ConfigError) as refusal:
        open_dataset(config)
    line = re.search("`(units: .*?)`", refusal.value.remedy)[1].replace("<its units>", "degC")
    return write_yaml(config, **yaml.safe_load(config.read_text()), **yaml.safe_load(line))


@pytest.mark.slow
@pytest.mark.parametrize("units", ["degC", "", "warmth"])
@pytest.mark.parametrize("key", ["concat", "cutout"])
def test_the_line_that_an_error_proposes_works(tmp_path, key, units):
    base = data(tmp_path / "b.zarr", "K")
    other = data(tmp_path / "o.zarr", units, **({"start": "2020-01-02"} if key == "concat" else {"nx": 6}))

    values = open_dataset(with_proposed_line(view(tmp_path / "v.yaml", base, **{key: other}))).state.values

    np.testing.assert_array_equal(values[:8, :12], open_dataset(base).state)
    np.testing.assert_allclose(values[-1, -1], open_dataset(other).state[-1, -1] + 273.15)


def test_a_name_may_match_in_a_joined_datastore_alone(tmp_path):
    base, other = data(tmp_path / "b.zarr", "K"), data(tmp_path / "o.zarr", "hPa", ["p"])

    dataset = open_dataset(view(tmp_path / "v.yaml", base, join=other, units={"p": "Pa"}))

    np.testing.assert_array_equal(dataset.state[..., 1], open_dataset(other).state[..., 0] * 100)
    assert dataset.state_feature_units.values.tolist() == ["K", "Pa"]
    with pytest.raises(ConfigError, match="'q' matches nothing"):
        open_dataset(view(tmp_path / "v.yaml", base, join=other, units={"q": "Pa"}))


def test_wrong_units_of_the_outer_data_are_stated_in_its_entry(tmp_path):
    base, outer = data(tmp_path / "b.zarr", "K"), data(tmp_path / "o.zarr", "K", nx=6)
    with pytest.raises(ConfigError, match=r"Move `units: {a: {from: degC}}` into the entry"):
        open_dataset(view(tmp_path / "v.yaml", base, cutout=outer, units={"a": {"from": "degC", "to": "K"}}))
    entry = {"base_dataset_path": outer, "units": {"a": {"from": "degC"}}}

    values = open_dataset(view(tmp_path / "v.yaml", base, cutout=entry, units={"a": "K"})).state.values

    np.testing.assert_array_equal(values[:, :12], open_dataset(base).state)
    np.testing.assert_allclose(values[:, 12:], open_dataset(outer).state[:, 12:] + 273.15)


def test_the_difference_of_a_window_is_not_shifted(tmp_path):
    change = {"category": "state", "window": {"op": "difference", "over": "PT3H"}, "inputs": {"x": "state.a"}}
    keys = {"derived_features": {"d": change}, "transform": {"d": {"units": "degC"}}}

    with pytest.raises(ConfigError, match="seems to be a difference"):
        open_dataset(view(tmp_path / "v.yaml", data(tmp_path / "b.zarr", "K"), **keys))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["units", "transform"])
def test_a_mean_near_0_kelvin_is_of_no_temperature(tmp_path, key):
    base = data(tmp_path / "b.zarr", "K", statistics=True, values=np.full((8, 12, 1), -0.5))

    def converted(units):
        build(view(tmp_path / "v.yaml", base, **{key: {"a": units if key == "units" else {"units": units}}}))
        return open_dataset(tmp_path / "v.yaml").state[0, 0, 0]

    with pytest.raises(ConfigError, match=r"its mean of -0\.5 K"):
        converted("degC")
    assert converted("delta_degF") == pytest.approx(-0.9)
    assert converted({"from": "degC", "to": "K"}) == pytest.approx(272.65)


def test_interpolating_a_converted_clock_feature_keeps_its_new_units(tmp_path):
    inputs = {name: f"coords.{name}" for name in ("lat", "lon", "time")}
    sun = {"category": "forcing", "function": "virtual_mdp.functions.toa_radiation", "inputs": inputs}
    base = view(tmp_path / "sun.yaml", data(tmp_path / "b.zarr", "K"), derived_features={"sun": sun})
    finer = {"interpolate": {"step": "PT1H"}}

    dataset = open_dataset(view(tmp_path / "v.yaml", base, units={"sun": "kW m-2"}, **finer))

    expected = open_dataset(view(tmp_path / "w.yaml", base, **finer)).forcing / 1000
    np.testing.assert_allclose(dataset.forcing, expected, rtol=1e-6)
