"""GRIB files as sources, against cfgrib and ecCodes' point iterator."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import xarray as xr

from tests.support.data import (
    an_input,
    mdp_config,
    stacked,
)
from tests.support.direct import direct
from tests.support.grib import (
    LAT_LON,
    cfgrib,
    grib_input,
    iterated_points,
    message,
    points_of,
    scanned_grid,
    write_grib,
)
from tests.support.tools import VMDP, run, vmdp
from virtual_mdp._core.process import process_lock
from virtual_mdp._formats.file_formats.grib.grib_library import is_thread_safe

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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid_type", "stack"),
    [
        ("regular_ll", LAT_LON),
        ("rotated_ll", ("x", "y")),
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


SOUTHERN_CONE = {"LaDInDegrees": -50, "Latin1InDegrees": -40, "Latin2InDegrees": -50}
SOUTHERN_POLE = {"LaDInDegrees": -50, "projectionCentreFlag": 128}
WGS84 = {"shapeOfTheEarth": 5}
EVERY_MODE = [flags for flags in itertools.product((0, 1), repeat=4) if flags[2:] != (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid_type", "keys", "projection", "modes"),
    [
        ("lambert", {}, "+proj=lcc +lat_1=50 +lat_2=50 +lon_0=11", EVERY_MODE),
        ("polar_stereographic", {}, "+proj=stere +lat_0=90 +lat_ts=50 +lon_0=11", EVERY_MODE[1::3]),
        ("mercator", {}, "+proj=merc +lat_ts=50", EVERY_MODE[2::3]),
        ("polar_stereographic", WGS84, "+proj=stere +lat_0=90 +lat_ts=50 +lon_0=11", EVERY_MODE[1::3]),
        ("lambert", SOUTHERN_CONE, "+proj=lcc +lat_1=-40 +lat_2=-50 +lon_0=11", EVERY_MODE[::3]),
        (
            "polar_stereographic",
            SOUTHERN_POLE,
            "+proj=stere +lat_0=-90 +lat_ts=-50 +lon_0=11",
            EVERY_MODE[::3],
        ),
    ],
)
def test_projected_grids_begin_at_their_first_point(tmp_path, grid_type, keys, projection, modes):
    to_plane = pyproj.Proj(projection + (" +ellps=WGS84" if keys == WGS84 else " +R=6371229"))
    stack = ("values",) if grid_type == "mercator" else ("x", "y")
    for number, flags in enumerate(modes):
        westwards, northwards, columns_first, alternates = flags
        grid = scanned_grid(grid_type, *flags, west=358 if number % 3 else 10) | keys
        grid["latitudeOfFirstGridPointInDegrees"] *= np.sign(grid["LaDInDegrees"])
        (tmp_path / f"{number}.grib").write_bytes(message(grid=grid))
        source = an_input(f"{number}.grib", ["t"], dims=["time", *stack], stack=stack)
        found = direct(mdp_config(tmp_path / f"{number}.yaml", {"grib": source}))

        length = 3 if columns_first else 4
        line, along = np.divmod(found.state.values[0, :, 0], length)
        along = np.where(alternates & (line % 2 == 1), length - 1 - along, along)
        column, row = (line, along) if columns_first else (along, line)
        x, y = to_plane(*(grid[f"{name}OfFirstGridPointInDegrees"] for name in ("longitude", "latitude")))
        expected = [x + 70e3 * column * (-1 if westwards else 1), y + 111e3 * row * (1 if northwards else -1)]
        places = to_plane(found.longitude.values, found.latitude.values)
        np.testing.assert_allclose(places, expected, atol=1, rtol=0, err_msg=str(flags))
        if stack == ("x", "y"):
            assert np.ptp(places[0].reshape(4, 3), axis=1).max() < 1, flags


@pytest.mark.parametrize("mode", [72, 112])
def test_a_staggered_grid_and_alternate_columns_are_refused(tmp_path, mode):
    (tmp_path / "t.grib").write_bytes(message(grid=scanned_grid("lambert", 0, 1, 0, 0), scanningMode=mode))
    source = an_input("t.grib", ["t"], dims=["time", "x", "y"])
    assert f"scanningMode is {mode}" in vmdp(
        "build", mdp_config(tmp_path / "c.yaml", {"grib": source}), status=2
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
CHANNEL = {"productDefinitionTemplateNumber": 32, "NB": 1, "scaleFactorOfCentralWaveNumber": 0}
UNKNOWN = {"discipline": 0, "parameterCategory": 250}


@pytest.mark.slow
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
            {**CHANNEL, "scaledValueOfCentralWaveNumber": 92592},
            {**CHANNEL, "scaledValueOfCentralWaveNumber": 161290},
            "centralWaveNumber",
            {"centralWaveNumber": 161290},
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


@pytest.mark.parametrize("edition", [1, 2])
def test_leads_of_ten_minutes_are_exact(tmp_path, edition):
    leads, sample = np.arange(0, 250, 10), f"regular_ll_sfc_grib{edition}"
    keys = ("unitOfTimeRange", "P1") if edition == 1 else ("indicatorOfUnitForForecastTime", "forecastTime")
    messages = (
        message(np.full(20, lead), sample, shortName="t", **{keys[0]: 0, keys[1]: int(lead)})
        for lead in leads
    )
    (tmp_path / "t.grib").write_bytes(b"".join(messages))
    source = grib_input("t.grib", ["t"], coord_ranges={"step": {"start": "PT10M", "end": "PT130M"}})
    found = direct(mdp_config(tmp_path / "config.yaml", {"grib": source}))
    np.testing.assert_array_equal(found.state[:, 0, 0], leads[1:14])
    np.testing.assert_array_equal(found.step, leads[1:14].astype("m8[m]"))
    np.testing.assert_array_equal(found.time, np.datetime64("2020") + leads[1:14].astype("m8[m]"))


def test_the_seconds_of_a_time_count(tmp_path):
    (tmp_path / "t.grib").write_bytes(message() + message(second=30))
    found = direct(mdp_config(tmp_path / "config.yaml", {"grib": grib_input("t.grib", ["t"])}))
    assert found.time.dt.second.values.tolist() == [0, 30]


@pytest.mark.parametrize(
    ("level_type", "stored", "names"),
    [
        ("isobaricInhPa", [(101325, 0), (15, -1), (100, 0)], ["t_1013.25", "t_1.5", "t_1.0"]),
        ("isobaricInPa", [(70, 0), (5, 1)], ["t_70.0", "t_0.5"]),
        ("depthBelowLand", [(7, 2), (995, 3)], ["t_0.07", "t_0.995"]),
    ],
)
def test_levels_are_those_that_the_messages_hold(tmp_path, level_type, stored, names):
    messages = (
        message(
            np.full(20, scaled),
            typeOfLevel=level_type,
            scaleFactorOfFirstFixedSurface=factor,
            scaledValueOfFirstFixedSurface=scaled,
        )
        for scaled, factor in stored
    )
    (tmp_path / "t.grib").write_bytes(b"".join(messages))
    source = grib_input("t.grib", ["t"], more_dims=[level_type], level=level_type)
    source["dim_mapping"]["state_feature"]["name_format"] = f"{{var_name}}_{{{level_type}}}"
    found = direct(mdp_config(tmp_path / "config.yaml", {"grib": source}))
    assert found.state_feature.values.tolist() == names
    assert found.state[0, 0].values.tolist() == [scaled for scaled, _ in stored]


@pytest.mark.slow
def test_eccodes_prints_nothing(tmp_path):
    """It remarks on the seconds of a time, and on a grid that it cannot place."""
    grid = scanned_grid("polar_stereographic", 0, 1, 0, 0) | {"shapeOfTheEarth": 5}
    (tmp_path / "t.grib").write_bytes(message(grid=grid, second=30))
    assert "ECCODES" not in run(VMDP, "init", tmp_path / "t.grib", "-o", tmp_path / "draft.yaml")


def test_a_file_that_was_scanned_before_and_then_rewritten(tmp_path):
    """Scans share what they learn of a file's messages, but only while its bytes are the same."""
    values = {"t": 1, "q": 2}
    for number, order in enumerate((["t", "q"], ["q", "t"])):
        messages = (message(np.full(20, values[name]), shortName=name) for name in order)
        (tmp_path / "a.grib").write_bytes(b"".join(messages))
        inputs = {name: grib_input("a.grib", [name]) for name in values}
        found = direct(mdp_config(tmp_path / f"{number}.yaml", inputs))
        assert found.state[0, 0].values.tolist() == [1, 2]
