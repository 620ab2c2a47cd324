"""`vmdp demo`."""

from tests.support.tools import vmdp


def test_demo_runs_twice_and_spares_other_directories(tmp_path):
    for _ in range(2):
        assert vmdp("demo", tmp_path / "demo").count(" yes") == 4
    assert "not empty" in vmdp("demo", tmp_path, status=2)
