"""Results follow the data, whatever its metadata says, and what did not change is not done again."""

import os
import shutil
import time
import zipfile

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import (
    an_input,
    edit_yaml,
    gridded,
    mdp_config,
    mdp_like,
    run_mdp,
    save,
    stacked,
    view,
)
from tests.support.server import serve
from tests.support.tools import VMDP, run, snapshot, vmdp, watch_reads
from tests.test_direct import write_grib
from tests.test_statistics import assert_exact
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, export, open_dataset

PERIOD = ("2020-01-01", "2021-01-01")
SPEED = {
    "category": "state",
    "function": "virtual_mdp.functions.wind_speed",
    "inputs": {"u": "state.a", "v": "state.b"},
}
BLOSC = zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")
pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def noise(seed=0, steps=8, nx=4, ny=3):
    values = np.random.default_rng(seed).normal(280, 9, (steps, nx * ny, 3)).astype("f4")
    return mdp_like(steps, nx, ny, "abc", values=values)


def three_hourly(*arguments, **keys):
    return gridded(*arguments, step="3h", **keys)


def with_values_of(dataset, other):
    """As xarray saves an edited copy: with the old statistics and the old `created_on`."""
    return dataset.assign(state=other.state)


def backdate(directory):
    """An hour old, like any data that was not written moments ago."""
    for path in directory.rglob("*"):
        os.utime(path, (time.time() - 3600,) * 2)


def repair(dataset, name, step, values):
    part = xr.open_zarr(dataset, chunks=None, consolidated=False)[[name]].isel(time=[step])
    part = part.drop_vars(part.coords).copy(data={name: np.broadcast_to(values, part[name].shape)})
    part.to_zarr(dataset, region={"time": slice(step, step + 1)}, consolidated=False)


def direct(directory, source="source.zarr", **keys):
    return mdp_config(directory / "direct.yaml", {"one": an_input(source, ["t"], **keys)}, PERIOD)


def assert_serves(config, source):
    found = open_dataset(config)
    np.testing.assert_array_equal(found.state[..., 0], stacked(source.t))
    assert_exact(found)


def steps_decoded(reads, array):
    return sorted(
        {int(name.partition(f"{array}/c/")[2].split("/")[0]) for name, _ in reads.decoded(array + "/c/")}
    )


def test_an_edited_copy_gets_its_own_statistics(tmp_path):
    kelvin = noise()
    save(kelvin, tmp_path / "kelvin.zarr")
    save(kelvin.assign(state=kelvin.state - 273.15), tmp_path / "celsius.zarr")
    for name, mean in (("kelvin", 280), ("celsius", 7)):
        build(config := view(tmp_path / f"{name}.yaml", f"{name}.zarr", statistics="recompute"))
        np.testing.assert_allclose(open_dataset(config).state__train__mean, mean, atol=3)
        assert_exact(open_dataset(config))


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


@pytest.mark.parametrize("deletes_the_build", [False, True])
@pytest.mark.parametrize("kind", ["base", "source"])
def test_a_repaired_step_is_named_and_measured_again_alone(tmp_path, kind, deletes_the_build):
    if kind == "base":
        data, name = save(noise(steps=20), tmp_path / "base.zarr"), "state"
        config = view(tmp_path / "view.yaml", data, statistics="recompute")
    else:
        data, name, config = tmp_path / "source.zarr", "t", direct(tmp_path)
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


def test_a_change_in_a_feature_that_is_left_out_disturbs_nothing(tmp_path):
    base = save(noise(steps=3, nx=300, ny=250), tmp_path / "base.zarr", compressors=None)
    config = view(tmp_path / "view.yaml", base, statistics="recompute", subsetting={"state_feature": "b"})
    build(config)
    zarr.open_array(base / "state")[1, 2] = 0
    assert_exact(open_dataset(config))
    with watch_reads() as reads:
        assert "up to date" in vmdp("build", config)
    assert not reads.decoded("/state/c/")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_corrected_offset_in_an_unconsolidated_source(tmp_path, zarr_format):
    source, packing = tmp_path / "source.zarr", {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32768}
    encoding = {"t": {**packing, "add_offset": 280.0}}
    three_hourly().to_zarr(source, encoding=encoding, consolidated=False, zarr_format=zarr_format)
    build(config := direct(tmp_path))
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


