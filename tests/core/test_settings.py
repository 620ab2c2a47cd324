import shutil
import subprocess
import sys

import pytest

COUNT = "from virtual_mdp._core import settings; print(settings.task_workers(), settings.read_threads())"


def test_threads_keep_within_the_quota_of_a_container(tmp_path):
    """The quota's file is shown to one process alone, by a private mount."""
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    privately = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount --bind "$0" /sys/fs/cgroup'
    if (
        not shutil.which("unshare")
        or subprocess.run([*privately, mount, tmp_path], capture_output=True).returncode
    ):
        pytest.skip("this system allows no private bind mounts")
    command = [*privately, f'{mount} && exec "$1" -c "$2"', tmp_path, sys.executable, COUNT]
    assert subprocess.check_output(command, text=True).split() == ["1", "1"]
