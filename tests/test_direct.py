"""Direct datastores against the real mdp or, where it cannot build one, against xarray and cfgrib."""

import json
import os
import shutil
import sys

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import (
    an_input,
    assert_same,
    edit_yaml,
    gridded,
    mdp_config,
    run_mdp,
    stacked,
    statistics_of,
    view,
    zarr_of,
)
from tests.support.tools import WATCH_OPENED, python, snapshot, vmdp, watch_reads
from tests.test_statistics import assert_exact
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
HOUR = {
    "function": "mllam_data_prep.ops.derive_variable.calculate_hour_of_day",
    "kwargs": {"time": "ds_input.time", "component": "sin"},
}
DAY = ("2020-01-01T00:00", "2020-01-01T18:00")


def direct(config):
    build(config)
    return open_dataset(config)


def assert_equals_mdp(config):
    """Build both ways. mdp's copy comes second, as it would be opened in place of the build."""
    twin = config.with_name("twin.yaml")
    twin.write_text(config.read_text() + "statistics: recompute_like_mdp\n")
    found = direct(twin)
    run_mdp(config)
    expected = zarr_of(config)
    assert set(statistics_of(found)) == set(statistics_of(expected))
    assert_same(found, expected, ignore=statistics_of(expected))
    for name in statistics_of(expected):
        assert found[name].dtype == expected[name].dtype
        scale = np.abs(expected[name.partition("__")[0]]).max().item()
        np.testing.assert_allclose(
            found[name],
            expected[name].transpose(*found[name].dims),
            rtol=1e-4,
            atol=2e-6 * scale,
            err_msg=name,
        )
    return found


def test_the_sample_config_equals_mdp(own_weather):
    shutil.rmtree(own_weather.with_suffix(".zarr"))
    found = assert_equals_mdp(own_weather)
    assert found.attrs["creation_config"] == zarr_of(own_weather).attrs["creation_config"]


def write_source(dataset, path, kind, chunks, packed):
    encoding = {name: {} for name in dataset.data_vars}
    for name, one in encoding.items():
        sizes = tuple(min(chunks[dim], size) for dim, size in dataset[name].sizes.items())
        one |= {
            "zarr2": {"chunks": sizes},
            "zarr3": {"chunks": sizes},
            "deflated": {"chunksizes": sizes, "zlib": True, "fletcher32": True},
        }.get(kind, {})
        one |= (
            {"dtype": "i2", "scale_factor": packed(0.01), "add_offset": packed(280), "_FillValue": -999}
            if packed
            else {}
        )
    if kind.startswith("zarr"):
        for one in encoding.values():
            one |= {key: float(one[key]) for key in ("scale_factor", "add_offset") if key in one}
        dataset.to_zarr(
            path.with_suffix(".zarr"), zarr_format=int(kind[-1]), encoding=encoding, write_empty_chunks=True
        )
        return path.with_suffix(".zarr").name
    file_format = "NETCDF3_64BIT" if kind in ("classic", "records") else "NETCDF4"
    dataset.to_netcdf(
        path,
        format=file_format,
        engine="netcdf4",
        encoding=encoding,
        unlimited_dims=["time"] * (kind == "records"),
    )
    return path.name


