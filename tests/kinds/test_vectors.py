"""Turning winds, against a known flow that pyproj has put on each grid."""

import numpy as np
import pytest

from tests.support.data import an_input, mdp_config, save, view
from tests.support.features import window
from tests.support.grids import noisy, on_lat_lon, on_points
from tests.support.kinds import (
    PROJECTIONS,
    along_the_grid,
    degrees_between,
    described,
    flow,
    holding,
    kinds_of,
    opened,
    projected,
)
from virtual_mdp import VirtualMDPError, build, export, open_dataset

ALONG_THE_GRID = {"grid_vector": [["u*", "v*"]]}


def winds_on(projection, **grid):
    """Return a dataset with the flow along its axes, and the flow towards the east and the north."""
    dataset = described(projected(projection, **grid), u10m="m s-1", v10m="m/s")
    places = dataset.lon.values, dataset.lat.values
    return holding(dataset, along_the_grid(projection, *places, flow(*places))), flow(*places)


def around_denmark(longitudes, latitudes):
    dataset = described(noisy(on_lat_lon(longitudes, latitudes, times=2)), u10m="m s**-1", v10m="m s**-1")
    return holding(dataset, flow(dataset.longitude.values, dataset.latitude.values))


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_winds_turn_to_east_and_north_and_back(tmp_path, projection):
    dataset, expected = winds_on(projection, nx=24, ny=20, spacing=300_000)
    found = opened(tmp_path, dataset, kinds=ALONG_THE_GRID, turn_vectors="earth").state[0]
    assert degrees_between(dataset.state[0], expected) > 10
    assert degrees_between(found, expected) < 0.1
    np.testing.assert_allclose(np.hypot(*found.values.T), np.hypot(*expected.T), rtol=1e-5)
    back = open_dataset(view(tmp_path / "back.yaml", "base.yaml", turn_vectors="grid"))
    np.testing.assert_allclose(back.state, dataset.state, atol=1e-5)


def rounded(dataset):
    return dataset.assign_coords({name: dataset[name].round(3).astype("f4") for name in ("lat", "lon")})


def counted_from_the_top(dataset):
    return dataset.assign_coords(y=-dataset.y / 2500, x=dataset.x / 2500).sortby(["y", "x"])


def stacked_by_rows_from_the_top(dataset):
    return dataset.isel(grid_index=np.lexsort([dataset.x, -dataset.y]))


def frame_only(dataset):
    return dataset.isel(grid_index=((abs(dataset.x) > 30_000) | (abs(dataset.y) > 20_000)).values)


@pytest.mark.parametrize("change", [rounded, counted_from_the_top, stacked_by_rows_from_the_top, frame_only])
def test_grids_as_they_really_come(tmp_path, change):
    dataset = change(winds_on("lambert", nx=40, ny=30, spacing=2500)[0])
    found = opened(tmp_path, dataset, kinds=ALONG_THE_GRID, turn_vectors="earth")
    assert degrees_between(found.state[0], flow(found.lon.values, found.lat.values)) < 0.1


def test_a_few_points_in_a_line_do_not_show_the_axes(tmp_path):
    dataset = winds_on("lambert", nx=20, ny=20)[0]
    band = dataset.isel(grid_index=np.flatnonzero((dataset.x - dataset.y).isin([0, 50_000])))
    with pytest.raises(VirtualMDPError, match=r"too thin a line.*\n.*in the config that selects them"):
        opened(tmp_path, band, kinds=ALONG_THE_GRID, turn_vectors="earth")


