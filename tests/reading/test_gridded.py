"""`to_gridded`, against xarray's `unstack`."""

import pickle

import numpy as np
import pytest
import xarray as xr

from tests.support.data import mdp_like, view, zarr_of
from tests.support.tools import unwarned, watch_reads
from virtual_mdp import VirtualMDPError, open_dataset, to_gridded
from virtual_mdp._reading.gridded import to_gridded as on_axes


def unstacked(dataset, category, name):
    array = dataset[category].sel({f"{category}_feature": name}).drop_vars("grid_index", errors="ignore")
    return array.set_index(grid_index=["y", "x"]).unstack().sortby(["y", "x"]).transpose(..., "y", "x")


def test_every_feature_equals_the_source_file(weather):
    gridded, source = to_gridded(open_dataset(weather)), xr.open_zarr(weather.with_name("surface.zarr"))
    for name in ("t2m", "swrad", "lsm", "lat"):
        assert gridded[name].dims == source[name].dims
        np.testing.assert_array_equal(gridded[name], source[name])
    assert gridded.t2m.attrs["units"] == "K"
    assert gridded.swrad.attrs["category"] == "forcing"
    assert len(gridded.data_vars) == 13 + 4 + 2
    xr.testing.assert_equal(to_gridded(zarr_of(weather)), gridded)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(gridded)), gridded)


def test_it_is_lazy(weather):
    dataset = open_dataset(weather)
    with watch_reads() as reads:
        gridded = to_gridded(dataset)
        assert not reads.data_chunks
        part = gridded.t2m.isel(time=3, x=[5, 2], y=slice(None, None, -2)).values
    assert len(reads.data_chunks) == 1
    np.testing.assert_array_equal(part, unstacked(dataset, "state", "t2m")[3, ::-2, [5, 2]])


def test_cells_that_a_mask_left_out_are_nan(weather, tmp_path):
    with unwarned():
        land = open_dataset(
            view(tmp_path / "land.yaml", weather, subsetting={"mask": {"feature": "static.lsm", "min": 0.5}})
        )
    found = to_gridded(land).t2m
    assert found.isnull().any()
    np.testing.assert_array_equal(found, unstacked(land, "state", "t2m"))


def test_members_and_selections():
    dataset = mdp_like(members=2)
    found = to_gridded(dataset).c
    assert found.dims == ("time", "ensemble_member", "y", "x")
    np.testing.assert_array_equal(found, unstacked(dataset, "state", "c"))
    single = to_gridded(dataset.isel(time=2).sel(state_feature="c"))
    assert list(single.data_vars) == ["c"]
    np.testing.assert_array_equal(single.c, found[2])


def test_a_name_in_two_categories_or_of_a_coordinate():
    dataset = mdp_like(features=["a", "b", "lat"])
    forcing = dataset.state[..., :1].reset_coords(drop=True).rename(state_feature="forcing_feature")
    found = to_gridded(dataset.assign(forcing=-forcing))
    assert list(found.data_vars) == ["state_a", "b", "state_lat", "forcing_a"]
    np.testing.assert_array_equal(found.forcing_a, -found.state_a)


def test_what_has_no_grid_is_refused():
    dataset = mdp_like()
    scattered = dataset.drop_vars(["x", "y"]).assign_coords(
        {
            name: ("grid_index", np.random.default_rng(len(name) + ord(name[1])).random(12))
            for name in ("lat", "lon")
        }
    )
    for given, text in ((scattered, "regrid"), (dataset.state, "Expected"), (xr.Dataset(), "no points")):
        with pytest.raises(VirtualMDPError, match=text):
            to_gridded(given)


def test_an_array_like_state_under_another_name():
    dataset = mdp_like(features=["a", "b"])
    found = to_gridded(dataset.assign(prediction=dataset.state.T + 1))
    assert list(found.data_vars) == ["state_a", "state_b", "prediction_a", "prediction_b"]
    np.testing.assert_array_equal(found.prediction_b, unstacked(dataset, "state", "b") + 1)
    np.testing.assert_array_equal(to_gridded(dataset.rename(state="truth")).b, found.state_b)
    assert found.prediction_b.attrs["units"] == "K"
    with pytest.raises(VirtualMDPError, match="would be named state_a"):
        to_gridded(dataset.isel(state_feature=[0, 0]))


def test_nothing_on_the_grid_is_left_out():
    dataset = mdp_like(features=["a", "b"]).isel(grid_index=slice(1, None))
    dataset["state__val__mean"] = dataset.state.mean("time")
    dataset["error"] = dataset.state.sum("state_feature")
    dataset["peak"] = dataset.error.idxmax("time")
    dataset.coords["land_feature"] = ("grid_index", ["hill"] * 11)
    found = to_gridded(dataset)
    assert list(found.data_vars) == ["a", "b", "state__val__mean_a", "state__val__mean_b", "error", "peak"]
    np.testing.assert_array_equal(found.error, found.a + found.b)
    np.testing.assert_array_equal(found.state__val__mean_b, found.b.mean("time"))
    for name in ("peak", "land_feature"):
        np.testing.assert_array_equal(found[name].isnull(), found.a[0].isnull())


def test_reordered_points_give_rising_axes():
    base = mdp_like(nx=5, ny=4)
    shuffled = base.isel(grid_index=np.random.default_rng(0).permutation(20))
    gridded = to_gridded(shuffled)
    for axis in "xy":
        np.testing.assert_array_equal(gridded[axis], np.unique(base[axis]))
    np.testing.assert_array_equal(gridded.b, unstacked(base, "state", "b"))


@pytest.mark.parametrize(
    ("x", "y"), [("x", "y"), ("i", "j"), ("easting", "northing"), ("RLON", "RLAT"), ("x", "line")]
)
@pytest.mark.parametrize("is_x_slowest", [True, False])
def test_y_comes_before_x_however_they_are_stacked(x, y, is_x_slowest):
    field = xr.DataArray(np.arange(6.0).reshape(2, 3), {y: [0, 1], x: [0, 1, 2]}, (y, x))
    axes = (x, y) if is_x_slowest else (y, x)
    found = on_axes(field.stack(grid_index=axes).to_dataset(name="field"), axes)
    xr.testing.assert_equal(found.field, field)
