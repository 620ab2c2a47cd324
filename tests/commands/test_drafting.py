"""`vmdp init` on source files. Each draft has to build as it is, and equal its files."""

import re

import numpy as np
import pytest
import xarray as xr
import yaml

from tests.support.archives import read_file_by_file, write_archive
from tests.support.data import gridded, stacked
from tests.support.direct import assert_equals_mdp, direct
from tests.support.grib import cfgrib, iterated_points, message, points_of
from tests.support.kinds import kinds_of
from tests.support.tools import vmdp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*first difference in time")]
HADGEM = "tasmax_day_HadGEM2-CC_rcp85_r1i1p1_na10kgrid_qm-moving-50bins-detrend_2095.nc"


def drafted(directory, *sources):
    report = vmdp("init", *sources, "-o", directory / "draft.yaml")
    return report, yaml.safe_load((directory / "draft.yaml").read_text()), direct(directory / "draft.yaml")


def expected_features(source, path, index_path):
    """Read what one input of a draft selects, with xarray or cfgrib. Yields (time..., point) by name."""
    mapping = source["dim_mapping"]
    naming = mapping[f"{source['target_output_variable']}_feature"]
    for name in source["variables"]:
        keys = {"cfVarName": name, **source.get("filter_by_keys", {})}
        array = (
            xr.open_dataset(path, decode_timedelta=False)[name]
            if path.suffix == ".nc"
            else next(iter(cfgrib(path, index_path, **keys).values()))
        )
        array = array.isel(dict.fromkeys(source.get("coord_ranges", ()), 0), missing_dims="ignore")
        array = array.stack(point=mapping["grid_index"]["dims"]).transpose(..., "point")
        if "number" in array.dims:
            array = array.transpose("time", "number", ...)
        (level,) = naming.get("dims", [None])
        for label in source["variables"][name][level]["values"] if level else [None]:
            chosen = array.sel({level: label}) if level else array
            yield (
                naming["name_format"].format(var_name=name, **({level: label} if level else {})),
                chosen.values,
            )


#: All other features of the real files are plain.
REAL_KINDS = {
    "icon_lfff_cell.nc": {"[uv]_.*": "earth_vector"},
    "mercator_sample.nc": {"[UV]10": "grid_vector", "RAIN(C|SH|NC)": "running_total"},
    "nam.t00z.awp21100.tm00.grib2": {
        "[uv](10|_.*)": "grid_vector",
        "tp|acpcp": "running_total",
        "c(snow|icep|frzr|rain)": "code",
    },
    "pl_regular_ll.grib": {"[uv]_.*": "earth_vector"},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "state", "static"),
    [
        ("SMALL_total_column_co2.nc", 1, 0),
        ("air.nc", 1, 0),
        ("era5_2t_1.nc", 1, 0),
        ("icon_lfff_cell.nc", 14, 0),
        ("mercator_sample.nc", 139, 1),
        ("small_theta_colpex.nc", 10, 1),
        (HADGEM, 1, 0),
        ("alternate-scanning.grib", 1, 0),
        ("cl00010000_ecoclimap_rot.grib1", 21, 1),
        ("era5-levels-members.grib", 4, 0),
        ("fields_with_missing_values.grib", 1, 0),
        ("gfs_tcc.grib", 26, 0),
        ("lambert_grid.grib", 1, 0),
        ("nam.t00z.awp21100.tm00.grib2", 180, 1),
        ("pl_regular_ll.grib", 30, 0),
        ("step_60m.grib", 1, 0),
    ],
)
def test_real_files(real_data, tmp_path, name, state, static):
    _, document, found = drafted(tmp_path, real_data / name)
    assert (found.sizes["state_feature"], found.sizes.get("static_feature", 0)) == (state, static)
    assert found.time.dtype.kind in "MO"
    for feature, kind in kinds_of(tmp_path / "draft.yaml").items():
        matching = (
            kind for pattern, kind in REAL_KINDS.get(name, {}).items() if re.fullmatch(pattern, feature)
        )
        assert kind == next(matching, "plain"), feature
    for source in document["inputs"].values():
        target = source["target_output_variable"]
        for feature, expected in expected_features(source, real_data / name, tmp_path / "{short_hash}.idx"):
            values = found[target].sel({f"{target}_feature": feature}).values
            np.testing.assert_array_equal(values, expected.reshape(values.shape), feature)