@settings(max_examples=12)
@given(
    kind=st.sampled_from(["zarr2", "zarr3", "deflated", "contiguous", "classic", "records"]),
    chunks=st.fixed_dictionaries({dim: st.integers(1, 6) for dim in ("time", "level", "y", "x")}),
    order=st.permutations(["level", "y", "x"]),
    packed=st.sampled_from([None, np.float32, np.float64]),
    stack=st.permutations(["x", "y"]),
    levels=st.lists(st.sampled_from([850, 500, 300]), min_size=1, unique=True),
    crop=st.booleans(),
    version=st.sampled_from(["v0.2.0", "v0.5.0", "v0.6.0"]),
)
def test_generated_configs_equal_mdp(
    tmp_path_factory, kind, chunks, order, packed, stack, levels, crop, version
):
    directory = tmp_path_factory.mktemp("direct")
    source = (
        gridded(8, levels=[300.0, 500.0, 850.0], names=["t", "q"])
        .transpose("time", *order)
        .assign_attrs(centre="test")
    )
    source["level"].attrs["units"] = "hPa"
    source["t"][1, 0, 0, 0] = np.nan
    source = source.assign(
        skin=source.t.isel(level=1, drop=True), height=source.q.isel(level=0, time=0, drop=True)
    )
    path = write_source(source, directory / "source.nc", kind, chunks, packed)
    shared = {"stack": stack, **({"coord_ranges": {"x": {"start": 10, "end": 30}}} if crop else {})}
    sun = {
        "function": "mllam_data_prep.ops.derive_variable.calculate_toa_radiation",
        "kwargs": {key: f"ds_input.{key}" for key in ("time", "lat", "lon")},
    }
    speed = {
        "function": "virtual_mdp.functions.wind_speed",
        "kwargs": {"u": "ds_input.t", "v": "ds_input.q"},
        "attrs": {"units": "?"},
    }
    on_levels = {name: {"level": {"values": levels, "units": "hPa"}} for name in ("q", "t")}
    inputs = {
        "upper": an_input(
            path,
            on_levels,
            dims=["time", "x", "y", "level"],
            level="level",
            derived_variables={"s": speed},
            attributes={"centre": "test"},
            **shared,
        ),
        "lower": an_input(path, ["skin"], **shared),
        "forcing": an_input(
            path, ["skin"], "forcing", derived_variables={"sun": sun, "hour": HOUR}, **shared
        ),
        "static": an_input(path, ["height"], "static", ["x", "y"], **shared),
    }
    output = {
        "coord_ranges": {"time": {"start": "2020-01-01T06:00", "end": "2020-01-02T12:00", "step": "PT6H"}}
    }
    assert_equals_mdp(
        mdp_config(
            directory / "config.yaml",
            inputs,
            ("2020-01-01T06:00", "2020-01-02T06:00"),
            output=output,
            schema_version=version,
        )
    )


@pytest.mark.parametrize("name", ["ifs_pl", "era5_members", "air", "co2", "colpex", "hadgem360"])
def test_real_configs_equal_mdp(real_files, name):
    assert assert_equals_mdp(real_files / f"{name}.yaml").state.notnull().any()


def cfgrib(path, **keys):
    return xr.open_dataset(path, engine="cfgrib", indexpath="", filter_by_keys=keys)


def test_real_files_that_mdp_cannot_build(real_files):
    pair = xr.concat([xr.open_dataset(real_files / f"era5_2t_{number}.nc").t2m for number in (1, 2)], "time")
    found = direct(real_files / "era5_pair.yaml")
    np.testing.assert_array_equal(found.state[..., 0], stacked(pair, ["longitude", "latitude"]), strict=True)

    found = direct(real_files / "nam.yaml")
    for name in "tuv":
        expected = cfgrib(
            real_files / "nam.t00z.awp21100.tm00.grib2", typeOfLevel="isobaricInhPa", shortName=name
        )[name]
        for level in (850.0, 500.0):
            np.testing.assert_array_equal(
                found.state.sel(state_feature=f"{name}_{level}")[0],
                stacked(expected.sel(isobaricInhPa=level)),
                strict=True,
            )
    np.testing.assert_array_equal(found.latitude, stacked(expected.latitude))

    found, expected = direct(real_files / "steps.yaml"), cfgrib(real_files / "step_60m.grib").t2m
    np.testing.assert_array_equal(
        found.state[..., 0], stacked(expected, ["longitude", "latitude"]), strict=True
    )
    np.testing.assert_array_equal(found.time, expected.valid_time)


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


def write_grib(path, sample, hour, values):
    import eccodes

    with path.open("wb") as file:
        for level, field in values.items():
            handle = eccodes.codes_grib_new_from_samples(sample)
            grid = {
                "Ni": 5,
                "Nj": 4,
                "latitudeOfFirstGridPointInDegrees": 3,
                "latitudeOfLastGridPointInDegrees": 0,
                "longitudeOfFirstGridPointInDegrees": 0,
                "longitudeOfLastGridPointInDegrees": 4,
                "iDirectionIncrementInDegrees": 1,
                "jDirectionIncrementInDegrees": 1,
            }
            for key, value in {
                **grid,
                "shortName": "t",
                "level": level,
                "dataDate": 20200101,
                "dataTime": 100 * hour,
                "bitsPerValue": 16,
            }.items():
                eccodes.codes_set(handle, key, value)
            eccodes.codes_set_values(handle, field)
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)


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


