"""Whenever an overwrite is stopped, the old dataset or the new one is whole."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
import xarray as xr

from tests.support.data import assert_same, mdp_like, save
from tests.support.tools import vmdp
from virtual_mdp import export, open_dataset
from virtual_mdp._storage.disk import swapping

pytestmark = pytest.mark.slow
OLD, NEW = mdp_like(2, features="a", dtype="f8"), mdp_like(3, features="a", dtype="f8")


@pytest.fixture(autouse=True)
def as_on_lustre(monkeypatch):
    monkeypatch.setattr(swapping, "_exchanged", lambda first, second: False)


def after_each_rename(directory, action):
    """Return a copy of `directory` as a kill after each rename in it would leave it."""
    states, numbers = [], itertools.count()

    def copying(rename):
        def rename_and_copy(source, destination, **options):
            rename(source, destination, **options)
            if directory in (Path(source).parent, Path(destination).parent):
                state = directory.with_name(f"killed-{next(numbers)}")
                states.append(shutil.copytree(directory, state, symlinks=True))
                for claim in state.glob(".*/claim"):
                    claim.unlink()

        return rename_and_copy

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, copying(getattr(os, name)))
        action()
    return states


def test_a_killed_export_is_undone_by_the_next(tmp_path):
    base, target = save(NEW, tmp_path / "base.zarr"), save(OLD, tmp_path / "out" / "out.zarr")
    states = after_each_rename(target.parent, lambda: export(base, target, "copy", overwrite=True))
    lengths = []
    for state in states:
        assert "already exists" in vmdp("export", base, state / "out.zarr", "--format=copy", status=2)
        found = xr.open_zarr(state / "out.zarr")
        assert_same(found, OLD if found.sizes["time"] == 2 else NEW)
        assert not list(state.glob(".*"))
        lengths.append(found.sizes["time"])
    assert set(lengths) == {2, 3}


def test_a_killed_dedupe_keeps_the_statistics_of_its_view(tmp_path):
    datasets = save(NEW, tmp_path / "base.zarr"), save(OLD, tmp_path / "copy.zarr")
    vmdp("dedupe", *datasets, "-o", views := tmp_path / "views")
    states = after_each_rename(views, lambda: vmdp("dedupe", *datasets, "-o", views, "--overwrite"))
    assert not (states[0] / "copy.statistics.zarr").exists()
    assert "already exists" in vmdp("dedupe", *datasets, "-o", states[0], status=2)
    assert_same(open_dataset(states[0] / "copy.yaml"), OLD)


@pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])
@pytest.mark.parametrize("comes_first", [True, False], ids=["before the last rename", "after it"])
def test_ctrl_c(tmp_path, monkeypatch, name, comes_first):
    target, format_name = tmp_path / "out" / name, "copy" if name == "out.zarr" else None
    options = {"copy_cut_chunks": True, "overwrite": True}
    old, new = (save(data, tmp_path / f"{len(data.time)}.zarr", scale_factor=2.0) for data in (OLD, NEW))
    export(old, target, format_name, **options)
    names, stops = os.listdir(target.parent), [KeyboardInterrupt]

    def stopping(rename):
        def stop_at_the_target(source, destination, **keywords):
            if not (destination == target and stops and comes_first):
                rename(source, destination, **keywords)
            if destination == target and stops:
                raise stops.pop()

        return stop_at_the_target

    for function in ("rename", "replace"):
        monkeypatch.setattr(os, function, stopping(getattr(os, function)))
    with pytest.raises(KeyboardInterrupt):
        export(new, target, format_name, **options)
    assert_same(open_dataset(target), OLD if comes_first else NEW)
    assert len(os.listdir(target.parent)) == len(names)


def test_the_copied_chunks_of_a_renamed_export_stay(tmp_path):
    base, target = save(NEW, tmp_path / "base.zarr", scale_factor=2.0), tmp_path / "out.json"
    export(base, target, copy_cut_chunks=True)
    target.rename(tmp_path / "kept.json")
    for _ in range(2):
        export(base, target, copy_cut_chunks=True, overwrite=True)
    assert_same(open_dataset(tmp_path / "kept.json"), NEW)
    assert len(list(tmp_path.glob("out.json.chunks-*"))) == 2


def test_the_next_export_clears_the_data_that_a_killed_one_left(tmp_path):
    base, target = save(NEW, tmp_path / "base.zarr"), tmp_path / "out" / "out.zarr"
    export(base, target, "copy")
    target.rename(tmp_path / "moved.zarr")
    (kept,) = (path.name for path in target.parent.glob("*.data-*"))
    export(save(OLD, tmp_path / "old.zarr"), target, "copy", overwrite=True)
    states = after_each_rename(target.parent, lambda: export(base, target, "copy", overwrite=True))
    assert max(len(list(state.glob("*.data-*"))) for state in states) == 3
    for state in states:
        assert "already exists" in vmdp("export", base, state / "out.zarr", "--format=copy", status=2)
        assert {path.name for path in state.glob("*.data-*")} == {kept, os.readlink(state / "out.zarr")}
