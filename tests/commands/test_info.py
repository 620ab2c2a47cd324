"""`vmdp info`."""

import json

from tests.support.data import view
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
