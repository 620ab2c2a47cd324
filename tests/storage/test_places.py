"""Telling two directories from two names for one."""

from types import SimpleNamespace

import pytest

from virtual_mdp._storage.safety.places import are_proven_distinct


@pytest.mark.parametrize(
    ("device", "inode", "modified", "changed", "is_proven"),
    [
        pytest.param(1, 8, 100.5, 200.5, True, id="another inode"),
        pytest.param(2, 7, 100.5, 200.5, False, id="one NFS export mounted twice"),
        pytest.param(2, 8, 100.5, 200.5, False, id="a mount that makes up inodes"),
        pytest.param(2, 8, 100, 100, False, id="sshfs, with whole seconds and no time of change"),
        pytest.param(2, 8, 100.5, 300.5, True, id="rsync to another disk"),
        pytest.param(2, 8, 300, 300, True, id="cp to Lustre"),
    ],
)
def test_another_device_alone_proves_nothing(device, inode, modified, changed, is_proven):
    def status(device, inode, modified, changed):
        times = {"st_mtime_ns": int(modified * 1e9), "st_ctime_ns": int(changed * 1e9)}
        return SimpleNamespace(st_dev=device, st_ino=inode, **times)

    assert (
        are_proven_distinct(status(1, 7, 100.5, 200.5), status(device, inode, modified, changed)) == is_proven
    )
