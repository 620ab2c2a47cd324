"""What a build stores, where it goes, and when it is stale."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.support.data import (
    edit_yaml,
    statistics_of,
    view,
)
from tests.support.statistics import assert_exact, built
from tests.support.tools import snapshot, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.mark.slow
def test_stale_builds_are_refused_and_say_why(writable_weather, rebuild_weather):
    parent = view(
        writable_weather.with_name("parent.yaml"),
        writable_weather,
        statistics="recompute",
        subsetting={"x": {"end": 9000}},
    )
    child = view(
        writable_weather.with_name("child.yaml"),
        parent,
        statistics="recompute",
        subsetting={"state_feature": "t2m"},
    )
    with pytest.raises(
        VirtualMDPError, match=r"needs a build, for `statistics: recompute`.\nRun `vmdp build .*parent.yaml`"
    ):
        open_dataset(parent)
    build(child)

    parent.write_text("# a new comment\n" + parent.read_text())
    for path in writable_weather.with_suffix(".zarr").rglob("*"):
        path.touch()
    before = snapshot(writable_weather.parent)
    assert "up to date" in vmdp("build", child)
    # Only the chunks' new stamps are taken down.
    changed = snapshot(writable_weather.parent).items() - before.items()
    assert {Path(name).name for name, _ in changed if ".vmdp-cache" not in name} <= {
        "ledger.npz",
        "manifest.json",
    }

    edit_yaml(parent, lambda config: config["subsetting"]["x"].update(end=12000))
    with pytest.raises(
        VirtualMDPError, match=r"(?s)child.yaml.*parent.yaml: its build is stale: subsetting.x.end changed"
    ):
        open_dataset(child)
    build(parent)
    with pytest.raises(VirtualMDPError, match=r"(?s)child.yaml: its build is stale: the base .*vmdp build"):
        open_dataset(child)
    build(child)

    rebuild_weather()
    with pytest.raises(VirtualMDPError, match="the base"):
        open_dataset(parent)
    build(child)
    assert_exact(open_dataset(child))


@pytest.mark.slow
def test_a_build_is_plain_files_and_needs_no_cache(weather, tmp_path):
    found = built(tmp_path / "view.yaml", weather, build_path="else/where.vmdp")
    shutil.rmtree(tmp_path / ".vmdp-cache")
    root = tmp_path / "else/where.vmdp"
    current = root / json.loads((root / "current.json").read_text())["build"]
    manifest = json.loads((current / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["lineage"][-1]["kind"]) == (3, "derived")
    stored = xr.open_zarr(current / "statistics.zarr")
    for name in [*statistics_of(found), "splits"]:
        np.testing.assert_array_equal(stored[name], open_dataset(tmp_path / "view.yaml")[name])


@pytest.mark.slow
@pytest.mark.parametrize("place", [".", "weather.datastore.zarr/build", "levels.zarr"])
def test_a_build_never_goes_among_other_files(writable_weather, place):
    config = view(
        writable_weather.with_name("view.yaml"), writable_weather, statistics="recompute", build_path=place
    )
    before = snapshot(writable_weather.parent)
    assert "build_path" in vmdp("build", config, status=2)
    assert snapshot(writable_weather.parent) == before
