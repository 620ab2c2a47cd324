"""From a config to its dataset: finding the base, and views of views."""

import json
import shutil

import pytest

from tests.support.data import (
    assert_same,
    view,
    write_yaml,
    zarr_of,
)
from tests.support.tools import python, snapshot, vmdp
from virtual_mdp import open_dataset


def test_a_base_without_data_names_both_ways_to_make_it(weather, tmp_path):
    config = view(tmp_path / "view.yaml", shutil.copy(weather, tmp_path))
    message = vmdp("info", config, status=2)
    assert all(part in message for part in ("view.yaml", "vmdp build", "python -m mllam_data_prep"))
    assert "vmdp build" in vmdp("build", config, status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["view.yaml", weather.name]


def test_config_and_data_may_lie_apart(weather, tmp_path):
    config = write_yaml(
        tmp_path / "view.yaml",
        base_datastore_config_path=shutil.copy(weather, tmp_path),
        base_dataset_path=str(weather.with_suffix(".zarr")),
    )
    assert_same(open_dataset(config), zarr_of(weather))


def test_views_of_views_with_renaming_and_lineage(weather, tmp_path):
    first = view(
        tmp_path / "a/first.yaml",
        weather,
        subsetting={"state_feature": ["t2m", "u10m", "v10m"]},
        rename={"state_feature": {"t2m": "temperature"}},
    )
    second = view(
        tmp_path / "b/second.yaml", "../a/first.yaml", subsetting={"state_feature": ["v10m", "temperature"]}
    )
    expected = (
        zarr_of(weather)
        .sel(state_feature=["v10m", "t2m"])
        .assign_coords(state_feature=["v10m", "temperature"])
    )
    found = open_dataset(second)
    assert_same(found, expected)
    lineage = json.loads(found.attrs["virtual_mdp_lineage"])
    assert [(entry["kind"], entry["config"]) for entry in lineage] == [
        ("dataset", str(weather)),
        ("view", str(first)),
        ("view", str(second)),
    ]


@pytest.mark.slow
def test_opening_writes_nothing_and_imports_little(writable_weather):
    config = view(
        writable_weather.with_name("view.yaml"), writable_weather, subsetting={"state_feature": "t2m"}
    )
    before = snapshot(config.parent)
    python(
        "import sys, virtual_mdp; assert 'xarray' not in sys.modules; "
        f"virtual_mdp.open_dataset({str(config)!r}).load();"
        "assert not {'torch', 'mllam_data_prep', 'neural_lam'} & set(sys.modules)"
    )
    assert snapshot(config.parent) == before
