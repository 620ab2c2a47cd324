"""What an export replaces, and what it leaves alone: other people's files, and other exports' staging."""

import json
import os
import shutil
import time

import icechunk
import pytest
import xarray as xr
import zarr

from tests.support.data import assert_same, mdp_like, save
from tests.support.tools import snapshot, vmdp
from virtual_mdp import VirtualMDPError, export, open_dataset
from virtual_mdp._exports import export as export_module
from virtual_mdp._exports.placement import staging_for

FORMATS = {"out.json": "kerchunk", "out.parquet": "kerchunk", "out.icechunk": "icechunk", "out.zarr": "copy"}


@pytest.fixture
def base(tmp_path):
    return save(mdp_like(), tmp_path / "base.zarr")


def put(path, text="precious"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def refusal(base, name, format_name):
    before, names = snapshot(base.parent), os.listdir(base.parent)
    message = vmdp("export", base, base.parent / name, "--format", format_name, "--overwrite", status=2)
    assert (snapshot(base.parent), os.listdir(base.parent)) == (before, names)
    return message


def assert_replaced(base, name, format_name):
    export(base, base.parent / name, format_name, overwrite=True)
    assert_same(open_dataset(base.parent / name), mdp_like())


def during_export(monkeypatch, action):
    """Do `action` once, after the next export has begun to fill its staging directory."""
    write_skeleton = export_module.write_skeleton

    def write_then_act(*arguments):
        monkeypatch.undo()
        write_skeleton(*arguments)
        action()

    monkeypatch.setattr(export_module, "write_skeleton", write_then_act)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "format_name"),
    [
        ("runs/epoch-1/last.ckpt", "precious", "icechunk"),
        ("runs/snapshots/last.ckpt", "precious", "icechunk"),
        ("notes.txt", "precious", "icechunk"),
        ("out.zarr/last.ckpt", "precious", "copy"),
        ("out.zarr/zarr.json", "{}", "linked"),
        ("out.json", '{"loss": 0.1}', "kerchunk"),
        ("out.json", '{"version": 1, "refs": {"main": "abc"}}', "kerchunk"),
        ("out.json", "[1, 2", "kerchunk"),
        ("out.parquet", "PAR1", "kerchunk"),
        ("out.parquet/part.0.parquet", "PAR1", "kerchunk"),
    ],
)
def test_what_is_no_dataset_is_not_replaced(base, file, text, format_name):
    put(base.parent / file, text)
    assert "neither an earlier export nor" in refusal(base, file.partition("/")[0], format_name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stray"),
    [
        ("out.zarr", "README.md"),
        ("out.zarr", "state/c/0/0/notes.txt"),
        ("out.zarr", "runs/last.ckpt"),
        ("out.icechunk", "snapshots/last.ckpt"),
        ("out.icechunk", "runs/last.ckpt"),
        ("out.parquet", "state/scores.parq"),
    ],
)
def test_an_export_is_replaced_only_without_foreign_files(base, name, stray):
    target = base.parent / name
    export(save(mdp_like(3), base.with_name("earlier.zarr")), target, FORMATS[name])
    put(target / stray)
    assert stray in refusal(base, name, FORMATS[name])
    (target / stray).unlink()
    assert_replaced(base, name, FORMATS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_directory_is_replaced(base, name):
    (base.parent / name).mkdir()
    assert_replaced(base, name, FORMATS[name])


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_dataset_of_others_is_replaced_only_by_its_own_format(base, zarr_format):
    save(mdp_like(3).assign(scalar=1.5), base.with_name("out.zarr"), zarr_format=zarr_format)
    assert "in the icechunk format" in refusal(base, "out.zarr", "icechunk")
    for format_name in ("copy", "icechunk", "linked"):
        assert_replaced(base, "out.zarr", format_name)


def test_references_of_others_are_replaced(base):
    put(base.with_name("out.json"), json.dumps({".zgroup": '{"zarr_format": 2}'}))
    assert_replaced(base, "out.json", "kerchunk")
    icechunk.Repository.create(icechunk.local_filesystem_storage(str(base.with_name("out.icechunk"))))
    assert_replaced(base, "out.icechunk", "icechunk")


def test_an_unrelated_yaml_beside_the_target_stays(base):
    put(base.with_name("wind.yaml"), "learning_rate: 0.001\n")
    assert "wind.yaml would be replaced, but `vmdp export` did not" in refusal(base, "wind.zarr", "copy")


def test_files_that_arrive_during_the_export_stay(base, monkeypatch):
    target = base.with_name("out.zarr")
    during_export(monkeypatch, lambda: put(target / "last.ckpt"))
    with pytest.raises(VirtualMDPError, match="is not replaced"):
        export(base, target, "copy", overwrite=True)
    assert os.listdir(target) == ["last.ckpt"]


def test_two_exports_to_one_target_both_finish_whole(base, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as between two nodes
    target, other = base.with_name("out.zarr"), save(mdp_like(3), base.with_name("other.zarr"))

    def overtake():
        export(other, target, "copy", overwrite=True)
        published.append(xr.open_zarr(target).sizes["time"])

    published = []
    with pytest.MonkeyPatch.context() as once:
        during_export(once, overtake)
        export(base, target, "copy", overwrite=True)
    assert published == [3]
    assert_same(xr.open_zarr(target), mdp_like())


def test_the_staging_of_another_node_is_cleared_only_after_an_hour(base):
    target = base.with_name("out.json")
    with staging_for(target) as staging:
        staging.claim.path.write_text(json.dumps({"machine": ["another-node"], "pid": 2**22, "started": 0}))
        export(base, target)
        assert staging.claim.is_held()
        os.utime(staging.claim.path, (time.time() - 4000,) * 2)
        export(base, target, overwrite=True)
        assert not list(base.parent.glob(".out*"))


def test_an_export_that_lost_its_claim_publishes_nothing(base, monkeypatch):
    during_export(monkeypatch, lambda: next(base.parent.glob(".out*/claim")).unlink())
    with pytest.raises(VirtualMDPError, match="was cleared away"):
        export(base, base.with_name("out.zarr"), "copy")
    assert os.listdir(base.parent) == ["base.zarr"]


def read_plainly(code):
    scope = {}
    exec(code, scope)
    return scope["ds"].load()


@pytest.mark.parametrize("name", ["out.json", "out.icechunk"])
def test_an_older_dataset_in_the_place_of_the_base_is_noticed_only_by_virtual_mdp(tmp_path, name):
    older = mdp_like().assign_attrs(created_on="2025-01-01T00:00:00")
    older["state"] += 1000
    save(older, tmp_path / "older.zarr", compressors=None)
    base = save(mdp_like(), tmp_path / "base.zarr", compressors=None)
    code = export(base, tmp_path / name)
    shutil.rmtree(base)
    (tmp_path / "older.zarr").rename(base)
    xr.testing.assert_equal(read_plainly(code).state, older.state)
    with pytest.raises(VirtualMDPError, match=r"base\.zarr has changed"):
        open_dataset(tmp_path / name)


def test_repaired_chunks_are_served_beside_the_old_statistics_of_kerchunk(tmp_path):
    base = save(mdp_like(), tmp_path / "base.zarr", compressors=None)
    code = export(base, tmp_path / "out.json")
    zarr.open_array(base / "state", mode="r+")[0] = 7
    for found in (read_plainly(code), open_dataset(tmp_path / "out.json")):
        assert (found.state[0] == 7).all()
        xr.testing.assert_equal(found.state__train__mean, mdp_like().state__train__mean)
