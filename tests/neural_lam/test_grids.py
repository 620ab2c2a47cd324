"""Positions, boundaries and maps on grids that are not even rectangles, and training on those."""

import cartopy.crs
import matplotlib.figure
import neural_lam.vis
import numpy as np
import pytest
import torch
from neural_lam.weather_dataset import WeatherDataset

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, view
from tests.support.grids import on_lat_lon, on_points
from tests.support.lam import lam_config
from tests.support.tools import snapshot, unwarned, vmdp
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build
from virtual_mdp.neural_lam import VirtualMDPDatastore

pytestmark = pytest.mark.filterwarnings("ignore:.*(inherited statistics|first difference)")
LAMBERT = {"central_longitude": 10, "central_latitude": 55, "standard_parallels": [55, 55]}
EXTRA = {"projection": {"class_name": "LambertConformal", "kwargs": LAMBERT}}


def datastore_of(directory, dataset, **keys):
    return VirtualMDPDatastore(view(directory / "view.yaml", save(dataset, directory / "base.zarr"), **keys))


@pytest.mark.parametrize(
    ("longitudes", "latitudes", "expected_latitudes"),
    [
        ([0, 1, 2], [53, 52, 51, 50], [50, 51, 52, 53]),
        ([0, 1, 2], [57, 52, 51, 50], [57, 52, 51, 50]),
        ([0, 1, 5], [50, 51, 52, 57], [50, 51, 52, 57]),
        ([180, 270, 0, 90], [50, 51, 52, 53], [50, 51, 52, 53]),
    ],
    ids=["mirrored", "falling and uneven", "uneven", "rolled"],
)
def test_positions_are_true_or_an_exact_mirror(tmp_path, longitudes, latitudes, expected_latitudes):
    dataset = on_lat_lon(longitudes, latitudes)
    datastore = datastore_of(tmp_path, dataset)
    expected = np.stack(np.meshgrid(longitudes, expected_latitudes, indexing="ij"), -1)
    np.testing.assert_array_equal(datastore.get_xy("state", False), expected)
    np.testing.assert_array_equal(datastore.get_xy("state", True), expected.reshape(-1, 2))
    np.testing.assert_array_equal(
        datastore.get_lat_lon("state"), np.stack([dataset.longitude, dataset.latitude], 1)
    )


def test_a_falling_y_x_grid_gets_true_places_from_its_projection_and_a_true_map(tmp_path):
    dataset = mdp_like().drop_vars(["lat", "lon"]).rename(x="y", y="x")
    dataset = dataset.assign_coords(y=-dataset.y)
    datastore = datastore_of(tmp_path, dataset, extra=EXTRA, n_boundary_points=0)
    expected = cartopy.crs.PlateCarree().transform_points(
        datastore.coords_projection, dataset.x.values, dataset.y.values
    )
    np.testing.assert_allclose(datastore.get_lat_lon("state"), expected[:, :2])
    field = WeatherDataset(datastore, ar_steps=1).da_state[0, :, 0].unstack("grid_index").sortby(["x", "y"])
    axes = matplotlib.figure.Figure().subplots(subplot_kw={"projection": datastore.coords_projection})
    drawn = neural_lam.vis.plot_on_axis(ax=axes, da=field, datastore=datastore)
    np.testing.assert_array_equal(drawn.get_array().ravel(), dataset.state[0, :, 0])


def test_x_is_told_from_y_under_other_names(tmp_path):
    source = gridded().drop_vars(["lat", "lon"]).rename(x="xc", y="yc")
    source.to_zarr(tmp_path / "source.zarr")
    one = an_input("source.zarr", ["t"], dims=["time", "xc", "yc"], stack=["yc", "xc"])
    build(config := mdp_config(tmp_path / "direct.yaml", {"one": one}, extra=EXTRA))
    datastore = VirtualMDPDatastore(config)
    x, y = (labels.ravel() for labels in np.meshgrid(source.xc, source.yc))
    expected = cartopy.crs.PlateCarree().transform_points(datastore.coords_projection, x, y)
    np.testing.assert_allclose(datastore.get_lat_lon("state"), expected[:, :2])
    # Graphs and checkpoints rest on these, which are in the order of stacking as under `kind: mdp`.
    np.testing.assert_array_equal(datastore.get_xy("state", True), np.stack([y, x], 1))


def test_a_mask_across_the_seam_is_in_one_piece(tmp_path):
    subsetting = {"longitude": {"start": -20, "end": 20}, "grid_index": {"drop": 0}}
    datastore = datastore_of(
        tmp_path, on_lat_lon(range(0, 360, 10), [0, 10, 20]), subsetting=subsetting, n_boundary_points=1
    )
    x, y = datastore.get_xy("state", True).T
    assert sorted(set(x)) == [-20, -10, 0, 10, 20]
    np.testing.assert_array_equal(datastore.boundary_mask, (abs(x) == 20) | (y != 10))


