"""The guide to downscaling, whose model has to beat its input."""

import shutil

import numpy as np
import pytest
import xarray as xr

from tests.support.docs import DOWNSCALING_PAGE, blocks
from tests.support.tools import snapshot

torch = pytest.importorskip("torch")


@pytest.mark.slow
def test_the_guide_beats_interpolation_and_writes_nothing(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "downscaling"))
    files, names = snapshot(tmp_path), {}
    with torch.random.fork_rng():
        exec("\n".join(text for language, text in blocks(DOWNSCALING_PAGE) if language == "python"), names)
    assert snapshot(tmp_path) == files

    truth, interpolated, downscaled = (names[name] for name in ("truth", "interpolated", "downscaled"))
    source = xr.open_zarr("surface.zarr", chunks=None).sel(time=names["test"].times)
    assert list(truth) == ["u10m", "v10m", "t2m"]
    for name in truth:
        fine = source[name].isel(x=slice(4, -4), y=slice(4, -4))
        smooth = source[name].coarsen(x=4, y=4).mean().interp(x=fine.x, y=fine.y)
        np.testing.assert_allclose(truth[name][:, 0], fine, atol=1e-4)
        # xarray interpolates along the axes, and `regrid` within triangles.
        error = (smooth - fine).std().item()
        assert (interpolated[name][:, 0].values - fine).std() == pytest.approx(error, rel=0.05)
        assert np.mean((downscaled[name][:, 0].values - fine) ** 2) ** 0.5 < 0.95 * error
