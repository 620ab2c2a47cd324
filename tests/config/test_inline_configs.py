"""Virtual configs that stand inline in another. Their oracle is the same config in a file of its own."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

from tests.support.data import assert_same, edit_yaml, save, view, write_yaml
from tests.support.grids import on_lat_lon
from tests.support.lam import lam_config
from tests.support.tools import snapshot, vmdp
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._views.relocation import relocated

BASE, INTERIOR = "base_datastore_config_path", "interior_dataset_config_path"
AREA = {"base_dataset_path": "data/fine.zarr", "subsetting": {"trim_edge": 1, "state_feature": ["a", "b"]}}
OWN = {"base_dataset_path": "data/fine.zarr", "subsetting": {"trim_edge": 2}, "statistics": "recompute"}
RING = {
    "base_dataset_path": "data/coarse.zarr",
    "interpolate": {"step": "PT3H"},
    "domain_cropping": {INTERIOR: AREA, "margin_width_degrees": 3},
    "rename": {"state_feature": {"p": "a", "q": "b"}},
}
RENAMED = {BASE: OWN, "rename": {"state_feature": {"a": "d", "b": "e", "c": "f"}}}
LATER = {"base_dataset_path": "data/later.zarr", "subsetting": AREA["subsetting"]}
FILLED = {**AREA, "transform": {"a": [{"fill": "mean"}]}}
EXPERIMENTS = {
    "cutout": {BASE: AREA, "cutout": RING},
    "join": {BASE: OWN, "join": [RENAMED]},
    "concat": {BASE: AREA, "concat": LATER, "statistics": "recompute"},
    "regrid": {"base_dataset_path": "data/coarse.zarr", "regrid": {"to": {BASE: AREA}}},
    "lender": {**FILLED, "statistics": {"from": {**FILLED, **OWN}}},
    "transforms": {
        BASE: {**AREA, "transform": {"a": "sqrt"}},
        "cutout": {**RING, "transform": {"p": "sqrt"}},
    },
    "lender of a grid": {**AREA, "regrid": {"to": {**OWN, "statistics": {"from": OWN}}}},
}


@pytest.fixture
def config(tmp_path):
    """The place for a config, beside its data."""
    axes = np.arange(10, 18.0), np.arange(50, 57.0)
    save(on_lat_lon(*axes, times=7, features="abc"), tmp_path / "data/fine.zarr")
    save(on_lat_lon(*axes, times=3, features="abc", start="2020-01-01T21:00"), tmp_path / "data/later.zarr")
    coarse = on_lat_lon(np.arange(0.5, 30, 2), np.arange(40.5, 66, 2), times=4, features="pq", step="6h")
    save(coarse, tmp_path / "data/coarse.zarr")
    return tmp_path / "experiment.yaml"


def in_files(value, directory, is_top=True):
    """Write each inline config to a file of its own, and name that in its place."""
    if isinstance(value, list):
        return [in_files(item, directory, False) for item in value]
    if not isinstance(value, dict):
        return value
    keys = {key: in_files(item, directory, False) for key, item in value.items()}
    if is_top or len(keys) == 1 or not {BASE, "base_dataset_path"} & set(keys):
        return keys
    return write_yaml(directory / f"part{len(list(directory.glob('part*.yaml')))}.yaml", **keys).name


def facts(config):
    return json.loads(vmdp("info", config, "--json"))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_it_is_the_same_as_in_files_and_all_is_built_in_one_place(name, config, tmp_path):
    build(write_yaml(config, **EXPERIMENTS[name]))
    assert {path.name for path in tmp_path.glob("*.vmdp")} <= {"experiment.vmdp"}
    apart = write_yaml(tmp_path / "apart.yaml", **in_files(EXPERIMENTS[name], tmp_path))
    for path in [*sorted(tmp_path.glob("part*.yaml")), apart]:
        build(path)
    before = snapshot(tmp_path)
    assert_same(pickle.loads(pickle.dumps(open_dataset(config))), open_dataset(apart))
    assert facts(config)["fingerprint"] == facts(apart)["fingerprint"]
    vmdp("verify", config)
    assert snapshot(tmp_path) == before
    export(config, tmp_path / "copy.zarr", "copy")
    assert_same(xr.open_zarr(tmp_path / "copy.zarr"), open_dataset(apart))


@pytest.mark.slow
def test_an_alias_has_one_build_which_an_edit_makes_stale(config, tmp_path):
    write_yaml(config, **EXPERIMENTS["join"])
    assert "*id001" in config.read_text()
    command = re.escape(f"`vmdp build {config}`")
    with pytest.raises(VirtualMDPError, match=f"recompute` under {BASE}.\nRun {command}"):
        open_dataset(config)
    assert f"Built {tmp_path / 'experiment.vmdp'}" in vmdp("build", config)
    assert "is up to date" in vmdp("build", config)
    assert len(list(tmp_path.glob("experiment.vmdp/inline-*"))) == 1
    assert f"view: join[0] in {config}" in vmdp("info", config)
    edit_yaml(config, lambda keys: keys[BASE]["subsetting"].update(trim_edge=1))
    with pytest.raises(VirtualMDPError, match=f"stale: {BASE}.subsetting.trim_edge changed.\nRun {command}"):
        open_dataset(config)
    build(config)
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name} moved")) / config.name
    assert_same(open_dataset(moved), open_dataset(config))


def test_an_edit_of_an_inline_view_makes_the_outer_build_stale(config):
    build(write_yaml(config, **EXPERIMENTS["cutout"], statistics="recompute"))
    edit_yaml(config, lambda keys: keys["cutout"]["domain_cropping"].update(margin_width_degrees=5))
    with pytest.raises(VirtualMDPError, match=r"stale: the base \(cutout\) changed"):
        open_dataset(config)


@pytest.mark.slow
def test_the_build_of_a_removed_config_goes_as_an_old_build_does(config, tmp_path):
    build(write_yaml(config, **{BASE: OWN}))
    (directory,) = tmp_path.glob("experiment.vmdp/inline-*")
    running = open_dataset(config)
    for left in ("build-", "retired-"):
        build(write_yaml(config, **OWN), force=True)
        assert [path.name[:-12] for path in directory.iterdir()] == [left]
    running.state.load()


@pytest.mark.slow
def test_a_stale_build_that_nothing_uses_is_mended_by_the_proposed_command(config):
    build(write_yaml(config, **{BASE: AREA, "cutout": {**RING, "statistics": "recompute"}}))
    write_yaml(config, **EXPERIMENTS["cutout"])
    assert f"`vmdp build {config}`" in vmdp("verify", config, status=1)
    build(config)
    vmdp("verify", config)


def test_the_geometry_of_a_grid_is_kept_too(config):
    write_yaml(config, base_dataset_path="data/coarse.zarr", regrid={"to": RING})
    assert "Its geometry is kept" in vmdp("build", config)
    assert list(config.parent.glob("experiment.vmdp/inline-*/geometry-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cutout": {**RING, "interpolate": {"step": "PT4H"}}}, r"cutout\.interpolate\.step "),
        ({"cutout": {**RING, "interpolate": {"stp": 1}}}, r"cutout\.interpolate\.stp is an unknown key"),
        ({"cutout": {**RING, "subseting": {}}}, r"cutout\.subseting is an unknown key.\nDid you mean"),
        ({"join": [{BASE: {**AREA, "statistics": "x"}}]}, rf"join\[0\]\.{BASE}\.statistics is 'x'"),
        (
            {"regrid": {"to": {**AREA, "join": {**AREA, "subsetting": {"time": {"file": "none.txt"}}}}}},
            r"regrid\.to\.join\[0\]\.subsetting\.time\.file: ",
        ),
        (
            {"concat": {**AREA, "base_dataset_path": "x.zarr"}},
            r"concat\[0\]\.base_dataset_path leads nowhere",
        ),
        ({"cutout": {**RING, "base_fingerprint": "v1-0"}}, r"cutout\.base_fingerprint is v1-0"),
        ({"cutout": {"coarsen": {"x": 2}}}, "cutout: the config must name one base"),
        ({"cutout": {**RING, "build_path": "x"}}, r"cutout\.build_path is given in an inline config"),
        ({"cutout": {**RING, "graph_path": "x"}}, r"cutout\.graph_path is given in an inline config"),
        ({BASE: {**AREA, "n_boundary_points": 1}}, rf"{BASE}\.n_boundary_points is given in an inline"),
        ({BASE: {"inputs": {}, "build_path": "x"}}, rf"{BASE}\.build_path is given in an inline config"),
        ({BASE: [AREA]}, f"{BASE} has a value of the wrong kind"),
        ({"storage_options": {"anon": True}}, "storage_options is given, but"),
        (
            {"join": {BASE: "experiment.yaml", "extra": {}}},
            rf"its bases form a cycle.*\nPoint join\[0\]\.{BASE} ",
        ),
        (
            {BASE: OWN, "join": "data/later.zarr", "build_path": "data/later.zarr/b"},
            f"{BASE}: its build would",
        ),
    ],
)
def test_an_error_names_the_file_and_the_whole_key(keys, message, config, tmp_path):
    write_yaml(config, **{BASE: AREA, **keys})
    before = snapshot(tmp_path)
    with pytest.raises(VirtualMDPError, match=f"^{re.escape(str(config))}: {message}"):
        build(config)
    assert snapshot(tmp_path) == before


def test_inline_configs_count_towards_the_limit_of_depth(config):
    keys = AREA
    for _ in range(32):
        keys = {BASE: keys}
    with pytest.raises(VirtualMDPError, match="limit of 32 views"):
        open_dataset(write_yaml(config, **keys))


def test_dependents_follows_them(config, tmp_path):
    build(write_yaml(config, **{BASE: {**AREA, "statistics": "recompute"}, "cutout": {BASE: RING}}))
    assert "experiment.yaml" in vmdp("dependents", tmp_path / "data/coarse.zarr", tmp_path)
    assert "as its build" in vmdp("dependents", tmp_path / "experiment.vmdp", tmp_path)
    assert "Nothing" in vmdp("dependents", tmp_path / "data/later.zarr", tmp_path)


def test_a_neural_lam_config_may_subset_it(config, tmp_path):
    lam = lam_config(tmp_path / "lam.yaml", write_yaml(config, **EXPERIMENTS["join"]), time={"stride": 2})
    build(lam)
    assert not (tmp_path / "experiment.vmdp").exists()
    build(config)
    np.testing.assert_array_equal(open_dataset(lam).state, open_dataset(config).state[::2])


def test_a_credential_reaches_no_other_file(config, tmp_path):
    inner = {**OWN, "storage_options": {"secret": "s3cr3t"}}
    printed = vmdp("build", write_yaml(config, **{BASE: inner}, statistics="recompute"))
    printed += vmdp("info", config, "--json") + vmdp(
        "export", config, tmp_path / "out.zarr", "--format", "copy"
    )
    lam = lam_config(tmp_path / "lam.yaml", config)
    printed += vmdp("ablate", lam, "-o", tmp_path / "study", "--vary", "statistics=inherit", status=2)
    assert f"{BASE}.storage_options.secret holds a credential" in printed
    assert "s3cr3t" not in printed
    assert [name for name in snapshot(tmp_path) if b"s3cr3t" in Path(name).read_bytes()] == [str(config)]
    with pytest.raises(VirtualMDPError, match="base_dataset_path holds a credential"):
        relocated({"join": {"base_dataset_path": "https://me:s3cr3t@127.0.0.1/a.zarr"}}, config, tmp_path)
    with pytest.raises(VirtualMDPError, match=r"datastore\.config_path is not a path"):
        open_dataset(write_yaml(lam, datastore={"kind": "virtual-mdp", "config_path": inner}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "option", "old", "new"),
    [
        ("cutout", f"{BASE}.subsetting.trim_edge=2", "trim_edge: 1", "trim_edge: 2"),
        ("join", "join[0].rename.state_feature.a=z", "a: d", "a: z"),
        ("join", f"join.0.{BASE}.subsetting.trim_edge=1", "trim_edge: 2", "trim_edge: 1"),
        ("concat", "concat[0].base_dataset_path=data/later.zarr/", "later.zarr", "later.zarr/"),
        ("transforms", "cutout.domain_cropping.margin_width_degrees=5", "degrees: 3", "degrees: 5"),
        ("lender", "statistics.from.subsetting.trim_edge=3", "trim_edge: 2", "trim_edge: 3"),
    ],
)
def test_a_variant_is_what_that_edit_of_the_file_gives(name, option, old, new, config, tmp_path):
    build(write_yaml(config, **EXPERIMENTS[name]))
    vmdp("ablate", lam_config(tmp_path / "lam.yaml", config), "-o", tmp_path / "a/study", "--vary", option)
    (variant,) = tmp_path.glob("a/study/datastores/*.yaml")
    config.write_text(config.read_text().replace(old, new))
    for path in (config, variant):
        build(path)
    assert_same(open_dataset(variant), open_dataset(config))
    assert yaml.safe_load(variant.read_text()).keys() == EXPERIMENTS[name].keys()


@pytest.mark.parametrize("option", ["join[1].extra={}", "join.rename={}"])
def test_a_list_is_varied_by_a_position_that_it_has(option, config, tmp_path):
    lam = lam_config(
        tmp_path / "lam.yaml",
        view(config, "data/fine.zarr", join=[{**RENAMED, BASE: {"base_dataset_path": "data/fine.zarr"}}]),
    )
    assert "as in join[0]" in vmdp("ablate", lam, "-o", tmp_path / "study", "--vary", option, status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "option", "status", "message"),
    [
        ("cutout", "cutout.renam=null", 2, "has no cutout.renam to remove"),
        ("cutout", "cutout.interpolate.step=PT3H", 0, "is what the baseline has"),
        ("cutout", "cutout.interpolate=null", 2, "but cutout in the variant lacks"),
        ("cutout", "n_boundary_points=1,2", 2, "cutout.domain_cropping.margin_width_degrees"),
        ("regrid", "n_boundary_points=1,2", 0, "scored on other points"),
    ],
)
def test_a_variant_that_would_tell_nothing_is_named(name, option, status, message, config, tmp_path):
    lam = lam_config(tmp_path / "lam.yaml", write_yaml(config, **EXPERIMENTS[name]))
    assert message in vmdp("ablate", lam, "-o", tmp_path / "study", "--vary", option, status=status)
