"""Configs that are given as mappings, and mdp configs that stand inline. Their oracle is a file."""

import copy
import datetime
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

from tests.support.data import (
    an_input,
    assert_same,
    gridded,
    mdp_config,
    mdp_like,
    save,
    stacked,
    write_yaml,
)
from tests.support.lam import lam_config
from tests.support.server import serve
from tests.support.tools import snapshot, unwarned, vmdp
from virtual_mdp import (
    VirtualMDPError,
    audit,
    build,
    draft,
    export,
    load_virtual_dataset_subset,
    open_dataset,
)
from virtual_mdp._datastore.opening import open_datastore

BASE, INTERIOR = "base_datastore_config_path", "interior_dataset_config_path"
SOURCE = gridded(nx=6)
SOURCE.coords["lon"], SOURCE.coords["lat"] = xr.broadcast(10 + SOURCE.x / 10, 50 + SOURCE.y / 10)
HALVED = {"coarsen": {"x": 2}, "statistics": "recompute"}
CALL_BUILD = re.escape("Run `virtual_mdp.build(config)`")


@pytest.fixture
def config(tmp_path, monkeypatch):
    """An mdp config with a relative path, which is also in the file `direct.yaml`."""
    monkeypatch.chdir(tmp_path)
    SOURCE.to_netcdf("source.nc", engine="h5netcdf")
    inputs = {"all": an_input("source.nc", ["t"])}
    return yaml.safe_load(mdp_config(tmp_path / "direct.yaml", inputs, ("2020", "2020")).read_text())


@pytest.mark.slow
def test_it_is_the_same_as_a_file_and_builds_in_the_cache(config, tmp_path):
    view = {BASE: config, **HALVED}
    before = snapshot(tmp_path)
    for unbuilt in (config, view):
        with pytest.raises(VirtualMDPError, match=CALL_BUILD):
            open_dataset(unbuilt)
    assert snapshot(tmp_path) == before
    build(view)
    assert {path.name for path in tmp_path.iterdir()} == {".vmdp-cache", "direct.yaml", "source.nc"}
    build("direct.yaml")
    build(write_yaml(tmp_path / "view.yaml", **{BASE: "direct.yaml"}, **HALVED))
    for mapping, file in ((config, "direct.yaml"), (view, "view.yaml"), ({BASE: view}, "view.yaml")):
        assert_same(open_dataset(mapping), open_dataset(file))
    assert open_datastore(view).fingerprint == open_datastore("view.yaml").fingerprint
    assert_same(xr.open_dataset(view, engine="virtual_mdp"), open_dataset("view.yaml"))
    assert_same(*(load_virtual_dataset_subset(base, y=slice(10, 20)) for base in (config, "direct.yaml")))
    export(view, "copy.zarr", "copy")
    assert_same(open_dataset("copy.zarr"), open_dataset("view.yaml"))
    # These keys need no new build, and the order of the keys means nothing.
    open_dataset({"kinds": {"plain": "t"}, **dict(reversed(config.items()))})


def test_it_keeps_what_it_meant_at_the_call(config, tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_CACHE_DIR", str(tmp_path / "cache"))
    edited, absolute = copy.deepcopy(config), copy.deepcopy(config)
    absolute["inputs"]["all"]["path"] = tmp_path / "source.nc"
    build(config), build(absolute)
    first = open_dataset(edited)
    edited["inputs"]["all"]["path"] = "gone.nc"
    (tmp_path / "other").mkdir()
    monkeypatch.chdir("other")
    (SOURCE + 1).to_netcdf("source.nc", engine="h5netcdf")
    with pytest.raises(VirtualMDPError, match=CALL_BUILD):
        open_dataset(config)
    build(config)
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(SOURCE.t + 1))
    for dataset in (first, pickle.loads(pickle.dumps(first)), open_dataset(absolute)):
        np.testing.assert_array_equal(dataset.state[..., 0], stacked(SOURCE.t))


def test_xarray_is_not_left_to_mix_up_two_directories(tmp_path, monkeypatch):
    def open_in(name, dataset):
        monkeypatch.chdir(save(dataset, tmp_path / name / "base.zarr").parent)
        return xr.open_dataset({"base_dataset_path": "base.zarr"}, engine="virtual_mdp", chunks={})

    # A persisted array keeps the names of its chunks, though nothing of the dataset is left.
    first = open_in("first", mdp_like()).state.persist()
    second = open_in("second", mdp_like().assign(state=lambda dataset: dataset.state + 1)).state
    assert (second - first == 1).all()


def test_xarray_is_not_left_to_mix_up_two_builds(config):
    def built_from(source):
        source.to_netcdf("source.nc", engine="h5netcdf")
        build(config)
        return xr.open_dataset(config, engine="virtual_mdp", chunks={}).state.persist()

    first, second = built_from(SOURCE), built_from(SOURCE + 1)
    np.testing.assert_allclose(second - first, 1, atol=1e-3)


