"""`regrid` with `method: conservative`, against areas from spherical geometry and from pyproj."""

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import save
from tests.support.grids import noisy, on_lat_lon, on_points
from tests.support.kinds import EARTH, PROJECTIONS, holding, opened, projected
from virtual_mdp import VirtualMDPError


def regridded(directory, dataset, target, **keys):
    save(target, directory / "target.zarr")
    return opened(directory, dataset, regrid={"to": "target.zarr", "method": "conservative"}, **keys)


def cells_between(west, east, south, north, columns, rows):
    """Return a dataset whose cells fill the box, and their areas."""
    meridians, parallels = np.linspace(west, east, columns + 1), np.linspace(south, north, rows + 1)
    dataset = on_lat_lon((meridians[1:] + meridians[:-1]) / 2, (parallels[1:] + parallels[:-1]) / 2, times=2)
    areas = np.outer(np.radians(np.diff(meridians)), np.diff(np.sin(np.radians(parallels))))
    return noisy(dataset), np.abs(areas).ravel() * EARTH.a**2


def areas_in(projection, dataset, spacing):
    """pyproj measures each cell, with eight points along each side."""
    side = np.linspace(-0.5, 0.5, 8, endpoint=False)
    outline = spacing * np.array(
        [np.r_[side, [0.5] * 8, -side, [-0.5] * 8], np.r_[[-0.5] * 8, side, [0.5] * 8, -side]]
    )
    project = pyproj.Proj(PROJECTIONS[projection])
    outlines = (
        project(x + outline[0], y + outline[1], inverse=True)
        for x, y in zip(dataset.x.values, dataset.y.values, strict=True)
    )
    return np.array([EARTH.polygon_area_perimeter(*points)[0] for points in outlines])


def integrals(dataset, areas):
    return np.einsum("tpf,p->tf", dataset.state.values.astype(float), areas)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    box=st.sampled_from([(0, 360, -90, 90), (-20, 25, 70, 40), (170, 200, -90, -60), (5, 6, 55, 56)]),
    shapes=st.lists(st.integers(2, 13), min_size=4, max_size=4),
    turns=st.sampled_from([0, 360]),
)
def test_the_area_integral_holds_between_meridians(tmp_path_factory, box, shapes, turns):
    dataset, areas = cells_between(*box, *shapes[:2])
    dataset["longitude"] = dataset.longitude % 360
    target, target_areas = cells_between(box[0] - turns, box[1] - turns, *sorted(box[2:]), *shapes[2:])
    found = regridded(tmp_path_factory.mktemp("conservative"), dataset, target)
    np.testing.assert_allclose(integrals(found, target_areas), integrals(dataset, areas), rtol=1e-6)


def test_a_globe_with_points_on_its_poles_and_its_seam(tmp_path):
    dataset = noisy(on_lat_lon(range(0, 360, 30), range(90, -91, -30), times=2))
    areas = np.tile(-np.diff(np.sin(np.radians([90, 75, 45, 15, -15, -45, -75, -90]))), 12) * np.pi / 6
    target, target_areas = cells_between(-180, 180, -90, 90, 5, 4)
    found = regridded(tmp_path, dataset, target)
    np.testing.assert_allclose(
        integrals(found, target_areas), integrals(dataset, areas * EARTH.a**2), rtol=1e-6
    )


