"""Datasets that mdp wrote, in each of the forms that a base may have."""

import json
import shutil
import zipfile

import pandas as pd
import pytest
import xarray as xr

import virtual_mdp
from tests.support.data import (
    assert_same,
    mdp_like,
    save,
    view,
    zarr_of,
)
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, load_virtual_dataset_subset, open_dataset


@pytest.mark.slow
def test_whole_dataset_is_identical_to_mdps(weather):
    found, base = open_dataset(weather), zarr_of(weather)
    assert_same(found, base)
    assert found.state.attrs == base.state.attrs
    assert base.attrs.items() <= found.attrs.items()


@pytest.mark.slow
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("prefix", ["", "weather.zarr/"])
def test_zipped_base(weather, tmp_path, compression, prefix):
    root = weather.with_suffix(".zarr")
    with zipfile.ZipFile(tmp_path / "weather.datastore.zarr.zip", "w", compression) as archive:
        for path in root.rglob("*"):
            archive.write(path, prefix + str(path.relative_to(root)))
    assert_same(open_dataset(tmp_path / "weather.datastore.zarr.zip"), zarr_of(weather))
    assert_same(open_dataset(shutil.copy(weather, tmp_path)), zarr_of(weather))


def test_reference_url_as_base(tmp_path):
    base = mdp_like()
    root = save(base, tmp_path / "base.zarr", zarr_format=2)
    files = [path for path in root.rglob("*") if path.is_file()]
    references = {
        str(path.relative_to(root)): path.read_text()
        if path.name[0] == "."
        else [f"{{{{root}}}}/{path.relative_to(root)}"]
        for path in files
    }
    (tmp_path / "index.json").write_text(
        json.dumps({"version": 1, "templates": {"root": str(root)}, "refs": references})
    )
    config = view(
        tmp_path / "view.yaml",
        "reference://",
        storage_options={"fo": "index.json"},
        subsetting={"state_feature": ["d", "a"]},
    )
    assert_same(open_dataset(config), base.sel(state_feature=["d", "a"]))
    (root / "state/3.0.0").unlink()
    with pytest.raises(VirtualMDPError, match=r"state/3\.0\.0"):
        open_dataset(config).state.load()


@pytest.mark.slow
def test_an_old_dataset_with_object_strings_and_no_config(tmp_path):
    base = mdp_like()
    for name in ("splits", "state_feature", "state_feature_units", "split_name", "split_part"):
        base[name] = base[name].astype(object)
    path = save(base, tmp_path / "old.zarr", zarr_format=2)
    assert_same(
        load_virtual_dataset_subset(path, state_feature=["e", "b"]), base.sel(state_feature=["e", "b"])
    )
    with unwarned():
        found = load_virtual_dataset_subset(
            path, time=slice(base.indexes["time"][2], None, pd.Timedelta("6h")), x=base.x[4:5]
        )
    xr.testing.assert_equal(found.state, base.state[2::2, 3:6])

    doubled = {
        "category": "state",
        "function": "virtual_mdp.functions.rescale",
        "inputs": {"x": "state.a"},
        "store": True,
    }
    config = view(
        tmp_path / "view.yaml", path, derived_features={"same": doubled}, rename={"state_feature": {"b": "z"}}
    )
    virtual_mdp.build(config)
    for name in ("out.json", "out.icechunk"):
        virtual_mdp.export(config, tmp_path / name, copy_cut_chunks=True)
        assert open_dataset(tmp_path / name).state_feature_units.values.tolist() == [*"KKKKK", ""]
