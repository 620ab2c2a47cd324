"""Builds that version 0.1 made over absent chunks, and over anemoi's constants."""

import pytest

from tests.support.samples import unpack
from tests.support.tools import vmdp
from virtual_mdp import open_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return unpack("v2-lost-chunks", tmp_path_factory.mktemp("lost chunks"))


@pytest.mark.parametrize(("name", "chunk"), [("lost", "state/c/5/0/0"), ("direct", "t/c/1/0/0")])
def test_a_build_from_a_lost_chunk_is_stale(sample, name, chunk):
    assert f"{chunk} as 0" in vmdp("info", sample / f"{name}.yaml", status=2)
    assert f"{chunk} is missing" in vmdp("build", sample / f"{name}.yaml", status=2)


@pytest.mark.parametrize("name", ["dry", "accepted", "of_constant"])
def test_a_sound_build_stays_fresh(sample, name):
    open_dataset(sample / f"{name}.yaml").load()
    assert "up to date" in vmdp("build", sample / f"{name}.yaml")


def test_a_build_with_a_constant_that_changes_is_migrated(sample):
    assert "stale" in vmdp("info", sample / "of_revised.yaml", status=2)
    vmdp("build", sample / "of_revised.yaml")
    assert "lsm" in open_dataset(sample / "of_revised.yaml").forcing_feature