@pytest.mark.slow
def test_an_input_follows_the_references_that_its_options_name(config, tmp_path):
    def reading(name, source):
        store = tmp_path / f"{name}.zarr"
        source.to_zarr(store, zarr_format=2, consolidated=False)
        files = {str(file.relative_to(store)): file for file in store.rglob("*") if file.is_file()}
        references = {
            key: file.read_text() if "." in key[0] or "/." in key else [str(file)]
            for key, file in files.items()
        }
        Path(f"{name}.json").write_text(json.dumps(references))
        inputs = {"all": an_input("reference://", ["t"], storage_options={"fo": f"{name}.json"})}
        return {**config, "inputs": inputs}

    first, second = reading("first", SOURCE), reading("second", SOURCE + 1)
    build(first), build(write_yaml(tmp_path / "file.yaml", **first))
    for edited in (second, write_yaml(tmp_path / "file.yaml", **second)):
        with pytest.raises(VirtualMDPError, match=r"Run `.*build"):
            open_dataset(edited)
        with unwarned():  # The file's earlier source is gone.
            build(edited)
        np.testing.assert_array_equal(open_dataset(edited).state[..., 0], stacked(SOURCE.t + 1))
    np.testing.assert_array_equal(open_dataset(first).state[..., 0], stacked(SOURCE.t))
    assert "file.yaml" in vmdp("dependents", "second.json", tmp_path)


def test_two_mappings_in_one_cannot_share_a_build_path(config):
    kept = {**config, "build_path": "kept"}
    build({BASE: kept, "regrid": {"to": {**kept, "kinds": {"plain": "t"}}}})
    for view in (
        {BASE: kept, **HALVED, "build_path": "./kept"},
        {BASE: kept, "regrid": {"to": {**kept, "dataset_version": "v2"}}},
    ):
        with pytest.raises(VirtualMDPError, match=r"build_path is .*kept, where another config"):
            build(view)
    open_dataset(kept).load()


@pytest.mark.slow
def test_a_draft_keeps_the_credentials_that_it_was_given(config, tmp_path):
    save(mdp_like(), tmp_path / "base.zarr")
    with serve(tmp_path) as server, unwarned():
        source, base = (f"{server.url}/{name}?sig=hunter2" for name in ("source.nc", "base.zarr"))
        assert draft(source)["inputs"]["state"]["path"] == source
        assert draft(base)["base_dataset_path"] == base


def test_bad_arguments_and_a_lost_working_directory_are_named(config, tmp_path, monkeypatch):
    for call in (lambda: audit(config, plot=True), lambda: export(config, None)):
        with pytest.raises(VirtualMDPError, match=r"`(plot|target)` takes the path"):
            call()
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir("gone")
    (tmp_path / "gone").rmdir()
    for function, given in ((build, config), (open_dataset, tmp_path / "direct.yaml"), (draft, "*.nc")):
        with pytest.raises(VirtualMDPError, match="working directory was deleted"):
            function(given)


def test_lost_stored_values_are_built_again(config, tmp_path):
    config["inputs"]["all"]["virtual"] = False
    for lost in ("*/*/stored-*/state/c", "*"):
        build(config)
        state = open_dataset(config).state
        np.testing.assert_array_equal(state[0, :, 0], stacked(SOURCE.t)[0])
        for path in list(tmp_path.glob(f".vmdp-cache/{lost}")):
            shutil.rmtree(path)
        with pytest.raises(VirtualMDPError, match=CALL_BUILD):
            state[1].load()