@pytest.mark.parametrize(
    "latitudes",
    [
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(12)[0])),
        np.r_[-80:-20:20, -20:20:10, 20:81:20],
    ],
    ids=["gaussian", "finer in the tropics"],
)
def test_a_globe_with_uneven_rows(tmp_path, latitudes):
    dataset = noisy(on_lat_lon(range(0, 360, 30), latitudes, times=2))
    parallels = np.r_[-90, (latitudes[1:] + latitudes[:-1]) / 2, 90]
    areas = np.tile(np.diff(np.sin(np.radians(parallels))), 12) * np.pi / 6 * EARTH.a**2
    target, target_areas = cells_between(-180, 180, -90, 90, 5, 4)
    found = regridded(tmp_path, dataset, target)
    np.testing.assert_allclose(integrals(found, target_areas), integrals(dataset, areas), rtol=1e-6)
    assert opened(tmp_path, dataset, coarsen={"latitude": 2}).sizes["grid_index"] == len(latitudes) // 2 * 12


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_the_area_integral_holds_within_one_projection(tmp_path, projection):
    dataset, target = projected(projection, 12, 9, 20_000), projected(projection, 4, 3, 60_000)
    found = regridded(tmp_path, dataset, target)
    expected = integrals(dataset, areas_in(projection, dataset, 20_000))
    np.testing.assert_allclose(integrals(found, areas_in(projection, target, 60_000)), expected, rtol=1e-6)


@pytest.mark.slow
@settings(max_examples=12)
@given(projection=st.sampled_from(list(PROJECTIONS)), seed=st.integers(0, 99), is_source=st.booleans())
def test_the_area_integral_holds_between_two_projections(tmp_path_factory, projection, seed, is_source):
    """The field is zero beyond 150 km from the middle, and each grid covers that."""
    middle = pyproj.Proj(PROJECTIONS[projection])(0, 0, inverse=True)
    reach = 2.2 if is_source else 5.5
    box = (0, 360, 90 - reach, 90)
    if projection != "polar":
        east = reach / np.cos(np.radians(middle[1]))
        box = (middle[0] - east, middle[0] + east, middle[1] - reach, middle[1] + reach)
    spacing = 35_000 if is_source else 20_000
    in_plane = projected(projection, 22, 22, spacing)
    grids = [(in_plane, areas_in(projection, in_plane, spacing)), cells_between(*box, 17, 15)]
    (dataset, areas), (target, target_areas) = grids if is_source else grids[::-1]
    places = [dataset[name].values for name in (("lon", "lat") if is_source else ("longitude", "latitude"))]
    distances = EARTH.inv(*places, *(np.full(len(areas), degrees) for degrees in middle))[2]
    dataset = holding(dataset, noisy(dataset, seed).state.values * (distances < 150_000)[:, None])
    found = regridded(tmp_path_factory.mktemp("conservative"), dataset, target)
    np.testing.assert_allclose(integrals(found, target_areas), integrals(dataset, areas), rtol=1e-3)


def test_nan_is_skipped_and_a_code_goes_by_area(tmp_path):
    dataset, _ = cells_between(0, 6, -1, 1, 6, 2)
    by_column = [[1, 5], [np.nan, 9], [3, 9], [np.nan, 2], [np.nan, 2], [np.nan, 1]]
    dataset = holding(dataset, np.repeat(by_column, 2, 0))
    found = regridded(tmp_path, dataset, cells_between(0, 6, -1, 1, 2, 2)[0], kinds={"code": "b"})
    np.testing.assert_array_equal(found.state[0, ::2], [[2, 9], [np.nan, 2]])


def test_what_has_no_cells_or_lies_outside_is_refused(tmp_path):
    dataset, inside = cells_between(0, 8, 0, 8, 8, 8)[0], cells_between(1, 7, 1, 7, 3, 3)[0]
    with pytest.raises(VirtualMDPError, match=r"3 of the 9 points .* lie outside .* longitude 4"):
        regridded(tmp_path, dataset, inside, subsetting={"longitude": {"drop": [3.5, 4.5]}})
    with pytest.raises(VirtualMDPError, match=r"points of .* lie outside"):
        regridded(tmp_path, projected("lambert"), inside)
    with pytest.raises(VirtualMDPError, match="has one meridian twice"):
        regridded(tmp_path, noisy(on_lat_lon(range(0, 361, 90), [0, 4, 8], times=2)), inside)
    with pytest.raises(VirtualMDPError, match=r"conservative cannot be used: .* unstructured.*\n.*linear"):
        regridded(tmp_path, dataset, noisy(on_points([1, 2, 4], [3, 2, 5])))
