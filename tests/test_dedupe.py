"""dedupe, on copies that the real mdp made."""

import shutil

import numpy as np
import pytest
import xarray as xr
import yaml
import zarr

from tests.support.data import assert_same, edit_yaml, mdp_like, run_mdp, save
from tests.support.tools import snapshot, unwarned, vmdp
from virtual_mdp import open_dataset


def smaller(config):
    del config["inputs"]["levels"], config["inputs"]["static"], config["output"]["variables"]["static"]
    config["inputs"]["surface"]["variables"] = ["t2m", "u10m"]
    for one in config["inputs"].values():
        one["coord_ranges"] = {"x": {"start": 5000, "end": 20000}}
    config["output"]["coord_ranges"] = {"time": {"start": "2021-06-02T00:00", "end": "2021-06-05T21:00"}}
    config["output"]["splitting"]["splits"]["train"].update(start="2021-06-02T00:00", end="2021-06-03T00:00")


@pytest.fixture
def copy(own_weather):
    return run_mdp(edit_yaml(own_weather, smaller, own_weather.with_name("small.yaml")))


def test_a_copy_is_replaced_by_a_view_with_its_own_statistics(own_weather, copy):
    expected, before = xr.open_zarr(copy).load(), snapshot(copy.parent)
    size = sum(path.stat().st_size for path in copy.rglob("*") if path.is_file())
    output = vmdp("dedupe", copy, own_weather.with_suffix(".zarr"), copy, "-o", copy.parent / "views")
    assert f"({size:,} bytes) can be freed" in output
    assert before.items() <= snapshot(copy.parent).items()

    shutil.rmtree(copy)
    found = open_dataset(copy.parent / "views/small.yaml").drop_dims("static_feature")
    assert_same(found, expected, ignore=["grid_index"])
    assert yaml.safe_load((copy.parent / "views/small.yaml").read_text())["subsetting"]["x"] == {
        "start": 5000,
        "end": 20000,
    }
    assert "only coordinates and statistics" in vmdp(
        "info", copy.parent / "views/small.statistics.zarr", status=2
    )


def test_one_differing_value_rejects_a_copy(own_weather, copy):
    array = zarr.open_array(copy / "state", mode="r+")
    at = tuple(
        {"time": 31, "state_feature": 1, "grid_index": 83}[dim] for dim in array.metadata.dimension_names
    )
    array[at] = np.nextafter(array[at], np.float32(np.inf))
    output = vmdp("dedupe", own_weather, copy, "-o", copy.parent / "views", status=1)
    assert "state u10m at time 2021-06-05T21:00, grid_index 83" in output
    assert not (copy.parent / "views").exists()


def test_the_copys_own_config_is_not_overwritten(own_weather, copy):
    assert "never written to" in vmdp("dedupe", own_weather, copy, "-o", copy.parent, "--overwrite", status=2)


def test_twins_strides_members_and_scattered_points(tmp_path):
    base = mdp_like(8, 6, 5, members=3)
    base["state"][2, 0, 0, 0] = np.nan
    copies = {
        "twin": base,
        "strided": base.isel(
            time=slice(1, None, 2), grid_index=(base.x % 2000 == 0).values, ensemble_member=[2, 0]
        ),
        "scattered": base.isel(time=[0, 1, 2, 4], grid_index=[0, 7, 8, 29]),
        "other": mdp_like(3, start="1999"),
    }
    paths = [save(one, tmp_path / f"{name}.zarr") for name, one in {"base": base, **copies}.items()]
    vmdp("dedupe", *paths, "-o", tmp_path / "views")
    assert sorted(path.stem for path in (tmp_path / "views").glob("*.yaml")) == [
        "scattered",
        "strided",
        "twin",
    ]
    for path in (tmp_path / "views").glob("*.yaml"):
        assert yaml.safe_load(path.read_text())["base_dataset_path"] == "../base.zarr"
        with unwarned():
            assert_same(open_dataset(path), copies[path.stem], ignore=["splits"])


def test_a_dataset_that_points_into_another_is_refused(weather, tmp_path):
    vmdp("export", weather, tmp_path / "out.json")
    assert "does not hold its own bytes" in vmdp(
        "dedupe", tmp_path / "out.json", weather, "-o", tmp_path / "views", status=2
    )
