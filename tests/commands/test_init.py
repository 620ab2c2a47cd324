"""`vmdp init`."""

import re
import shutil

import numpy as np
import pytest

from tests.support.data import assert_same, view, zarr_of
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset


def test_init_lists_the_base_and_every_comment_works(writable_weather):
    config = writable_weather.parent / "views" / "new.yaml"
    vmdp("init", writable_weather, "-o", config)
    text = config.read_text()
    assert all(part in text for part in ("- u10m", "m s-1", "2021-06-05T21:00", "../weather.datastore.yaml"))
    assert_same(open_dataset(config), zarr_of(writable_weather))
    assert "--overwrite" in vmdp("init", writable_weather, "-o", config, status=2)
    assert "never written to" in vmdp(
        "init", writable_weather, "-o", writable_weather, "--overwrite", status=2
    )

    config.write_text(re.sub(r"(?m)^( *)# (?=time:|x:|y:|area:|splitting:|  )", r"\1", text))
    assert config.read_text().count("#") < text.count("#") - 8
    assert_same(open_dataset(config), zarr_of(writable_weather))


@pytest.mark.slow
def test_advice_on_statistics_keeps_the_bases_diff_std(weather, tmp_path):
    first_difference = view(tmp_path / "first.yaml", weather, statistics="recompute")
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


@pytest.mark.slow
def test_fingerprint_survives_a_copy_and_not_a_rebuild(writable_weather, rebuild_weather, tmp_path):
    vmdp("init", writable_weather, "-o", writable_weather.with_name("pinned.yaml"))
    moved = shutil.copytree(writable_weather.parent, tmp_path / "moved", copy_function=shutil.copyfile)
    rebuild_weather()
    assert_same(open_dataset(moved / "pinned.yaml"), zarr_of(moved / writable_weather.name))
    with pytest.raises(VirtualMDPError, match="rebuilt"):
        open_dataset(writable_weather.with_name("pinned.yaml"))
