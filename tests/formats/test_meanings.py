"""What CF says that values and times are, against the netCDF4 library."""

import shutil

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import view
from tests.support.direct import direct
from tests.support.netcdf import RECORDS, assert_holds, config_of, new_netcdf
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

DIMS = ["time", "y", "x"]
HALVES = {"scale_factor": np.float32(0.5), "add_offset": np.float32(3)}
#: By name: the dtype, the attributes, and whether some of the records are invalid.
RANGES = {
    "both": ("f4", {"valid_range": np.array([5, 100], "f4")}, True),
    "low": ("f8", {"valid_min": 2.0, "missing_value": 7.0}, True),
    "high": ("i2", {"valid_max": np.int16(119)}, True),
    "packed": ("i2", {**HALVES, "valid_range": np.array([3, 90], "i2")}, True),
    "falling": ("i2", {"scale_factor": np.float32(-2), "valid_min": np.int16(2)}, True),
    "just": ("f4", {"valid_range": np.array([1, 120], "f4")}, False),
    "unpacked": ("i2", {**HALVES, "valid_range": np.array([1.5, 82.1], "f4")}, False),
    "whole": ("i2", {"scale_factor": np.float32(400), "valid_range": np.array([2, 32767], "f4")}, True),
}


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC", "zarr"])
def test_values_outside_the_valid_range_are_nan(tmp_path, file_format):
    with new_netcdf(tmp_path / "a.nc", format=file_format.replace("zarr", "NETCDF4")) as file:
        for name, (dtype, attrs, _) in RANGES.items():
            variable = file.createVariable(name, dtype, DIMS)
            variable[:] = RECORDS
            variable.setncatts(attrs)
    if file_format == "zarr":
        xr.open_dataset(tmp_path / "a.nc", mask_and_scale=False).to_zarr(tmp_path / "a.zarr")
    path = "a.zarr" if file_format == "zarr" else "a.nc"
    found = direct(config_of(tmp_path, path, RANGES, train=("2020-01-01T00:00", "2020-01-02T06:00")))
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        for column, (name, (*_, has_invalid)) in enumerate(RANGES.items()):
            expected = file[name][:].astype(float).filled(np.nan)
            assert np.isnan(expected).any() == has_invalid
            assert_holds(found, expected, column)
            np.testing.assert_allclose(found.state__train__mean[column], np.nanmean(expected))


@pytest.mark.parametrize("scale", [0.5, -0.5])
def test_a_valid_range_of_packed_integers_may_be_in_the_units_of_the_values(tmp_path, scale):
    with new_netcdf(tmp_path / "a.nc") as file:
        variable = file.createVariable("t", "i2", DIMS)
        variable.setncatts({"scale_factor": scale, "add_offset": 3.0, "valid_range": [18.0, 90.0]})
        variable[:] = RECORDS
    expected = np.where((RECORDS < 18) | (RECORDS > 90), np.nan, RECORDS)
    assert_holds(direct(config_of(tmp_path, "a.nc")), expected)


def test_times_that_were_computed_in_float32_are_rounded_too(tmp_path):
    days = np.arange(200, 206, dtype="f4") * np.float32(1 / 24)
    source = xr.Dataset({"t": (DIMS, RECORDS)}, {"time": ("time", days, {"units": "days since 2020-01-01"})})
    source.to_netcdf(tmp_path / "a.nc")
    expected = pd.date_range("2020-01-09T08:00", periods=6, freq="1h")
    np.testing.assert_array_equal(direct(config_of(tmp_path, "a.nc")).time, expected)


def test_labels_of_characters_name_features_as_text(tmp_path):
    with new_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC") as file:
        file.createDimension("kind", 2)
        file.createDimension("letters", 4)
        file.createVariable("kind", "S1", ["kind", "letters"])[:] = np.array(
            [list("ice "), list("snow")], "S1"
        )
        file.createVariable("t", "f4", ["time", "kind", "y", "x"])[:] = np.stack([RECORDS, -RECORDS], 1)
    vmdp("init", tmp_path / "a.nc", "-o", tmp_path / "draft.yaml")
    found = direct(tmp_path / "draft.yaml")
    assert found.state_feature.values.tolist() == ["t_ice", "t_snow"]
    assert found.state.sel(state_feature="t_snow").max() == -RECORDS.min()


@pytest.mark.parametrize(
    ("units", "step"),
    [("days since 1900-01-01", "1h"), ("days since 1950-1-1", "10min"), ("seconds since 1970-01-01", "3h")],
)
def test_times_in_float32_are_the_instants_that_they_round_to(tmp_path, units, step):
    instants = pd.date_range("2020-01-01T01:00", periods=6, freq=step)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, length in zip(DIMS, RECORDS.shape, strict=True):
            file.createDimension(name, length)
            file.createVariable(name, "f4", [name])[:] = np.arange(length)
        file["time"][:], file["time"].units = netCDF4.date2num(instants.to_pydatetime(), units), units
        file.createVariable("t", "f4", DIMS)[:] = RECORDS
    assert (xr.open_dataset(tmp_path / "a.nc").time != instants).any()
    config = config_of(tmp_path, "a.nc")
    np.testing.assert_array_equal(direct(config).time, instants)
    times = {"start": instants[1].isoformat(), "end": instants[4].isoformat()}
    assert_holds(open_dataset(view(tmp_path / "view.yaml", config, subsetting={"time": times})), RECORDS[1:5])


