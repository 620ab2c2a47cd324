"""Damaged builds, killed writers and full disks. Each ends in right values or a clear error."""

import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import xarray as xr

from tests.support.damage import SPOILERS, vmdp_without_privileges
from tests.support.data import (
    assert_same,
    mdp_like,
    save,
    view,
    zarr_of,
)
from tests.support.features import WIND
from tests.support.forked import forked_python, programs
from tests.support.statistics import assert_exact
from tests.support.tools import snapshot, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.fixture(params=["derived", "direct"])
def buildable(request, writable_weather):
    if request.param == "direct":
        config = writable_weather.with_name("direct.yaml")
        config.write_text(
            writable_weather.read_text().replace("path: levels.zarr", "path: levels.zarr\n    virtual: false")
        )
        return config
    return view(
        writable_weather.with_name("view.yaml"),
        writable_weather,
        statistics="recompute",
        derived_features={"ws": {**WIND, "store": True}},
    )


def assert_right(config):
    found, base = open_dataset(config), zarr_of(config.with_name("weather.datastore.yaml"))
    xr.testing.assert_equal(found.state[..., :13].variable, base.state.transpose(*found.state.dims).variable)
    assert_exact(found)


@pytest.mark.slow
def test_a_corrupt_cache_or_build_is_mended(buildable):
    build(buildable)
    root, cache = buildable.with_suffix(".vmdp"), buildable.with_name(".vmdp-cache")
    cached = [path for path in sorted(cache.rglob("*")) if path.is_file()]
    assert cached
    for number, path in enumerate(cached):
        data = path.read_bytes()
        path.write_bytes([b"", data[:-48], data[:-4] + bytes([data[-4] ^ 64]) + data[-3:], data][number % 4])
    patterns = [
        "current.json",
        "*/manifest.json",
        "*/*.zarr/state__train__std/c/0",
        "stored-*/state/c/3/0/0",
        "*/index/runs.npz",
        "*/index/input-1-variable-0.npz",
    ]
    for pattern in patterns[: 6 if buildable.stem == "direct" else 4]:
        for path in root.glob(pattern):
            SPOILERS["overwritten"](path)
        with pytest.raises(VirtualMDPError, match="damaged"):
            open_dataset(buildable).load()
        build(buildable)
        assert_right(buildable)


def killed(code, module, name, after):
    """Run `code`, and have the process kill -9 itself on a later call of a function."""
    return forked_python(
        "import itertools, os, signal, virtual_mdp\n"
        f"from virtual_mdp.{module} import {name.split('.')[0]}\nimport virtual_mdp.{module} as module\n"
        f"calls, real = itertools.count(), module.{name}\n"
        "def dying(*arguments, **keywords):\n"
        f"    if next(calls) == {after}: os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return real(*arguments, **keywords)\n"
        f"module.{name} = dying\n{code}",
        status=-signal.SIGKILL,
        env={"VMDP_THREADS": "4"},
    )


@pytest.mark.slow
def test_a_killed_build_resumes(tmp_path, monkeypatch):
    base = save(
        mdp_like(64, values=np.random.default_rng(0).normal(size=(64, 12, 5)).astype("f4")),
        tmp_path / "base.zarr",
    )
    config = view(tmp_path / "view.yaml", base, statistics="recompute")
    small_batches = "import virtual_mdp._reading.batches as batches; batches.BATCH_BYTES = 1;"
    killed(
        f"{small_batches} virtual_mdp.build({str(config)!r})",
        "_storage.disk.cache_tables",
        "Table.add",
        after=3 * (1 + 15),
    )
    with pytest.raises(VirtualMDPError, match="needs a build"):
        open_dataset(config)
    with watch_reads() as reads:
        build(config)
    # One task of 16 steps was lost. Each task also reads the two steps before its first, so that is 18 again,
    # or only 15 if it was the first task, whose last step the second has measured.
    assert 15 <= len(reads.data_chunks) <= 18
    assert_exact(open_dataset(config))
    assert len(list(config.with_suffix(".vmdp").glob("build-*"))) == 1


