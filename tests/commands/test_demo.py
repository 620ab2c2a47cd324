"""`vmdp demo`."""

import shutil

import pytest

from tests.support.tools import vmdp


@pytest.mark.slow
def test_demo_runs_twice_and_spares_other_directories(demo, tmp_path):
    assert vmdp("demo", shutil.copytree(demo, tmp_path / "demo")).count(" yes") == 4
    assert "not empty" in vmdp("demo", tmp_path, status=2)


@pytest.mark.slow
def test_a_draft_of_the_raw_archive_leaves_nothing_out(demo, tmp_path):
    assert "Left out" not in vmdp("init", demo / "lam", "-o", tmp_path / "lam.yaml")
    assert "LambertConformal" in (tmp_path / "lam.yaml").read_text()
