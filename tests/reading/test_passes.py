"""A pass over the data decodes each chunk once, in bounded memory, whatever the number of workers."""

import threading
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, stacked, statistics_of, view
from tests.support.features import SPEED, window
from tests.support.statistics import ALL_OPS, assert_exact, built, splitting
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._core import limits, tasks
from virtual_mdp._reading import batches, breaks, held_chunks
from virtual_mdp._reading.reader import Reader

pytestmark = pytest.mark.filterwarnings("ignore:.*(inherited statistics|first difference in time)")

BLOSC = {"compressors": [zarr.codecs.BloscCodec()]}
#: Members, chunks and encoding. The last chunk in time has room left.
LAYOUTS = {
    "long": (0, {"time": 12, "state_feature": 1, "grid_index": 8}, {}),
    "long with all features": (0, {"time": 12}, BLOSC),
    "a step": (0, {}, {}),
    "members": (2, {"time": 12, "ensemble_member": 1}, {}),
}
VIEWS = {
    "plain": {},
    "moved": {"categories": {"forcing": "b"}},
    "function": {"derived_features": {"speed": SPEED}},
    "window and lag": {
        "derived_features": {
            "mean": window("mean", "PT12H"),
            "old": window("lag", "PT15H", "b", category="forcing"),
        }
    },
    "interpolate": {"interpolate": {"step": "PT90M"}},
    "coarsen": {"coarsen": {"x": 2, "y": 2}},
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "3")
    monkeypatch.setattr(batches, "BATCH_BYTES", 500)


def noise(steps=32, side=4, features="abc", members=0, dtype="f4"):
    shape = (steps, *[members] * bool(members), side * side, len(features))
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    return mdp_like(steps, side, side, features, members, values=values)


def assert_once(reads, part):
    """Each chunk was decoded once, and also fetched once."""
    assert set(reads.decoded(part).values()) == {1}
    fetched = [name for name, _ in reads.events if part in name and not name.endswith(".json")]
    assert len(fetched) == len(set(fetched))


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "keys", "most_bytes"),
    [
        ("long", "plain", 2**30),
        ("long", "function", 900),
        ("long", "window and lag", 2**30),
        ("long", "coarsen", 300),
        ("long with all features", "moved", 2**30),
        ("long with all features", "interpolate", 2**30),
        ("a step", "window and lag", 2**30),
        ("members", "plain", 900),
    ],
)
def test_statistics_and_copies_decode_each_chunk_once(layout, keys, most_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BATCH_BYTES", most_bytes)
    members, chunks, encoding = LAYOUTS[layout]
    base = save(noise(members=members), tmp_path / "base.zarr", chunks=chunks, **encoding)
    config = view(
        tmp_path / "view.yaml", base, statistics="recompute", splitting=splitting(2020, 2020), **VIEWS[keys]
    )
    with watch_reads() as reads:
        build(config)
    assert_once(reads, "base.zarr/state/")
    found = open_dataset(config)
    categories = [name for name in ("state", "forcing") if name in found]
    steps = np.diff(found.time.values)[0] // np.timedelta64(1, "m")
    assert_exact(found, ops=ALL_OPS if steps == 180 else ["mean", "std"], categories=categories)

    with watch_reads() as reads:
        export(config, tmp_path / "copy.zarr", "copy")
    assert_once(reads, "base.zarr/state/")
    for name in categories:
        np.testing.assert_array_equal(xr.open_zarr(tmp_path / "copy.zarr")[name], found[name])


@pytest.mark.slow
def test_an_audit_a_copy_in_other_chunks_and_comparisons_decode_each_chunk_once(tmp_path):
    base = save(noise(), tmp_path / "base.zarr", chunks=LAYOUTS["long"][1])
    other = save(noise(), tmp_path / "other.zarr", chunks={"time": 5})
    for command in (
        ["audit", base],
        ["export", base, tmp_path / "copy.zarr", "--format", "copy", "--chunks", "time=5,state_feature=2"],
        ["diff", other, base, "--values"],
        ["dedupe", base, other, "-o", tmp_path / "views"],
    ):
        with watch_reads() as reads:
            vmdp(*command)
        assert set(reads.decoded("/state/").values()) == {1}, command[0]
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "copy.zarr").state, noise().state)


