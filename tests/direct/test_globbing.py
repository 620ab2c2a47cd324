"""Globs, with and without symlinks."""

import glob
import os

import pytest

from tests.support.data import write_yaml
from tests.support.files import link, touch
from virtual_mdp._datastore.config_loading import load_config
from virtual_mdp._direct.sources.locations import input_locations


def matches(directory, path):
    config = load_config(write_yaml(directory / "config.yaml", inputs={"a": {"path": path}}))
    return [os.path.relpath(location, directory) for location in input_locations(config, "a")]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/**/*.nc", ["2020/x.nc", "2021/x.nc", "elsewhere/x.nc"]),
        ("data/**/**/x.nc", ["2020/x.nc", "2021/x.nc", "elsewhere/x.nc"]),
        ("data/*/x.nc", ["2020/x.nc", "2021/x.nc", "elsewhere/x.nc"]),
        ("data/2020/" + "*/" * 40 + "x.nc", None),
        ("data/**/*.zarr", ["2021/a.zarr"]),
        ("data/2021/**", ["2021/a.zarr", "2021/x.nc"]),
        ("data/0latest/*.nc", ["0latest/x.nc"]),
        (["data/2021/x.nc", "data/0latest/x.nc", "data/20*/x.nc"], ["2021/x.nc", "2020/x.nc"]),
    ],
)
def test_globs_find_each_file_once_under_its_plainest_name(tmp_path, path, expected):
    data = tmp_path / "data"
    touch(data, "2020/x.nc", "2021/x.nc", "2021/a.zarr/zarr.json", "2021/a.zarr/t/inner.nc")
    touch(tmp_path, "mounted/x.nc", "unrelated/x.nc")
    link(data / "2020/up", "..")
    link(data / "2020/a.nc", "x.nc")
    link(data / "0latest", "2020")
    link(data / "elsewhere", "../mounted")
    link(data / "loop", "loop")
    if expected is None:
        assert len(matches(tmp_path, path)) == 3
        return
    link(tmp_path / "mounted/up", "..")
    assert matches(tmp_path, path) == [f"data/{name}" for name in expected]


@pytest.mark.parametrize("pattern", ["**/*.nc", "*/?.nc", "a/**/b/*", "[ab]/*.nc", "**/.*.nc", "*/*/*/*.nc"])
def test_without_symlinks_globs_are_pythons(tmp_path, monkeypatch, pattern):
    directory = tmp_path / "run [2]"
    touch(directory, "x.nc", "a/y.nc", "a/.z.nc", "a/b/x.nc", "a/c/b/x.nc", "b/yy.nc", ".hidden/x.nc")
    # A relative pattern is tried in the working directory too, where the benchmarks leave NetCDF files.
    monkeypatch.chdir(directory)
    assert matches(directory, pattern) == sorted(glob.glob(pattern, root_dir=directory, recursive=True))
