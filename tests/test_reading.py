"""The read path: how much it reads and holds, and what it does in other processes."""

import multiprocessing
import pickle
import struct
import threading
import tracemalloc

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import mdp_like, save
from tests.support.large import danra_shaped
from tests.support.server import serve
from tests.support.tools import watch_reads
from virtual_mdp import VirtualMDPError, load_virtual_dataset_subset, open_dataset
from virtual_mdp._codecs.choice import codec_for
from virtual_mdp._codecs.codec import Codec
from virtual_mdp._storage.blobs import Blob
from virtual_mdp._storage.files import MemoryFile

NAMES = [f"f{number}" for number in range(48)]
BLOSC = codec_for([{"id": "blosc"}])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """48 features in one chunk, on a grid the size of MEPS."""
    values = np.random.default_rng(0).integers(0, 4096, (6, 268 * 238, 48)).astype("f4")
    base = mdp_like(6, 268, 238, NAMES, values=values)
    compressor = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle")
    return save(base, tmp_path_factory.mktemp("wide") / "base.zarr", compressors=compressor), values


def test_two_features_of_48_read_at_most_8_percent(wide):
    path, values = wide
    state = load_virtual_dataset_subset(path, state_feature=["f40", "f41"]).state
    with watch_reads() as reads:
        found = state.values
    np.testing.assert_array_equal(found, values[..., 40:42])
    assert found.flags.c_contiguous
    assert reads.bytes("/state/") <= 0.08 * sum(
        file.stat().st_size for file in (path / "state/c").rglob("*") if file.is_file()
    )
    assert list(reads.decoded("/state/").values()) == [1] * 6


@pytest.mark.parametrize("columns", [range(48), range(47, -1, -2), [47], [0, 9, 10, 30]])
def test_any_features_within_a_few_chunks_of_memory(wide, columns, monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "2")
    path, values = wide
    state = load_virtual_dataset_subset(path, state_feature=[NAMES[column] for column in columns]).state
    tracemalloc.start()
    found = state.values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found, values[..., list(columns)])
    assert peak <= found.nbytes + 4 * values[0].nbytes


@pytest.mark.filterwarnings("ignore:.*inherited statistics")
def test_many_features_of_a_crop(wide):
    found = load_virtual_dataset_subset(
        wide[0], y={"start": 5000, "end": 90000, "stride": 2}, x={"start": 9000}
    ).state
    np.testing.assert_array_equal(found, wide[1].reshape(6, 268, 238, 48)[:, 9:, 5:91:2].reshape(6, -1, 48))


@pytest.mark.parametrize(("setting", "most"), [("1", 1), ("3", 3)])
def test_threads_are_a_setting(wide, monkeypatch, setting, most):
    monkeypatch.setenv("VMDP_THREADS", setting)
    together, decode, seen = threading.Barrier(most, timeout=60), Codec.decode, set()

    def waiting_decode(self, fetched):
        seen.add(threading.get_ident())
        together.wait()
        return decode(self, fetched)

    monkeypatch.setattr(Codec, "decode", waiting_decode)
    load_virtual_dataset_subset(wide[0], state_feature="f3").state.load()
    assert len(seen) == most