def test_a_real_file_that_is_scanned_westwards(real_data, tmp_path):
    _, _, found = drafted(tmp_path, real_data / "ineg_jpos.grib2")
    np.testing.assert_array_equal(
        points_of(found), iterated_points((real_data / "ineg_jpos.grib2").read_bytes())
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".grib", ".nc"])
def test_a_directory_of_forecasts(tmp_path, suffix):
    paths = write_archive(tmp_path / "archive [2020]/runs", suffix)
    (tmp_path / "archive [2020]/README").write_text("These are forecasts.")
    report, document, found = drafted(tmp_path, tmp_path / "archive [2020]")
    assert "README cannot be used" in report
    assert document["inputs"]["state"]["path"].endswith(f"*{suffix}")
    np.testing.assert_array_equal(found.state[..., 0], read_file_by_file(paths.values()))
    assert found.splits.values[:, 0].tolist() == [f"2020-01-01T{hour}:00" for hour in ("00", "06", "12")]


def test_mdp_itself_builds_the_draft_of_a_plain_dataset(tmp_path):
    source = gridded(20, levels=[1, 2], names=["t", "q"])
    source = source.assign(
        rain=source.t[:, 0].drop_vars("level"), height=source.t[0, 0].drop_vars(["time", "level"])
    )
    source.to_zarr(tmp_path / "source.zarr")
    vmdp("init", tmp_path / "source.zarr", "-o", tmp_path / "draft.yaml")
    found = assert_equals_mdp(tmp_path / "draft.yaml")
    assert set(found.state_feature.values) == {"t_1", "t_2", "q_1", "q_2", "rain"}
    assert found.static_feature.values.tolist() == ["height"]


def test_what_is_left_out_is_listed_with_the_reason(tmp_path):
    source = gridded(names=["t", "q"])
    source = source.assign(
        note=("time", list("abcd")), staggered=(("time", "y", "x_stag"), np.zeros((4, 4, 2)))
    )
    source.assign(lsm=source.t * 0 + 1).reset_coords().to_netcdf(tmp_path / "a.nc")
    gridded(2, names=["short"]).reset_coords().to_netcdf(tmp_path / "b.nc")
    report, _, found = drafted(tmp_path, tmp_path / "*.nc")
    for text in (report, (tmp_path / "draft.yaml").read_text()):
        assert all(
            part in text
            for part in ("staggered: it lies on another grid", "short: it has other time", "note holds text")
        )
    np.testing.assert_array_equal(found.state.sel(state_feature="q"), stacked(source.q))
    np.testing.assert_array_equal(found.latitude, stacked(source.lat))
    assert found.static.values.ravel().tolist() == [1] * 20


@pytest.mark.slow
def test_holes_and_repeats_are_announced(tmp_path):
    paths = write_archive(tmp_path / "archive", ".grib")
    next(iter(paths.values())).unlink()
    report, _, found = drafted(tmp_path, tmp_path / "archive")
    assert "missing_chunks" in report
    assert found.state.isnull().sum() == 20
    (tmp_path / "twice/t.grib").parent.mkdir()
    (tmp_path / "twice/t.grib").write_bytes(message() + message(np.zeros(20)))
    report, _, found = drafted(tmp_path / "twice", tmp_path / "twice/t.grib")
    assert "duplicate_times" in report
    assert found.state.max() == 19


def test_static_fields_and_names_that_are_shared(tmp_path):
    gridded(levels=[2, 3], names=["HGT", "z"]).to_netcdf(tmp_path / "d0")
    gridded(names=["z", "HGT_2"], seed=1).to_netcdf(tmp_path / "d1")
    gridded(1, names=["slt"]).to_netcdf(tmp_path / "d2")
    report, _, found = drafted(tmp_path, tmp_path)
    assert set(found.state_feature.values) == {"HGT_level_2", "HGT_level_3", "z_2", "z_3", "z", "HGT_2"}
    assert found.static_feature.values.tolist() == ["slt"]
    assert "Taken to be static, from the first file and time step: slt" in report


def test_a_valid_time_gets_no_lead_added(tmp_path):
    source = gridded()
    source.time.attrs["long_name"] = "valid time"
    for step in range(4):
        lead = ((), 6 * step, {"units": "hours"})
        source.isel(time=[step]).assign_coords(forecast_hour=lead).to_netcdf(tmp_path / f"{step}.nc")
    np.testing.assert_array_equal(drafted(tmp_path, tmp_path)[2].time, source.time)


def test_runs_of_different_lengths_keep_their_shared_leads(tmp_path):
    paths = list(write_archive(tmp_path, ".grib", runs=2, members=1).values())
    paths[-1].unlink()
    report, _, found = drafted(tmp_path, tmp_path)
    assert "shared leads, to PT6H" in report
    np.testing.assert_array_equal(found.state[..., 0], read_file_by_file(paths[:3] + paths[4:7])[:, :, 0])


