"""Functions of time and place, against what mdp and anemoi derive for the new times."""

import tarfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import an_input, edit_yaml, gridded, mdp_config, mdp_like, run_mdp, view, zarr_of
from tests.support.features import derived, window
from tests.support.grids import noisy
from tests.support.kinds import kinds_of, opened
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, build, export, open_dataset

HOURLY = {"interpolate": {"step": "PT1H"}}
MDP = "mllam_data_prep.ops.derive_variable"
LEAD = "elapsed_forecast_duration"


def forcings(time="time"):
    taken = {"time": f"ds_input.{time}"}
    return {
        "sun": {
            "function": f"{MDP}.calculate_toa_radiation",
            "kwargs": {**taken, "lat": "ds_input.lat", "lon": "ds_input.lon"},
        },
        "hour": {
            "function": f"{MDP}.calculate_hour_of_day",
            "kwargs": {**taken, "component": "sin"},
            "attrs": {"long_name": "a name that tells nothing"},
        },
        "day": {"function": f"{MDP}.calculate_day_of_year", "kwargs": {**taken, "component": "cos"}},
    }


def config_for(directory, name, source, **keys):
    source.to_zarr(directory / f"{name}-source.zarr")
    path, time = f"{name}-source.zarr", keys.pop("time", "time")
    inputs = {
        "state": an_input(path, ["t"], **keys),
        "forcing": an_input(path, None, "forcing", derived_variables=forcings(time), **keys),
    }
    return mdp_config(directory / f"{name}.yaml", inputs)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The real mdp's copies at 6-hourly and at hourly steps, and a direct datastore of the first."""
    directory = tmp_path_factory.mktemp("clocks")
    run_mdp(config_for(directory, "copy", gridded(6)))
    run_mdp(config_for(directory, "hourly", gridded(31, step="1h")))
    build(config_for(directory, "direct", gridded(6)))
    return directory


def assert_as_mdp(found, made):
    expected = zarr_of(made / "hourly.yaml").forcing.sel(time=found.time).transpose(*found.forcing.dims)
    np.testing.assert_array_equal(found.forcing, expected)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["copy.yaml", "direct.yaml"])
def test_interpolate_gives_what_mdp_derives(made, tmp_path, base):
    found = open_dataset(view(tmp_path / "view.yaml", made / base, **HOURLY))
    assert found.sizes["time"] == 31
    assert_as_mdp(found, made)
    renamed = view(tmp_path / "renamed.yaml", made / base, rename={"forcing_feature": {"hour": "h"}})
    export(renamed, tmp_path / "export.zarr", format="copy")
    assert kinds_of(tmp_path / "export.zarr") == {"t": "plain", "sun": "clock", "h": "clock", "day": "clock"}
    assert_as_mdp(open_dataset(view(tmp_path / "view.yaml", "export.zarr", **HOURLY)), made)


@pytest.mark.slow
@pytest.mark.parametrize("make", [run_mdp, build])
@pytest.mark.parametrize("time", ["time", "valid_time"])
def test_valid_times_gives_what_mdp_derives(made, tmp_path, make, time):
    source = gridded(4).expand_dims(step=pd.to_timedelta([0, 2, 4], "h").as_unit("ns"), axis=1)
    mapping = {
        "analysis_time": {"method": "rename", "dim": "time"},
        LEAD: {"method": "rename", "dim": "step"},
    }
    source = source.assign_coords(valid_time=source.time + source.step)
    config = config_for(tmp_path, "runs", source, dims=["time", "step", "x", "y"], mapping=mapping, time=time)

    def as_forecasts(document):
        document["output"]["chunking"] = {"analysis_time": 1}
        for name, dims in document["output"]["variables"].items():
            dims.remove("time")
            del document["inputs"][name]["dim_mapping"]["time"]

    make(edit_yaml(config, as_forecasts))
    for keys in ({}, HOURLY):
        assert_as_mdp(open_dataset(view(tmp_path / "view.yaml", config, valid_times={}, **keys)), made)
    view(tmp_path / "finer.yaml", config, **HOURLY)
    with unwarned():
        assert_as_mdp(open_dataset(view(tmp_path / "view.yaml", "finer.yaml", valid_times={})), made)


def test_derived_features_of_the_clock_are_computed_anew(tmp_path):
    features = {
        "hour": derived("hour_of_day", inputs={"time": "coords.time"}, kwargs={"component": "sin"}),
        "twice": derived("rescale", inputs={"x": "state.hour"}, kwargs={"scale": 2}),
    }
    dataset = noisy(mdp_like(features="a"))
    found = opened(tmp_path, dataset, derived_features=features, **HOURLY).state
    np.testing.assert_allclose(found[:, 0, 2], 2 * np.sin(2 * np.pi * np.arange(22) / 24), atol=1e-6)
    features["earlier"] = window("lag", "PT3H", "hour")
    with pytest.raises(VirtualMDPError, match="interpolate cannot compute earlier for the new times"):
        opened(tmp_path, dataset, derived_features=features, **HOURLY)


@pytest.mark.slow
def test_a_function_that_a_dataset_names_is_never_run(made, tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_ALLOW_MODULES", "theirs")
    dataset = zarr_of(made / "copy.yaml")
    dataset.attrs["creation_config"] = dataset.creation_config.replace(f"{MDP}.calculate_hour", "theirs.hour")
    with pytest.raises(VirtualMDPError, match="cannot compute hour for the new times"):
        opened(tmp_path, dataset.drop_encoding(), **HOURLY)


def test_the_forcings_of_anemoi(real_data, tmp_path):
    with tarfile.open(real_data / "anemoi_air.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    every_other = {"time": {"step": "PT12H"}}
    with unwarned():
        stored = open_dataset(tmp_path / "air.zarr").forcing
        view(tmp_path / "thinned.yaml", "air.zarr", subsetting=every_other)
        found = open_dataset(
            view(tmp_path / "view.yaml", "thinned.yaml", interpolate={"step": "PT6H"})
        ).forcing
    found, stored = xr.align(found, stored)
    assert {"insolation", "sin_julian_day"} <= set(found.forcing_feature.values)
    assert found.sizes["time"] > 10
    np.testing.assert_allclose(found, stored, atol=1e-6)
