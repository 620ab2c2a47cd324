"""Builds that version 0.1 made over GRIB files."""

import pytest

from tests.support.samples import unpack
from tests.support.tools import vmdp
from virtual_mdp import open_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return unpack("v2-grib", tmp_path_factory.mktemp("grib"))


def test_a_series_of_two_channels_is_stale_and_refused(sample):
    for command in ("info", "build"):
        assert "centralWaveNumber" in vmdp(command, sample / "channels.yaml", status=2)


@pytest.mark.parametrize(("name", "cause"), [("pressures", "hectopascals"), ("southwards", "wrong latitude")])
def test_a_wrong_build_is_migrated(sample, name, cause):
    assert cause in vmdp("info", sample / f"{name}.yaml", status=2)
    vmdp("build", sample / f"{name}.yaml")
    found = open_dataset(sample / f"{name}.yaml")
    assert "t1.5" in found.state_feature if name == "pressures" else found.latitude.max() < 52.1


@pytest.mark.parametrize("name", ["depths", "alternating"])
@pytest.mark.usefixtures("as_if_not_upgraded")
def test_a_right_build_stays_fresh(sample, name):
    open_dataset(sample / f"{name}.yaml").load()
    assert "up to date" in vmdp("build", sample / f"{name}.yaml")
