"""The read path: how much it reads and holds, and what it does in other processes."""

import multiprocessing
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import mdp_like, save
from tests.support.forked import programs, spawning_with
from tests.support.large import danra_shaped
from tests.support.server import serve
from tests.support.tools import watch_reads
from virtual_mdp import load_virtual_dataset_subset, open_dataset
from virtual_mdp._codecs.codec import Codec

NAMES = [f"f{number}" for number in range(48)]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """48 features in one chunk, on a grid the size of MEPS."""
    values = np.random.default_rng(0).integers(0, 4096, (6, 268 * 238, 48)).astype("f4")
    base = mdp_like(6, 268, 238, NAMES, values=values)
    compressor = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle")
    return save(base, tmp_path_factory.mktemp("wide") / "base.zarr", compressors=compressor), values


@pytest.mark.slow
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


@pytest.mark.slow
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
    path, values = wide
    found = load_virtual_dataset_subset(
        path, y={"start": 5000, "end": 90000, "stride": 2}, x={"start": 9000}
    ).state
    np.testing.assert_array_equal(found, values.reshape(6, 268, 238, 48)[:, 9:, 5:91:2].reshape(6, -1, 48))


@pytest.mark.parametrize(("setting", "most"), [("1", 1), ("3", 3)])
def test_threads_are_a_setting(wide, monkeypatch, setting, most):
    monkeypatch.setenv("VMDP_THREADS", setting)
    together, decode, seen = threading.Barrier(most, timeout=60), Codec.decode, set()

    def waiting_decode(self, fetched):
        seen.add(threading.get_ident())
        together.wait()
        return decode(self, fetched)

    monkeypatch.setattr(Codec, "decode", waiting_decode)
    path, _ = wide
    load_virtual_dataset_subset(path, state_feature="f3").state.load()
    assert len(seen) == most


def total(state, step):
    return float(state.isel(time=slice(step, step + 2)).values.sum(dtype="f8"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("remote", [False, True])
def test_workers_read_after_the_main_process_has(wide, method, remote):
    path, values = wide
    with serve(path.parent) as server, spawning_with(programs()):
        state = load_virtual_dataset_subset(
            f"{server.url}/base.zarr" if remote else path, state_feature=["f7"]
        ).state.variable
        expected = [values[step : step + 2, :, 7].sum(dtype="f8") for step in range(4)]
        assert total(state, 0) == expected[0]
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.starmap_async(total, [(state, step) for step in range(4)]).get(120) == expected
        assert total(state, 3) == expected[3]


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_coordinate_in_a_file_per_step_is_not_read_on_opening(tmp_path):
    base = mdp_like(200).assign_coords(valid_time=lambda dataset: dataset.time.variable.to_base_variable())
    base.chunk(time=1).to_zarr(tmp_path / "base.zarr")
    with watch_reads() as reads:
        found = pickle.loads(pickle.dumps(open_dataset(tmp_path / "base.zarr")))
    assert len(reads.files("/valid_time/c")) <= 2
    xr.testing.assert_equal(found.valid_time, base.valid_time)
