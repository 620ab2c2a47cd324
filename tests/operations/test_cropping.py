"""`domain_cropping`, beyond what the random chains try."""

import numpy as np
import pytest
import xarray as xr

from tests.support.data import save, view
from tests.support.grids import kept_by_mdp, noisy, on_lat_lon, on_points
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPWarning, open_dataset

GLOBE = np.arange(0, 360, 5), np.arange(90, -91, -5)


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    dataset = noisy(on_lat_lon(*GLOBE))
    return save(
        dataset, tmp_path_factory.mktemp("globe") / "globe.zarr", chunks={"grid_index": 37 * 6}
    ), dataset


def opened(directory, base, **keys):
    with unwarned():
        return open_dataset(view(directory / "view.yaml", base, **keys))


def saved(directory, name, dataset):
    return str(save(dataset, directory / f"{name}.zarr"))


def cropping(interior, margin, with_interior=False):
    keys = {"margin_width_degrees": margin, "include_interior_points": with_interior}
    return {"interior_dataset_config_path": str(interior), **keys}


def tilted(longitude, latitude, columns=9, rows=7, step=2.0):
    """A limited area whose rows and columns follow neither parallels nor meridians."""
    x, y = (mesh.ravel() * step for mesh in np.meshgrid(np.arange(columns), np.arange(rows), indexing="ij"))
    return (longitude + x + 0.23 * y + 0.01 * y**2) % 360, latitude + y - 0.17 * x


@pytest.mark.parametrize(
    "interior",
    [
        on_points(*tilted(351.3, 44.1)),
        on_points(*tilted(-30.7, -60.2)),
        # These lie on the base's own points, so rounding decides at the edge and at the end of the margin.
        on_lat_lon([10, 15, 20, 25], [60, 55, 50]),
    ],
)
def test_a_ring_is_mdps_and_a_wide_one_gives_the_narrow_ones(globe, tmp_path, interior):
    path, dataset = globe
    lam = saved(tmp_path, "lam", interior)
    wide = view(tmp_path / "wide.yaml", path, domain_cropping=cropping(lam, 20, True))
    for margin, with_interior in ((10, False), (7.5, True)):
        expected = dataset.state.isel(grid_index=kept_by_mdp(dataset, interior, margin, with_interior))
        for base in (path, wide):
            found = opened(tmp_path, base, domain_cropping=cropping(lam, margin, with_interior))
            xr.testing.assert_equal(found.state, expected)
    with pytest.warns(VirtualMDPWarning, match=r"is 30, but .*wide.yaml does not reach that far"):
        open_dataset(view(tmp_path / "wider.yaml", wide, domain_cropping=cropping(lam, 30)))


def test_a_ring_across_180_degrees_is_that_across_0_turned_round(globe, tmp_path):
    found = [
        opened(
            tmp_path,
            globe[0],
            domain_cropping=cropping(saved(tmp_path, west, on_points(*tilted(west, 20.1))), 8),
        )
        for west in (351.3, 171.3)
    ]
    places = [
        set(zip((ring.longitude.values + turn) % 360, ring.latitude.values, strict=True))
        for ring, turn in zip(found, (0, 180), strict=True)
    ]
    assert places[0] == places[1]


def test_mdps_stretched_margin_is_announced(globe, tmp_path):
    interior = on_points(*tilted(261.3, 30.1))
    config = view(
        tmp_path / "view.yaml", globe[0], domain_cropping=cropping(saved(tmp_path, "lam", interior), 4)
    )
    with pytest.warns(VirtualMDPWarning, match="from latitude -90 to 90.*latitude and longitude swapped"):
        found = open_dataset(config)
    np.testing.assert_array_equal(found.grid_index, kept_by_mdp(globe[1], interior, 4))
