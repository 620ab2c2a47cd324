"""What any release wrote still opens, whole."""

import json
import os
import tarfile
from pathlib import Path

import pytest
import xarray as xr

from tests.formats.make_sample import NAMES, ROOT
from tests.support.data import assert_same
from tests.support.tools import vmdp
from virtual_mdp import open_dataset


@pytest.fixture(params=["v1"])
def sample(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
        # Whole seconds, as tar's usual format keeps them.
        for member in archive:
            os.utime(tmp_path / member.name, (int(member.mtime),) * 2)
    references = tmp_path / "refs.json"
    references.write_text(references.read_text().replace(str(ROOT), str(tmp_path)))
    return tmp_path


def test_every_stored_format_opens(sample):
    for name in NAMES:
        assert_same(
            open_dataset(sample / name), xr.open_dataset(sample / "expected" / f"{name.replace('/', '-')}.nc")
        )
    for name in ("derived", "direct", "grib"):
        assert "up to date" in vmdp("build", sample / f"{name}.yaml")


def test_a_later_format_is_refused_and_left_alone(sample):
    (manifest,) = sample.glob("derived.vmdp/*/manifest.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 99}))
    for command in ("info", "build"):
        assert "Upgrade virtual-mdp" in vmdp(command, sample / "derived.yaml", status=2)
    assert manifest.exists()