@pytest.mark.parametrize(("names", "is_clear"), [(("i", "j"), True), (("first", "second"), False)])
def test_axes_that_are_stacked_with_y_first(tmp_path, names, is_clear):
    dataset = winds_on("polar", nx=8, ny=8, spacing=500_000)[0]
    source = dataset.state.set_index(grid_index=["x", "y"]).unstack().to_dataset("state_feature")
    source = source.drop_vars([name for name in source.coords if name not in ("time", "lat", "lon")])
    source.rename(x=names[0], y=names[1]).to_netcdf(tmp_path / "source.nc")
    one = an_input("source.nc", ["u10m", "v10m"])
    one["dims"], one["dim_mapping"]["grid_index"]["dims"] = ["time", *names], [*names[::-1]]
    build(mdp_config(tmp_path / "direct.yaml", {"one": one}))
    config = view(tmp_path / "view.yaml", "direct.yaml", kinds=ALONG_THE_GRID, turn_vectors="earth")
    if is_clear:
        found = open_dataset(config)
        assert degrees_between(found.state[0], flow(found.lon.values, found.lat.values)) < 0.1
    else:
        with pytest.raises(VirtualMDPError, match="do not show which of their two axes is x"):
            open_dataset(config)


@pytest.mark.parametrize("method", ["nearest", "linear", "conservative"])
def test_a_flow_across_the_pole_keeps_its_direction(tmp_path, method):
    save(projected("polar", 4, 4, 90_000), tmp_path / "target.zarr")
    keys = {"kinds": ALONG_THE_GRID, "regrid": {"to": "target.zarr", "method": method}}
    found = opened(tmp_path, winds_on("polar", nx=16, ny=16)[0], **keys)
    assert degrees_between(found.state[0], flow(found.lon.values, found.lat.values)) < 0.1
    np.testing.assert_allclose(np.hypot(*found.state[0].values.T), 20, rtol=1e-3)


def test_what_is_no_vector_is_not_turned(tmp_path):
    dataset = winds_on("lambert")[0]
    highest = {f"{name}_max": window("max", "PT6H", name) for name in ("u10m", "v10m")}
    with pytest.raises(VirtualMDPError, match="cannot turn u10m_max: the extremes of components"):
        opened(tmp_path, dataset, kinds=ALONG_THE_GRID, derived_features=highest, turn_vectors="earth")
    with pytest.raises(VirtualMDPError, match="turn_vectors finds no vector"):
        opened(tmp_path, projected("lambert"), turn_vectors="earth")


