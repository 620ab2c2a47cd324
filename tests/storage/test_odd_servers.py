"""Servers that are slow or send other bytes than were asked for, and files that change under a read."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import zarr

from tests.support.data import mdp_like, save, view
from tests.support.server import serve
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._storage.remote.remote_files import RemoteFile

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
CONTENT = np.random.default_rng(0).bytes(2**21)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_RETRIES", "0")
    with serve(tmp_path) as server:
        yield server


@pytest.fixture(params=["http", "s3"])
def file(request, server, tmp_path):
    """The same server is asked by either client."""
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket/file").write_bytes(CONTENT)
    if request.param == "http":
        return RemoteFile(f"{server.url}/bucket/file", {})
    return RemoteFile("s3://bucket/file", {"anon": True, "endpoint_url": server.url})


@pytest.mark.slow
def test_a_transfer_may_outlast_the_time_out_while_bytes_arrive(server, file, monkeypatch):
    file.stamp()
    monkeypatch.setenv("VMDP_TIMEOUT", "0.6")
    server.bytes_per_second = len(CONTENT) / 0.8
    assert file.head() == CONTENT


def test_bytes_are_taken_from_where_the_answer_says_that_they_are(server, file):
    server.moved_range = lambda start, stop: (start - 100, stop + 100)
    assert file.read([(1000, 2000)]) == [CONTENT[1000:2000]]
    server.moved_range = lambda start, stop: (start + 100, stop + 100)
    with pytest.raises(VirtualMDPError, match="other bytes than were asked for"):
        file.read([(1000, 2000)])


@pytest.mark.parametrize("beyond", [0, 50])
def test_a_whole_file_is_not_taken_for_a_range_of_about_its_length(server, file, beyond):
    server.honours_range = False
    held = file.holding([(100, 100 + len(CONTENT) + beyond)])
    assert held.read([(1000, 2000)]) == [CONTENT[1000:2000]]


def test_a_server_that_ignores_ranges_costs_no_memory_for_whole_files(server, file, tmp_path):
    with (tmp_path / "bucket/file").open("r+b") as handle:
        handle.truncate(2**26)
    file.stamp()
    server.honours_range = False
    tracemalloc.start()
    try:
        for start in (1000, 2**26 - 1000):
            assert len(file.read([(start, start + 10)])[0]) == 10
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    server.log.clear()
    assert file.read([(5, 9), (2**20, 2**20 + 4)]) == [CONTENT[5:9], CONTENT[2**20 : 2**20 + 4]]
    assert len(server.log) == 1


def test_a_blosc_table_is_not_used_for_a_later_file_with_blocks_of_the_same_lengths(server, tmp_path):
    values = np.broadcast_to(np.arange(1, 5, dtype="f4") + 0.1, (1, 2**15, 4))
    dataset = mdp_like(1, 256, 128, list("abcd"), values=values)
    blosc = zarr.codecs.BloscCodec(cname="zstd", shuffle="noshuffle", blocksize=2**17)
    chunk = save(dataset, tmp_path / "base.zarr", compressors=blosc) / "state/c/0/0/0"
    state = open_dataset(f"{server.url}/base.zarr").state
    frame = chunk.read_bytes()
    # A new stamp alone is no change.
    for date in (1e9, 2e9, 2e9):
        os.utime(chunk, (date, date))
        np.testing.assert_array_equal(state[..., 1], dataset.state[..., 1])
    # A writer with threads stores the same blocks in another order each time.
    starts = struct.unpack_from("<4i", frame, 16)
    length = (len(frame) - 32) // 4
    assert sorted(starts) == list(range(32, len(frame), length))
    blocks = [frame[start : start + length] for start in sorted(starts, reverse=True)]
    moved = [len(frame) + 32 - length - start for start in starts]
    chunk.write_bytes(b"".join([frame[:16], struct.pack("<4i", *moved), *blocks]))
    with pytest.raises(VirtualMDPError, match="was replaced"):
        state[..., 1].load()
    np.testing.assert_array_equal(state[..., 1], dataset.state[..., 1])


def test_a_chunk_that_is_absent_only_while_it_is_read_stops_a_build(server, tmp_path):
    save(mdp_like(), tmp_path / "base.zarr")
    keys, seen = {"statistics": "recompute", "missing_chunks": "fill"}, Counter()
    # On S3, a file that is deleted and put back has its old stamp.
    server.fault = lambda path: (
        seen.update([path]) or (404 if "/state/c/3/" in path and seen[path] == 2 else None)
    )
    with pytest.raises(VirtualMDPError, match="state/c/3/0/0 changed during the build"):
        build(view(tmp_path / "work" / "view.yaml", f"{server.url}/base.zarr", **keys))


@pytest.mark.slow
def test_bytes_that_were_fetched_ahead_do_not_vouch_for_a_later_stamp(server, tmp_path):
    path = save(dataset := mdp_like(2, 10, 10), tmp_path / "base.zarr", compressors=None)
    build(config := view(tmp_path / "work" / "view.yaml", f"{server.url}/base.zarr", statistics="recompute"))
    most_points, seen = open_dataset(config).state[0, 1:], Counter()

    def replace_before_second_request(asked):
        seen[asked] += 1
        if "/state/c/0/" in asked and seen[asked] == 2:
            shutil.copy2(path / "state/c/1/0/0", path / "state/c/0/0/0")

    os.utime(path / "state/c/1/0/0", (1e9, 1e9))
    server.fault = replace_before_second_request
    np.testing.assert_array_equal(most_points.compute(), dataset.state[0, 1:])
    with pytest.raises(VirtualMDPError, match="has changed"):
        most_points.compute()


@pytest.mark.slow
def test_ctrl_c_ends_a_build_while_the_server_does_not_answer(server, tmp_path):
    save(mdp_like(), tmp_path / "base.zarr")
    config = view(tmp_path / "work" / "view.yaml", f"{server.url}/base.zarr", statistics="recompute")
    is_asked, may_answer = threading.Event(), threading.Event()

    def stall(path):
        if "/state/c/" in path:
            is_asked.set()
            may_answer.wait()

    server.fault = stall
    # A test that runs in the background would pass on that it ignores the signal.
    code = "from signal import *; signal(SIGINT, default_int_handler)\n"
    code += "from virtual_mdp._cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", code, "build", config]) as process:
        try:
            assert is_asked.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            may_answer.set()
