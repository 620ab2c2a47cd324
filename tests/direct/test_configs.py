"""Direct datastores against the real mdp or, where it cannot build one, against xarray and cfgrib."""

import json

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
    stacked,
    zarr_of,
)
from tests.support.direct import DAY, assert_equals_mdp, direct
from tests.support.features import HOUR
from tests.support.grib import cfgrib
from tests.support.statistics import assert_exact
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import VirtualMDPError, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.mark.slow
def test_the_sample_config_equals_mdp(writable_weather, tmp_path):
    copy = writable_weather.with_suffix(".zarr")
    aside = copy.rename(tmp_path / "aside")
    found = assert_equals_mdp(writable_weather, lambda config: aside.rename(copy))
    assert found.attrs["creation_config"] == zarr_of(writable_weather).attrs["creation_config"]


def write_source(dataset, path, kind, chunks, packed):
    encoding = {name: {} for name in dataset.data_vars}
    for name, options in encoding.items():
        sizes = tuple(min(chunks[dim], size) for dim, size in dataset[name].sizes.items())
        options |= {
            "zarr2": {"chunks": sizes},
            "zarr3": {"chunks": sizes},
            "deflated": {"chunksizes": sizes, "zlib": True, "fletcher32": True},
        }.get(kind, {})
        options |= (
            {"dtype": "i2", "scale_factor": packed(0.01), "add_offset": packed(280), "_FillValue": -999}
            if packed
            else {}
        )
    if kind.startswith("zarr"):
        for options in encoding.values():
            options |= {key: float(options[key]) for key in ("scale_factor", "add_offset") if key in options}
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ifs_pl", "era5_members", "air", "co2", "colpex", "hadgem360"])
def test_real_configs_equal_mdp(real_files, copy_real, name):
    assert assert_equals_mdp(real_files / f"{name}.yaml", copy_real).state.notnull().any()


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_forcing_only_forecast_split_on_analysis_time(tmp_path):
    leads = pd.to_timedelta(np.arange(5) * 3, "h")
    source = xr.concat([gridded(seed=seed) for seed in range(5)], pd.Index(leads, name="step"))
    source.to_zarr(tmp_path / "source.zarr")
    mapping = {
        "analysis_time": {"method": "rename", "dim": "time"},
        "elapsed_forecast_duration": {"method": "rename", "dim": "step"},
    }
    surface = an_input("source.zarr", ["t"], "forcing", ["time", "step", "x", "y"], mapping=mapping)
    del surface["dim_mapping"]["time"]
    statistics = {
        "ops": ["mean", "std", "diff_std"],
        "dims": ["grid_index", "analysis_time", "elapsed_forecast_duration"],
    }
    splitting = {
        "dim": "analysis_time",
        "splits": {"train": {"start": DAY[0], "end": "2020-01-01T12:00", "compute_statistics": statistics}},
    }
    found = assert_equals_mdp(
        mdp_config(
            tmp_path / "config.yaml", {"one": surface}, output={"splitting": splitting, "chunking": {}}
        )
    )
    assert found.forcing.sizes == {
        "analysis_time": 4,
        "elapsed_forecast_duration": 5,
        "grid_index": 20,
        "forcing_feature": 1,
    }


def test_levels_per_variable_and_a_step_that_subsamples(tmp_path):
    source = gridded(9, levels=[1, 2, 3], names=["t", "q"])
    source.to_zarr(tmp_path / "source.zarr")
    variables = {"t": {"level": {"values": [3, 1]}}, "q": {"level": {"values": [2, 3]}}}
    ranges = {
        "time": {"start": DAY[0], "end": "2020-01-03T00:00", "step": "PT12H"},
        "x": {"start": 0, "end": 40, "step": 20},
    }
    surface = an_input(
        "source.zarr", variables, dims=["time", "x", "y", "level"], level="level", coord_ranges=ranges
    )
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": surface}))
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
    surface = an_input("source.nc", ["t"], dims=["time", "x", "y", "level"], level="level")
    message = vmdp("build", mdp_config(tmp_path / "config.yaml", {"one": {**surface, **change}}), status=2)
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


@pytest.mark.slow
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
    surface = an_input(
        "source.nc", ["t", "height"], "forcing", derived_variables={"hour": HOUR}, virtual=False
    )
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": surface}, DAY))
    np.testing.assert_array_equal(found.forcing[..., 1], np.tile(stacked(source.t[0]), (4, 1)))
    np.testing.assert_allclose(found.forcing[:, 3, 2], [0, 1, 0, -1], atol=1e-15)
    assert_exact(found, hours=6, categories=["forcing"])