def test_one_half_at_one_point_is_turned_with_the_whole_base(tmp_path):
    dataset, expected = winds_on("lambert")
    subsetting = {"state_feature": "v10m", "grid_index": [17]}
    found = opened(tmp_path, dataset, kinds=ALONG_THE_GRID, turn_vectors="earth", subsetting=subsetting)
    np.testing.assert_allclose(found.state[0], [expected[17, 1:]], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nearest", "linear", "conservative"])
def test_regrid_gives_east_and_north(tmp_path, method):
    target = around_denmark([10, 11, 12], [54.5, 55])
    save(target, tmp_path / "target.zarr")
    dataset = winds_on("lambert", nx=120, ny=110, spacing=4000)[0]
    found = opened(tmp_path, dataset, kinds=ALONG_THE_GRID, regrid={"to": "target.zarr", "method": method})
    assert degrees_between(found.state[0], target.state[0]) < 0.1
    assert kinds_of(tmp_path / "base.yaml") == {"u10m": "earth_vector", "v10m": "earth_vector"}


@pytest.mark.parametrize("outer", ["unturned", "unstructured", "turned", "turned and known"])
def test_a_cutout_has_one_frame(tmp_path, outer):
    dataset = around_denmark(range(0, 24, 2), range(48, 64, 2))
    if outer == "unstructured":
        longitudes, latitudes = np.random.default_rng(0).uniform([0, 48], [24, 64], (60, 2)).T
        dataset = described(noisy(on_points(longitudes, latitudes, times=2)), u10m="m/s", v10m="m/s")
        dataset = holding(dataset, flow(longitudes, latitudes))
    if outer.startswith("turned"):
        dataset = winds_on("lambert", spacing=200_000)[0]
    known = {"kinds": ALONG_THE_GRID, "turn_vectors": "earth"} if outer == "turned and known" else {}
    opened(tmp_path, dataset, "outer", **known)
    found = opened(tmp_path, winds_on("lambert")[0], kinds=ALONG_THE_GRID, cutout="outer.yaml")
    assert found.is_outer.any()
    assert degrees_between(found.state[0], flow(found.lon.values, found.lat.values)) < 0.1


def test_pairs_last_through_renaming_moving_and_exporting(tmp_path):
    dataset, expected = winds_on("lambert")
    keys = {"categories": {"forcing": "v10m"}, "rename": {"state_feature": {"u10m": "first"}}}
    opened(tmp_path, dataset, kinds=ALONG_THE_GRID, **keys)
    export(tmp_path / "base.yaml", tmp_path / "copy.zarr", format="copy")
    found = open_dataset(view(tmp_path / "turned.yaml", "copy.zarr", turn_vectors="earth"))
    assert degrees_between(np.hstack([found.state[0], found.forcing[0]]), expected) < 0.1


def test_an_unknown_frame_is_asked_for_only_where_it_decides_a_number(tmp_path):
    dataset = winds_on("lambert")[0]
    save(around_denmark([10, 11], [54.5, 55]), tmp_path / "target.zarr")
    keys = {"regrid": {"to": "target.zarr"}}
    lines = r"kinds:\n  grid_vector: \[\[u10m, v10m\]\] .*\n  earth_vector: \[\[u10m, v10m\]\]"
    for base in (dataset, dataset.drop_vars(["x", "y"])):
        with pytest.raises(
            VirtualMDPError, match=rf"base\.yaml: regrid .* turned by up to 1\d.*\n.*\n{lines}"
        ):
            opened(tmp_path, base, **keys)
    opened(tmp_path, dataset, coarsen={"x": 2}, subsetting={"y": {"start": 0}})
    as_they_are = opened(tmp_path, dataset, kinds={"earth_vector": ["u10m", "v10m"]}, **keys)
    assert np.isin(as_they_are.state, dataset.state).all()
    unturned = around_denmark(range(8, 14), [54, 54.5, 55, 56])
    assert np.isin(opened(tmp_path, unturned, **keys).state, unturned.state).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"base_datastore_config_path": "half.yaml"},
            "cannot turn u10m: the other half of the vector is not",
        ),
        ({"kinds": {"grid_vector": [["u10m"]]}}, r"kinds.grid_vector has \[u10m\], which is no pair"),
        ({"kinds": {"grid_vector": [["u10m", "v10"]]}}, "'v10' matches nothing .*\nDid you mean 'v10m'"),
        ({"kinds": {"grid_vector": [["u*", "v1*"]]}}, "kinds.grid_vector pairs nothing"),
        (
            {"kinds": {**ALONG_THE_GRID, "code": "u10m"}},
            "u10m is named twice, under kinds.code and kinds.grid",
        ),
        ({"kinds": {"vector": "u10m"}}, "kinds.vector is an unknown key"),
        (
            {"turn_vectors": "grid", "cutout": "base.yaml"},
            "cutout comes after it .*\n.* in a view of this config",
        ),
        (
            {"concat": "later.yaml"},
            r"concat\[0\] has state.u10m as earth_vector, and the base as grid_vector",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, keys, message):
    dataset = winds_on("lambert", nx=3, ny=3)[0]
    opened(tmp_path, dataset, kinds=ALONG_THE_GRID)
    view(tmp_path / "half.yaml", "base.yaml", subsetting={"state_feature": "u10m"})
    if "concat" in keys:
        later = dataset.assign_coords(time=dataset.time + np.timedelta64(6, "h"))
        opened(tmp_path, later, "later", kinds={"earth_vector": ["u10m", "v10m"]})
    base = keys.pop("base_datastore_config_path", "base.yaml")
    with pytest.raises(VirtualMDPError, match=rf"view\.yaml: .*{message}"):
        open_dataset(view(tmp_path / "view.yaml", base, **{"turn_vectors": "earth", **keys}))
