"""Builds and the cache on a cluster: locks that do not hold, other users, and NFS's stale handles."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from tests.support.changes import noise, repair
from tests.support.damage import vmdp_without_privileges
from tests.support.data import save, view
from tests.support.features import SPEED
from tests.support.statistics import assert_exact
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import build, open_dataset
from virtual_mdp._building import publishing
from virtual_mdp._integrity.chunks.working_ledger import WorkingLedger

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.fixture
def config(tmp_path):
    base, features = save(noise(), tmp_path / "base.zarr"), {"ws": {**SPEED, "store": True}}
    return view(tmp_path / "view.yaml", base, statistics="recompute", derived_features=features)


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [None, errno.ENOSYS, errno.ENOLCK])
@pytest.mark.parametrize(("owner", "step"), [(WorkingLedger, "write"), (publishing, "write_manifest")])
def test_builds_that_overlap_without_a_lock(config, monkeypatch, refusal, owner, step):
    def flock(descriptor, operation):
        """Lustre grants it to every node under `localflock`, and refuses it under `noflock`."""
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr("fcntl.flock", flock)
    build(config)
    repair(config.with_name("base.zarr"), "state", 3, 0)
    real = getattr(owner, step)

    def overtaken(*arguments):
        monkeypatch.setattr(owner, step, real)
        for _ in range(3):
            build(config, force=True)
        return real(*arguments)

    monkeypatch.setattr(owner, step, overtaken)
    build(config)
    assert getattr(owner, step) is real
    assert_exact(open_dataset(config))
    vmdp("verify", config, "--deep")
    assert len(list(config.with_suffix(".vmdp").glob("build-*"))) == 2


@pytest.mark.slow
def test_another_users_cache_is_read_and_never_written(config, tmp_path):
    build(config)
    (our_cache,) = (tmp_path / ".vmdp-cache").iterdir()
    their_cache = our_cache.rename(our_cache.with_name(f"{our_cache.name}1"))
    for directory in (their_cache, *filter(Path.is_dir, their_cache.rglob("*"))):
        directory.chmod(0o555)
    before = sorted(their_cache.rglob("*"))
    with watch_reads() as reads:
        build(view(tmp_path / "same.yaml", "base.zarr", statistics="recompute"))
    assert not reads.data_chunks
    other = view(
        tmp_path / "other.yaml", "base.zarr", statistics="recompute", subsetting={"x": {"end": 2000}}
    )
    vmdp_without_privileges("build", other)
    assert_exact(open_dataset(other))
    assert our_cache.is_dir() and sorted(their_cache.rglob("*")) == before


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_only_costs_time(config, tmp_path):
    (tmp_path / ".vmdp-cache").mkdir(0o555)
    assert "are not kept" in vmdp_without_privileges("build", config)
    assert_exact(open_dataset(config))


@pytest.mark.slow
@pytest.mark.parametrize("part", [".vmdp-cache", "current.json"])
def test_a_stale_file_handle(config, monkeypatch, part):
    build(config)
    if part == ".vmdp-cache":
        shutil.rmtree(config.with_suffix(".vmdp"))
    read_bytes, failed = Path.read_bytes, set()

    def stale(path):
        """For the cache always, and for the pointer once."""
        if part in str(path) and (part == ".vmdp-cache" or not failed):
            failed.add(path)
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", stale)
    build(config)
    assert failed
    assert_exact(open_dataset(config))
