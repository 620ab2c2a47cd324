"""Results follow the data, whatever its metadata says."""

import os
import shutil
import zipfile

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.changes import (
    BLOSC,
    PERIOD,
    assert_serves,
    backdate,
    direct_config,
    noise,
    repair,
    steps_decoded,
    three_hourly,
)
from tests.support.data import (
    an_input,
    edit_yaml,
    mdp_config,
    mdp_like,
    save,
    view,
)
from tests.support.features import SPEED
from tests.support.grib import write_grib
from tests.support.server import serve
from tests.support.statistics import assert_exact
from tests.support.tools import VMDP, run, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, export, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def with_values_of(dataset, other):
    """As xarray saves an edited copy: with the old statistics and the old `created_on`."""
    return dataset.assign(state=other.state)


@pytest.mark.slow
def test_an_edited_copy_gets_its_own_statistics(tmp_path):
    kelvin = noise()
    save(kelvin, tmp_path / "kelvin.zarr")
    save(kelvin.assign(state=kelvin.state - 273.15), tmp_path / "celsius.zarr")
    for name, mean in (("kelvin", 280), ("celsius", 7)):
        build(config := view(tmp_path / f"{name}.yaml", f"{name}.zarr", statistics="recompute"))
        np.testing.assert_allclose(open_dataset(config).state__train__mean, mean, atol=3)
        assert_exact(open_dataset(config))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["repointed", "written anew"])
def test_another_base_with_the_same_metadata(tmp_path, how):
    base, keys = noise(), {"statistics": "recompute", "derived_features": {"ws": {**SPEED, "store": True}}}
    build(config := view(tmp_path / "view.yaml", save(base, tmp_path / "base.zarr"), **keys))
    other = with_values_of(base, noise(1))
    view(config, save(other, tmp_path / ("other.zarr" if how == "repointed" else "base.zarr")), **keys)
    for feature in ("a", "ws"):
        with pytest.raises(VirtualMDPError, match=r"(?s)changed.*vmdp build"):
            open_dataset(config).state.sel(state_feature=feature).load()
    assert "up to date" not in vmdp("build", config)
    found = open_dataset(config)
    np.testing.assert_allclose(found.state[..., 3], np.hypot(other.state[..., 0], other.state[..., 1]), 1e-6)
    assert_exact(found)


@pytest.mark.slow
@pytest.mark.parametrize("deletes_the_build", [False, True])
@pytest.mark.parametrize("kind", ["base", "source"])
def test_a_repaired_step_is_named_and_measured_again_alone(tmp_path, kind, deletes_the_build):
    if kind == "base":
        data, name = save(noise(steps=20), tmp_path / "base.zarr"), "state"
        config = view(tmp_path / "view.yaml", data, statistics="recompute")
    else:
        data, name, config = tmp_path / "source.zarr", "t", direct_config(tmp_path)
        three_hourly(20).to_zarr(data, encoding={"t": {"chunks": (1, 4, 5)}})
    repair(data, name, 9, -9999)
    backdate(tmp_path)
    build(config)
    reader = open_dataset(config)
    repair(data, name, 9, 280)
    for dataset in (reader, open_dataset(config)):
        assert dataset.state[:9].min() > 200
        with pytest.raises(VirtualMDPError, match=rf"(?s){name}/c/9/0/0 has changed since.*vmdp build"):
            dataset.state[9].load()
    assert f"{name}/c/9/0/0 has changed" in vmdp("verify", config, status=1)
    if deletes_the_build:
        shutil.rmtree(config.with_suffix(".vmdp"))
    with watch_reads() as reads:
        build(config)
    # The step, and those that its differences reach.
    assert steps_decoded(reads, name) == [7, 8, 9, 10]
    assert_exact(open_dataset(config))


def test_a_write_just_after_a_build_shows_though_its_mtime_is_put_back(tmp_path):
    base = save(noise(), tmp_path / "base.zarr", compressors=None)
    build(config := view(tmp_path / "view.yaml", base, statistics="recompute"))
    chunk = base / "state/c/2/0/0"
    status = chunk.stat()
    chunk.write_bytes(bytes(status.st_size))
    os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    build(config)
    assert_exact(open_dataset(config))


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_corrected_offset_in_an_unconsolidated_source(tmp_path, zarr_format):
    source, packing = tmp_path / "source.zarr", {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32768}
    encoding = {"t": {**packing, "add_offset": 280.0}}
    three_hourly().to_zarr(source, encoding=encoding, consolidated=False, zarr_format=zarr_format)
    build(config := direct_config(tmp_path))
    zarr.open_array(source / "t").attrs["add_offset"] = 7.0
    with pytest.raises(VirtualMDPError, match=r"(?s)source.zarr has changed.*vmdp build"):
        open_dataset(config).load()
    shutil.rmtree(config.with_suffix(".vmdp"))
    build(config)
    assert_serves(config, xr.open_zarr(source, consolidated=False))


