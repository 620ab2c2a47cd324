"""`vmdp info`."""

import json
import re

import numpy as np

from tests.support.data import mdp_like, save, view, zarr_of
from tests.support.tools import vmdp


def test_info(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, subsetting={"state_feature": ["u10m", "v10m"]})
    info = json.loads(vmdp("info", config, "--json"))
    assert info["features"]["state"] == ["u10m", "v10m"]
    assert info["time"] == {
        "dim": "time",
        "start": "2021-06-01T00:00",
        "end": "2021-06-05T21:00",
        "step": "PT3H",
        "steps": 40,
        "gaps": [],
        "left_out": [],
    }
    assert [split["steps"] for split in info["splits"].values()] == [24, 8, 8]
    assert info["bytes"]["stored"] == config.stat().st_size
    assert info["bytes"]["copy_uncompressed"] == 168 * (40 * (2 * 4 + 4 * 8) + 2 * 4)
    assert info["read_amplification"][0]["factor"] == 13 / 2
    text = vmdp("info", config)
    assert all(
        part in text
        for part in (
            "u10m, v10m",
            "every PT3H",
            "split val",
            "saved",
            "6.5x",
            str(weather.with_suffix(".zarr")),
        )
    )


def test_info_says_whose_statistics_they_are(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, statistics="recompute")
    vmdp("build", config)
    for path, source, repeated in ((config, config, False), (weather, weather.with_suffix(".zarr"), True)):
        statistics = json.loads(vmdp("info", path, "--json"))["statistics"]
        assert (statistics["from"], statistics["repeated_differencing"]) == ([str(source)], repeated)


def test_info_shows_units_and_statistics(weather):
    expected = zarr_of(weather).sel(state_feature="mslp").state__train__std.item()
    info = json.loads(vmdp("info", weather, "--json"))
    assert info["units"]["state"]["mslp"] == "Pa"
    assert info["statistics"]["values"]["state"]["mslp"]["train__std"] == expected
    assert re.search(rf"state +mslp +Pa +\S+ +{expected:.6g} ", vmdp("info", weather))


def test_info_shows_lead_times_and_its_json_has_no_nan(tmp_path):
    dataset = mdp_like(members=2).rename(time="analysis_time", ensemble_member="elapsed_forecast_duration")
    dataset["elapsed_forecast_duration"] = np.array([0, 90], "m8[m]").astype("m8[ns]")
    dataset["state__train__std"][1] = np.nan
    base = save(dataset, tmp_path / "base.zarr", order=("analysis_time", "state_feature"))
    info = json.loads(vmdp("info", base, "--json"))
    assert info["lead_times"] == ["PT0H", "PT1H30M"]
    assert info["statistics"]["values"]["state"]["b"]["train__std"] is None
    assert re.search("(?s)lead times +PT0H, PT1H30M.*not finite", vmdp("info", base))