@pytest.mark.parametrize("width", [0, 1, 4])
def test_without_axes_the_boundary_follows_the_edge_and_its_bays(tmp_path, width):
    from scipy.ndimage import distance_transform_edt

    is_there = np.ones((70, 60), bool)
    is_there[40:, 35:] = False
    # The distance is to the nearest point that is not there, and a hole is no edge.
    rows_from_outside = distance_transform_edt(np.pad(is_there, 1))[1:-1, 1:-1]
    is_there[15:22, 15:22] = False
    x, y = (2500.0 * indices for indices in np.nonzero(is_there))
    projection = cartopy.crs.LambertConformal(**LAMBERT)
    longitudes, latitudes, _ = cartopy.crs.PlateCarree().transform_points(projection, x, y).T
    datastore = datastore_of(tmp_path, on_points(longitudes, latitudes), extra=EXTRA, n_boundary_points=width)
    np.testing.assert_allclose(datastore.get_xy("state", True), np.stack([x, y], 1), atol=1e-3)
    # Within the corner of the bay, the edge cuts across.
    is_clear = np.hypot(x / 2500 - 39, y / 2500 - 34) > width + 3
    np.testing.assert_array_equal(
        datastore.boundary_mask[is_clear], (rows_from_outside[is_there] <= width)[is_clear]
    )


def test_a_global_unstructured_grid_has_no_boundary(tmp_path):
    longitudes, latitudes = np.arange(500) * 137.508 % 360, np.degrees(np.arcsin(np.linspace(-1, 1, 500)))
    datastore = datastore_of(tmp_path, on_points(longitudes, latitudes))
    assert not datastore.boundary_mask.any()
    np.testing.assert_allclose(datastore.get_xy("state", True)[:, 1], latitudes)


def test_a_cutout_says_that_it_keeps_its_own_boundary(tmp_path):
    inner = save(on_lat_lon(np.arange(5.1, 9, 0.5), np.arange(52.1, 56, 0.5)), tmp_path / "inner.zarr")
    outer = str(save(on_lat_lon(range(3, 12), range(50, 59)), tmp_path / "outer.zarr"))
    with unwarned():
        base = view(tmp_path / "base.yaml", inner, n_boundary_points=1)
        inherits = VirtualMDPDatastore(view(tmp_path / "inherits.yaml", base, cutout=outer))
    with pytest.warns(VirtualMDPWarning, match="states.yaml: `n_boundary_points` has no effect"):
        states = VirtualMDPDatastore(view(tmp_path / "states.yaml", inner, cutout=outer, n_boundary_points=1))
    for datastore in (inherits, states):
        assert (datastore.boundary_mask == 0).sum() == 8 * 8


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cells", "cutout"])
def test_it_trains_and_evaluates(tmp_path, kind):
    random = np.random.default_rng(0)

    def weather(make, *grid):
        points = make(*grid, times=2).sizes["grid_index"]
        return make(*grid, times=8, values=random.normal(size=(8, points, 2)).astype("f4"))

    if kind == "cells":
        base = weather(on_points, random.uniform(-5, 5, 400) % 360, random.uniform(50, 56, 400))
        keys = {"n_boundary_points": 2}
    else:
        base = weather(on_lat_lon, np.arange(5.1, 13, 0.5), np.arange(52.1, 58, 0.5))
        ring = {"interior_dataset_config_path": "base/base.zarr", "margin_width_degrees": 14}
        globe = save(weather(on_lat_lon, range(0, 360, 1), range(90, -91, -1)), tmp_path / "globe.zarr")
        keys = {"cutout": str(view(tmp_path / "ring.yaml", globe, domain_cropping=ring)), "extra": EXTRA}
    save(base, tmp_path / "base/base.zarr")
    before = snapshot(tmp_path / "base")
    path = view(tmp_path / "view.yaml", "base/base.zarr", graph_path="graphs", **keys)
    config = ["--config_path", lam_config(tmp_path / "lam.yaml", path)]
    assert f"Wrote {tmp_path}/graphs/" in vmdp("lam", "create_graph_with_wmg", *config, "--name", "g")
    small = "--graph g --hidden_dim 4 --processor_layers 1 --epochs 1 --ar_steps_eval 1 --val_steps_to_log 1"
    train = [
        "lam",
        "train_model",
        *config,
        *small.split(),
        "--runs_root",
        tmp_path / "runs",
        "--logger_run_name",
    ]
    vmdp(*train, "train")
    # The logger makes this directory, but only for the first run of a process.
    (tmp_path / "runs/test").mkdir()
    output = vmdp(*train, "test", "--eval", "test", "--load", tmp_path / "runs/train/checkpoints/last.ckpt")
    assert "draws maps only of a full rectangle" in output
    assert snapshot(tmp_path / "base") == before
    (losses,) = torch.load(next((tmp_path / "runs/test").rglob("mean_spatial_loss.pt")))
    is_boundary = VirtualMDPDatastore(path).boundary_mask.values == 1
    np.testing.assert_array_equal(losses.isnan(), is_boundary)
    if kind == "cells":
        assert 0 < is_boundary.mean() < 0.6
    else:
        # The ring's corners are so round that no edge leads from the grid to the mesh's last node.
        (edges,) = tmp_path.rglob("g2m_edge_index.pt")
        assert torch.load(edges)[1].max() + 1 < len(torch.load(edges.with_name("mesh_features.pt"))[0])
        np.testing.assert_array_equal(is_boundary, np.arange(len(is_boundary)) >= base.sizes["grid_index"])


