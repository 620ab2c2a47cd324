"""Direct builds of version 0.1: the wrong ones say why and are migrated, and the others stay as they are."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
import yaml

from tests.support.data import edit_yaml, view
from tests.support.direct import direct
from tests.support.samples import unpack
from tests.support.tools import unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._datastore.version_0_1 import direct_checks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Each test takes other configs of it."""
    return unpack("v2-direct", tmp_path_factory.mktemp("sample"))


def live_build(config):
    root = config.with_suffix(".vmdp")
    return root / json.loads((root / "current.json").read_text())["build"]


def fingerprint(config):
    return json.loads((live_build(config) / "manifest.json").read_text())["fingerprint"]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("floats", "never written"),
        ("after_the_split", "never written"),
        ("packed", "never written"),
        ("stored", "never written"),
        ("ring", "latitude and longitude swapped"),
        ("range", "output.coord_ranges.x was ignored"),
        ("range_in_mapping", "inputs.one.dim_mapping.grid_index.coord_ranges was ignored"),
    ],
)
def test_a_wrong_build_says_why_and_is_migrated(sample, name, fault):
    config, derived = sample / f"{name}.yaml", sample / f"over_{name}.yaml"
    before = fingerprint(config)
    for given in (config, derived):
        with pytest.raises(VirtualMDPError, match=rf"(?s)stale.*{fault}.*vmdp build"):
            open_dataset(given)
    migrated = direct(config)
    assert fingerprint(config) != before
    with pytest.raises(VirtualMDPError, match="stale"):
        open_dataset(derived)
    anew = shutil.copy(config, sample / f"new_{name}.yaml")
    build(anew, force=True)
    xr.testing.assert_equal(migrated, open_dataset(anew))
    mean = migrated.state[:3].astype(float).mean()
    np.testing.assert_allclose(direct(derived).state__train__mean, mean, rtol=1e-6)
    assert abs(migrated.state - 280).max() < 50


def test_a_build_keeps_its_fingerprint_when_its_source_is_moved(tmp_path):
    config = unpack("v2-direct", tmp_path) / "whole.yaml"
    before, name = fingerprint(config), yaml.safe_load(config.read_text())["inputs"]["one"]["path"]
    (config.parent / name).rename(config.parent / f"moved_{name}")
    config.write_text(config.read_text().replace(name, f"moved_{name}"))
    direct(config)
    assert fingerprint(config) == before


@pytest.mark.parametrize("name", ["whole", "written_rows", "same_ring", "range_of_all"])
@pytest.mark.usefixtures("as_if_not_upgraded")
def test_a_right_build_stays_fresh(sample, name):
    configs = sample / f"{name}.yaml", sample / f"over_{name}.yaml"
    builds = list(map(live_build, configs))
    for config in configs:
        assert abs(open_dataset(config).state - 280).max() < 50
    for config in configs:
        assert "up to date" in vmdp("build", config)
    assert list(map(live_build, configs)) == builds
    # It has been checked, once and for all.
    with watch_reads() as reads:
        open_dataset(configs[0])
    assert not reads.files(".nc")


def test_an_archive_too_large_to_read_on_opening_gives_no_wrong_value(tmp_path, monkeypatch):
    monkeypatch.setattr(direct_checks, "_MOST_VALUES_TO_READ", 0)
    unpack("v2-direct", tmp_path)
    with pytest.raises(VirtualMDPError, match=r"stale.*never written"):
        open_dataset(tmp_path / "floats.yaml")
    for name in ("whole", "over_whole", "written_rows"):
        assert abs(open_dataset(tmp_path / f"{name}.yaml").state - 280).max() < 50
    for name, step in (("after_the_split", 3), ("packed", 1)):
        found = open_dataset(config := tmp_path / f"{name}.yaml")
        assert abs(found.state[0] - 280).max() < 50
        with pytest.raises(VirtualMDPError, match=rf"(?s)stale.*{name}.nc.*never written.*vmdp build"):
            found.state[step].load()
        assert "never written" in vmdp("verify", config, status=1)
        assert direct(config).state[step].isnull().sum() == 5


@pytest.mark.parametrize("most_values", [0, 2**26])
@pytest.mark.usefixtures("as_if_not_upgraded")
def test_what_a_file_says_of_its_values_is_heeded(tmp_path, monkeypatch, most_values):
    monkeypatch.setattr(direct_checks, "_MOST_VALUES_TO_READ", most_values)
    unpack("v2-conventions", tmp_path)
    for name, fault in {"invalid": "invalid", "meanings": "maximum", "times": "not rounded"}.items():
        with pytest.raises(VirtualMDPError, match=rf"(?s)stale.*{fault}.*vmdp build"):
            open_dataset(tmp_path / f"{name}.yaml").load()
    assert direct(tmp_path / "invalid.yaml").state.isnull().sum() == 1
    assert (np.diff(direct(tmp_path / "times.yaml").time) == np.timedelta64(1, "h")).all()
    assert abs(open_dataset(tmp_path / "valid.yaml").state - 280).max() < 50
    assert "up to date" in vmdp("build", tmp_path / "valid.yaml")


@pytest.mark.usefixtures("as_if_not_upgraded")
def test_an_archive_too_large_to_scan_on_opening_is_checked_by_a_build(tmp_path, monkeypatch):
    monkeypatch.setattr(direct_checks, "_MOST_FILES_TO_SCAN", 0)
    config = unpack("v2-direct", tmp_path) / "whole.yaml"
    with pytest.raises(VirtualMDPError, match=r"(?s)too large to check.*vmdp build"):
        open_dataset(config)
    assert "up to date" in vmdp("build", config)
    assert abs(open_dataset(config).state - 280).max() < 50


def test_a_model_keeps_the_points_of_a_ring_that_was_migrated(tmp_path):
    config = unpack("v2-direct", tmp_path) / "ring.yaml"
    earlier = xr.load_dataset(live_build(config) / "dataset.zarr", engine="zarr")
    with pytest.raises(VirtualMDPError, match=r"ring\.vmdp/points-of-0\.1\.npy"):
        open_dataset(config)
    assert set(direct(config).grid_index.values) != set(earlier.grid_index.values)
    build(edit_yaml(config, lambda document: document["output"].pop("domain_cropping")))
    keys = {"subsetting": {"grid_index": {"file": "ring.vmdp/points-of-0.1.npy"}}, "statistics": "inherit"}
    with unwarned():
        kept = open_dataset(view(tmp_path / "kept.yaml", config, **keys))
    for name in ("grid_index", "lat", "lon", "state__train__mean", "state__train__diff_std"):
        np.testing.assert_array_equal(kept[name], earlier[name])


def test_a_build_of_format_1_says_on_opening_what_it_misread(tmp_path):
    unpack("v1-faults", tmp_path)
    for name, fault in {
        "stored": "wrong points",
        "unsigned": "its sign",
        "two_fields": "typeOfLevel",
    }.items():
        with pytest.raises(VirtualMDPError, match=f"stale.*{fault}"):
            open_dataset(tmp_path / f"{name}.yaml")
