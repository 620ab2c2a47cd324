"""Running the command where a test's own directories are mounted a second time."""

import shlex
import shutil
import subprocess

import pytest

from tests.support.tools import VMDP, run

_PRIVATELY = ["unshare", "--map-root-user", "--mount"]


def vmdp_with_bind_mount(source, mount_point, *arguments, status=0):
    """The mount exists only for that one process. Skips the test where the system allows no such mounts."""
    mount_point.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "--bind", str(source), str(mount_point)]
    if not shutil.which("unshare") or subprocess.run([*_PRIVATELY, *mount], capture_output=True).returncode:
        pytest.skip("this system allows no private bind mounts")
    script = f"{shlex.join(mount)} && exec {shlex.join(map(str, [VMDP, *arguments]))}"
    return run(*_PRIVATELY, "sh", "-c", script, status=status)