def test_a_static_input_listed_first_keeps_the_time_range(tmp_path):
    source = gridded(8)
    source.assign(height=source.t.isel(time=0, drop=True)).to_netcdf(tmp_path / "source.nc")
    inputs = {
        "static": an_input("source.nc", ["height"], "static", ["x", "y"]),
        "state": an_input("source.nc", ["t"]),
    }
    output = {"coord_ranges": {"time": {"start": DAY[0], "end": DAY[1]}}}
    first, last = (
        direct(mdp_config(tmp_path / f"{n}.yaml", dict(list(inputs.items())[::n]), output=output))
        for n in (1, -1)
    )
    assert first.sizes["time"] == 4
    assert_same(first, last)


@pytest.mark.parametrize("spelling", ["2020-01-01T06:00", "2020-01-01T06:00:00", "2020-01-01 06:00:00"])
@pytest.mark.parametrize("quote", ["", "'"])
def test_time_range_on_an_input_quoted_or_not(tmp_path, spelling, quote):
    source = gridded(8)
    source.to_netcdf(tmp_path / "source.nc")
    ranges = {"time": {"start": "START", "end": "2020-01-02", "step": "PT6H"}}
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"], coord_ranges=ranges)})
    config.write_text(config.read_text().replace("START", quote + spelling + quote))
    np.testing.assert_array_equal(direct(config).state[..., 0], stacked(source.t[1:5]))


def test_splits_are_spelled_as_mdp_spells_them(tmp_path):
    gridded(8).to_netcdf(tmp_path / "source.nc")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}, ("START", "END"))
    config.write_text(config.read_text().replace("START", "2020-01-01T06:00:00").replace("END", "2020-01-02"))
    assert assert_equals_mdp(config).splits.values[0].tolist() == ["2020-01-01 06:00:00", "2020-01-02"]


def test_files_with_their_own_packing_chunking_length_and_order(tmp_path):
    parts = {
        "b.nc": (gridded(3, seed=1), 0.1, (2, 2, 3)),
        "a.nc": (gridded(5, "2020-01-01T18:00", seed=2).transpose("x", "time", "y"), 0.01, (5, 1, 4)),
    }
    for name, (part, scale, chunks) in parts.items():
        part.to_netcdf(
            tmp_path / name,
            encoding={
                "t": {
                    "dtype": "i2",
                    "scale_factor": scale,
                    "add_offset": 270.0,
                    "_FillValue": -1,
                    "chunksizes": chunks,
                    "zlib": True,
                }
            },
        )
    gridded(1, "2020-01-03", seed=3).isel(time=0).to_netcdf(tmp_path / "c.nc", format="NETCDF3_CLASSIC")
    expected = xr.concat([xr.open_dataset(tmp_path / name).t for name in ("b.nc", "a.nc", "c.nc")], "time")
    for path in ("*.nc", ["c.nc", "a.nc", "b.nc"]):
        found = direct(
            mdp_config(tmp_path / "config.yaml", {"one": an_input(path, ["t"])}, (DAY[0], "2020-01-03T00:00"))
        )
        np.testing.assert_array_equal(found.state[..., 0], stacked(expected), strict=True)
        assert_exact(found, hours=6)


@pytest.mark.parametrize(
    "attrs",
    [
        {"_Unsigned": "true", "_FillValue": np.int8(-1)},
        {"missing_value": np.int8(7), "scale_factor": np.float32(0.1)},
        {"add_offset": 1e5},
        {},
    ],
)
def test_packing_is_undone_as_by_xarray(tmp_path, attrs):
    source = gridded()
    source["t"] = source.t.dims, (np.arange(80) * 4 - 1).astype("i1").reshape(4, 4, 5), attrs
    source.to_netcdf(tmp_path / "source.nc")
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}))
    np.testing.assert_array_equal(
        found.state[..., 0], stacked(xr.open_dataset(tmp_path / "source.nc").t), strict=True
    )


