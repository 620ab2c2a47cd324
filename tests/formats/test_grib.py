"""GRIB files as sources, against cfgrib and ecCodes' point iterator."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

from tests.support.data import (
    an_input,
    mdp_config,
    stacked,
)
from tests.support.direct import direct
from tests.support.grib import LAT_LON, cfgrib, grib_input, iterated_points, message, points_of, write_grib
from tests.support.tools import vmdp
from virtual_mdp._core.process import process_lock
from virtual_mdp._formats.grib_library import is_thread_safe

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alternate-scanning", "lambert_grid", "fields_with_missing_values"])
def test_real_grib_files_equal_cfgrib(real_files, name):
    (expected,) = cfgrib(real_files / f"{name}.grib").data_vars.values()
    stack = expected.dims[:-3:-1]
    found = direct(
        mdp_config(
            real_files / "config.yaml",
            {"grib": an_input(f"{name}.grib", [expected.name], dims=["time", *stack], stack=stack)},
        )
    )
    np.testing.assert_array_equal(found.state[..., 0], np.atleast_2d(stacked(expected, stack)), strict=True)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_grib_file_per_time(tmp_path, edition):
    random, names = np.random.default_rng(0), {0: "z.grib", 6: "a.grib", 12: "m.grib"}
    for hour, name in names.items():
        write_grib(
            tmp_path / name,
            f"regular_ll_pl_grib{edition}",
            hour,
            {level: random.normal(280, 5, 20) for level in (500, 850)},
        )
    stack, level = ["longitude", "latitude"], "isobaricInhPa"
    config = mdp_config(
        tmp_path / "config.yaml",
        {"grib": an_input("*.grib", ["t"], dims=["time", *stack, level], stack=stack, level=level)},
    )
    expected = xr.concat(
        [cfgrib(tmp_path / name).t for name in names.values()], "time", coords="different", compat="equals"
    )
    found = direct(config)
    np.testing.assert_array_equal(
        found.state.transpose("time", "state_feature", ...), stacked(expected, stack), strict=True
    )
    np.testing.assert_array_equal(found.valid_time, expected.valid_time)

    (tmp_path / "m.grib").write_bytes((tmp_path / "m.grib").read_bytes()[:-30])
    assert "m.grib cannot be used as a source" in vmdp("build", config, status=2)


def scanned_grid(grid_type, westwards, northwards, columns_first, alternates, west=10):
    first = {"latitudeOfFirstGridPointInDegrees": 50 if northwards else 52}
    first["longitudeOfFirstGridPointInDegrees"] = (west + 3 * westwards) % 360
    last = {"latitudeOfLastGridPointInDegrees": 52 if northwards else 50}
    last["longitudeOfLastGridPointInDegrees"] = (west + 3 * (not westwards)) % 360
    degrees = {**last, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
    metres = {"DxInMetres": 70_000, "DyInMetres": 111_000, "LaDInDegrees": 50}
    own = {
        "regular_ll": degrees,
        "rotated_ll": {**degrees, "latitudeOfSouthernPoleInDegrees": -40},
        "lambert": {**metres, "LoVInDegrees": 11, "Latin1InDegrees": 50, "Latin2InDegrees": 50},
        "polar_stereographic": {**metres, "orientationOfTheGridInDegrees": 11},
        "mercator": {**last, "DiInMetres": 70_000, "DjInMetres": 111_000, "LaDInDegrees": 50},
    }[grid_type]
    flags = ("iScansNegatively", "jScansPositively", "jPointsAreConsecutive", "alternativeRowScanning")
    scanning = dict(zip(flags, (westwards, northwards, columns_first, alternates), strict=True))
    return {"gridType": grid_type, "Ni": 4, "Nj": 3, **scanning, **first, **own}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid_type", "stack"),
    [
        ("regular_ll", LAT_LON),
        ("rotated_ll", ("x", "y")),
        ("lambert", ("x", "y")),
        ("polar_stereographic", ("x", "y")),
        ("mercator", ("values",)),
    ],
)
def test_every_scanning_mode_equals_the_point_iterator(tmp_path, grid_type, stack):
    for number, flags in enumerate(itertools.product((0, 1), repeat=4)):
        grid, values = scanned_grid(grid_type, *flags, west=358 if number % 3 else 10), np.arange(12.0)
        (tmp_path / f"{number}.grib").write_bytes(message(values, grid=grid))
        if grid["alternativeRowScanning"] and grid_type.endswith("_ll"):
            # Here the iterator ignores the flag, so it is given the same field without it.
            lines = values.reshape((4, 3) if grid["jPointsAreConsecutive"] else (3, 4))
            lines[1::2] = lines[1::2, ::-1].copy()
            grid["alternativeRowScanning"] = 0
        source = an_input(f"{number}.grib", ["t"], dims=["time", *stack], stack=stack)
        found = direct(mdp_config(tmp_path / f"{number}.yaml", {"grib": source}))
        np.testing.assert_array_equal(
            points_of(found), iterated_points(message(values, grid=grid)), str(flags)
        )


SOUTH_FIRST = {
    "jScansPositively": 1,
    "latitudeOfFirstGridPointInDegrees": 0,
    "latitudeOfLastGridPointInDegrees": 3,
}
SHIFTED = {"longitudeOfFirstGridPointInDegrees": 20, "longitudeOfLastGridPointInDegrees": 24}
SUM = {"stepType": "accum", "shortName": "tp"}
SOIL = {
    "typeOfLevel": "depthBelowLandLayer",
    "scaleFactorOfFirstFixedSurface": 0,
    "scaledValueOfFirstFixedSurface": 0,
    "scaleFactorOfSecondFixedSurface": 1,
}
HIGH = {"typeOfLevel": "isobaricInhPa", "scaleFactorOfFirstFixedSurface": 0}
UNKNOWN = {"discipline": 0, "parameterCategory": 250}


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize(
    ("name", "first", "second", "key", "choice"),
    [
        ("t", {}, SOUTH_FIRST, "jScansPositively", {"jScansPositively": 1}),
        ("t", {}, SHIFTED, "longitudeOfFirst", {"longitudeOfFirstGridPointInDegrees": 20}),
        ("t", {}, {"typeOfLevel": "tropopause"}, "typeOfLevel", {"typeOfLevel": "tropopause"}),
        (
            "t",
            {**SOIL, "scaledValueOfSecondFixedSurface": 1},
            {**SOIL, "scaledValueOfSecondFixedSurface": 4},
            "bottomLevel",
            {"bottomLevel:float": 0.4},
        ),
        (
            "t",
            {**HIGH, "scaledValueOfFirstFixedSurface": 100},
            {**HIGH, "scaledValueOfFirstFixedSurface": 150},
            "pressure",
            {"scaledValueOfFirstFixedSurface": 150},
        ),
        (
            "prate",
            {"shortName": "prate"},
            {"shortName": "prate", "stepType": "max", "stepRange": "0-3"},
            "stepType",
            {"stepType": "max"},
        ),
        (
            "unknown",
            {**UNKNOWN, "parameterNumber": 1},
            {**UNKNOWN, "parameterNumber": 2},
            "parameterNumber",
            {"parameterNumber": [2, 3]},
        ),
        (
            "tp",
            {**SUM, "stepRange": "0-6"},
            {**SUM, "stepRange": "6-9"},
            "stepRange",
            {"lengthOfTimeRange": 3},
        ),
    ],
)
def test_one_name_for_two_fields_needs_a_filter(tmp_path, in_one_file, name, first, second, key, choice):
    messages = [message(np.zeros(20), **first), message(dataDate=20200102, **second)]
    for number, content in enumerate([b"".join(messages)] if in_one_file else messages):
        (tmp_path / f"{number}.grib").write_bytes(content)
    config = mdp_config(tmp_path / "config.yaml", {"grib": grib_input("*.grib", [name])})
    refusal = vmdp("build", config, status=2)
    assert key in refusal
    assert "filter_by_keys" in refusal
    found = direct(mdp_config(config, {"grib": grib_input("*.grib", [name], filter_by_keys=choice)}))
    assert found.sizes["time"] == 1
    np.testing.assert_array_equal(points_of(found), iterated_points(messages[1]))


@pytest.mark.parametrize("ranges", [("0", "0-3", "0-6"), ("0-3", "3-6", "6-9")])
def test_totals_and_sums_of_one_length_are_one_field(tmp_path, ranges):
    for number, step_range in enumerate(ranges):
        (tmp_path / f"{number}.grib").write_bytes(message(np.full(20, number), **SUM, stepRange=step_range))
    found = direct(mdp_config(tmp_path / "config.yaml", {"grib": grib_input("*.grib", ["tp"])}))
    assert found.state[:, 0, 0].values.tolist() == [0, 1, 2]


def test_two_filters_of_one_file_stay_apart(tmp_path):
    kinds = {"surface": 1, "tropopause": 2}
    (tmp_path / "t.grib").write_bytes(
        b"".join(message(np.full(20, kinds[kind]), typeOfLevel=kind) for kind in kinds)
    )
    inputs = {
        target: grib_input("t.grib", ["t"], target=target, filter_by_keys={"typeOfLevel": kind})
        for target, kind in zip(("state", "forcing"), kinds, strict=True)
    }
    found = direct(mdp_config(tmp_path / "config.yaml", inputs, ("2020", "2020")))
    assert (found.state__train__mean.item(), found.forcing__train__mean.item()) == (1, 2)
    inputs["state"]["filter_by_keys"] = {"typeOfLevel": "surfcae"}
    refusal = vmdp("build", mdp_config(tmp_path / "config.yaml", inputs), status=2)
    assert "filter_by_keys" in refusal
    assert "'surface', 'tropopause'" in refusal


def test_fields_decode_while_another_thread_is_in_eccodes(tmp_path):
    (tmp_path / "t.grib").write_bytes(message())
    state = direct(mdp_config(tmp_path / "config.yaml", {"grib": grib_input("t.grib", ["t"])})).state
    if not is_thread_safe():
        pytest.skip("this ecCodes was built without threads")
    with ThreadPoolExecutor(1) as pool, process_lock("eccodes"):
        assert pool.submit(state.max).result(timeout=60) == 19
