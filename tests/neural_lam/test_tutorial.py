"""The tutorial, and the guides that train a model, with the real neural-lam."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.docs import PAGES_AFTER_THE_TUTORIAL, RAW_FILES_PAGE, blocks, run_blocks
from tests.support.tools import vmdp
from virtual_mdp import open_dataset


@pytest.mark.slow
def test_the_tutorial_and_the_guides_to_training(demo, lam_programs, offline, tmp_path):
    pages = ["docs/tutorial.md", *PAGES_AFTER_THE_TUTORIAL]
    printed = run_blocks(pages, tmp_path, demo, lam_programs, offline)
    directory = tmp_path / "tutorial"
    assert "statistics: the checkpoint's own" in printed
    assert all((directory / name).stat().st_size for name in ("results.png", "study/run_2.sh"))

    table = pd.read_csv(directory / "results.csv").set_index(["feature", "lead_hours"])
    baseline, without_wind = (
        np.loadtxt(directory / f"study/runs/{name}/test_rmse.csv", delimiter=",", ndmin=2)
        for name in ("baseline", "without_wind")
    )
    np.testing.assert_allclose(table.loc["t2m", "baseline"], baseline[:, 2], rtol=1e-6)
    np.testing.assert_allclose(table.loc["t2m", "without_wind"], without_wind[:, 0], rtol=1e-6)
    assert table.loc["t2m"].index.tolist() == [3, 6]
    assert table.loc["u10m", "without_wind"].isna().all()

    tuned = json.loads(vmdp("info", directory / "runs/east/checkpoints/last.ckpt", "--json"))
    assert (tuned["epoch"], tuned["features"]["state"]) == (1, ["u10m", "v10m", "t2m"])
    assert tuned["lineage"][-1]["config"] == str(directory / "east.yaml")


@pytest.mark.slow
def test_the_guide_from_raw_files_to_a_forecast(demo, lam_programs, offline, tmp_path):
    directory = tmp_path / "raw"
    printed = run_blocks([RAW_FILES_PAGE], tmp_path, demo, lam_programs, offline).replace(f"{directory}/", "")
    shown = dict(blocks(RAW_FILES_PAGE))["text"]
    assert shown in printed
    assert (directory / "nested.yaml").read_text().endswith(shown.rpartition("\n\n")[2])
    assert (directory / "tp.png").stat().st_size

    forecast = xr.load_dataset(directory / "forecast.nc").isel(forecast_reference_time=0)
    truth = xr.load_dataset(directory / "lam/2021-06-06.nc").sel(time=forecast.valid_time)
    assert [forecast[name].units for name in ("tp", "t2m", "sst")] == ["mm", "degC", "degC"]
    assert (forecast.sst.isnull() == truth.lsm).all()
    assert forecast.tp.min() >= 0
    assert 0.5 < forecast.tp.mean() / truth.tp.mean() < 2
    assert abs(forecast.sst - truth.sst).max() < 1
    assert abs(forecast.t2m - truth.t2m).mean() < 3

    # The boundary is in the limited area's units, whatever its width.
    nested = open_dataset(directory / "nested.yaml")
    means = nested.state.groupby(nested.is_outer).mean(["time", "grid_index"])
    np.testing.assert_allclose(*means, atol=0.5)
    assert len(list(directory.glob("widths/cutout.*.yaml"))) == 2
