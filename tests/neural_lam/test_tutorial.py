"""The tutorial, and the guides that continue in its directory, with the real neural-lam."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.support.docs import PAGES_AFTER_THE_TUTORIAL, run_blocks
from tests.support.tools import vmdp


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