@pytest.mark.slow
def test_a_kill_just_before_the_swap_keeps_the_previous_build(buildable):
    build(buildable)
    text = buildable.read_text()
    buildable.write_text(text + "missing_chunks: fill\n")
    killed(f"virtual_mdp.build({str(buildable)!r})", "_building.publishing", "write_file", after=1)
    buildable.write_text(text)
    assert_right(buildable)


@pytest.mark.slow
def test_a_killed_export_leaves_the_old_one(writable_weather):
    target, before = writable_weather.with_name("out.zarr"), snapshot(writable_weather.with_suffix(".zarr"))
    vmdp("export", writable_weather, target, "--format", "linked")
    killed(
        f"virtual_mdp.export({str(writable_weather)!r}, {str(target)!r}, 'copy', overwrite=True)",
        "_writing.copying",
        "_copy",
        after=1,
    )
    assert_same(xr.open_zarr(target), zarr_of(writable_weather))
    vmdp("export", writable_weather, target, "--format", "copy", "--overwrite")
    assert not list(writable_weather.parent.glob(".out*"))
    assert snapshot(writable_weather.with_suffix(".zarr")) == before


@pytest.mark.slow
def test_concurrent_builds_and_a_reader(buildable):
    build(buildable)
    reader, expected = open_dataset(buildable), open_dataset(buildable).load()
    buildable.write_text(buildable.read_text() + "missing_chunks: fill\n")
    sibling = shutil.copy(buildable, buildable.with_name("sibling.yaml"))
    builders = [
        subprocess.Popen(
            [programs().vmdp, "build", path], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for path in (buildable, buildable, sibling)
    ]
    while any(builder.poll() is None for builder in builders):
        np.testing.assert_array_equal(reader.state[:3], expected.state[:3])
        time.sleep(0.2)
    outputs = [builder.communicate()[0] for builder in builders]
    assert [builder.returncode for builder in builders] == [0, 0, 0], outputs
    assert sorted("up to date" in output for output in outputs[:2]) == [False, True]
    assert_same(reader, expected)
    assert_right(buildable)
    assert_right(sibling)


def vmdp_without_room(*arguments, **options):
    """Writes beyond 2 kB fail, as on a full disk or quota."""
    code = (
        "import resource, sys; from virtual_mdp._cli.main import main; sys.dont_write_bytecode = True;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); main()"
    )
    return forked_python(code, *arguments, status=2, **options)


@pytest.mark.slow
def test_a_full_disk(buildable):
    build(buildable)
    text, base = buildable.read_text(), snapshot(buildable.with_name("weather.datastore.zarr"))
    for target in ("out.zarr --format copy", "out.json --copy-cut-chunks"):
        assert "Free some space" in vmdp_without_room(
            "export", buildable, *target.split(), cwd=buildable.parent
        )
    assert not list(buildable.parent.glob("*out*"))
    buildable.write_text(text + "missing_chunks: fill\n")
    assert "Free some space" in vmdp_without_room("build", buildable)
    buildable.write_text(text)
    assert_right(buildable)
    assert snapshot(buildable.with_name("weather.datastore.zarr")) == base


@pytest.mark.slow
def test_a_read_only_directory(writable_weather, tmp_path):
    config = view(writable_weather.with_name("view.yaml"), writable_weather, statistics="recompute")
    elsewhere = view(
        writable_weather.with_name("elsewhere.yaml"),
        writable_weather,
        statistics="recompute",
        build_path=str(tmp_path / "build"),
    )
    writable_weather.parent.chmod(0o555)
    try:
        assert "set `build_path`" in vmdp_without_privileges("build", config, status=2)
        assert "set VMDP_CACHE_DIR" in vmdp_without_privileges("build", elsewhere, status=2)
        assert "cannot be written" in vmdp_without_privileges(
            "export", writable_weather, config.with_suffix(".json"), status=2
        )
        vmdp_without_privileges("build", elsewhere, env={"VMDP_CACHE_DIR": str(tmp_path / "cache")})
    finally:
        writable_weather.parent.chmod(0o755)
    assert_right(elsewhere)
