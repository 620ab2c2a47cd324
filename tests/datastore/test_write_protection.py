"""No command writes to a base or source, under whatever name it is reached."""

import contextlib
import os
import shutil

import pytest
import xarray as xr

from tests.support.data import an_input, assert_same, gridded, mdp_config, mdp_like, save, view
from tests.support.mounts import vmdp_with_bind_mount
from tests.support.server import serve
from tests.support.tools import snapshot, vmdp
from virtual_mdp import VirtualMDPError, build
from virtual_mdp._datastore.opening import open_datastore
from virtual_mdp._datastore.write_protection import refuse_new_source
from virtual_mdp._storage.safety import path_overlap

COPY_OVER = ("--format", "copy", "--overwrite")


@pytest.fixture
def base(tmp_path):
    return save(mdp_like(), tmp_path / "base.zarr")


@pytest.fixture
def target(base):
    """A dataset that an export may replace, were it not for the base."""
    return shutil.copytree(base, base.with_name("target.zarr"))


def replace_by_link(path, destination):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to(os.path.relpath(destination, path.parent))


def assert_refused(directory, *arguments):
    before = snapshot(directory)
    assert "never written to" in vmdp(*arguments, status=2)
    assert snapshot(directory) == before


@pytest.mark.parametrize("entry", ["state", "state/c/3", "state/c/3/0/0", "zarr.json"])
def test_a_link_from_the_base_into_the_target(base, target, entry):
    replace_by_link(base / entry, target / entry)
    assert_refused(base.parent, "export", base, target, *COPY_OVER)


def test_a_link_behind_a_link(base, target, tmp_path):
    outside = shutil.copytree(base / "state", tmp_path / "outside")
    replace_by_link(base / "state", outside)
    replace_by_link(outside / "c/2", target / "state/c/2")
    assert_refused(tmp_path, "export", base, target, *COPY_OVER)


def test_a_chain_of_links_that_only_passes_through_the_target(base, target, tmp_path):
    outside = shutil.copytree(base / "state/c/2/0", tmp_path / "outside")
    replace_by_link(target / "state/c/2/0/0", outside / "0")
    replace_by_link(base / "state/c/2/0/0", target / "state/c/2/0/0")
    assert_refused(tmp_path, "export", base, target, *COPY_OVER)


def test_links_that_loop_or_lead_elsewhere_do_no_harm(base, target, tmp_path):
    replace_by_link(base / "state", shutil.copytree(base / "state", tmp_path / "outside"))
    (base / "up").symlink_to("..")
    (base / "loop").symlink_to("loop")
    vmdp("export", base, target, *COPY_OVER)
    assert_same(xr.open_zarr(target), mdp_like())


def test_the_base_is_searched_only_if_something_would_be_replaced(base, target, monkeypatch):
    searched = []
    monkeypatch.setattr(path_overlap, "_links_and_directories", lambda path, _: searched.append(path) or ())
    vmdp("export", base, base.with_name("new.zarr"), *COPY_OVER)
    assert not searched
    vmdp("export", base, target, *COPY_OVER)
    assert searched == [str(base)]


@pytest.mark.parametrize("prefix", ["local://", "simplecache::file://", "simplecache::local://"])
def test_a_base_named_by_a_local_url(base, prefix):
    assert_refused(base.parent, "export", f"{prefix}{base}", base, *COPY_OVER)
    assert_refused(base.parent, "init", f"{prefix}{base}", "-o", base / "view.yaml")


def test_a_build_path_that_the_base_links_into(base, tmp_path):
    replace_by_link(
        base / "state", shutil.copytree(base / "state", tmp_path / "view.vmdp/build-0123456789ab")
    )
    assert_refused(tmp_path, "build", view(tmp_path / "view.yaml", base, statistics="recompute"))


@pytest.mark.slow
def test_a_base_through_a_second_mount(base, target, tmp_path_factory):
    mounted, before = tmp_path_factory.mktemp("mounted"), snapshot(base.parent)
    for mount, arguments in [
        ((base.parent, mounted), (mounted / base.name, base, *COPY_OVER)),
        ((base.parent, mounted), (mounted / base.name, base / "state/new.json")),
        ((target / "state/c", base / "state/c"), (base, target, *COPY_OVER)),
    ]:
        assert "never written to" in vmdp_with_bind_mount(*mount, "export", *arguments, status=2)
    assert snapshot(base.parent) == before


def test_a_remote_base_that_is_the_target(base, tmp_path):
    vmdp("export", base, tmp_path / "index.json")
    with serve(tmp_path) as server:
        url = f"{server.url}/base.zarr"
        assert_refused(tmp_path, "export", url, base, *COPY_OVER)
        assert_refused(tmp_path, "export", f"simplecache::{url}", base, *COPY_OVER)
        assert_refused(tmp_path, "export", url, base / "state/new.json")
        assert_refused(tmp_path, "export", f"{server.url}/index.json", tmp_path / "index.json", "--overwrite")
        for _ in range(2):
            vmdp("export", url, tmp_path / "other.zarr", *COPY_OVER)


@pytest.mark.slow
def test_a_remote_source_that_is_the_target(tmp_path):
    gridded().to_zarr(tmp_path / "source.zarr")
    with serve(tmp_path) as server:
        inputs = {"surface": an_input(f"{server.url}/source.zarr", ["t"])}
        config = mdp_config(tmp_path / "config.yaml", inputs, ("2020-01-01", "2020-01-02"), ops=["mean"])
        build(config)
        assert_refused(tmp_path, "export", config, tmp_path / "source.zarr", *COPY_OVER)


def test_a_new_file_that_a_glob_would_take_for_a_source_is_refused(tmp_path):
    (tmp_path / "files").mkdir()
    gridded().to_netcdf(tmp_path / "files/a.nc")
    for pattern, deeper_is_refused in (("files/*.nc", False), ("files/**/*.nc", True)):
        build(config := mdp_config(tmp_path / "direct.yaml", {"one": an_input(pattern, ["t"])}))
        for name, is_refused in (("b.nc", True), ("b.zarr", False), ("out/b.nc", deeper_is_refused)):
            with (
                pytest.raises(VirtualMDPError, match="for a source")
                if is_refused
                else contextlib.nullcontext()
            ):
                refuse_new_source(tmp_path / "files" / name, open_datastore(config), "The output")