@pytest.mark.slow
def test_any_of_the_cache_may_be_deleted(config, tmp_path):
    build(config)
    for lost in ("**/current.json", "**/runs.npz", "**/ledger.npz", ""):
        opened = open_dataset(config)
        for path in tmp_path.glob(f".vmdp-cache/{lost}"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with pytest.raises(VirtualMDPError, match=CALL_BUILD):
            opened.load(), open_dataset(config)
        build(config)
    build({**config, "build_path": "kept"})
    shutil.rmtree(".vmdp-cache")
    open_dataset({BASE: {**config, "build_path": "kept"}}).load()


@pytest.mark.slow
def test_no_credential_reaches_the_disk_and_a_new_one_keeps_the_build(config, tmp_path):
    def with_credential(secret, **options):
        remote = copy.deepcopy(config)
        options["client_kwargs"] = {"headers": {"X-Key": secret}}
        remote["inputs"]["all"].update(path=f"{server.url}/source.nc?sig={secret}", storage_options=options)
        return {BASE: remote, **HALVED}

    with serve(tmp_path) as server:
        build(with_credential("hunter2"))
        export(with_credential("hunter2"), "copy.zarr", "copy")
        open_dataset(with_credential("renewed")).load()
        with pytest.raises(VirtualMDPError, match=CALL_BUILD):
            open_dataset(with_credential("hunter2", endpoint_url=server.url))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save(mdp_like(features=["850", "b", "c"]), tmp_path_factory.mktemp("mappings") / "base.zarr")


def test_pythons_values_count_as_users_would_write_them(base):
    found = open_dataset(
        {
            "base_dataset_path": Path(base),
            "subsetting": {
                "state_feature": (np.str_("c"), 850),
                "time": slice(datetime.datetime(2020, 1, 1, 3), pd.Timestamp("2020-01-01T15"), None),
                "x": np.array([0, 2000]),
            },
            "rename": {"state_feature": {np.int64(850): "a"}},
            "interpolate": {"step": datetime.timedelta(hours=3)},
        }
    )
    expected = xr.open_zarr(base).state.isel(time=slice(1, 6), state_feature=[2, 0])
    np.testing.assert_array_equal(
        found.state, expected[..., expected.x.isin([0, 2000]).values].transpose(*found.state.dims)
    )
    assert list(found.state_feature) == ["c", "a"]


ENDLESS = {}
ENDLESS["join"] = [ENDLESS]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"subsetting": {"state_feature": {"b", "c"}}}, "subsetting.state_feature has the type set"),
        ({"subsetting": {"time": {"drop": iter([])}}}, "subsetting.time.drop has the type list_iterator"),
        ({"extra": {"a": [b"bytes"]}}, "extra.a has the type bytes"),
        ({"coarsen": {"x": slice(2)}}, "coarsen.x has the type slice.*\nOnly `subsetting`"),
        ({"derived_features": {"d": {"function": abs}}}, "derived_features.d.function .*\nName a function"),
        ({"join": xr.Dataset()}, "join has the type Dataset"),
        ({"subsetting": {"x": np.ma.masked_equal([0, 1000], 0)}}, "subsetting.x has the type MaskedArray"),
        ({"rename": {"state_feature": {850: "a", "850": "d"}}}, "rename.state_feature.850 is a duplicate"),
        ({"extra": {(1, 2): 3}}, r"extra has the key \(1, 2\)"),
        (ENDLESS, "join.join.join.join is nested deeper"),
        ({"extra": datetime.timedelta(days=10**6)}, "extra has a value of the wrong kind"),
        ({"datastore": {}}, "is a neural-lam config"),
        ({"subseting": {}}, "subseting is an unknown key"),
    ],
)
def test_anything_else_is_refused_with_its_key(base, keys, message):
    with pytest.raises(VirtualMDPError, match=f"<mapping.*>: {message}"):
        open_dataset({"base_dataset_path": base, **keys})


@pytest.mark.slow
def test_an_mdp_config_stands_inline_in_a_file_too(config, tmp_path):
    small = copy.deepcopy(config)
    small["inputs"]["all"]["coord_ranges"] = {"x": {"start": 0, "end": 30}}
    file = tmp_path / "all.yaml"
    build(write_yaml(file, **{BASE: {BASE: config, "statistics": "recompute"}}))
    # The build under this key is now a direct one, and another config only gives its grid.
    write_yaml(file, **{BASE: config}, regrid={"to": small})
    with pytest.raises(VirtualMDPError, match=re.escape(f"`vmdp build {file}`")):
        open_dataset(file)
    build(file)
    shutil.rmtree(".vmdp-cache")
    np.testing.assert_array_equal(open_dataset(file).state[..., 0], stacked(SOURCE.t[..., :4]))
    assert [path.name for path in tmp_path.glob("*.vmdp")] == ["all.vmdp"]
    assert f"direct: {BASE} in {file}" in vmdp("info", file)
    assert str(file) in vmdp("dependents", "source.nc", tmp_path)
    study = lam_config(tmp_path / "lam.yaml", file)
    assert "holds an mdp config" in vmdp("ablate", study, "-o", "study", "--vary", "coarsen.x=1,2", status=2)
    write_yaml(file, **{BASE: {**config, "inputs": {"all": an_input("gone.nc", ["t"])}}})
    assert f"{BASE}.inputs.all.path: nothing is at" in vmdp("build", file, status=2)


def test_the_interior_of_an_mdp_config_may_be_a_mapping(config, tmp_path):
    small = copy.deepcopy(config)
    small["inputs"]["all"]["coord_ranges"] = {"x": {"start": 10, "end": 30}, "y": {"start": 10, "end": 20}}
    rings = [
        {
            **config,
            "output": {
                **config["output"],
                "domain_cropping": {"margin_width_degrees": 0.9, INTERIOR: interior},
            },
        }
        for interior in (small, write_yaml(tmp_path / "small.yaml", **small))
    ]
    for ring in rings:
        build(ring)
    assert open_dataset(rings[0]).sizes["grid_index"] < 18
    assert_same(*map(open_dataset, rings))