def test_forcing_only_forecast_split_on_analysis_time(tmp_path):
    leads = pd.to_timedelta(np.arange(5) * 3, "h")
    source = xr.concat([gridded(seed=seed) for seed in range(5)], pd.Index(leads, name="step"))
    source.to_zarr(tmp_path / "source.zarr")
    mapping = {
        "analysis_time": {"method": "rename", "dim": "time"},
        "elapsed_forecast_duration": {"method": "rename", "dim": "step"},
    }
    one = an_input("source.zarr", ["t"], "forcing", ["time", "step", "x", "y"], mapping=mapping)
    del one["dim_mapping"]["time"]
    statistics = {
        "ops": ["mean", "std", "diff_std"],
        "dims": ["grid_index", "analysis_time", "elapsed_forecast_duration"],
    }
    splitting = {
        "dim": "analysis_time",
        "splits": {"train": {"start": DAY[0], "end": "2020-01-01T12:00", "compute_statistics": statistics}},
    }
    found = assert_equals_mdp(
        mdp_config(tmp_path / "config.yaml", {"one": one}, output={"splitting": splitting, "chunking": {}})
    )
    assert found.forcing.sizes == {
        "analysis_time": 4,
        "elapsed_forecast_duration": 5,
        "grid_index": 20,
        "forcing_feature": 1,
    }


@pytest.mark.parametrize("with_interior", [False, True])
def test_domain_cropping_equals_mdp(tmp_path, with_interior):
    outer = gridded(nx=14, ny=12)
    outer.to_zarr(tmp_path / "outer.zarr")
    inner = outer.isel(x=slice(4, 9), y=slice(4, 8))
    inner.assign_coords(lat=inner.lat + 0.3, lon=inner.lon + 0.3).to_zarr(tmp_path / "inner.zarr")
    mdp_config(tmp_path / "interior.yaml", {"one": an_input("inner.zarr", ["t"])})
    cropping = {
        "margin_width_degrees": 1.5,
        "interior_dataset_config_path": "interior.yaml",
        "include_interior_points": with_interior,
    }
    config = mdp_config(
        tmp_path / "config.yaml",
        {"one": an_input("outer.zarr", ["t"], "forcing")},
        DAY,
        output={"domain_cropping": cropping},
    )
    assert 10 < assert_equals_mdp(config).sizes["grid_index"] < 100


def test_levels_per_variable_and_a_step_that_subsamples(tmp_path):
    source = gridded(9, levels=[1, 2, 3], names=["t", "q"])
    source.to_zarr(tmp_path / "source.zarr")
    variables = {"t": {"level": {"values": [3, 1]}}, "q": {"level": {"values": [2, 3]}}}
    ranges = {
        "time": {"start": DAY[0], "end": "2020-01-03T00:00", "step": "PT12H"},
        "x": {"start": 0, "end": 40, "step": 20},
    }
    one = an_input(
        "source.zarr", variables, dims=["time", "x", "y", "level"], level="level", coord_ranges=ranges
    )
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": one}))
    assert found.state_feature.values.tolist() == ["t3", "t1", "q2", "q3"]
    for name in found.state_feature.values:
        np.testing.assert_array_equal(
            found.state.sel(state_feature=name), stacked(source[name[0]].sel(level=int(name[1]))[::2, :, ::2])
        )


def test_kerchunk_references_as_a_source(tmp_path):
    source = gridded()
    source.to_zarr(tmp_path / "source.zarr", zarr_format=2)
    files = [path for path in (tmp_path / "source.zarr").rglob("*") if path.is_file()]
    references = {
        str(path.relative_to(tmp_path / "source.zarr")): path.read_text()
        if path.name[0] == "."
        else [str(path)]
        for path in files
    }
    (tmp_path / "index.json").write_text(json.dumps(references))
    for path in ("index.json", "reference::index.json"):
        found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input(path, ["t"])}))
        np.testing.assert_array_equal(found.state[..., 0], stacked(source.t))
    (source + 1).to_zarr(tmp_path / "source.zarr", zarr_format=2, mode="w")
    with pytest.raises(VirtualMDPError, match=r"source\.zarr/t/0\.0\.0 has changed"):
        found.state.load()


