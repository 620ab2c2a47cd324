"""`vmdp plot`."""

from unittest import mock

import matplotlib.image
import numpy as np
import pytest
import scipy.ndimage
from matplotlib.figure import Figure

from tests.support.data import save, view
from tests.support.grids import noisy, on_lat_lon
from tests.support.tools import vmdp


@pytest.mark.slow
def test_plot_shows_the_domain_and_each_split(weather, tmp_path):
    def colours(**subsetting):
        config = view(
            tmp_path / "view.yaml",
            weather,
            subsetting=subsetting,
            rename={"state_feature": {"t2m": "$\\bad{$"}},
        )
        vmdp("plot", config, "-o", tmp_path / "plot.png", "--feature", "$\\bad{$", "--time", "2021-06-02")
        pixels = np.round(matplotlib.image.imread(tmp_path / "plot.png")[..., :3] * 255)
        return [
            (pixels[part] == colour).all(-1).sum()
            for part, colour in ((np.s_[:450], (0, 114, 178)), (np.s_[450:], (0, 158, 115)))
        ]

    whole, half = colours(), colours(x={"end": 15000}, time={"end": "2021-06-04"})
    assert half[0] / whole[0] == pytest.approx(0.5, abs=0.05)
    assert whole[1] > 500
    assert half[1] == 0
    assert "Did you mean" in vmdp(
        "plot", weather, "-o", tmp_path / "plot.png", "--feature", "state.t2", status=2
    )


@pytest.mark.slow
@pytest.mark.parametrize("west", [352, 172])
@pytest.mark.parametrize("first_longitude", [0, -180])
def test_a_ring_across_a_seam_is_drawn_in_one_piece(tmp_path, west, first_longitude):
    globe = noisy(on_lat_lon(first_longitude + np.arange(0, 360, 2), np.arange(-60, 61, 2), times=2))
    interior = save(on_lat_lon(west + np.arange(0.5, 17, 4), [-8.5, 0, 8.5]), tmp_path / "interior.zarr")
    keys = {"interior_dataset_config_path": str(interior), "margin_width_degrees": 6}
    config = view(tmp_path / "view.yaml", save(globe, tmp_path / "globe.zarr"), domain_cropping=keys)
    vmdp("plot", config, "-o", tmp_path / "plot.png")
    pixels = matplotlib.image.imread(tmp_path / "plot.png")[:450, :, :3]
    is_coloured = np.ptp(pixels, axis=-1) > 0.1
    # These are the ring's field, the colour bar, and the ring within its base.
    assert scipy.ndimage.label(is_coloured)[1] == 3


def drawn(*arguments):
    """Run `vmdp plot`, and return its figure."""
    with mock.patch.object(Figure, "savefig", autospec=True) as savefig:
        vmdp("plot", *arguments)
    return savefig.call_args.args[0]


def test_a_transformed_cutout_is_drawn_both_ways_with_cells_within(tmp_path):
    inner = noisy(on_lat_lon([5.1, 5.6, 6.1], [52.1, 52.6], times=2))
    outer = save(noisy(on_lat_lon(range(3, 9), range(50, 55), times=2), seed=1), tmp_path / "outer.zarr")
    keys = {"cutout": str(outer), "transform": {"a": [{"scale": {"by": 10}}]}}
    config = view(tmp_path / "view.yaml", save(inner, tmp_path / "inner.zarr"), **keys)
    physical, transformed, domain, *_ = drawn(config, "-o", tmp_path / "plot.png").axes
    for axes, factor in ((physical, 1), (transformed, 10)):
        dots, cells = axes.collections
        np.testing.assert_allclose(cells.get_array().ravel(), factor * inner.state[0, :, 0], rtol=1e-6)
        assert dots.get_clim() == cells.get_clim()
    assert domain.get_title() == "6 inner and 30 outer points"