def test_a_zipped_sharded_source_is_rewritten(tmp_path):
    config = direct(tmp_path, "source.zarr.zip")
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


def test_a_copy_that_appears_beside_a_build_is_announced(tmp_path):
    three_hourly().to_zarr(tmp_path / "source.zarr")
    build(config := direct(tmp_path))
    run_mdp(config)
    for given in (config, view(tmp_path / "view.yaml", config)):
        with pytest.warns(VirtualMDPWarning, match="direct.zarr is opened in place of the direct datastore"):
            open_dataset(given)


@pytest.mark.parametrize(
    ("layout", "decoded"),
    [
        ({"chunks": (1, 4, 5)}, [8, 9, 10, 11, 12, 13]),
        ({"chunks": (4, 4, 5)}, [1, 2, 3]),
        ({"chunks": (4, 4, 5), "compressors": BLOSC}, [1, 2, 3]),
        ({"chunks": (1, 4, 5), "shards": (4, 4, 5)}, [2, 3]),
    ],
)
def test_appending_disturbs_nothing_and_only_new_steps_are_measured(tmp_path, layout, decoded):
    source, config = three_hourly(14), direct(tmp_path)
    source.isel(time=slice(10)).to_zarr(tmp_path / "source.zarr", encoding={"t": layout})
    keys = {"subsetting": {"time": {"end": "2020-01-02T03:00"}}, "statistics": "recompute"}
    build(config)
    build(early := view(tmp_path / "early.yaml", config, **keys))
    readers = [open_dataset(config), open_dataset(config), open_dataset(early)]
    readers[0].compute()
    source.isel(time=slice(10, None)).to_zarr(tmp_path / "source.zarr", append_dim="time")
    assert_serves(config, source.isel(time=slice(10)))
    assert "unchanged" in vmdp("verify", config)
    with watch_reads() as reads:
        build(config)
    assert steps_decoded(reads, "/t") == decoded
    assert_serves(config, source)
    for reader in (*readers, open_dataset(early)):
        np.testing.assert_array_equal(reader.state[..., 0], stacked(source.t)[:10])
    assert "up to date" in vmdp("build", early)


def test_appending_to_a_base_leaves_an_earlier_view_built(tmp_path):
    whole = noise(steps=12)
    base = save(whole.isel(time=slice(8)), tmp_path / "base.zarr")
    keys = {"subsetting": {"time": {"end": "2020-01-01T15:00"}}, "statistics": "recompute"}
    build(config := view(tmp_path / "view.yaml", base, **keys))
    reader = open_dataset(config)
    rest = whole[["state"]].isel(time=slice(8, None)).transpose("time", "state_feature", ...)
    rest.drop_vars(set(rest.coords) - {"time"}).to_zarr(base, append_dim="time")
    for dataset in (reader, open_dataset(config)):
        np.testing.assert_array_equal(dataset.state, whole.state[:6])
    assert "up to date" in vmdp("build", config)


