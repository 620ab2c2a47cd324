"""The projection of a draft, made as neural-lam makes it, against pyproj and ecCodes' points."""

import cartopy.crs
import numpy as np
import pyproj
import pytest
import yaml

from tests.support.data import gridded
from tests.support.direct import direct
from tests.support.grib import message, scanned_grid
from tests.support.tools import vmdp

pytestmark = pytest.mark.slow


def drafted_projection(source):
    vmdp("init", source, "-o", source.with_name("draft.yaml"))
    stated = yaml.safe_load(source.with_name("draft.yaml").read_text())["extra"]["projection"]
    kwargs = {
        key: cartopy.crs.Globe(**value) if key == "globe" else value
        for key, value in stated["kwargs"].items()
    }
    return getattr(cartopy.crs, stated["class_name"])(**kwargs)


def write_mapped(path, attrs, units="m", content=0):
    source = gridded(names=["t"]).drop_vars(["lat", "lon"]).assign(crs=((), content, attrs))
    source.t.attrs["grid_mapping"] = "crs"
    source.x.attrs["units"] = source.y.attrs["units"] = units
    source.to_netcdf(path)
    return path


@pytest.mark.parametrize(
    "definition",
    [
        "+proj=lcc +lat_1=63 +lat_0=63 +lon_0=15 +R=6371000",
        "+proj=lcc +lat_1=-30 +lat_2=-60 +lat_0=-45 +lon_0=15 +x_0=1000 +ellps=GRS80",
        "+proj=stere +lat_0=90 +lat_ts=70 +lon_0=-45 +ellps=WGS84",
        "+proj=stere +lat_0=-90 +k=0.994 +lon_0=10 +R=6371000",
        "+proj=merc +lat_ts=20 +lon_0=5 +R=6371200",
        "EPSG:3035",
        "EPSG:32733",
    ],
)
def test_a_grid_mapping(tmp_path, definition):
    crs = pyproj.CRS(definition)
    attrs = {key: value for key, value in crs.to_cf().items() if key != "crs_wkt" or "EPSG" in definition}
    found = drafted_projection(write_mapped(tmp_path / "a.nc", attrs, content=np.array(b"", "S1")))
    x, y = [1e5, 9e5], [-2e5, 2e6]
    np.testing.assert_allclose(
        *(pyproj.Proj(one)(x, y, inverse=True) for one in (found, crs)), atol=1e-7, rtol=0
    )


def test_a_cone_with_one_parallel_keeps_its_origin(tmp_path):
    attrs = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": 25.0}
    attrs |= {"longitude_of_central_meridian": 15.0, "latitude_of_projection_origin": 40.0}
    found = drafted_projection(write_mapped(tmp_path / "a.nc", attrs))
    np.testing.assert_allclose(pyproj.Proj(found)(0, 0, inverse=True), (15, 40))


def test_axes_in_kilometres_get_no_projection_in_metres(tmp_path):
    source = write_mapped(tmp_path / "a.nc", pyproj.CRS("EPSG:3035").to_cf(), units="km")
    vmdp("init", source, "-o", tmp_path / "draft.yaml")
    assert "extra" not in yaml.safe_load((tmp_path / "draft.yaml").read_text())
    assert "not in metres" in (tmp_path / "draft.yaml").read_text()


@pytest.mark.parametrize(
    ("grid_type", "spacing"),
    [
        ("lambert", (70e3, 111e3)),
        ("polar_stereographic", (70e3, 111e3)),
        ("mercator", (70e3, 111e3)),
        ("rotated_ll", (1, 1)),
    ],
)
def test_grib_points_are_evenly_spaced_in_their_projection(tmp_path, grid_type, spacing):
    grid = scanned_grid(grid_type, 0, 1, 0, 0, west=179 if grid_type == "mercator" else 10)
    if grid_type == "rotated_ll":
        grid["longitudeOfSouthernPoleInDegrees"] = 25
    (tmp_path / "t.grib").write_bytes(message(grid=grid))
    projection, found = drafted_projection(tmp_path / "t.grib"), direct(tmp_path / "draft.yaml")
    places = projection.transform_points(
        cartopy.crs.PlateCarree(), found.longitude.values, found.latitude.values
    )
    row, column = np.divmod(found.state.values[0, :, 0], 4)
    np.testing.assert_allclose(
        (places - places[0])[:, :2] / spacing, np.column_stack([column, row]), atol=1e-4
    )


def test_the_rows_of_a_reduced_rotated_grid_follow_its_parallels(tmp_path):
    import eccodes

    handle = eccodes.codes_grib_new_from_samples("reduced_rotated_gg_pl_32_grib2")
    eccodes.codes_set(handle, "latitudeOfSouthernPoleInDegrees", -40)
    eccodes.codes_set(handle, "longitudeOfSouthernPoleInDegrees", 25)
    (tmp_path / "t.grib").write_bytes(eccodes.codes_get_message(handle))
    expected = np.repeat(
        list(eccodes.codes_get_gaussian_latitudes(32)), eccodes.codes_get_array(handle, "pl")
    )
    eccodes.codes_release(handle)
    projection, found = drafted_projection(tmp_path / "t.grib"), direct(tmp_path / "draft.yaml")
    places = projection.transform_points(
        cartopy.crs.PlateCarree(), found.longitude.values, found.latitude.values
    )
    np.testing.assert_allclose(places[:, 1], expected, atol=1e-3)
