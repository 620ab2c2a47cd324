"""Bases and sources on servers that the tests start on loopback."""

import multiprocessing
import shutil
import traceback
import zipfile
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import (
    an_input,
    assert_same,
    gridded,
    mdp_config,
    mdp_like,
    save,
    stacked,
    view,
)
from tests.support.forked import python_without_the_package
from tests.support.grib import write_grib
from tests.support.server import serve, serve_s3
from tests.support.statistics import assert_exact
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._storage.remote.remote_files import RemoteFile

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
SECRET = "s3cr3t-t0ken"
NAMES = [f"f{number}" for number in range(24)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A directory with one dataset in several forms, and what `two_features` should give for each."""
    dataset = mdp_like(
        5, 200, 160, NAMES, values=np.random.default_rng(0).integers(0, 4096, (5, 32000, 24)).astype("f4")
    )
    root = tmp_path_factory.mktemp("served")
    blosc = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle")
    save(dataset, root / "base.zarr", compressors=blosc)
    save(dataset, root / "sharded.zarr", chunks={"state_feature": 1}, shards={"state_feature": 24})
    save(dataset, root / "raw.zarr", zarr_format=2, compressors=None)
    with zipfile.ZipFile(root / "base.zarr.zip", "w") as archive:
        for path in (root / "base.zarr").rglob("*"):
            archive.write(path, path.relative_to(root))
    return SimpleNamespace(root=root, expected=dataset.sel(state_feature=["f20", "f3"]))


@pytest.fixture
def server(base, monkeypatch):
    monkeypatch.setenv("VMDP_RETRIES", "2")
    with serve(base.root) as server:
        yield server


def two_features(directory, url, **keys):
    return view(directory / "view.yaml", url, subsetting={"state_feature": ["f20", "f3"]}, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["base.zarr", "sharded.zarr", "raw.zarr", "base.zarr.zip"])
@pytest.mark.parametrize("honours_range", [True, False])
def test_http(base, server, tmp_path, name, honours_range):
    server.honours_range = honours_range
    found = open_dataset(two_features(tmp_path, f"{server.url}/{name}"))
    server.log.clear()
    assert_same(found, base.expected)
    assert (
        server.sent() < 0.2 * (base.root / "base.zarr.zip").stat().st_size * (3 if name == "raw.zarr" else 1)
    ) == honours_range


@pytest.mark.slow
def test_requests_are_concurrent_merged_and_tables_cached(base, server, tmp_path):
    state = open_dataset(
        view(
            tmp_path / "view.yaml",
            f"{server.url}/base.zarr",
            subsetting={"state_feature": ["f4", "f5", "f6"]},
        )
    ).state
    server.delay, counts = 0.1, []
    for _ in range(2):
        server.log.clear()
        state.compute()
        counts.append(sum("/state/" in path for _, path, _ in server.log))
    assert counts == [10, 5]
    assert server.most_running >= 5


def test_simplecache(base, server, tmp_path):
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    found = open_dataset(
        two_features(tmp_path, f"simplecache::{server.url}/base.zarr", storage_options=options)
    )
    server.fault = lambda path: 403 if "/state/c/4" in path else None
    with pytest.raises(VirtualMDPError, match="refused"):
        found.state.compute()
    server.fault = lambda path: None
    assert_same(found, base.expected)
    server.log.clear()
    assert_same(found, base.expected)
    assert server.sent("/state/") == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (403, "refused"),
        (500, "HTTP 500"),
        ("short", "damaged|cut short"),
        ("cut", "could not be fetched"),
        ("stall", "VMDP_TIMEOUT"),
    ],
)
def test_a_failing_server_is_named_and_no_secret_shows(base, server, tmp_path, monkeypatch, fault, cause):
    url = f"{server.url}/base.zarr?token={SECRET}".replace("//", f"//me:{SECRET}@")
    found = open_dataset(two_features(tmp_path, url, missing_chunks="fill"))
    monkeypatch.setenv("VMDP_TIMEOUT", "0.5" if fault == "stall" else "60")
    server.fault = lambda path: fault if "/state/c/2/" in path else None
    with pytest.raises(VirtualMDPError, match=rf"(?s)2020-01-01T06:00: .*({cause})") as caught:
        found.state[2].load()
    assert f"{server.url}/base.zarr/state/c/2/0/0" in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert sum("/state/c/2/" in path for _, path, _ in server.log) <= 7

    server.fault = lambda path: fault if fault != "stall" else 403
    message = vmdp("info", tmp_path / "view.yaml", status=2)
    assert f"{server.url}/base.zarr" in message
    assert SECRET not in message
    assert "leads nowhere" not in message


def test_a_server_that_refuses_what_it_does_not_have(base, server, tmp_path):
    server.fault = lambda path: None if (base.root / path.lstrip("/")).exists() else 403
    assert_same(open_dataset(two_features(tmp_path, f"{server.url}/raw.zarr")), base.expected)


def test_passing_failures_are_retried(base, server, tmp_path):
    found = open_dataset(two_features(tmp_path, f"{server.url}/base.zarr"))
    faults = iter([503, "cut"])
    server.fault = lambda path: next(faults, None) if "/state/c/1/" in path else None
    assert_same(found, base.expected)
    assert next(faults, "all used") == "all used"


def test_a_busy_server_is_waited_for(base, server, tmp_path, monkeypatch):
    found, waits = open_dataset(two_features(tmp_path, f"{server.url}/base.zarr")), []
    monkeypatch.setattr("virtual_mdp._storage.remote.remote_files.time", SimpleNamespace(sleep=waits.append))
    server.retry_after = 6
    server.fault = lambda path: 429 if "/state/c/1/" in path and sum(waits) < 6 else None
    assert_same(found, base.expected)
    assert waits == [6]


def test_a_server_that_compresses_its_answers(base, server, tmp_path):
    server.gzips = True
    assert_same(open_dataset(two_features(tmp_path, f"{server.url}/raw.zarr")), base.expected)


@pytest.mark.slow
@pytest.mark.parametrize("breaks", [1, 99])
def test_simplecache_keeps_no_transfer_that_broke_off(base, server, tmp_path, breaks):
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    config = two_features(tmp_path, f"simplecache::{server.url}/base.zarr", storage_options=options)
    server.fault = lambda path: (
        "cut"
        if "/state/c/1/" in path and sum(entry[:2] == ("GET", path) for entry in server.log) < breaks
        else None
    )
    if breaks > 1:
        with pytest.raises(VirtualMDPError, match="could not be fetched"):
            open_dataset(config).load()
        server.fault = lambda path: None
    assert_same(open_dataset(config), base.expected)


@pytest.mark.slow
def test_a_remote_rebuild_or_a_replaced_chunk_is_noticed(base, tmp_path):
    root = shutil.copytree(base.root / "base.zarr", tmp_path / "base.zarr")
    with serve(tmp_path) as server:
        state = open_dataset(two_features(tmp_path, f"{server.url}/base.zarr")).state
        state.compute()
        shutil.copyfile(root / "state/c/1/0/0", root / "state/c/0/0/0")
        with pytest.raises(VirtualMDPError, match="was replaced"):
            state[0].load()
        save(mdp_like(5, 200, 160, NAMES), root)
        with pytest.raises(VirtualMDPError, match="has changed"):
            state[3].load()


@pytest.fixture(scope="module")
def s3():
    with serve_s3(SECRET) as server:
        yield server.files, server.options


def assert_no_secret(directory, *configs):
    files = [path for path in directory.rglob("*") if path.is_file() and path not in configs]
    assert files
    for path in files:
        data = path.read_bytes()
        if path.suffix == ".npz":
            data = b"".join(array.tobytes() for array in np.load(path).values())
        assert SECRET.encode() not in data, path


def read_sum(state):
    return float(state.values.sum(dtype="f8"))


@pytest.mark.slow
def test_s3_base(base, s3, tmp_path, monkeypatch):
    filesystem, options = s3
    filesystem.put(str(base.root / "base.zarr"), "bucket/base.zarr", recursive=True)
    monkeypatch.setenv("MY_SECRET", SECRET)
    config = two_features(
        tmp_path, "s3://bucket/base.zarr", storage_options={**options, "secret": "${MY_SECRET}"}
    )
    found = open_dataset(config)
    assert_same(found, base.expected)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert (
            pool.map_async(read_sum, [found.state.variable] * 2).get(120)
            == [read_sum(base.expected.state)] * 2
        )
    assert_same(
        open_dataset(two_features(tmp_path, "simplecache::s3://bucket/base.zarr", storage_options=options)),
        base.expected,
    )

    config = view(
        tmp_path / "view.yaml", "s3://bucket/base.zarr", storage_options=options, statistics="recompute"
    )
    build(config)
    assert_exact(open_dataset(config))
    credentials = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": SECRET}
    for name in ("out.json", "out.icechunk"):
        code = export(config, tmp_path / name)
        assert SECRET not in code
        total = "ds.state.sel(state_feature=['f20', 'f3']).values.sum(dtype='f8')"
        assert f"sum {read_sum(base.expected.state)}" in python_without_the_package(
            f"{code}\nprint('sum', {total})", env=credentials
        )
    assert SECRET not in vmdp("info", config, "--json") + repr(open_dataset(config).attrs)
    assert_no_secret(tmp_path, config)

    filesystem.rm("bucket/base.zarr/state/c/3/0/0")
    assert "at 2020-01-01T09:00: s3://bucket/base.zarr/state/c/3/0/0 is missing" in vmdp(
        "verify", config, status=1
    )


@pytest.mark.slow
def test_sources_on_s3_and_http(s3, tmp_path):
    filesystem, options = s3
    served, work, source = tmp_path / "served", tmp_path / "work", gridded(8, names=["t", "q", "r"])
    served.mkdir()
    source.isel(time=slice(4)).to_netcdf(served / "1.nc", encoding={"t": {"zlib": True}})
    source.isel(time=slice(4, 8)).to_netcdf(served / "2.nc", format="NETCDF3_64BIT")
    source.to_zarr(served / "source.zarr")
    filesystem.put(f"{served}/", "bucket/sources", recursive=True)
    with serve(served) as server:
        inputs = {
            "files": an_input("s3://bucket/sources/*.nc", ["t"], storage_options=options),
            "zarr": an_input("s3://bucket/sources/source.zarr", ["q"], storage_options=options),
            "http": an_input(f"{server.url}/source.zarr?token={SECRET}", ["r"]),
        }
        config = mdp_config(work / "config.yaml", inputs, ("2020-01-01", "2020-01-02"))
        assert SECRET not in vmdp("build", config)
        found = open_dataset(config)
        np.testing.assert_array_equal(
            found.state.transpose("state_feature", ...), stacked(source.to_dataarray())
        )
        assert_no_secret(work, config)
        filesystem.put(str(served / "1.nc"), "bucket/sources/2.nc")
        with pytest.raises(VirtualMDPError, match=r"s3://bucket/sources/2\.nc has changed"):
            found.state[5].load()


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "simplecache::"])
def test_grib_and_netcdf_over_http(tmp_path, prefix):
    source, axes = gridded(1), ["longitude", "latitude"]
    write_grib(tmp_path / "t.grib", "regular_ll_pl_grib2", 0, {500: source.t.values.ravel().astype(float)})
    expected = xr.open_dataset(tmp_path / "t.grib", engine="cfgrib", indexpath="").load()
    expected.expand_dims("time").drop_encoding().to_netcdf(tmp_path / "t.nc")
    with serve(tmp_path) as server:
        for name in ("t.grib", "t.nc"):
            served_input = an_input(f"{prefix}{server.url}/{name}", ["t"], dims=["time", *axes], stack=axes)
            build(config := mdp_config(tmp_path / f"{name}.yaml", {"one": served_input}))
            np.testing.assert_array_equal(open_dataset(config).state[0, :, 0], stacked(expected.t, axes))


@pytest.mark.slow
def test_s3_is_like_a_local_directory(s3, tmp_path, monkeypatch):
    filesystem, options = s3
    source = gridded(8)
    for number in (0, 1):
        part = source.isel(time=slice(4 * number, 4 * number + 4))
        filesystem.pipe(f"bucket/like/{number}/a{number}.nc", bytes(part.to_netcdf(engine="h5netcdf")))
    inputs = {"one": an_input("s3://bucket/like/?/a?.nc", ["t"], storage_options=options)}
    build(config := mdp_config(tmp_path / "config.yaml", inputs))
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(source.t))
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    vmdp("init", "s3://bucket/like", "-o", draft := tmp_path / "draft.yaml")
    build(draft)
    np.testing.assert_array_equal(open_dataset(draft).state[..., 0], stacked(source.t))
    assert "path: s3://bucket/like/**/*.nc" in draft.read_text().replace('"', "").replace("'", "")
    filesystem.copy("bucket/like/0/a0.nc", "bucket/odd/a")
    filesystem.pipe("bucket/odd/b[1]?", filesystem.cat("bucket/like/0/a0.nc"))
    for path in ("s3://bucket/odd/?", "s3://bucket/odd/b[1]?"):
        vmdp("init", path, "-o", draft, "--overwrite")
        build(draft)
        np.testing.assert_array_equal(open_dataset(draft).state[..., 0], stacked(source.t[:4]))
    filesystem.pipe("bucket/short", b"1234")
    with pytest.raises(VirtualMDPError, match="is cut short: it ends before byte 20"):
        RemoteFile("s3://bucket/short", options).read([(10, 20)])