@pytest.mark.slow
def test_a_direct_build_decodes_once_what_several_inputs_and_a_function_read(tmp_path):
    source = gridded(20, names="uv")
    source.to_netcdf(
        tmp_path / "wind.nc", encoding={name: {"zlib": True, "chunksizes": (8, 2, 5)} for name in "uv"}
    )
    speed = {"function": SPEED["function"], "kwargs": {name: f"ds_input.{name}" for name in "uv"}}
    speed["attrs"] = {"units": "K", "long_name": "speed"}
    inputs = {
        "state": an_input("wind.nc", ["u", "v"]),
        "forcing": an_input("wind.nc", ["u"], "forcing", derived_variables={"speed": speed}),
    }
    config = mdp_config(tmp_path / "config.yaml", inputs, ("2020-01-01", "2020-12-31"))
    with watch_reads() as reads:
        build(config)
    assert list(reads.decoded("wind.nc").values()) == [1] * 12
    found = open_dataset(config)
    np.testing.assert_array_equal(found.state[..., 1], stacked(source.v))
    assert_exact(found, ops=["mean", "std"], categories=["state", "forcing"])


def test_what_was_appended_is_fetched_once(tmp_path):
    dataset = noise()
    base = save(dataset.isel(time=slice(18)), tmp_path / "base.zarr", chunks={"time": 12})
    built(tmp_path / "view.yaml", base, splitting=splitting(2020, 2020))
    later = dataset[["state"]].isel(time=slice(18, None)).transpose("time", "state_feature", ...)
    later.reset_coords(drop=True).drop_vars(["grid_index", "state_feature"]).to_zarr(base, append_dim="time")
    with watch_reads() as reads:
        found = built(tmp_path / "view.yaml", base, splitting=splitting(2020, 2020))
    assert_once(reads, "base.zarr/state/")
    assert_exact(found)


@pytest.mark.usefixtures("as_if_large")
def test_statistics_that_moments_cannot_give_share_their_reads(tmp_path):
    base = save(noise(24), tmp_path / "base.zarr", chunks=LAYOUTS["long"][1])
    ops = ["mean", "std", "diff_std"]
    with watch_reads() as reads:
        found = built(tmp_path / "view.yaml", base, splitting=splitting(2020, 2020, ops, ["time"]))
    assert set(reads.decoded("/state/").values()) == {1}
    assert_exact(found, ops=ops, dims=["time"])


@pytest.mark.slow
def test_statistics_are_the_same_to_the_bit_whatever_the_workers_and_the_cache(tmp_path, monkeypatch):
    source = gridded(12, nx=120, ny=90, names="uv").astype("f8") / 7
    source["v"] = source.v.transpose("time", "x", "y")
    source.chunk(time=3).to_zarr(tmp_path / "source.zarr")

    def statistics(name, variables, threads, batch_bytes):
        monkeypatch.setenv("VMDP_THREADS", str(threads))
        monkeypatch.setattr(batches, "BATCH_BYTES", batch_bytes)
        inputs = {"state": an_input(tmp_path / "source.zarr", variables)}
        build(config := mdp_config(tmp_path / name, inputs, ("2020-01-01", "2020-12-31")))
        found = open_dataset(config)
        return {name: found[name].values.tolist() for name in statistics_of(found)}

    expected = statistics("alone/config.yaml", ["u", "v"], 1, 2**25)
    statistics("other/first.yaml", ["u"], 2, 1)
    assert statistics("other/config.yaml", ["u", "v"], 3, 1) == expected


