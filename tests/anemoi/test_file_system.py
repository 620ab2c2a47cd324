"""What `vmdp://` presents, read by plain zarr and xarray and compared with mdp's own dataset."""

import os
import pickle
import tomllib

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.support.anemoi import as_anemoi, in_anemois_order, write_anemoi
from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, view, zarr_of
from tests.support.forked import forked_python
from tests.support.tools import ROOT, snapshot, unwarned, watch_reads
from virtual_mdp import build, export, open_dataset
from virtual_mdp._core.errors import ConfigError, DataError
from virtual_mdp._reading.reader import Reader


def test_the_entry_point_names_the_class():
    entry_points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    found = fsspec.get_filesystem_class("vmdp")
    assert entry_points["fsspec.specs"] == {"vmdp": f"{found.__module__}:{found.__name__}"}


def test_a_view_equals_the_same_selection_of_mdps_dataset(weather, tmp_path):
    names = ["t2m", "u1000"]
    config = view(tmp_path / "view.yaml", weather, subsetting={"state_feature": names, "x": {"start": 5000}})
    before = snapshot(tmp_path)
    with watch_reads() as reads:
        group = as_anemoi(config)
    assert not reads.bytes("/state/c") and snapshot(tmp_path) == before

    base = zarr_of(weather)
    expected = base.sel(state_feature=names).isel(grid_index=base.x.values >= 5000)
    np.testing.assert_array_equal(group["data"][:], in_anemois_order(expected), strict=True)
    np.testing.assert_array_equal(group["dates"][:], expected.time.values.astype("M8[s]"), strict=True)
    np.testing.assert_array_equal(group["latitudes"][:], expected.lat)
    np.testing.assert_array_equal(group["longitudes"][:], expected.lon)
    attrs, statics = group.attrs, list(base.static_feature.values)
    assert attrs["variables"] == [*names, *base.forcing_feature.values, *statics]
    assert (attrs["frequency"], attrs["missing_dates"], attrs["constant_fields"]) == ("3h", [], statics)
    assert not np.ptp(expected.x.values.reshape(attrs["field_shape"]), axis=1).any()
    assert not np.ptp(expected.y.values.reshape(attrs["field_shape"]), axis=0).any()
    described = attrs["variables_metadata"]
    assert described["u1000"]["mars"] == {"param": "u", "levtype": "pl", "levelist": 1000}
    assert described["t2m"] == {"units": "K", "long_name": "t2m"}
    assert described["lsm"]["constant_in_time"]
    assert not any("computed_forcing" in each for each in described.values())


def test_xarray_and_fsspec_list_and_read_it(weather, monkeypatch):
    monkeypatch.chdir(weather.parent)
    url = f"vmdp://{weather.name}"
    opened = xr.open_zarr(url, consolidated=False, chunks=None)
    np.testing.assert_array_equal(opened["data"][3], in_anemois_order(zarr_of(weather))[3])
    filesystem = fsspec.filesystem("vmdp")
    with fsspec.open(f"{url}/data/3.0.0.0") as file:
        chunk = file.read()
    assert chunk == opened["data"][3].values.tobytes() and filesystem.size(f"{url}/data/3.0.0.0") == len(
        chunk
    )
    assert filesystem.cat_file(f"{url}/data/3.0.0.0", 4, 12) == chunk[4:12]
    assert len(filesystem.ls(f"{url}/data")) == 2 + 40 and not filesystem.exists(f"{url}/data/40.0.0.0")
    with pytest.raises(ConfigError, match="read-only"):
        zarr.open_group(url, mode="w")