def test_the_order_of_derived_features_counts(tmp_path):
    features = {"ws": SPEED, "a": {**SPEED, "replace": True}}
    config = view(tmp_path / "view.yaml", save(noise(), tmp_path / "base.zarr"), derived_features=features)
    build(config)
    edit_yaml(config, lambda keys: keys.update(derived_features=dict(reversed(features.items()))))
    with pytest.raises(VirtualMDPError, match="stale: the order of derived_features changed"):
        open_dataset(config)


@pytest.mark.slow
def test_a_zipped_sharded_source_is_rewritten(tmp_path):
    config = direct_config(tmp_path, "source.zarr.zip")
    for source in (three_hourly(), three_hourly(seed=1).round()):
        source.to_zarr(
            tmp_path / "plain", mode="w", encoding={"t": {"chunks": (1, 4, 5), "shards": (4, 4, 5)}}
        )
        with zipfile.ZipFile(tmp_path / "source.zarr.zip", "w") as archive:
            for path in sorted((tmp_path / "plain").rglob("*")):
                if path.is_file():
                    archive.write(path, path.relative_to(tmp_path / "plain"))
        build(config)
        assert_serves(config, source)


def test_a_remote_base_is_rewritten(tmp_path):
    with serve(tmp_path) as server:
        config = view(tmp_path / "view.yaml", f"{server.url}/base.zarr", subsetting={"state_feature": "b"})
        for base in (noise(0, 2, 300, 250), mdp_like(2, 300, 250, "abc")):
            save(base, tmp_path / "base.zarr", compressors=BLOSC)
            np.testing.assert_array_equal(open_dataset(config).state[..., 0], base.state[..., 1])


@pytest.mark.slow
def test_a_remote_chunk_is_repaired(tmp_path):
    base = save(noise(), tmp_path / "base.zarr")
    with serve(tmp_path) as server:
        build(config := view(tmp_path / "view.yaml", f"{server.url}/base.zarr", statistics="recompute"))
        server.log.clear()
        assert "up to date" in vmdp("build", config)
        assert server.sent("/state/c/") == 0
        repair(base, "state", 3, 0)
        with pytest.raises(VirtualMDPError, match="state/c/3/0/0 has changed"):
            open_dataset(config).load()
        build(config)
        assert_exact(open_dataset(config))


@pytest.mark.slow
def test_grib_is_scanned_again_under_other_definitions(tmp_path):
    values = three_hourly(1).t[0].values.ravel().astype(float)
    write_grib(tmp_path / "t.grib", "regular_ll_pl_grib2", 0, {500: values})
    (tmp_path / "definitions/grib2").mkdir(parents=True)
    (tmp_path / "definitions/grib2/cfVarName.def").write_text(
        "'warmth' = { discipline = 0; parameterCategory = 0; parameterNumber = 0; }\n"
    )
    axes = ["longitude", "latitude"]
    config = mdp_config(
        tmp_path / "grib.yaml", {"one": an_input("t.grib", ["warmth"], "state", ["time", *axes], axes)}
    )
    assert "warmth" in vmdp("build", config, status=2)
    run(VMDP, "build", config, env={"ECCODES_DEFINITION_PATH": f"{tmp_path}/definitions:/MEMFS/definitions"})
    assert list(open_dataset(config).state_feature.values) == ["warmth"]


def test_a_config_named_like_its_source(tmp_path):
    (source := three_hourly()).to_zarr(tmp_path / "icon.zarr")
    config = mdp_config(tmp_path / "icon.yaml", {"one": an_input("icon.zarr", ["t"])}, PERIOD)
    with pytest.raises(VirtualMDPError, match=r"(?s)icon.zarr is its source.*vmdp build"):
        open_dataset(config)
    build(config)
    assert_serves(config, source)
    assert_serves(view(tmp_path / "view.yaml", config), source)


def flip_a_bit(path, position):
    status, data = path.stat(), bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["base", "inherited statistics", "netcdf"])