@pytest.mark.slow
@pytest.mark.parametrize("members", [0, 4])
def test_memory_is_that_of_one_stretch_of_one_feature(members, tmp_path, monkeypatch):
    stretch = 32 * 100 * 100 * 4
    monkeypatch.setenv("VMDP_THREADS", "1")
    monkeypatch.setattr(batches, "MOST_BATCH_BYTES", stretch // 4)
    # Reading a config sets aside room for the longest.
    monkeypatch.setattr(limits, "CONFIG_BYTES", 10_000)
    chunks = {"time": 32, "state_feature": 1, "ensemble_member": 1, "grid_index": 2500}
    keys = {"statistics": "recompute", "derived_features": {"mean": window("mean", "PT6H")}}
    # The first build also imports what it needs.
    build(view(tmp_path / "first.yaml", save(noise(4), tmp_path / "first.zarr"), **keys))
    base = save(noise(96, 100, "a" if members else "abcd", members), tmp_path / "base.zarr", chunks=chunks)
    with watch_reads() as reads:
        peak = peak_of(lambda: build(view(tmp_path / "view.yaml", base, **keys)))
    assert peak < 4 * stretch
    # Only the trial of the window reads members of other tasks.
    assert sum(reads.decoded("/state/").values()) <= 48 + (16 if members else 0)


@pytest.mark.slow
def test_a_large_blosc_chunk_is_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(breaks, "WHOLE_CHUNK_BYTES", 2**21)
    blosc = zarr.codecs.BloscCodec(cname="zstd", clevel=1, blocksize=2**15)
    base = save(noise(64, 150, "a"), tmp_path / "base.zarr", chunks={"time": 64}, compressors=[blosc])
    with watch_reads() as reads:
        found = built(tmp_path / "view.yaml", base)
    stored = (base / "state/c/0/0/0").stat().st_size
    assert reads.bytes("/state/c/") < 1.1 * stored
    assert max(size for name, size in reads.events if "/state/c/" in name) < stored / 2
    assert_exact(found)


def test_many_features_beyond_the_limit_are_decoded_again_and_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BATCH_BYTES", 1000)
    monkeypatch.setattr(held_chunks, "MOST_HELD_BYTES", 0)
    base = save(noise(12), tmp_path / "base.zarr", chunks={"time": 12, "state_feature": 1})
    with watch_reads() as reads:
        vmdp("export", base, tmp_path / "copy.zarr", "--format", "copy", "--shards", "state_feature=-1")
    assert list(reads.decoded("base.zarr/state/").values()) == [3, 3, 3]
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "copy.zarr").state, noise(12).state)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"damaged"), lambda path: path.unlink()])
def test_a_damaged_chunk_that_two_tasks_need_stops_both(damage, tmp_path):
    base = save(noise(), tmp_path / "base.zarr", chunks={"time": 12})
    damage(base / "state/c/1/0/0")
    with pytest.raises(VirtualMDPError, match=r"Cannot read state .*state/c/1/0/0"):
        built(tmp_path / "view.yaml", base, **VIEWS["window and lag"])


@pytest.mark.parametrize("dims", [["grid_index", "time"], ["time"]])
@pytest.mark.usefixtures("as_if_large")
def test_fewer_workers_run_where_their_stretches_would_take_too_much(dims, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MOST_WORKING_BYTES", 12 * 16 * 4, raising=False)
    base = save(noise(), tmp_path / "base.zarr", chunks=LAYOUTS["long"][1])
    threads, read = set(), Reader.read

    def noting_read(*arguments, **keywords):
        threads.add(threading.current_thread().name)
        return read(*arguments, **keywords)

    monkeypatch.setattr(Reader, "read", noting_read)
    found = built(tmp_path / "view.yaml", base, splitting=splitting(2020, 2020, ["mean"], dims))
    assert len(threads - {"MainThread"}) == 1
    assert_exact(found, ops=["mean"], dims=dims)