def test_members_gaps_and_a_name_in_two_categories(tmp_path):
    time = pd.date_range("2020-01-01", periods=9, freq="90min", unit="ns").delete([2, 5, 6])
    dataset = mdp_like(time, members=3)
    dataset["forcing"] = -dataset.state[:, 1, :, :2].rename(state_feature="forcing_feature").astype("f8")
    dataset["forcing"] = dataset.forcing.reset_coords(drop=True)
    dataset = dataset.assign_coords(forcing_feature=["a", "f"], ensemble_member=[0, 1, 2])
    dataset["static"] = xr.DataArray(
        np.arange(12)[:, None], {"static_feature": ["h"]}, ["grid_index", "static_feature"]
    )
    group = as_anemoi(save(dataset, tmp_path / "base.zarr"))

    assert group.attrs["variables"] == ["state_a", "b", "c", "d", "e", "forcing_a", "f", "h"]
    assert group.attrs["frequency"] == "90m" and (np.diff(group["dates"][:]) == np.timedelta64(90, "m")).all()
    assert group.attrs["missing_dates"] == [f"2020-01-01T{at}:00" for at in ("03:00", "07:30", "09:00")]
    values = group["data"][:]
    np.testing.assert_array_equal(np.delete(values, [2, 5, 6], 0), in_anemois_order(dataset))
    assert np.isnan(values[[2, 5, 6]]).all()


def test_a_forcing_without_points_is_the_same_at_all(tmp_path):
    dataset = mdp_like(members=2).assign_coords(forcing_feature=["f"])
    dataset["forcing"] = ("time", "forcing_feature"), np.arange(8.0)[:, None]
    build(config := view(tmp_path / "view.yaml", save(dataset, tmp_path / "base.zarr")))
    group = as_anemoi(config)
    np.testing.assert_array_equal(group["data"][:], in_anemois_order(dataset))
    assert (group["maximum"][-1], group["statistics_tendencies_3h_mean"][-1]) == (7, 1)


@pytest.mark.parametrize("points", [[0, 1, 2, 3, 4, 5, 7], [0, 1, 2, 4, 3, 5]], ids=["masked", "unordered"])
def test_points_that_are_no_rows_and_columns_have_a_flat_shape(points, tmp_path):
    dataset = mdp_like().isel(grid_index=points).assign_coords(grid_index=range(len(points)))
    group = as_anemoi(save(dataset, tmp_path / "base.zarr"))
    assert group.attrs["field_shape"] == [len(points)]
    np.testing.assert_array_equal(group["data"][:], in_anemois_order(dataset))


def test_a_transformed_cutout(tmp_path):
    inner, outer = mdp_like(), mdp_like(nx=9, ny=9)
    outer = outer.assign_coords(lat=outer.lat - 0.25, lon=outer.lon - 0.25)
    cutout = {"base_dataset_path": str(save(outer, tmp_path / "outer.zarr"))}
    base = save(inner, tmp_path / "inner.zarr")
    build(config := view(tmp_path / "view.yaml", base, cutout=cutout, transform={"b": ["sqrt"]}))
    group, expected = as_anemoi(config), open_dataset(config)
    assert group.attrs["field_shape"] == [expected.sizes["grid_index"]] > [12]
    np.testing.assert_array_equal(group["data"][:], in_anemois_order(expected))
    np.testing.assert_array_equal(group["data"][:, 1, 0, :12], np.sqrt(inner.state[..., 1]))
    np.testing.assert_allclose(group["maximum"][1], expected.state[..., 1].max())


def test_levels_and_totals_of_an_anemoi_base_last_through_a_view(tmp_path):
    level = {"param": "u", "levtype": "ml", "levelist": 137}
    described = {"u10": {"mars": level}, "v10": {"process": "accumulation", "period": [0, 6]}}
    base = write_anemoi(tmp_path / "base.zarr", variables_metadata=described)
    keys = {"rename": {"state_feature": {"u10": "low"}}, "subsetting": {"time": {"step": "PT12H"}}}
    found = as_anemoi(view(tmp_path / "view.yaml", base, **keys)).attrs["variables_metadata"]
    assert found["low"]["mars"] == level
    assert (found["v10"]["process"], found["v10"]["period"]) == ("accumulation", ["0h", "6h"])


@pytest.mark.parametrize("format", ["linked", "copy"])
def test_levels_last_through_an_export(format, weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, rename={"state_feature": {"u1000": "low"}})
    export(config, tmp_path / "export.zarr", format)
    found = as_anemoi(tmp_path / "export.zarr").attrs["variables_metadata"]
    assert found["low"]["mars"] == {"param": "u", "levtype": "pl", "levelist": 1000}
    assert "mars" not in found["t2m"]


