"""What any release wrote still opens, whole."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import assert_same, statistics_of
from tests.support.kinds import kinds_of
from tests.support.samples import NAMES, ROOT, unpack
from tests.support.statistics import assert_exact
from tests.support.tools import vmdp
from virtual_mdp import open_dataset


@pytest.fixture(params=["v1", "v2", "v3"])
def sample(request, tmp_path):
    unpack(request.param, tmp_path)
    references = tmp_path / "refs.json"
    references.write_text(references.read_text().replace(str(ROOT), str(tmp_path)))
    return tmp_path


def assert_all_open(sample, is_rebuilt=False):
    for name in NAMES:
        found = open_dataset(sample / name)
        expected = xr.open_dataset(sample / "expected" / f"{name.replace('/', '-')}.nc")
        # Another processor sums in another order, which shows in the last bits of a float64.
        recomputed = statistics_of(expected) if is_rebuilt else []
        assert_same(found, expected, ignore=recomputed)
        for statistic in recomputed:
            np.testing.assert_allclose(found[statistic], expected[statistic], rtol=1e-12, atol=1e-14)


@pytest.mark.slow
def test_every_stored_format_opens_and_a_build_brings_it_up_to_date(sample):
    assert_all_open(sample)
    for name in ("derived", "direct", "grib"):
        config = sample / f"{name}.yaml"
        fingerprint = json.loads(vmdp("info", config, "--json"))["fingerprint"]
        vmdp("build", config)
        assert "up to date" in vmdp("build", config)
        assert "have the checksums" in vmdp("verify", config, "--deep")
        assert json.loads(vmdp("info", config, "--json"))["fingerprint"] == fingerprint
    assert_all_open(sample, is_rebuilt=True)


@pytest.mark.parametrize("sample", ["v3"], indirect=True)
def test_builds_and_exports_keep_their_record_of_kinds(sample):
    assert kinds_of(sample / "direct.yaml")["q"] == "direction"
    for name in ("refs.json", "repo.icechunk", "linked.yaml", "copy.zarr"):
        assert kinds_of(sample / name)["t"] == "code"
    assert (sample / "copy.zarr").is_symlink()


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["v1"], indirect=True)
def test_a_build_without_checksums_says_so_and_is_not_trusted(sample):
    config = sample / "derived.yaml"
    assert "has no checksums" in vmdp("verify", config)
    array = zarr.open_array(sample / "base.zarr/state")
    array[:] = array[:] - 273.15
    assert "was written after the build" in vmdp("verify", config, status=1)
    vmdp("build", config)
    found = open_dataset(config)
    assert found.state__train__mean.max() < 30
    assert_exact(found, hours=6)


@pytest.mark.parametrize(
    ("name", "fault", "right"),
    [
        ("westwards", "wrong points", [4, 9, 14, 19]),
        ("stored", "wrong points", [4, 9, 14, 19]),
        ("unsigned", "its sign", [64] * 4),
        ("generated", "generated references", [7] * 4),
        ("area", "radians", None),
        ("unwritten", "never written", None),
        ("two_fields", "typeOfLevel", None),
    ],
)
@pytest.mark.slow
def test_verify_reports_what_an_earlier_build_got_wrong(tmp_path, name, fault, right):
    unpack("v1-faults", tmp_path)
    config = tmp_path / f"{name}.yaml"
    assert fault in vmdp("verify", config, status=1)
    vmdp("build", config, status=2 if name in ("unwritten", "two_fields") else 0)
    if right:
        assert open_dataset(config).state[0, :4, 0].values.tolist() == right
        vmdp("verify", config)


@pytest.mark.slow
def test_verify_passes_an_earlier_build_that_is_right(tmp_path):
    unpack("v1-faults", tmp_path)
    assert "has no checksums" in vmdp("verify", tmp_path / "alternating.yaml")


@pytest.mark.slow
def test_a_later_format_is_refused_and_left_alone(sample):
    (manifest,) = sample.glob("derived.vmdp/*/manifest.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 99}))
    for command in ("info", "build"):
        assert "Upgrade virtual-mdp" in vmdp(command, sample / "derived.yaml", status=2)
    assert manifest.exists()