def reversed_blocks(frame):
    """The same frame as a threaded writer may leave it."""
    size, block_size, _ = struct.unpack_from("<3i", frame, 4)
    count = -(-size // block_size)
    starts = np.frombuffer(frame, "<i4", count, 16)
    stops = dict(zip(sorted(starts), [*sorted(starts)[1:], len(frame)], strict=True))
    blocks = [frame[start : stops[start]] for start in starts][::-1]
    offsets = np.cumsum([16 + 4 * count, *map(len, blocks)])[:-1][::-1]
    return frame[:16] + offsets.astype("<i4").tobytes() + b"".join(blocks)


def read_spans(frame, size, spans):
    fetched = BLOSC.fetch(Blob(MemoryFile("chunk", frame)), size, spans)
    decoded = BLOSC.decode(fetched)
    return [decoded[fetched.position(start) :][: stop - start].tobytes() for start, stop in spans]


@settings(max_examples=150)
@given(
    name=st.sampled_from(["zstd", "lz4", "zlib", "blosclz"]),
    shuffle=st.integers(0, 2),
    level=st.sampled_from([0, 1, 3]),
    block_size=st.sampled_from([0, 256, 4096, 30000]),
    dtype=st.sampled_from(["u1", "f4", "f8"]),
    count=st.integers(70_000, 150_000),
    places=st.lists(st.tuples(st.floats(0, 1), st.integers(1, 9000)), min_size=1, max_size=4),
    reverse=st.booleans(),
)
def test_partial_blosc_reads_equal_the_whole(name, shuffle, level, block_size, dtype, count, places, reverse):
    values = (np.arange(count) // 7 % 251).astype(dtype)
    frame, raw = numcodecs.Blosc(name, level, shuffle, block_size).encode(values), values.tobytes()
    frame = reversed_blocks(frame) if reverse and not frame[2] & 2 else frame
    spans = [
        (start := int(share * (len(raw) - 1)), min(start + length, len(raw))) for share, length in places
    ]
    assert read_spans(frame, len(raw), spans) == [raw[start:stop] for start, stop in spans]


def test_fuzzed_blosc_frames_never_crash():
    random, values = np.random.default_rng(5), (np.arange(40_000) % 977).astype("f4")
    frames = [
        numcodecs.Blosc(name, level, 2, 8192).encode(values)
        for name in ("zstd", "lz4", "blosclz", "zlib")
        for level in (0, 3)
    ]
    refused = 0
    for _ in range(4000):
        frame = bytearray(frames[random.integers(len(frames))])
        for at in random.integers(0, random.choice([16, 120, len(frame)]), random.integers(1, 4)):
            frame[at] = random.choice([0, 1, 127, 128, 255, random.integers(256)])
        frame = frame[: random.integers(len(frame))] if random.random() < 0.1 else frame
        start = int(random.integers(values.nbytes - 1))
        span = (0, values.nbytes) if random.random() < 0.3 else (start, min(start + 9000, values.nbytes))
        try:
            assert len(read_spans(bytes(frame), values.nbytes, [span])[0]) == span[1] - span[0]
        except VirtualMDPError:
            refused += 1
    assert refused > 1000


def total(state, step):
    return float(state.isel(time=slice(step, step + 2)).values.sum(dtype="f8"))


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("remote", [False, True])
def test_workers_read_after_the_main_process_has(wide, method, remote):
    path, values = wide
    with serve(path.parent) as server:
        state = load_virtual_dataset_subset(
            f"{server.url}/base.zarr" if remote else path, state_feature=["f7"]
        ).state.variable
        expected = [values[step : step + 2, :, 7].sum(dtype="f8") for step in range(4)]
        assert total(state, 0) == expected[0]
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.starmap_async(total, [(state, step) for step in range(4)]).get(120) == expected
        assert total(state, 3) == expected[3]


def test_a_base_of_danras_shape_opens_in_flat_memory(tmp_path):
    reads_and_sizes = []
    for steps in (100, 60_857):
        path = danra_shaped(tmp_path / f"{steps}.zarr", steps)
        tracemalloc.start()
        with watch_reads() as reads:
            dataset = load_virtual_dataset_subset(path, state_feature=["f3", "f50"])
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            sample = dataset.state.isel(time=slice(50, 52)).values
        assert peak < 150e6
        np.testing.assert_array_equal(sample[:, 7], [[50_003, 50_050], [51_003, 51_050]])
        assert len(pickle.dumps(dataset.state.variable)) < 20_000 + 8 * steps
        reads_and_sizes.append((len(reads.data_chunks), reads.bytes("/state/")))
    assert dataset.state.shape == (60_857, 464_721, 2)
    assert reads_and_sizes[0] == reads_and_sizes[1]


def test_a_coordinate_in_a_file_per_step_is_not_read_on_opening(tmp_path):
    base = mdp_like(200).assign_coords(valid_time=lambda dataset: dataset.time.variable.to_base_variable())
    base.chunk(time=1).to_zarr(tmp_path / "base.zarr")
    with watch_reads() as reads:
        found = pickle.loads(pickle.dumps(open_dataset(tmp_path / "base.zarr")))
    assert len(reads.files("/valid_time/c")) <= 2
    xr.testing.assert_equal(found.valid_time, base.valid_time)