def test_levels_of_a_direct_datastore(tmp_path):
    source = gridded(levels=[85000.0, 50.0])
    source.level.attrs["units"] = "Pa"
    source.to_zarr(tmp_path / "source.zarr")
    variables = {"t": {"level": {"values": [85000.0, 50.0], "units": "Pa"}}}
    levels = an_input(tmp_path / "source.zarr", variables, dims=("time", "x", "y", "level"), level="level")
    build(config := mdp_config(tmp_path / "direct.yaml", {"levels": levels}))
    assert [each["mars"] for each in as_anemoi(config).attrs["variables_metadata"].values()] == [
        {"param": "t", "levtype": "pl", "levelist": level} for level in (850, 0.5)
    ]


def with_dim(dataset, dim, labels):
    return dataset.assign(state=dataset.state.expand_dims({dim: labels}, 1))


NO_LAYOUT = {
    "valid_times": lambda data: with_dim(data, "elapsed_forecast_duration", np.array([0, 1], "m8[h]")),
    "dimension band.*\n.*dim_mapping": lambda data: with_dim(data, "band", [1, 2]),
    "coords_from": lambda data: data.drop_vars(["lat", "lon"]),
    "calendar noleap.*\n.*convert_calendar": lambda data: data.convert_calendar("noleap"),
    "needs a frequency": lambda data: data.isel(time=[0]),
    "2020-01-01T22:00.* is no whole number": lambda data: data.assign_coords(
        time=data.time + np.array([0] * 7 + [1], "m8[h]")
    ),
}


@pytest.mark.parametrize("message", NO_LAYOUT)
def test_what_has_no_layout_is_refused_and_still_builds(message, tmp_path):
    config = view(tmp_path / "view.yaml", save(NO_LAYOUT[message](mdp_like()), tmp_path / "base.zarr"))
    with pytest.raises(ConfigError, match=f"(?s)view.yaml: .*{message}"):
        as_anemoi(config)
    with unwarned():
        build(config)
    assert not config.with_suffix(".vmdp").exists()


def test_the_dates_of_a_sample_decode_the_chunk_that_they_share_once(tmp_path):
    data = as_anemoi(save(mdp_like(), tmp_path / "base.zarr", chunks={"time": 4}))["data"]
    with watch_reads() as reads:
        sample = data[1:4]
    assert len(reads.decodes) == 1
    np.testing.assert_array_equal(sample, in_anemois_order(mdp_like())[1:4])


def test_a_config_that_is_not_there_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"nowhere\.yaml"):
        as_anemoi(tmp_path / "nowhere.yaml")


def test_a_chunk_that_fails_to_read_never_looks_absent(tmp_path, monkeypatch):
    base = save(mdp_like(), tmp_path / "base.zarr")
    data = as_anemoi(base)["data"]
    (base / "state/c/2/0/0").unlink()
    with pytest.raises(DataError, match=r"Cannot read state .* at 2020-01-01T06"):
        data[1:4]

    monkeypatch.setattr(Reader, "read_into", lambda *_: os.stat(tmp_path / "lost"))
    with pytest.raises(DataError, match="FileNotFoundError"):
        data[0]


def test_an_edit_shows_in_the_next_opening_and_not_in_a_pickle(tmp_path):
    dataset = mdp_like()
    base = save(dataset, tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, subsetting={"state_feature": ["a"]})
    pickled = pickle.dumps(as_anemoi(config)["data"])
    view(config, base, subsetting={"state_feature": ["b"]})
    np.testing.assert_array_equal(as_anemoi(config)["data"][:, 0, 0], dataset.state[..., 1])
    np.testing.assert_array_equal(pickle.loads(pickled)[:, 0, 0], dataset.state[..., 0])


@pytest.mark.slow
def test_forked_workers_read_what_their_parent_opened(weather):
    code = f"""
import multiprocessing, fsspec, zarr
fsspec.register_implementation("vmdp", "virtual_mdp._anemoi.file_system.VirtualMDPFileSystem", clobber=True)
data = zarr.open("vmdp://{weather}", mode="r")["data"]
def read(start):
    return data[start : start + 12].tobytes()
expected = [read(0), read(7)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(read, [0, 7]).get(30) == expected)
"""
    assert "True" in forked_python(code)