@pytest.fixture
def daily(tmp_path):
    """A config over a file per day."""
    (tmp_path / "tree/data").mkdir(parents=True)
    for day in (1, 2, 3):
        add_day(tmp_path / "tree", day)
    inputs = {
        "state": an_input("data/*.nc", ["t"]),
        "clock": an_input("data/*.nc", None, "forcing", derived_variables={"hour": HOUR}),
    }
    return mdp_config(tmp_path / "tree/config.yaml", inputs, ("2020-01-01", "2020-12-31"))


def add_day(tree, day, name=None, **keys):
    path = tree / "data" / (name or f"{day}.nc")
    gridded(start=f"2020-01-{day:02}", seed=day, **keys).to_netcdf(path, encoding={"t": {"zlib": True}})
    return path


def test_only_added_files_are_scanned_and_measured(daily):
    build(daily)
    assert "up to date" in vmdp("build", daily)
    for day in (4, 5):
        add_day(daily.parent, day)
    assert open_dataset(daily).sizes["time"] == 12
    with watch_reads() as reads:
        build(daily)
    # The last old file is read for the differences that reach back into it, but not scanned.
    assert {os.path.basename(name) for name in reads.files(".nc")} == {"3.nc", "4.nc", "5.nc"}
    assert len([name for name, _ in reads.events if name.endswith("3.nc")]) == 1
    assert_exact(open_dataset(daily), hours=6, categories=["state", "forcing"])


def test_many_files_scan_in_processes_and_open_without_any(tmp_path):
    source = gridded(210).drop_vars(["lat", "lon"])
    for step in range(210):
        source.isel(time=[step]).to_netcdf(tmp_path / f"{step}.nc", engine="scipy")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("*.nc", ["t"])})
    build(config)
    count = "print(sum(name.endswith('.nc') for name in set(opened)), 'mllam_data_prep' in sys.modules);"
    assert python(
        f"{WATCH_OPENED} import virtual_mdp; data = virtual_mdp.open_dataset({str(config)!r}); "
        f"{count} data.state[7:9].load(); {count}"
    ).split() == ["0", "False", "2", "False"]
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(source.t))


def test_a_changed_or_vanished_source_is_named(daily):
    found = direct(daily)
    gridded(start="2020-01-02", seed=99).to_netcdf(daily.parent / "data/2.nc", encoding={"t": {"zlib": True}})
    (daily.parent / "data/3.nc").unlink()
    assert found.state[0].notnull().all()
    with pytest.raises(VirtualMDPError, match=r"(?s)2\.nc has changed.*vmdp build"):
        found.state[5].load()
    with pytest.raises(VirtualMDPError, match=r"3\.nc is gone"):
        found.state[9].load()
    report = vmdp("verify", daily, status=1)
    assert all(
        part in report
        for part in ("state t at 2020-01-02T00:00 to 2020-01-03T18:00", "2.nc has changed", "3.nc is gone")
    )
    with pytest.warns(VirtualMDPWarning) as caught:
        assert_exact(direct(daily), hours=6)
    assert any("left out: data/3.nc" in str(one.message) for one in caught)


def test_a_moved_tree_keeps_working_and_serves_as_a_base(daily, tmp_path):
    expected = direct(daily).load()
    view(daily.with_name("view.yaml"), "config.yaml", subsetting={"x": {"end": 20}}, statistics="recompute")
    build(daily.with_name("view.yaml"))
    moved = daily.parent.rename(tmp_path / "moved [à part]")
    assert_same(open_dataset(moved / "config.yaml"), expected)
    assert "up to date" in vmdp("build", moved / "config.yaml")
    assert_exact(open_dataset(moved / "view.yaml"), hours=6)
    edit_yaml(
        moved / "config.yaml",
        lambda config: config["output"]["splitting"]["splits"]["train"].update(end="2020-01-02"),
    )
    with pytest.raises(VirtualMDPError, match=r"stale: output\.splitting\.splits\.train\.end changed"):
        open_dataset(moved / "view.yaml")
    with watch_reads() as reads:
        build(moved / "config.yaml")
    assert not reads.files(".nc")