def write_part(path, day, attrs=(), mapping=(), hours=(6, 0), layer=(0, 1), depth=()):
    with new_netcdf(path) as file:
        file["time"][:] += 36 * day
        file.createDimension("ends", 2)
        file.createVariable("bounds", "f8", ["time", "ends"])[:] = file["time"][:][:, None] - hours
        file.createVariable("depth", "f8", [])[:] = 0.5
        file.createVariable("layer", "f8", ["ends"])[:] = layer
        file["time"].bounds, file["depth"].bounds = "bounds", "layer"
        file["depth"].setncatts({"positive": "down", **dict(depth)})
        file.createVariable("crs", "i4", []).setncatts({"standard_parallel": 56.7, **dict(mapping)})
        file.createVariable("t", "f4", DIMS)[:] = RECORDS
        usual = {"cell_methods": "time: mean", "grid_mapping": "crs", "coordinates": "depth", "units": "m/s"}
        file["t"].setncatts({**usual, **dict(attrs)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attrs": {"cell_methods": "time: maximum"}}, "'time: maximum' as cell_methods, not 'time: mean'"),
        ({"mapping": {"standard_parallel": 63.0}}, "'63' as standard_parallel in its grid_mapping"),
        ({"hours": (1, 0)}, "'PT1H' as the period in its time bounds, not 'PT6H'"),
        ({"hours": (1, 0), "attrs": {"cell_methods": ""}}, "'PT1H' as the period in its time bounds"),
        ({"hours": (0, -6)}, "'the start' as the place of its times within their bounds, not 'the end'"),
        ({"depth": {"positive": "up"}}, "'up' as positive of depth, not 'down'"),
        ({"layer": (0.25, 0.75)}, "'0.25, 0.75' as the bounds of depth 0.5"),
    ],
)
def test_files_that_say_other_things_are_no_series(tmp_path, change, message):
    write_part(tmp_path / "a.nc", 0)
    write_part(tmp_path / "b.nc", 1, **change)
    with pytest.raises(VirtualMDPError, match=rf"b\.nc does not match .*a\.nc: t has {message}"):
        build(config_of(tmp_path, "*.nc"))


def test_files_that_spell_the_same_otherwise_are_one_series(tmp_path):
    write_part(tmp_path / "a.nc", 0)
    attrs = {"cell_methods": "time:mean (interval: 1 hour)", "units": "m s**-1", "standard_name": "speed"}
    write_part(tmp_path / "b.nc", 1, attrs, {"standard_parallel": np.float32([56.7, 56.7])})
    assert_holds(direct(config_of(tmp_path, "*.nc")), np.tile(RECORDS, (2, 1, 1)))


@pytest.mark.parametrize("second", ["t", "u"])
def test_a_projection_that_is_given_as_text_has_to_agree(tmp_path, second):
    write_part(tmp_path / "a.nc", 0, mapping={"proj4": "+proj=utm +zone=32"})
    write_part(tmp_path / "b.nc", int(second == "t"), mapping={"epsg_code": "EPSG:32633"})
    if second != "t":
        with netCDF4.Dataset(tmp_path / "b.nc", "a") as file:
            file.renameVariable("t", second)
    with pytest.raises(
        VirtualMDPError, match=f"{second} has '15' as longitude_of_central_meridian .* not '9'"
    ):
        build(config_of(tmp_path, "*.nc", list(dict.fromkeys(["t", second]))))


@pytest.mark.slow
def test_the_same_data_elsewhere_keeps_its_fingerprint(tmp_path):
    def fingerprint_from(directory):
        return (
            direct(config_of(tmp_path, f"{directory}/*.nc"))
            .attrs["virtual_mdp_lineage"]
            .partition("v1-")[2][:16]
        )

    (tmp_path / "old").mkdir()
    write_part(tmp_path / "old" / "a.nc", 0)
    first = fingerprint_from("old")
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    assert fingerprint_from("new") == first != ""
    for kept in (*tmp_path.glob("*.vmdp"), *tmp_path.glob(".vmdp-cache")):
        shutil.rmtree(kept)
    assert fingerprint_from("new") == first
    changes = {
        "values": lambda file: file["t"].__setitem__(0, 1),
        "order": lambda file: file["t"].__setitem__(slice(None), RECORDS[::-1]),
        "scale": lambda file: file["t"].setncattr("scale_factor", 2.0),
        "times": lambda file: file["time"].setncattr("units", "hours since 2021-01-01"),
    }
    for name, change in changes.items():
        before = fingerprint_from("old")
        shutil.copytree(tmp_path / "old", tmp_path / name)
        with netCDF4.Dataset(tmp_path / name / "a.nc", "a") as file:
            change(file)
        assert fingerprint_from(name) != before