@pytest.mark.parametrize("keeps_the_cache", [True, False])
def test_a_tree_copied_without_mtimes_reads_at_once_and_builds_without_decoding(tmp_path, keeps_the_cache):
    tree, source = tmp_path / "tree", three_hourly(8, names=["t", "q"])
    source[["t"]].to_zarr(tree / "source.zarr", encoding={"t": {"chunks": (1, 4, 5)}})
    source[["q"]].isel(time=slice(4)).to_netcdf(tree / "1.nc", encoding={"q": {"zlib": True}})
    source[["q"]].isel(time=slice(4, 8)).to_netcdf(tree / "2.nc", format="NETCDF3_CLASSIC")
    inputs = {"zarr": an_input("source.zarr", ["t"]), "files": an_input("*.nc", ["q"], virtual=False)}
    build(mdp_config(tree / "direct.yaml", inputs, PERIOD))
    build(view(tree / "view.yaml", "direct.yaml", subsetting={"x": {"end": 20}}, statistics="recompute"))
    expected = open_dataset(tree / "view.yaml").load()
    copy = shutil.copytree(tree, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(tree)
    if not keeps_the_cache:
        shutil.rmtree(copy / ".vmdp-cache")
    assert open_dataset(copy / "view.yaml").equals(expected)
    with watch_reads() as reads:
        build(copy / "view.yaml")
    assert not (reads.decoded("/t/c/") or reads.decoded(".nc") or reads.decoded("/state/c/"))
    with watch_reads() as reads:
        build(copy / "view.yaml")
    assert not reads.files("/t/c/", ".nc", "/state/c/")


def test_a_copied_base_costs_no_new_pass(tmp_path):
    build(view(tmp_path / "view.yaml", save(noise(), tmp_path / "base.zarr"), statistics="recompute"))
    shutil.copytree(tmp_path / "base.zarr", tmp_path / "copy.zarr", copy_function=shutil.copyfile)
    with watch_reads() as reads:
        build(config := view(tmp_path / "other.yaml", "copy.zarr", statistics="recompute"))
    assert not reads.decoded("/state/c/")
    assert_exact(open_dataset(config))


def flip_a_bit(path, position):
    status, data = path.stat(), bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("kind", ["base", "inherited statistics", "netcdf"])
def test_a_flipped_bit_under_its_old_mtime(tmp_path, kind):
    if kind == "netcdf":
        source, config = three_hourly(), direct(tmp_path, "source.nc")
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


def test_force_trusts_no_cache_and_no_base(tmp_path):
    three_hourly(6).to_zarr(tmp_path / "source.zarr", encoding={"t": {"chunks": (1, 4, 5)}})
    build(direct(tmp_path))
    config = view(tmp_path / "view.yaml", "direct.yaml", statistics="recompute")
    build(config)
    pointers = [path.read_text() for path in sorted(tmp_path.glob("*.vmdp/current.json"))]
    with watch_reads() as reads:
        build(config, force=True)
    assert steps_decoded(reads, "/t") == list(range(6))
    assert not {path.read_text() for path in tmp_path.glob("*.vmdp/current.json")} & set(pointers)


def test_only_the_changed_steps_of_a_stored_feature_are_written_again(tmp_path):
    base = save(noise(steps=20), tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, derived_features={"ws": {**SPEED, "store": True}})
    build(config)
    (before,) = tmp_path.glob("view.vmdp/stored-*")
    repair(base, "state", 9, 3)
    with pytest.raises(VirtualMDPError, match=r"(?s)stored values of ws are out of date.*vmdp build"):
        open_dataset(config).state.sel(state_feature="ws")[9].load()
    with watch_reads() as reads:
        build(config)
    # Every build tries the function on the first steps.
    assert steps_decoded(reads, "base.zarr/state") == [0, 1, 2, 9]
    (after,) = set(tmp_path.glob("view.vmdp/stored-*")) - {before}
    chunks = [f"state/c/{step}/0/0" for step in range(20)]
    assert [chunk for chunk in chunks if not (before / chunk).samefile(after / chunk)] == [chunks[9]]
    state = xr.open_zarr(base).state.values
    np.testing.assert_allclose(open_dataset(config).state[..., 3], np.hypot(state[:, 0], state[:, 1]), 1e-6)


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


def test_a_job_outlives_any_number_of_later_builds(tmp_path):
    source, config = three_hourly(8), direct(tmp_path, "*.nc")
    source.isel(time=slice(4)).to_netcdf(tmp_path / "0.nc")
    build(config)
    unread = open_dataset(config)
    for step in range(4, 8):
        source.isel(time=[step]).to_netcdf(tmp_path / f"{step}.nc")
        build(config)
    np.testing.assert_array_equal(unread.state[..., 0], stacked(source.t)[:4])
    assert len(list(tmp_path.glob("direct.vmdp/build-*"))) == 2


def test_a_build_with_nothing_to_do_reads_no_chunk_and_writes_nothing(own_weather):
    config = view(own_weather.with_name("view.yaml"), own_weather, statistics="recompute")
    build(config)
    before = snapshot(own_weather.parent)
    with watch_reads() as reads:
        assert "up to date" in vmdp("build", config)
    assert not reads.data_chunks
    assert snapshot(own_weather.parent) == before
