"""Configs that are symlinks."""

import shutil

import numpy as np
import pytest

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, stacked, view, write_yaml
from tests.support.files import link, touch
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._datastore.config_loading import load_config
from virtual_mdp._direct.sources.locations import find_one, input_locations, stated_paths

BASE = {"base_dataset_path": "/base.zarr"}


@pytest.mark.parametrize(
    ("name", "keys", "found"),
    [
        ("x.zarr", {"base_dataset_path": "x.zarr"}, lambda config: config.base.dataset),
        ("x.zip", {"base_dataset_path": "zip::x.zip"}, lambda config: config.base.dataset[5:]),
        ("x.yaml", {"base_datastore_config_path": "x.yaml"}, lambda config: config.base.config),
        ("x.zarr", {**BASE, "concat": ["x.zarr"]}, lambda config: config.references["concat[0]"].dataset),
        ("x.yaml", {**BASE, "join": "x.yaml"}, lambda config: config.references["join[0]"].config),
        ("x.yaml", {**BASE, "statistics": {"from": "x.yaml"}}, lambda config: config.lender.config),
        ("x.json", {**BASE, "storage_options": {"fo": "x.json"}}, lambda config: config.base.options["fo"]),
        ("x.yaml", {"datastore": {"kind": "mdp", "config_path": "x.yaml"}}, lambda config: config.path),
        (
            "x.nc",
            {"inputs": {"a": {"path": "*.nc"}}},
            lambda config: next(iter(input_locations(config, "a"))),
        ),
        ("x.yaml", {"inputs": {}}, lambda config: find_one("x.yaml", config, "interior")),
        ("config.zarr", {"inputs": {}}, lambda config: config.dataset_paths[0]),
        ("config.zarr.zip", {"inputs": {}}, lambda config: config.dataset_paths[1]),
    ],
)
def test_each_path_of_a_linked_config(tmp_path, name, keys, found):
    write_yaml(tmp_path / "shared/config.yaml", **keys)
    config = link(tmp_path / "mine/config.yaml", "../shared/config.yaml")
    mine, shared = tmp_path / "mine" / name, tmp_path / "shared" / name

    touch(tmp_path, shared)
    assert str(found(load_config(config))) == str(shared)
    touch(tmp_path, mine)
    with pytest.raises(VirtualMDPError, match=rf"(?s)could mean .*{mine.parent}/.*{shared.parent}/.*a copy"):
        found(load_config(config))
    shared.unlink()
    assert str(found(load_config(config))) == str(mine)
    link(shared, mine)
    assert str(found(load_config(config))) == str(mine)


def test_a_chain_of_links_is_built_beside_the_first(tmp_path):
    base = mdp_like()
    view(tmp_path / "shared/view.yaml", "base.zarr", statistics="recompute")
    save(base, tmp_path / "shared/base.zarr")
    link(tmp_path / "team/current.yaml", "../shared/view.yaml")
    config = link(tmp_path / "mine/run.yaml", "../team/current.yaml")
    build(config)
    np.testing.assert_array_equal(open_dataset(config).state, base.state)
    assert list(tmp_path.glob("*/*.vmdp")) == [tmp_path / "mine/run.vmdp"]

    shutil.copytree(tmp_path / "shared/base.zarr", tmp_path / "team/base.zarr")
    with pytest.raises(VirtualMDPError, match=r"run\.yaml: base_dataset_path .*team/base.*shared/base"):
        open_dataset(config)


def test_a_linked_mdp_config_reads_each_source_once(tmp_path):
    source = gridded(times=4)
    (tmp_path / "shared/data/2020").mkdir(parents=True)
    for day in range(2):
        source.isel(time=[2 * day, 2 * day + 1]).to_netcdf(tmp_path / f"shared/data/2020/{day}.nc")
    link(tmp_path / "shared/data/2020/up", "..")
    link(tmp_path / "shared/data/latest", "2020")
    target = mdp_config(tmp_path / "shared/air.yaml", {"air": an_input("data/**/*.nc", ["t"])})
    config = link(tmp_path / "mine/air.yaml", target)
    build(config)
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(source.t))
    assert str(tmp_path / "shared/data/**/*.nc") in stated_paths(load_config(config))