def test_a_last_node_without_an_edge_gets_what_a_first_one_does():
    from neural_lam.gnn_layers import InteractionNet

    edges = torch.tensor([[0, 1, 2, 3], [0, 0, 1, 1]])
    last, first = InteractionNet(edges, 3), InteractionNet(edges + torch.tensor([[0], [1]]), 3)
    first.load_state_dict(last.state_dict())
    senders, receivers, on_edges = torch.rand(4, 3), torch.rand(3, 3), torch.rand(4, 3)
    expected = first(senders, receivers.roll(1, 0), on_edges)[0].roll(-1, 0)
    for _ in range(2):
        torch.testing.assert_close(last(senders, receivers, on_edges)[0], expected)


def test_graph_path_is_inherited_keeps_grids_apart_and_serves_an_export(tmp_path):
    base = save(mdp_like(), tmp_path / "base/base.zarr")
    whole = view(tmp_path / "whole.yaml", base, graph_path="graphs", statistics="recompute")
    build(whole)
    crop = view(tmp_path / "crops/crop.yaml", whole, subsetting={"x": {"end": 2000}})
    root = VirtualMDPDatastore(crop).root_path
    assert VirtualMDPDatastore(whole).root_path == root.parents[1] == tmp_path / "graphs"
    # It is no part of a build.
    view(whole, base, graph_path="elsewhere", statistics="recompute")
    root = VirtualMDPDatastore(crop).root_path
    advice = vmdp("export", crop, tmp_path / "out/copy.zarr", "--format", "copy")
    assert f"`graph_path: {tmp_path}/elsewhere`" in advice
    assert f"`ln -s {root}/graph {tmp_path}/out/graph`" in advice
    advised = view(tmp_path / "advised.yaml", "out/copy.zarr", graph_path=str(tmp_path / "elsewhere"))
    assert VirtualMDPDatastore(advised).root_path == root


def mesh(longitudes, latitudes):
    return np.stack([part.ravel() for part in np.meshgrid(longitudes, latitudes)]).astype(float)


def test_the_edge_of_a_nested_mesh_a_channel_and_repeated_points(tmp_path):
    def boundary(points):
        return datastore_of(tmp_path, on_points(*points, times=2), n_boundary_points=1).boundary_mask.values

    coarse = mesh(np.arange(-12, 13) * 0.4, np.arange(-12, 13) * 0.4)
    nested = np.hstack(
        [mesh(np.arange(-20, 21) * 0.05, np.arange(-20, 21) * 0.05), coarse[:, abs(coarse).max(0) > 1.1]]
    )
    nested += np.random.default_rng(0).uniform(0, 1e-4, nested.shape)
    np.testing.assert_array_equal(boundary(nested), abs(nested).max(0) > 4.7)
    channel = mesh(range(0, 360, 4), range(-20, 21, 4))
    channel += np.random.default_rng(0).uniform(0, 1e-4, channel.shape)
    np.testing.assert_array_equal(boundary(channel), abs(channel[1]) > 19)
    twice = np.hstack([coarse, coarse + 1e-7]) + np.random.default_rng(0).uniform(0, 1e-7, (2, 1250))
    np.testing.assert_array_equal(boundary(twice), abs(twice).max(0) > 4.7)
    twice[:, 3] = np.nan
    with pytest.raises(VirtualMDPError, match="no latitude or longitude, the first at grid_index 3"):
        boundary(twice)
