"""What statistics cost in reads and memory, and what the cache saves."""

import os
import tracemalloc

import numpy as np
import pytest

from tests.support.data import (
    mdp_like,
    save,
    statistics_of,
    view,
)
from tests.support.statistics import ALL_OPS, assert_exact, built, splitting
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import build
from virtual_mdp._reading import batches

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.mark.slow
def test_a_second_datastore_reads_no_chunk(writable_weather):
    with watch_reads() as reads:
        built(writable_weather.with_name("first.yaml"), writable_weather)
    # Each task starts two steps early, for its differences.
    assert 40 <= reads.decoded("/state/").total() <= 40 + 2 * (len(os.sched_getaffinity(0)) - 1)

    keys = {
        "subsetting": {"state_feature": ["t2m", "u10m"], "time": {"start": "2021-06-02"}},
        "rename": {"state_feature": {"t2m": "u10m", "u10m": "t2m"}},
        "splitting": splitting("2021-06-03", "2021-06-05", name="late"),
    }
    with watch_reads() as reads:
        found = built(writable_weather.with_name("second.yaml"), writable_weather, **keys)
        vmdp(
            "build",
            view(writable_weather.with_name("third.yaml"), writable_weather, statistics="recompute_like_mdp"),
        )
    assert not reads.data_chunks
    assert_exact(found, "late", ALL_OPS, categories=["state", "forcing"])


@pytest.mark.slow
def test_the_cache_holds_only_what_was_asked_for_and_tells_selections_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_CACHE_DIR", str(tmp_path / "shared"))
    values = np.random.default_rng(0).normal(size=(12, 12, 5)).astype("f4")
    base = save(mdp_like(12, values=values), tmp_path / "base.zarr", chunks={"state_feature": 1})
    with watch_reads() as reads:
        built(
            tmp_path / "a/view.yaml", base, subsetting={"state_feature": "b", "time": {"end": "2020-01-01"}}
        )
    assert reads.data_chunks == {f"{base}/state/c/{step}/1/0" for step in range(8)}
    with watch_reads() as reads:
        longer = built(tmp_path / "b/view.yaml", base, subsetting={"state_feature": "b"})
    assert_exact(longer)
    # The new steps, and those that their differences reach back into.
    assert reads.data_chunks == {f"{base}/state/c/{step}/1/0" for step in range(6, 12)}
    assert not (tmp_path / "a/.vmdp-cache").exists()
    assert_exact(built(tmp_path / "c.yaml", base, subsetting={"time": {"step": "6h"}}), hours=6)
    for x in ([0, 1000], [1000, 2000]):
        assert_exact(built(tmp_path / "d.yaml", base, subsetting={"x": x}))


def test_datasets_alike_in_all_but_their_values_share_no_moments(tmp_path):
    for seed in (0, 1):
        dataset = mdp_like(values=np.random.default_rng(seed).normal(size=(8, 12, 5)).astype("f4"))
        base = save(dataset.drop_vars(statistics_of(dataset)).drop_attrs(), tmp_path / f"{seed}.zarr")
        assert_exact(built(tmp_path / f"{seed}.yaml", base))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_time_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2**20)
    monkeypatch.setenv("VMDP_THREADS", "1")
    peaks = []
    for steps in (8, 32, 320):
        base = save(mdp_like(steps, 100, 100, "abcd"), tmp_path / f"{steps}.zarr")
        config = view(tmp_path / f"{steps}.yaml", base, statistics="recompute")
        tracemalloc.start()
        build(config)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The 288 more steps are 46 MB.
    assert peaks[2] < peaks[1] + 1e6