def test_relative_paths_are_tried_in_both_places(daily, tmp_path, monkeypatch):
    elsewhere = shutil.copy(daily, tmp_path / "config.yaml")
    monkeypatch.chdir(daily.parent)
    assert direct(elsewhere).sizes["time"] == 12
    monkeypatch.chdir("/")
    assert open_dataset(elsewhere).state.notnull().all()
    monkeypatch.chdir(daily.parent)
    shutil.copytree(daily.parent / "data", tmp_path / "data")
    assert "beside the config, or" in vmdp("build", elsewhere, status=2)


def test_virtual_false_stores_an_input_and_cures_its_amplification(tmp_path):
    source = gridded(48)
    source.to_netcdf(tmp_path / "source.nc", encoding={"t": {"zlib": True, "chunksizes": (24, 2, 5)}})
    config = mdp_config(tmp_path / "config.yaml", {"long": an_input("source.nc", ["t"])}, DAY)
    assert "input long: 24.0x (to lower it, set `virtual: false` on inputs.long)" in vmdp("build", config)
    edit_yaml(config, lambda document: document["inputs"]["long"].update(virtual=False))
    with watch_reads() as reads:
        assert "input long: 1.0x" in vmdp("build", config)
    assert list(reads.decoded("source.nc").values()) == [1] * 4
    (tmp_path / "source.nc").unlink()
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(source.t), strict=True)
    assert_exact(open_dataset(config), hours=6)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def with_filter(tree):
    with h5py.File(add_day(tree, 4), "a") as file:
        values = file["t"][...]
        del file["t"]
        made = file.create_dataset("t", data=values, compression="lzf")
        made.attrs["units"] = "K"
        for axis, name in enumerate(["time", "y", "x"]):
            made.dims[axis].attach_scale(file[name])


def classic_cut_short(tree):
    gridded(start="2020-01-04").to_netcdf(tree / "data/4.nc", format="NETCDF3_CLASSIC")
    cut_short(tree / "data/4.nc")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tree: (tree / "data/4.nc").write_text("<html>"), "not NetCDF, GRIB or zarr"),
        (lambda tree: cut_short(add_day(tree, 4)), "cut short"),
        (classic_cut_short, "cut short"),
        (lambda tree: add_day(tree, 4, nx=6), "does not match"),
        (
            lambda tree: (
                gridded(start="2020-01-04").assign_coords(x=np.arange(5.0)).to_netcdf(tree / "data/4.nc")
            ),
            "other x values",
        ),
        (lambda tree: add_day(tree, 2, "4.nc"), "duplicate time 2020-01-02T00:00"),
        (with_filter, "unsupported HDF5 filter lzf"),
    ],
)
def test_a_bad_file_is_named_and_the_build_survives(daily, spoil, cause):
    expected = direct(daily).load()
    before = snapshot(daily.with_suffix(".vmdp"))
    spoil(daily.parent)
    message = vmdp("build", daily, status=2)
    assert cause in message
    assert "4.nc" in message
    assert {
        name: value for name, value in snapshot(daily.with_suffix(".vmdp")).items() if "lock" not in name
    } == {name: value for name, value in before.items() if "lock" not in name}
    assert_same(open_dataset(daily), expected)


