"""init, info, plot, demo and the command's own manners."""

import json
import re
import shutil

import matplotlib.image
import numpy as np
import pytest

from tests.support.data import assert_same, sample_base, view, zarr_of
from tests.support.tools import VMDP, python, run, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset


def test_help_imports_no_xarray():
    heavy = "sorted({'xarray', 'numpy', 'zarr'} & set(sys.modules))"
    code = f"import sys, atexit; atexit.register(lambda: print({heavy}));"
    output = python(code + "sys.argv = ['vmdp', '--help']; from virtual_mdp._cli.main import main; main()")
    assert "dedupe" in output
    assert output.strip().endswith("[]")


def test_tracebacks_only_with_debug(tmp_path):
    assert "Traceback" not in run(VMDP, "info", tmp_path / "none.yaml", status=2)
    assert "Traceback" in run(VMDP, "info", tmp_path / "none.yaml", "--debug", status=2)


def test_init_lists_the_base_and_every_comment_works(own_weather):
    config = own_weather.parent / "views" / "new.yaml"
    vmdp("init", own_weather, "-o", config)
    text = config.read_text()
    assert all(part in text for part in ("- u10m", "m s-1", "2021-06-05T21:00", "../weather.datastore.yaml"))
    assert_same(open_dataset(config), zarr_of(own_weather))
    assert "--overwrite" in vmdp("init", own_weather, "-o", config, status=2)
    assert "never written to" in vmdp("init", own_weather, "-o", own_weather, "--overwrite", status=2)

    config.write_text(re.sub(r"(?m)^( *)# (?=time:|x:|y:|area:|splitting:|  )", r"\1", text))
    assert config.read_text().count("#") < text.count("#") - 8
    assert_same(open_dataset(config), zarr_of(own_weather))


def test_advice_on_statistics_keeps_the_bases_diff_std(weather, tmp_path):
    first_difference = view(tmp_path / "first.yaml", weather, statistics="recompute")
    with pytest.warns(match="first difference"):
        build(first_difference)
    lender = view(tmp_path / "lender.yaml", weather, subsetting={"state_feature": "t2m"})
    for base, key in ((weather, "recompute_like_mdp"), (first_difference, "recompute")):
        config = tmp_path / f"{key}.yaml"
        vmdp("init", base, "-o", config)
        config.write_text(config.read_text().replace("# statistics:", "statistics:"))
        build(config)
        found, expected = (open_dataset(path).state__train__diff_std for path in (config, base))
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        with pytest.raises(VirtualMDPError, match=f"use `statistics: {key}`"):
            open_dataset(view(tmp_path / "borrower.yaml", base, statistics={"from": str(lender)}))


def test_fingerprint_survives_a_copy_and_not_a_rebuild(own_weather, tmp_path):
    vmdp("init", own_weather, "-o", own_weather.with_name("pinned.yaml"))
    moved = shutil.copytree(own_weather.parent, tmp_path / "moved", copy_function=shutil.copyfile)
    sample_base(own_weather.parent, seed=1)
    assert_same(open_dataset(moved / "pinned.yaml"), zarr_of(moved / own_weather.name))
    with pytest.raises(VirtualMDPError, match="rebuilt"):
        open_dataset(own_weather.with_name("pinned.yaml"))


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


def test_demo_runs_twice_and_spares_other_directories(tmp_path):
    for _ in range(2):
        assert vmdp("demo", tmp_path / "demo").count(" yes") == 4
    assert "not empty" in vmdp("demo", tmp_path, status=2)
