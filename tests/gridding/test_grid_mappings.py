"""The grid mapping of `to_gridded`, against grids that pyproj has placed."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from tests.support.anemoi import write_anemoi
from tests.support.data import save, view
from tests.support.grids import LAMBERT, LAMBERT_TEXT, noisy, on_lat_lon, projected
from virtual_mdp import export, open_dataset, to_gridded

SPHERE = {"ellipse": None, "semimajor_axis": 6371229, "semiminor_axis": 6371229}
ROTATED = "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +o_lon_p=0 +lon_0=10 +R=6371229"
X, Y = 3e5 + 2500.0 * np.arange(6), -4e5 + 2500.0 * np.arange(5)


def assert_places_the_points(gridded):
    """Readers go by the WKT or by the parameters."""
    y, x = (gridded[dim] for dim in gridded.a.dims[-2:])
    attrs, size = gridded[gridded.a.grid_mapping].attrs, 1000 if x.units == "km" else 1
    assert (x.axis, y.axis) == ("X", "Y")
    for stated in (attrs, {key: attrs[key] for key in attrs if key != "crs_wkt"}):
        crs = pyproj.CRS.from_cf(stated)
        back = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True)
        found = back.transform(*np.meshgrid(x * size, y * size))
        np.testing.assert_allclose(found, [gridded.lon, gridded.lat], atol=1e-6)


def opened(tmp_path, dataset, projection, **keys):
    base = save(dataset, tmp_path / "base.zarr")
    return open_dataset(view(tmp_path / "view.yaml", base, extra={"projection": projection}, **keys))


@pytest.mark.parametrize(
    ("text", "class_name", "kwargs"),
    [
        (LAMBERT_TEXT, *LAMBERT.values()),
        (
            "+proj=lcc +lat_1=50 +lat_2=50 +lat_0=55 +lon_0=8 +ellps=WGS84",
            "LambertConformal",
            {"central_longitude": 8, "central_latitude": 55, "standard_parallels": [50]},
        ),
        (
            "+proj=stere +lat_0=90 +lat_ts=60 +lon_0=20 +R=6371229",
            "NorthPolarStereo",
            {"central_longitude": 20, "true_scale_latitude": 60, "globe": SPHERE},
        ),
        ("+proj=utm +zone=32 +ellps=WGS84", "UTM", {"zone": 32}),
        (ROTATED, "RotatedPole", {"pole_longitude": -170, "pole_latitude": 40}),
    ],
)
def test_a_projection_of_the_config_places_the_points(tmp_path, text, class_name, kwargs):
    size = 1e5 if text == ROTATED else 1
    dataset = projected(text, X / size, Y / size)
    assert_places_the_points(
        to_gridded(opened(tmp_path, dataset, {"class_name": class_name, "kwargs": kwargs}))
    )


def test_a_projection_that_does_not_fit_is_never_written(tmp_path):
    dataset = projected(LAMBERT_TEXT, X, Y)
    on_ellipsoid = {key: value for key, value in LAMBERT["kwargs"].items() if key != "globe"}
    for projection in (
        {**LAMBERT, "kwargs": on_ellipsoid},
        {**LAMBERT, "kwargs": {"centre": 3}},
        {"class_name": "PlateCarree", "kwargs": {}},
        {"class_name": "os"},
    ):
        found = to_gridded(opened(tmp_path, dataset, projection), physical=True)
        assert "crs" not in found.coords
        assert "grid_mapping" not in found.a.attrs


def test_the_projection_of_the_demo_places_its_points(weather):
    assert_places_the_points(to_gridded(open_dataset(weather)).rename(t2m="a"))


def test_a_sources_own_mapping_in_kilometres_and_a_stale_one():
    dataset = projected(LAMBERT_TEXT, X, Y).assign_coords(lambert=((), 0, pyproj.CRS(LAMBERT_TEXT).to_cf()))
    in_km = {name: ("grid_index", dataset[name].values / 1000, {"units": "km"}) for name in "xy"}
    assert_places_the_points(to_gridded(dataset.assign_coords(in_km)))
    assert not {"crs", "lambert"} & set(to_gridded(dataset.assign_coords(x=dataset.x + 2500)).coords)


def test_counted_axes_become_metres_only_under_physical(tmp_path):
    dataset = projected(LAMBERT_TEXT, X, Y)
    counted = dataset.assign_coords(x=(dataset.x - X[0]) // 2500, y=(dataset.y - Y[0]) // 2500)
    counted.attrs["proj_string"] = LAMBERT_TEXT
    assert "crs" not in to_gridded(counted).coords
    found = to_gridded(counted, physical=True)
    assert_places_the_points(found)
    np.testing.assert_allclose(found.x, X)
    turned = counted.assign_attrs(proj_string=LAMBERT_TEXT.replace("lon_0=15", "lon_0=35"))
    assert to_gridded(turned, physical=True).x.values.tolist() == list(range(6))


@pytest.mark.parametrize("west", [-2, 178])
def test_counted_axes_of_a_rotated_pole_become_degrees(tmp_path, west):
    dataset = projected(ROTATED, west + 0.75 * np.arange(6), Y / 1e5)
    x, y = np.divmod(np.arange(30), 5)
    pole = {"class_name": "RotatedPole", "kwargs": {"pole_longitude": -170, "pole_latitude": 40}}
    counted = opened(tmp_path, dataset.assign_coords(x=("grid_index", x), y=("grid_index", y)), pole)
    found = to_gridded(counted, physical=True)
    assert_places_the_points(found)
    np.testing.assert_allclose(found.x, west + 0.75 * np.arange(6))


def test_latitudes_and_longitudes_as_axes(tmp_path):
    found = to_gridded(open_dataset(write_anemoi(tmp_path / "anemoi.zarr")))
    assert found.crs.grid_mapping_name == "latitude_longitude"


def test_a_cutout_gives_its_interior_also_after_an_export(tmp_path):
    inner = noisy(projected(LAMBERT_TEXT, X, Y[::-1]))
    outer = save(
        noisy(on_lat_lon(np.arange(18, 23), np.arange(57, 62), features=inner.state_feature.values)),
        tmp_path / "outer.zarr",
    )
    expected = to_gridded(opened(tmp_path, inner, LAMBERT))
    cutout = opened(tmp_path, inner, LAMBERT, cutout=str(outer))
    export(tmp_path / "view.yaml", tmp_path / "copy.zarr", "copy")
    for dataset in (cutout, xr.open_zarr(tmp_path / "copy.zarr"), open_dataset(tmp_path / "copy.zarr")):
        assert dataset.is_outer.sum() > 20
        xr.testing.assert_equal(to_gridded(dataset), expected)
        assert_places_the_points(to_gridded(dataset))
    xr.testing.assert_equal(to_gridded(cutout, state=cutout.state.values), expected)
    xr.testing.assert_equal(
        to_gridded(cutout.isel(grid_index=slice(5, None))), expected.isel(x=slice(1, None))
    )