def test_a_flipped_bit_under_its_old_mtime(tmp_path, kind):
    if kind == "netcdf":
        source, config = three_hourly(), direct_config(tmp_path, "source.nc")
        source.to_netcdf(file := tmp_path / "source.nc")
        position = file.read_bytes().index(source.t[2].values.tobytes())
    else:
        base = save(noise(), tmp_path / "base.zarr", compressors=None)
        keys = {"statistics": "recompute"} if kind == "base" else {"derived_features": {"ws": SPEED}}
        config, file, position = view(tmp_path / "view.yaml", base, **keys), base / "state/c/2/0/0", -2
    backdate(tmp_path)
    build(config)
    assert "have the checksums" in vmdp("verify", config, "--deep")
    flip_a_bit(file, position + 2 * (kind == "netcdf"))
    report = vmdp("verify", config, "--deep", status=1)
    assert str(file) in report and "--force" in report
    vmdp("build", config, "--force")
    vmdp("verify", config, "--deep")
    if kind != "inherited statistics":
        assert_exact(open_dataset(config))


@pytest.mark.slow
def test_force_trusts_no_cache_and_no_base(tmp_path):
    three_hourly(6).to_zarr(tmp_path / "source.zarr", encoding={"t": {"chunks": (1, 4, 5)}})
    build(direct_config(tmp_path))
    config = view(tmp_path / "view.yaml", "direct.yaml", statistics="recompute")
    build(config)
    pointers = [path.read_text() for path in sorted(tmp_path.glob("*.vmdp/current.json"))]
    assert len(pointers) == 2
    with watch_reads() as reads:
        build(config, force=True)
    assert steps_decoded(reads, "/t") == list(range(6))
    assert not {path.read_text() for path in tmp_path.glob("*.vmdp/current.json")} & set(pointers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "format"), [("out.json", None), ("out.zarr", "linked"), ("out.zarr", "copy")]
)
def test_no_export_puts_new_values_beside_old_statistics(tmp_path, target, format):
    base = save(noise(), tmp_path / "base.zarr")
    build(config := view(tmp_path / "view.yaml", base, statistics="recompute"))
    repair(base, "state", 3, 0)
    with pytest.raises(VirtualMDPError, match=r"(?s)state/c/3/0/0 has changed.*vmdp build"):
        export(config, tmp_path / target, format)
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.slow
def test_what_a_forced_build_finds_reaches_other_datastores(tmp_path):
    base = save(noise(), tmp_path / "base.zarr", compressors=None)
    backdate(tmp_path)
    parent = view(tmp_path / "parent.yaml", base, statistics="recompute")
    others = [
        view(tmp_path / f"{name}.yaml", below, statistics="recompute")
        for name, below in (("child", parent), ("sibling", base))
    ]
    for config in others:
        build(config)
    flip_a_bit(base / "state/c/2/0/0", -1)
    build(parent, force=True)
    for config in others:
        assert "up to date" not in vmdp("build", config)
        assert_exact(open_dataset(config))
        assert "up to date" in vmdp("build", config)


@pytest.mark.slow
@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_stored_feature_notices_a_step_set_to_the_fill_value(tmp_path, fill):
    base = save(noise(), tmp_path / "base.zarr", fill_value=fill)
    keys = {"derived_features": {"ws": {**SPEED, "store": True}}, "subsetting": {"state_feature": "ws"}}
    build(config := view(tmp_path / "view.yaml", base, **keys))
    zarr.open_array(base / "state")[2] = fill
    assert not (base / "state/c/2/0/0").exists()
    with pytest.raises(VirtualMDPError, match="stored values of ws are out of date"):
        open_dataset(config).load()
    assert "state/c/2/0/0" in vmdp("verify", config, status=1)


@pytest.mark.slow
def test_an_incremental_build_gives_the_bits_of_a_forced_one(tmp_path):
    base = save(
        noise(nx=30, ny=30),
        tmp_path / "base.zarr",
        chunks={"state_feature": 1},
        shards={"time": 2, "state_feature": 3},
    )
    build(config := view(tmp_path / "view.yaml", base, statistics="recompute"))
    # A constant field is measured in float64, and must not take its neighbours with it.
    zarr.open_array(base / "state")[:, 0] = 7
    build(config)
    incremental = open_dataset(config).load()
    build(config, force=True)
    xr.testing.assert_equal(open_dataset(config), incremental)


@pytest.mark.slow
def test_an_environment_variable_that_names_another_source(tmp_path, monkeypatch):
    config, sources = (
        direct_config(tmp_path, "${SOURCE}.nc"),
        {"first": three_hourly(), "second": three_hourly(seed=1)},
    )
    for name, source in sources.items():
        source.to_netcdf(tmp_path / f"{name}.nc")
    monkeypatch.setenv("SOURCE", "first")
    build(config)
    monkeypatch.setenv("SOURCE", "second")
    with pytest.raises(VirtualMDPError, match="stale: an environment variable"):
        open_dataset(config)
    assert "left out: first.nc" in vmdp("build", config)
    monkeypatch.delenv("SOURCE")
    assert_serves(config, sources["second"])
