"""Files that tile runs, lead times, members and levels, against the same files read one by one."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.archives import (
    MEMBERS,
    forecast_input,
    forecast_output,
    read_file_by_file,
    write_archive,
    write_field,
)
from tests.support.data import an_input, gridded, mdp_config, stacked, view
from tests.support.direct import DAY, direct
from tests.support.grib import grib_input, message
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, export, open_dataset

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*first difference in time")]
MDP = "mllam_data_prep.ops.derive_variable"


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".grib", ".nc"])
def test_a_file_per_run_lead_and_member(tmp_path, suffix):
    paths = write_archive(tmp_path, suffix)
    expected = read_file_by_file(paths.values())
    config = mdp_config(
        tmp_path / "forecasts.yaml", {"one": forecast_input(f"*{suffix}")}, output=forecast_output()
    )
    found = direct(config)
    np.testing.assert_array_equal(found.state[..., 0], expected, strict=True)
    np.testing.assert_array_equal(found.elapsed_forecast_duration, expected.step)
    np.testing.assert_allclose(found.state__train__std, expected.astype("f8").std(), rtol=1e-6)
    with watch_reads() as reads:
        np.testing.assert_array_equal(found.state[[2, 0], 1:3, 1, 4:9, 0], expected[[2, 0], 1:3, 1, 4:9])
    assert list(reads.decoded(suffix).values()) == [1] * 4
    assert "all 24 chunks" in vmdp("verify", config, "--deep")

    subsetting = {"ensemble_member": [1], "elapsed_forecast_duration": ["PT9H", "PT3H"]}
    narrowed = direct(view(tmp_path / "view.yaml", config, subsetting=subsetting, statistics="recompute"))
    np.testing.assert_array_equal(narrowed.state[..., 0], expected[:, [3, 1], 1:])
    np.testing.assert_allclose(
        narrowed.state__train__mean, expected[:, [3, 1], 1:].astype("f8").mean(), rtol=1e-6
    )

    ranges = {"step": {"start": "PT0H", "end": "PT3H"}}
    series = grib_input(f"*{suffix}", ["t"], more_dims=["number"], mapping=MEMBERS, coord_ranges=ranges)
    found_series = direct(mdp_config(tmp_path / "series.yaml", {"one": series}))
    np.testing.assert_array_equal(found_series.time, pd.date_range("2020", periods=6, freq="3h"))
    np.testing.assert_array_equal(found_series.state[..., 0], expected[:, :2].values.reshape(6, 2, 20))

    cell = (pd.Timestamp("2020-01-01T06"), 6, 1)
    write_field(paths[cell], *cell, np.zeros((4, 5)))
    with pytest.raises(VirtualMDPError, match=f"{paths[cell].name} has changed"):
        found.state.load()
    expected[1, 2, 1] = 0
    np.testing.assert_allclose(direct(config).state__train__mean, expected.astype("f8").mean(), rtol=1e-6)


def test_a_hole_is_named_filled_or_left_outside(tmp_path):
    paths = write_archive(tmp_path, ".grib", runs=2, leads=(0, 3))
    expected = read_file_by_file(paths.values())
    paths[pd.Timestamp("2020-01-01T06"), 3, 1].unlink()
    config = mdp_config(tmp_path / "config.yaml", {"one": forecast_input("*.grib")})
    assert "no file has t at time 2020-01-01T06:00, number 1, step PT3H" in vmdp("build", config, status=2)
    mdp_config(config, {"one": forecast_input("*.grib", coord_ranges={"number": {"start": 0, "end": 0}})})
    np.testing.assert_array_equal(direct(config).state[..., 0], expected[:, :, :1])
    mdp_config(config, {"one": forecast_input("*.grib")}, output=forecast_output(), missing_chunks="fill")
    expected[1, 1, 1] = np.nan
    found = direct(config)
    np.testing.assert_array_equal(found.state[..., 0], expected)
    np.testing.assert_allclose(found.state__train__mean, expected.astype("f8").mean(), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("in_one_file", [False, True])
def test_overlapping_runs_by_the_rule_for_duplicates(tmp_path, in_one_file):
    paths = write_archive(tmp_path / "files", ".grib", runs=2, members=1)
    fields = read_file_by_file(paths.values()).values[:, :, 0]
    (tmp_path / "all.grib").write_bytes(b"".join(path.read_bytes() for path in paths.values()))

    def config(**keys):
        source = grib_input("all.grib" if in_one_file else "files/*.grib", ["t"], **keys)
        return mdp_config(tmp_path / "config.yaml", {"one": source})

    refusal = vmdp("build", config(), status=2)
    assert "duplicate time 2020-01-01T06:00" in refusal
    assert "duplicate_times" in refusal
    for rule, kept in (("first", [*fields[0], *fields[1, 2:]]), ("last", [*fields[0, :2], *fields[1]])):
        np.testing.assert_array_equal(direct(config(duplicate_times=rule)).state[..., 0], kept)
    for time in ("valid_time", "step"):
        found = direct(config(time=time, coord_ranges={"step": {"start": "PT0H", "end": "PT3H"}}))
        np.testing.assert_array_equal(found.state[..., 0], fields[:, :2].reshape(4, 20))


def test_runs_of_different_lengths_in_one_file_make_a_series(tmp_path):
    cells = [(0, step) for step in range(1, 13)] + [(12, step) for step in range(1, 7)]
    messages = [message(np.full(20, hour + step), dataTime=100 * hour, step=step) for hour, step in cells]
    (tmp_path / "day.grib").write_bytes(b"".join(messages))
    hour = {"function": f"{MDP}.time_components.calculate_hour_of_day"}
    hour["kwargs"] = {"time": "ds_input.valid_time", "component": "sin"}
    inputs = {
        "one": grib_input("day.grib", ["t"]),
        "clock": grib_input("day.grib", None, target="forcing", derived_variables={"hour": hour}),
    }
    found = direct(mdp_config(tmp_path / "config.yaml", inputs, DAY))
    assert found.state[:, 0, 0].values.tolist() == found.time.dt.hour.values.tolist() == list(range(1, 19))
    assert found.state__train__diff_mean.item() == 1


def cuts(length):
    edges = st.sets(st.integers(1, length - 1), max_size=2).map(lambda inner: [0, *sorted(inner), length])
    return edges.map(lambda edges: [slice(*pair) for pair in itertools.pairwise(edges)])


@pytest.mark.slow
@settings(max_examples=8)
@given(data=st.data())
def test_any_tiling_of_times_members_levels_and_variables(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("tiles")
    members = [gridded(levels=[850, 700, 500], seed=seed, names=["t", "q"]) for seed in range(2)]
    source = xr.concat(members, pd.Index([0, 1], name="number"), coords="minimal", compat="override")
    numbers = itertools.count()
    for name, level, member in itertools.product("tq", data.draw(cuts(3)), data.draw(cuts(2))):
        for time in data.draw(cuts(4)):
            tile = source[[name]].isel(level=level, number=member, time=time)
            tile = tile.squeeze() if data.draw(st.booleans()) else tile
            order = data.draw(st.permutations(list(tile.dims)))
            tile.transpose(*order).to_netcdf(directory / f"{next(numbers)}.nc", engine="scipy")
    variables = {"t": {"level": {"values": [500, 850]}}, "q": {"level": {"values": [700]}}}
    tiles = an_input(
        "*.nc", variables, dims=["time", "number", "level", "x", "y"], level="level", mapping=MEMBERS
    )
    found = direct(mdp_config(directory / "config.yaml", {"one": tiles}, DAY))
    for name in ("t500", "t850", "q700"):
        expected = source[name[0]].sel(level=int(name[1:])).transpose("time", ...)
        np.testing.assert_array_equal(found.state.sel(state_feature=name), stacked(expected))
        np.testing.assert_allclose(
            found.state__train__diff_std.sel(state_feature=name),
            expected.astype("f8").diff("time").std(["time", "x", "y"]),
            rtol=1e-5,
        )


def test_a_file_per_member_exports_as_references(tmp_path):
    members = [gridded(seed=number).assign_coords(number=number) for number in range(2)]
    for number, member in enumerate(members):
        member.to_zarr(tmp_path / f"{number}.zarr", encoding={"t": {"chunks": (1, 4, 5), "_FillValue": None}})
    source = an_input("*.zarr", ["t"], dims=["time", "number", "x", "y"], stack=["y", "x"], mapping=MEMBERS)
    config = mdp_config(tmp_path / "config.yaml", {"one": source})
    direct(config)
    export(config, tmp_path / "references.json")
    exported = xr.open_zarr("reference://", storage_options={"fo": str(tmp_path / "references.json")})
    for number, member in enumerate(members):
        np.testing.assert_array_equal(exported.state[:, number, :, 0], stacked(member.t, ["y", "x"]))


def test_files_outside_the_selection_are_not_checked(tmp_path):
    gridded(start="2019-12-30", nx=7).to_netcdf(tmp_path / "old grid.nc")
    gridded(start="2020-01-02").to_netcdf(tmp_path / "later.nc")
    gridded(start="2020-01-02T12").to_netcdf(tmp_path / "overlapping.nc")
    gridded(seed=5).to_netcdf(tmp_path / "wanted.nc")
    output = {"coord_ranges": {"time": {"start": DAY[0], "end": DAY[1]}}}
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input("*.nc", ["t"])}, output=output))
    np.testing.assert_array_equal(found.state[..., 0], stacked(gridded(seed=5).t))


def test_members_outside_the_selection_are_left_out(tmp_path):
    paths = write_archive(tmp_path, ".grib", runs=2, leads=[0], members=3)
    paths.pop((pd.Timestamp("2020"), 0, 2)).unlink()
    first_run = forecast_input("*.grib", coord_ranges={"time": {"start": DAY[0], "end": DAY[0]}})
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": first_run}))
    np.testing.assert_array_equal(found.state[..., 0], read_file_by_file(list(paths.values())[:2]))


def test_a_message_that_one_file_lacks_is_named(tmp_path):
    paths = write_archive(tmp_path / "files", ".grib", runs=2, leads=(0, 3), members=1)
    (tmp_path / "all.grib").write_bytes(b"".join(path.read_bytes() for path in list(paths.values())[:-1]))
    config = mdp_config(
        tmp_path / "config.yaml", {"one": forecast_input("all.grib")}, output=forecast_output()
    )
    assert "at time 2020-01-01T06:00, number 0, step PT3H" in vmdp("build", config, status=2)


def test_leads_in_different_units(tmp_path):
    for number, (lead, units) in enumerate([(0, "days"), (12, "hours"), (1, "days")]):
        field = gridded(1).assign_coords(step=((), lead, {"units": units}), number=0) * 0 + number
        field.to_netcdf(tmp_path / f"{number}.nc")
    source = forecast_input("*.nc") | {"dims": ["time", "step", "number", "x", "y"]}
    source["dim_mapping"]["grid_index"]["dims"] = ["x", "y"]
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": source}))
    np.testing.assert_array_equal(found.elapsed_forecast_duration, pd.to_timedelta([0, 12, 24], "h"))
    assert found.state[0, :, 0, 0, 0].values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("first", "second", "keys", "cause"),
    [
        ({"z": ((), 1, {"units": "m"})}, {"z": ((), 1, {"units": "km"})}, {}, "z in 'km', not 'm'"),
        (
            {},
            {"step": pd.Timedelta(hours=9)},
            {"coord_ranges": {"step": {"start": "PT0H", "end": "PT3H"}}},
            "has no step",
        ),
        ({"z": 500}, {"z": 850}, {"target": "static", "dims": ["x", "y"]}, "other z values"),
    ],
)
def test_labels_that_cannot_be_compared_are_refused(tmp_path, first, second, keys, cause):
    for day, labels in enumerate((first, second), 1):
        gridded(1, start=f"2020-01-0{day}").squeeze().assign_coords(labels).to_netcdf(tmp_path / f"{day}.nc")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("*.nc", ["t"], **keys)})
    assert cause in vmdp("build", config, status=2)


def test_a_level_that_changes_with_time_is_refused(tmp_path):
    for day, height in ((1, 2), (2, 10)):
        gridded(start=f"2020-01-0{day}").assign_coords(height=height).to_netcdf(tmp_path / f"{day}.nc")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("*.nc", ["t"])})
    assert "other height values" in vmdp("build", config, status=2)


@pytest.mark.parametrize(
    ("change", "is_joined"),
    [
        (lambda lat: lat + 1e-12, True),
        (lambda lat: np.nextafter(lat.astype("f4"), np.float32(90)), True),
        (lambda lat: lat + 1e-3, False),
    ],
)
def test_coordinates_may_differ_by_rounding(tmp_path, change, is_joined):
    first, second = gridded(names=["t"]), gridded(start="2020-01-02")
    first.to_netcdf(tmp_path / "1.nc")
    second.assign_coords(lat=change(second.lat)).to_netcdf(tmp_path / "2.nc")
    gridded(8, names=["q"]).assign_coords(lat=change(second.lat)).to_netcdf(tmp_path / "q.nc4")
    config = mdp_config(
        tmp_path / "config.yaml", {"t": an_input("*.nc", ["t"]), "q": an_input("q.nc4", ["q"])}
    )
    if is_joined:
        np.testing.assert_array_equal(direct(config).lat, stacked(first.lat), strict=True)
    else:
        assert "other lat values" in vmdp("build", config, status=2)


def test_unmapped_dimensions_stay_with_a_warning_or_are_dropped(tmp_path):
    source = gridded(names=["t", "u"])
    source = source.assign(
        t=source.t.expand_dims(height1=[2.0], axis=1), u=source.u.expand_dims(height2=[10.0])
    )
    source.to_netcdf(tmp_path / "source.nc")

    def built(variables, *dims):
        one = an_input("source.nc", variables, dims=["time", "x", "y", *dims])
        return direct(mdp_config(tmp_path / "config.yaml", {"one": one})).state

    with pytest.warns(VirtualMDPWarning, match="height1 is not mapped.*remove it from the input's `dims`"):
        assert "height1" in built(["t"], "height1").dims
    np.testing.assert_array_equal(built(["t"])[..., 0], stacked(source.t.squeeze()), strict=True)
    both = built(["t", "u"], "height1", "height2")
    np.testing.assert_array_equal(both[..., 1], stacked(source.u.squeeze()), strict=True)


def test_mdp_functions_take_a_lead_time(tmp_path):
    from mllam_data_prep.ops.derive_variable.physical_field import calculate_toa_radiation

    write_archive(tmp_path, ".nc", runs=2, leads=(0, 9), members=1)
    arguments = {"time": "time", "lead_time": "step", "lat": "latitude", "lon": "longitude"}
    radiation = {"function": f"{MDP}.physical_field.calculate_toa_radiation"}
    radiation["kwargs"] = {name: f"ds_input.{label}" for name, label in arguments.items()}
    source = forecast_input("*.nc", derived_variables={"toa": radiation})
    config = mdp_config(tmp_path / "config.yaml", {"one": source}, output=forecast_output())
    found = direct(config)
    valid = found.analysis_time + found.elapsed_forecast_duration
    expected = calculate_toa_radiation(found.latitude, found.longitude, valid).transpose(*valid.dims, ...)
    assert expected.max() > 500
    np.testing.assert_allclose(open_dataset(config).state[:, :, 0, :, 1], expected, rtol=1e-12)
