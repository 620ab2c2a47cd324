"""A zarr dataset that is named within its zip archive."""

import shutil
import zipfile

import pytest
import xarray as xr
import yaml

from tests.support.data import assert_same, gridded, mdp_like, save, view
from tests.support.direct import direct
from tests.support.netcdf import assert_holds, config_of
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, open_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    save(mdp_like(times=3), directory / "other.zarr")
    save(mdp_like(times=4), directory / "deep/base.zarr")
    for seed, name in enumerate(["first.zarr", "second.zarr"]):
        gridded(seed=seed).to_zarr(directory / name, consolidated=bool(seed), zarr_format=2 + seed)
    return directory


@pytest.fixture
def tree(datasets, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    with zipfile.ZipFile(tree / "a.zip", "w") as archive:
        for path in datasets.rglob("*"):
            archive.write(path, path.relative_to(datasets))
    return tree


def test_as_an_input_of_a_tree_that_moves(tree):
    direct(config_of(tree, "zip://first.zarr::a.zip", name="first.yaml"))
    direct(config_of(tree, "zip://second.zarr/::a.zip", name="second.yaml"))
    moved = tree.rename(tree.with_name("moved"))
    for seed, name in enumerate(["first.yaml", "second.yaml"]):
        assert_holds(open_dataset(moved / name), gridded(seed=seed).t.values)
    assert "up to date" in vmdp("build", moved / "first.yaml")


def test_as_the_base_of_a_tree_that_moves(datasets, tree):
    expected = xr.open_zarr(datasets / "deep/base.zarr")
    vmdp("init", f"zip://deep/base.zarr::{tree}/a.zip", "-o", tree / "drafted.yaml")
    named = yaml.safe_load((tree / "drafted.yaml").read_text())["base_dataset_path"]
    assert named == "zip://deep/base.zarr::a.zip"
    vmdp("build", view(tree / "built.yaml", named, statistics="recompute"))
    moved = shutil.move(tree, tree.with_name("moved"))
    assert_same(open_dataset(moved / "drafted.yaml"), expected)
    assert_same(open_dataset(moved / "built.yaml")[["state"]], expected[["state"]])


def test_the_archive_is_never_written_to(tree):
    config = view(tree / "view.yaml", "zip://other.zarr::a.zip")
    assert "never written to" in vmdp("init", config, "-o", tree / "a.zip", "--overwrite", status=2)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("zip::", r"(?s)several zarr datasets: deep/base.zarr, first.zarr, other.zarr, second.zarr.*zip://"),
        ("zip://others.zarr::", r"(?s)has no zarr dataset others.zarr.*Did you mean 'other.zarr'"),
    ],
)
def test_no_dataset_is_guessed(tree, layer, message):
    with pytest.raises(VirtualMDPError, match=message):
        open_dataset(f"{layer}{tree}/a.zip")
