"""`vmdp demo`."""

import shutil

import pytest

from tests.support.tools import vmdp


@pytest.mark.slow
def test_demo_runs_twice_and_spares_other_directories(demo, tmp_path):
    assert vmdp("demo", shutil.copytree(demo, tmp_path / "demo")).count(" yes") == 4
    assert "not empty" in vmdp("demo", tmp_path, status=2)