def test_a_missing_extra_is_named(daily, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5netcdf", None)
    message = vmdp("build", daily, status=2)
    assert all(part in message for part in (".nc needs h5netcdf", '".[netcdf]"'))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"variables": ["tt"]}, "Did you mean 't'"),
        ({"virtul": False}, "Did you mean 'virtual'"),
        ({"path": "nothing/*.nc"}, "inputs.one.path: nothing is at"),
        ({"attributes": {"centre": "DMI"}}, "inputs.one.attributes.centre"),
        ({"variables": {"t": {"level": {"values": [1], "units": "Pa"}}}}, "has level in hPa"),
        ({"variables": {"t": {"level": {"values": [7], "units": "hPa"}}}}, "has no level '7'"),
        ({"dims": ["time", "x", "y"]}, "inputs.one.dims"),
        ({"coord_ranges": {"time": {"start": "2019-01-01", "end": DAY[1]}}}, "not a time of"),
        ({"coord_ranges": {"z": {"start": 0, "end": 1}}}, "uses 'z'"),
        ({"derived_variables": {"d": {"function": "os.getcwd", "kwargs": {}}}}, "VMDP_ALLOW_MODULES"),
    ],
)
def test_bad_mdp_configs(tmp_path, change, cause):
    source = gridded(levels=[1, 2])
    source["level"].attrs["units"] = "hPa"
    source.to_netcdf(tmp_path / "source.nc")
    one = an_input("source.nc", ["t"], dims=["time", "x", "y", "level"], level="level")
    message = vmdp("build", mdp_config(tmp_path / "config.yaml", {"one": {**one, **change}}), status=2)
    assert "config.yaml" in message
    assert cause in message


def test_inputs_that_differ_are_not_padded_with_nan(tmp_path):
    gridded().to_netcdf(tmp_path / "a.nc")
    gridded(5, names=["q"]).to_netcdf(tmp_path / "b.nc")
    for other, cause in (
        (an_input("b.nc", ["q"]), "other time labels"),
        (an_input("a.nc", ["t"], "forcing", stack=["y", "x"]), "another grid"),
    ):
        assert cause in vmdp(
            "build",
            mdp_config(tmp_path / "config.yaml", {"a": an_input("a.nc", ["t"]), "b": other}),
            status=2,
        )


@pytest.mark.parametrize("compression", ["zstd", "bzip2", "blosc_lz4", None])
def test_other_netcdf_filters_and_cdf5(tmp_path, compression):
    source = gridded(nx=40, ny=30).round(-1)
    if compression:
        with netCDF4.Dataset(tmp_path / "probe.nc", "w") as probe:
            if not getattr(probe, f"has_{compression.partition('_')[0]}_filter")():
                pytest.skip(f"this netCDF4 cannot write {compression}")
    options = (
        {"encoding": {"t": {"compression": compression}}} if compression else {"format": "NETCDF3_64BIT_DATA"}
    )
    source.to_netcdf(tmp_path / "source.nc", engine="netcdf4", **options)
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}))
    np.testing.assert_array_equal(found.state[..., 0], stacked(source.t), strict=True)


def test_stacked_members_and_a_file_per_variable(tmp_path):
    parts = [[gridded(seed=2 * run + lag, names=["t", "q"]) for lag in range(2)] for run in range(3)]
    source = xr.combine_nested(parts, ["run", "lag"], data_vars="all", coords="minimal", compat="override")
    source = source.assign_coords(run=[0, 1, 2], lag=[0, 6])
    source.to_zarr(tmp_path / "source.zarr")
    keys = {
        "dims": ["time", "run", "lag", "x", "y"],
        "mapping": {"ensemble_member": {"method": "stack", "dims": ["lag", "run"]}},
    }
    expected = assert_equals_mdp(
        mdp_config(tmp_path / "config.yaml", {"one": an_input("source.zarr", ["t", "q"], **keys)}, DAY)
    )
    for name in "tq":
        source[[name]].to_netcdf(tmp_path / f"{name}.nc")
    assert_same(
        direct(
            mdp_config(
                tmp_path / "files.yaml",
                {"one": an_input("*.nc", ["t", "q"], **keys)},
                DAY,
                statistics="recompute_like_mdp",
            )
        ),
        expected,
    )


def test_a_stored_input_with_derived_and_timeless_variables(tmp_path):
    source = gridded()
    source.assign(height=source.t[0].drop_vars("time")).to_netcdf(tmp_path / "source.nc")
    one = an_input("source.nc", ["t", "height"], "forcing", derived_variables={"hour": HOUR}, virtual=False)
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": one}, DAY))
    np.testing.assert_array_equal(found.forcing[..., 1], np.tile(stacked(source.t[0]), (4, 1)))
    np.testing.assert_allclose(found.forcing[:, 3, 2], [0, 1, 0, -1], atol=1e-15)
    assert_exact(found, hours=6, categories=["forcing"])
