"""Writing a copy: its chunks, its memory, and how often it decodes."""

import tracemalloc

import pytest
import xarray as xr
import zarr

from tests.support.data import (
    assert_same,
    mdp_like,
    save,
    zarr_of,
)
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import export, open_dataset
from virtual_mdp._reading import batches

pytestmark = pytest.mark.filterwarnings("ignore:.*(inherited statistics|first difference in time)")


@pytest.mark.slow
def test_chosen_chunks_shards_and_codec(weather, tmp_path):
    options = [
        "--chunks",
        "time=2,state_feature=4,grid_index=100",
        "--shards",
        "time=6,state_feature=8",
        "--codec",
        "zstd",
    ]
    output = vmdp("export", weather, tmp_path / "out.zarr", "--format", "copy", *options)
    assert f"xr.open_zarr('{tmp_path}/out.zarr')" in output
    array = zarr.open_array(tmp_path / "out.zarr/state", mode="r")
    assert (array.chunks, array.shards, type(array.compressors[0]).__name__) == (
        (2, 100, 4),
        (6, 100, 8),
        "ZstdCodec",
    )
    assert_same(xr.open_zarr(tmp_path / "out.zarr"), zarr_of(weather))
    assert_same(open_dataset(tmp_path / "out.zarr"), zarr_of(weather))


@pytest.mark.slow
def test_a_copy_streams_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2**20)
    monkeypatch.setenv("VMDP_THREADS", "1")
    peaks = []
    for steps in (2, 16, 160):
        base = save(mdp_like(steps, 100, 100, "abcd"), tmp_path / f"{steps}.zarr")
        tracemalloc.start()
        export(base, tmp_path / f"copy-{steps}.zarr", "copy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The 144 more steps are 23 MB.
    assert peaks[2] < peaks[1] + 2e6


def test_long_chunks_in_time_are_copied_feature_by_feature(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BATCH_BYTES", 4000)
    monkeypatch.setattr(batches, "BATCH_BYTES", 4000)
    base = mdp_like(128)
    path = save(base, tmp_path / "base.zarr", chunks={"time": 64, "state_feature": 1})
    with watch_reads() as reads:
        export(path, tmp_path / "out.zarr", "copy")
    assert list(reads.decoded("base.zarr/state/").values()) == [1] * 10
    assert zarr.open_array(tmp_path / "out.zarr/state").shards == (64, 12, 1)
    assert_same(open_dataset(tmp_path / "out.zarr"), base)
