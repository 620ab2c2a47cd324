"""`to_gridded`, against xarray's `unstack`."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr

from tests.support.data import mdp_like, view, zarr_of
from tests.support.grids import on_lat_lon
from tests.support.tools import unwarned, watch_reads
from virtual_mdp import VirtualMDPError, open_dataset, to_gridded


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
    stated = json.dumps({"axes": axes, "projection": None})
    found = to_gridded(
        field.stack(grid_index=axes).to_dataset(name="field").assign_attrs(virtual_mdp_grid=stated)
    )
    xr.testing.assert_equal(found.field, field)


def test_a_models_output_gets_the_datasets_labels_only_where_they_fit():
    dataset = mdp_like(features=["a", "b"])
    expected, values = to_gridded(dataset), dataset.state.values
    xr.testing.assert_equal(to_gridded(dataset, state=values + 1), expected + 1)
    for shape, dims in (((), ()), ((3,), ("step",)), ((8, 3), ("sample", "step"))):
        found = to_gridded(dataset, state=np.broadcast_to(values[2], (*shape, 12, 2)))
        assert found.b.dims == (*dims, "y", "x")
        np.testing.assert_array_equal(found.b[(0,) * len(dims)], expected.b[2])
    assert "time" not in to_gridded(dataset.isel(time=0), state=values[:3]).coords
    as_neural_lam = dataset.state[2:5].drop_vars("grid_index").set_index(grid_index=["x", "y"]).T
    xr.testing.assert_equal(to_gridded(dataset, state=as_neural_lam), expected.isel(time=slice(2, 5)))


def test_a_tensor_is_taken_as_it_comes_from_a_model():
    torch, dataset = pytest.importorskip("torch"), mdp_like(times=2, features=["a"])
    output = torch.tensor(dataset.state.values, dtype=torch.bfloat16, requires_grad=True)
    xr.testing.assert_equal(to_gridded(dataset, state=output), to_gridded(dataset))


def test_an_output_that_does_not_fit_is_refused():
    dataset = mdp_like(features=["a", "b"])
    for output, message in (
        (dataset.state.values.swapaxes(1, 2), r"shape \(8, 2, 12\), but .*grid_index: 12, state_feature: 2"),
        (np.zeros((1, 1, 1, 12, 2)), "cannot be named"),
        (dataset.state.rename(state_feature="feature"), "has the shape"),
        (dataset.state[..., ::-1], "other labels in state_feature"),
        (dataset.state.assign_coords(x=dataset.x + 1), "other labels in x"),
        (dataset.state.values.astype(str), "not numbers"),
    ):
        with pytest.raises(VirtualMDPError, match=message):
            to_gridded(dataset, state=output)
    across_the_seam = on_lat_lon([0, 1, 358, 359], [0, 1])
    with pytest.raises(VirtualMDPError, match="another order"):
        to_gridded(across_the_seam, state=across_the_seam.state.values)
