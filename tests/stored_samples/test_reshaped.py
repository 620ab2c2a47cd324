"""Builds that version 0.1 made of reshaped data, before features had kinds."""

import numpy as np
import pytest

from tests.support.kinds import kinds_of
from tests.support.samples import unpack
from tests.support.tools import vmdp
from virtual_mdp import open_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return unpack("v2-reshaped", tmp_path_factory.mktemp("reshaped"))


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("direction", "`coarsen` took directions"),
        ("clock", "`interpolate` drew straight lines"),
        ("hole", "spanned rows that were left out"),
        ("ring", "latitude and longitude swapped"),
    ],
)
def test_a_wrong_build_says_why_and_is_migrated(sample, name, fault):
    config = sample / f"{name}.yaml"
    assert fault in vmdp("info", config, status=2)
    assert "Built" in vmdp("build", config)
    found = open_dataset(config)
    train = found.state.sel(time=slice(*found.splits.sel(split_name="train").values)).astype(float)
    np.testing.assert_allclose(found.state__train__std, train.std(["time", "grid_index"]), rtol=1e-6)


@pytest.mark.parametrize("name", ["plain", "nearest"])
def test_a_right_build_stays_fresh(sample, name):
    open_dataset(sample / f"{name}.yaml").load()
    assert "up to date" in vmdp("build", sample / f"{name}.yaml")


@pytest.mark.usefixtures("as_if_not_upgraded")
def test_a_direct_build_stays_fresh_and_learns_its_kinds(sample):
    assert kinds_of(sample / "direct.yaml")["k"] == "plain"
    assert "up to date" in vmdp("build", sample / "direct.yaml")
    assert kinds_of(sample / "direct.yaml") == {"t": "plain", "k": "code"}
