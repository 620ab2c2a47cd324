"""`domain_cropping`, in views and in mdp configs, beyond what the random chains try."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from tests.support.data import (
    an_input,
    assert_same,
    edit_yaml,
    gridded,
    mdp_config,
    run_mdp,
    save,
    statistics_of,
    view,
    zarr_of,
)
from tests.support.direct import DAY, direct
from tests.support.grids import kept_by_mdp, kept_by_pyproj, noisy, on_lat_lon, on_points
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, open_dataset


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    dataset = noisy(on_lat_lon(np.arange(0, 360, 2.5), np.arange(90, -91, -2.5), times=2))
    return save(dataset, tmp_path_factory.mktemp("globe") / "globe.zarr"), dataset


def cropping(interior, margin, with_interior=False):
    keys = {"margin_width_degrees": margin, "include_interior_points": with_interior}
    return {"interior_dataset_config_path": str(interior), **keys}


def limited_area(longitude, latitude):
    """Its rows and columns follow neither parallels nor meridians."""
    x, y = np.meshgrid(np.linspace(-9e5, 9e5, 9), np.linspace(-7e5, 7e5, 7))
    projection = pyproj.Proj(proj="stere", lon_0=longitude, lat_0=latitude, R=6371e3)
    return on_points(*projection(x + 0.2 * y, y - 0.1 * x, inverse=True))


INTERIORS = {
    "10 E": limited_area(10.3, 55.1),
    "97 W": limited_area(-97.2, 38.4),
    "across 180 degrees": limited_area(178.9, -41.3),
    "around a pole": limited_area(31, 87.2),
    # The base has points on this one's edge, and exactly at the end of the margin.
    "on the base's points": on_lat_lon([10, 15, 20, 25], [60, 55, 50]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", INTERIORS)
def test_the_margin_is_degrees_of_arc_all_round(globe, tmp_path, name):
    path, dataset = globe
    lam = save(INTERIORS[name], tmp_path / "lam.zarr")
    wide = view(tmp_path / "wide.yaml", path, domain_cropping=cropping(lam, 120, True))
    for base, margin, with_interior in (
        (path, 3, False),
        (wide, 10, True),
        (wide, 0, True),
        (path, 120, False),
    ):
        keys = cropping(lam, margin, with_interior)
        found = open_dataset(view(tmp_path / "view.yaml", base, domain_cropping=keys))
        kept = kept_by_pyproj(dataset, INTERIORS[name], margin, with_interior)
        xr.testing.assert_equal(found.state, dataset.state.isel(grid_index=kept))


def test_points_just_within_and_beyond_the_margin(tmp_path):
    interior, sphere = INTERIORS["97 W"], pyproj.Geod(a=180 / np.pi, f=0)
    random = np.random.default_rng(0)
    starts = interior.isel(grid_index=random.choice([0, 4, 8, 27, 35, 54, 58, 62], 20_000))
    bearings, lengths = random.uniform(0, 360, 20_000), random.uniform(2.99, 3.2, 20_000)
    base = noisy(on_points(*sphere.fwd(starts.longitude, starts.latitude, bearings, lengths)[:2], times=2))
    keys = cropping(save(interior, tmp_path / "lam.zarr"), 3)
    found = open_dataset(
        view(tmp_path / "view.yaml", save(base, tmp_path / "base.zarr"), domain_cropping=keys)
    )
    surely, possibly = (set(kept_by_pyproj(base, interior, margin)) for margin in (3, 3.0001))
    assert surely <= set(found.grid_index.values) <= possibly


def test_a_base_that_ends_within_the_margin_is_announced(globe, tmp_path):
    lam = save(INTERIORS["10 E"], tmp_path / "lam.zarr")
    narrow = view(tmp_path / "narrow.yaml", globe[0], domain_cropping=cropping(lam, 20))
    with pytest.warns(VirtualMDPWarning, match=r"is 30, but .*narrow.yaml does not reach that far"):
        found = open_dataset(view(tmp_path / "wider.yaml", narrow, domain_cropping=cropping(lam, 30)))
    xr.testing.assert_equal(found.state, open_dataset(narrow).state)


def mdp_ring(directory, margin, with_interior):
    outer = gridded(nx=14, ny=12)
    outer.to_zarr(directory / "outer.zarr")
    inner = outer.isel(x=slice(4, 9), y=slice(4, 8))
    inner.assign_coords(lat=inner.lat + 0.3, lon=inner.lon + 0.3).to_zarr(directory / "inner.zarr")
    mdp_config(directory / "interior.yaml", {"one": an_input("inner.zarr", ["t"])})
    output = {"domain_cropping": cropping("interior.yaml", margin, with_interior)}
    inputs = {"one": an_input("outer.zarr", ["t"], "forcing")}
    return mdp_config(directory / "ring.yaml", inputs, DAY, output=output, ops=["mean", "std"])


def without_cropping(config):
    whole = config.with_name("whole.yaml")
    return edit_yaml(config, lambda document: document["output"].pop("domain_cropping"), whole)


def with_full_names(dataset):
    return dataset.rename(lon="longitude", lat="latitude")


@pytest.mark.slow
@pytest.mark.parametrize("with_interior", [False, True])
def test_an_mdp_config_has_the_same_margin(tmp_path, with_interior):
    config = mdp_ring(tmp_path, 1.5, with_interior)
    run_mdp(whole := without_cropping(config))
    found, expected = direct(config), zarr_of(whole)
    interior = with_full_names(direct(tmp_path / "interior.yaml"))
    kept = kept_by_pyproj(with_full_names(expected), interior, 1.5, with_interior)
    assert_same(found, expected.isel(grid_index=kept), ignore=statistics_of(expected))
    # As in mdp, the statistics are of the whole grid.
    np.testing.assert_allclose(found.forcing__train__std, expected.forcing__train__std, rtol=1e-5)


def test_a_negative_margin_in_an_mdp_config_is_refused(tmp_path):
    with pytest.raises(
        VirtualMDPError, match=r"ring.yaml: output.domain_cropping.margin_width_degrees is -1"
    ):
        build(mdp_ring(tmp_path, -1, True))


@pytest.mark.slow
def test_a_model_keeps_the_points_of_a_ring_of_mdps(tmp_path):
    run_mdp(config := mdp_ring(tmp_path, 1.5, False))
    written = zarr_of(config)
    assert_same(open_dataset(config), written)
    whole, interior = direct(without_cropping(config)), direct(tmp_path / "interior.yaml")
    # Without the copy, mdp's function gives the points.
    points = kept_by_mdp(with_full_names(whole), with_full_names(interior), 1.5)
    assert set(points) != set(kept_by_pyproj(with_full_names(whole), with_full_names(interior), 1.5))
    np.save(tmp_path / "points.npy", points)
    keys = {"subsetting": {"grid_index": {"file": "points.npy"}}, "statistics": "inherit"}
    with unwarned():
        found = open_dataset(view(tmp_path / "kept.yaml", "whole.yaml", **keys))
    xr.testing.assert_equal(found.forcing, written.forcing.transpose(*found.forcing.dims))