def test_nothing_usable_writes_nothing(tmp_path):
    (tmp_path / "notes.nc").write_text("<html>")
    assert "it is not NetCDF, GRIB" in vmdp(
        "init", tmp_path / "notes.nc", "-o", tmp_path / "draft.yaml", status=2
    )
    assert "Nothing is at" in vmdp("init", tmp_path / "*.grib", "-o", tmp_path / "draft.yaml", status=2)
    assert not (tmp_path / "draft.yaml").exists()


def test_levels_with_names_and_a_run_under_any_name(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 2))
    coords = {"init": gridded(2).time.values, "ahead": np.arange(3).astype("m8[h]"), "ice": ["new", "old"]}
    xr.Dataset({"area": (("init", "ahead", "y", "x", "ice"), values)}, coords).to_netcdf(tmp_path / "a.nc")
    found = drafted(tmp_path, tmp_path / "a.nc")[2]
    assert found.state_feature.values.tolist() == ["area_new", "area_old"]
    np.testing.assert_array_equal(found.analysis_time, coords["init"])
    np.testing.assert_array_equal(found.state, values.swapaxes(2, 3).reshape(2, 3, 20, 2))


def test_the_time_is_not_taken_from_another_date_along_it(tmp_path):
    source = gridded()
    source.assign_coords(made=("time", source.time.values[[0, 0, 2, 2]])).to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(drafted(tmp_path, tmp_path / "a.nc")[2].time, source.time)


def test_absent_chunks_are_read_as_nan_and_never_as_numbers(tmp_path):
    source = gridded(names=["t", "q", "lost", "garbled"])
    source.t[1] = np.nan
    source["lost"] = (source.lost * 0 + 280).astype("i4")
    source.chunk(time=1).to_zarr(tmp_path / "a.zarr", zarr_format=3)
    (tmp_path / "a.zarr/lost/c/2/0/0").unlink()
    (tmp_path / "a.zarr/garbled/c/0/0/0").write_bytes(b"no chunk")
    report, _, found = drafted(tmp_path, tmp_path / "a.zarr")
    assert "lack some fields of t." in report
    assert re.search("lost: it would not build: .*missing", report)
    assert "garbled: it would not build" in report
    assert set(found.state_feature.values) == {"t", "q"}
    np.testing.assert_array_equal(found.state.sel(state_feature="t"), stacked(source.t))


@pytest.mark.parametrize("ends_together", [True, False])
def test_a_lagged_ensemble_gives_what_it_holds_or_is_refused(tmp_path, ends_together):
    messages = (
        message(
            np.full(20, 10 * member + day),
            productDefinitionTemplateNumber=1,
            number=member,
            dataTime=100 * member,
            step=24 * day - member * ends_together,
        )
        for member in range(5)
        for day in (1, 2)
    )
    (tmp_path / "t.grib").write_bytes(b"".join(messages))
    if ends_together:
        state = drafted(tmp_path, tmp_path / "t.grib")[2].state
        assert state[:, :, 0, 0].values.tolist() == [[1, 11, 21, 31, 41], [2, 12, 22, 32, 42]]
    else:
        refusal = vmdp("init", tmp_path / "t.grib", "-o", tmp_path / "draft.yaml", status=2)
        assert "only 10 of its 50 combinations" in refusal


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "attrs"),
    [
        (("nav_lat", "nav_lon"), ({}, {})),
        (("XLAT_M", "XLONG_M"), ({"units": "degrees latitude"}, {"units": "degrees longitude"})),
        (("phi", "lam"), ({"long_name": "Latitude"}, {"long_name": "Longitude", "units": "degrees"})),
    ],
)
def test_latitudes_and_longitudes_as_variables_with_unusual_names(tmp_path, names, attrs):
    source = gridded(names=["t", "long_wave", "cos_lat"])
    for old, name, own in zip(("lat", "lon"), names, attrs, strict=True):
        source[name] = source.t.dims, np.broadcast_to(source[old].transpose("y", "x"), source.t.shape), own
    source.drop_vars(["lat", "lon"]).to_netcdf(tmp_path / "a.nc")
    found = drafted(tmp_path, tmp_path / "a.nc")[2]
    assert set(found.state_feature.values) == {"t", "long_wave", "cos_lat"}
    np.testing.assert_array_equal(found.latitude, stacked(source.lat))
    np.testing.assert_array_equal(found.longitude, stacked(source.lon))


def test_names_have_no_float_noise(tmp_path):
    source = gridded(levels=[1, 2, 3], names=["t"]).assign_coords(level=np.float32([0.1, 0.995, 1013.25]))
    source.to_netcdf(tmp_path / "a.nc")
    found = drafted(tmp_path, tmp_path / "a.nc")[2]
    assert found.state_feature.values.tolist() == ["t_0.1", "t_0.995", "t_1013.25"]
    np.testing.assert_array_equal(found.state.sel(state_feature="t_0.995"), stacked(source.t[:, 1]))
