"""How many requests remote data takes, how many are in flight, and how many wait for one another."""

import gc
import json
import shutil
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from numcodecs import CRC32C

from tests.support.anemoi import stored, write_anemoi
from tests.support.data import an_input, assert_same, gridded, mdp_config, mdp_like, save, stacked, view
from tests.support.server import serve, serve_s3
from tests.support.statistics import assert_exact
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._core import waiting
from virtual_mdp._storage.remote import protocols

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
BLOSC = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle")


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    with serve_s3() as s3:
        yield s3


def of_state(requests):
    return [request for request in requests if "/state/c/" in request]


def requests_in(server, part):
    found = [f"{method} {path}" for method, path, _ in server.log if part in path]
    server.log.clear()
    return found


def large_fields(times):
    """Twelve features, in chunks that Blosc cuts into several blocks."""
    values = np.random.default_rng(0).integers(0, 4096, (times, 32000, 12)).astype("f4")
    return mdp_like(times, 200, 160, [f"f{number}" for number in range(12)], values=values)


# Opening


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_opening_a_view_over_http_takes_two_round_trips(server, tmp_path, zarr_format):
    save(dataset := mdp_like(), tmp_path / "base.zarr", zarr_format=zarr_format)
    config = view(tmp_path / "view.yaml", f"{server.url}/base.zarr", subsetting={"state_feature": ["b"]})
    with server.rounds.counting() as rounds:
        found = open_dataset(config)
    assert len(rounds) == 2
    assert set(Counter(requests_in(server, "")).values()) == {1}
    assert_same(found, dataset.sel(state_feature=["b"]))


@pytest.mark.slow
@pytest.mark.parametrize(("zarr_format", "consolidated"), [(3, True), (3, False), (2, False)])
def test_opening_on_s3_takes_one_more_without_consolidated_metadata(s3, tmp_path, zarr_format, consolidated):
    path = save(
        dataset := mdp_like(2), tmp_path / "base.zarr", zarr_format=zarr_format, consolidated=consolidated
    )
    s3.files.put(str(path), name := f"bucket/{tmp_path.name}.zarr", recursive=True)
    config = view(tmp_path / "view.yaml", f"s3://{name}", storage_options=s3.options)
    with s3.rounds.counting() as rounds:
        found = open_dataset(config)
    assert len(rounds) == (2 if consolidated else 3)
    assert_same(found, dataset)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_opening_anemoi_takes_a_third_round_trip_for_its_constants(server, tmp_path, zarr_format):
    path = write_anemoi(tmp_path / "base.zarr", zarr_format=zarr_format)
    with server.rounds.counting() as rounds:
        found = open_dataset(view(tmp_path / "view.yaml", f"{server.url}/base.zarr"))
    assert len(rounds) == 3
    np.testing.assert_array_equal(found.state, stored(path, ["t2m", "u10", "v10"])[:, 0])


def test_opening_a_zip_archive_takes_two_more_for_its_stamp_and_its_directory(server, tmp_path):
    shutil.make_archive(
        str(tmp_path / "base.zarr"), "zip", save(dataset := mdp_like(), tmp_path / "base.zarr")
    )
    with server.rounds.counting() as rounds:
        found = open_dataset(f"{server.url}/base.zarr.zip")
    assert len(rounds) == 4
    assert_same(found, dataset)


def test_further_datasets_of_a_view_open_side_by_side(server, tmp_path):
    dataset, urls = mdp_like(8), [f"{server.url}/{number}.zarr" for number in range(4)]
    for number in range(4):
        save(dataset.isel(time=slice(2 * number, 2 * number + 2)), tmp_path / f"{number}.zarr")
    config = view(tmp_path / "view.yaml", urls[0], concat=[{"base_dataset_path": url} for url in urls[1:]])
    with server.rounds.counting() as rounds:
        found = open_dataset(config)
    assert len(rounds) == 4
    np.testing.assert_array_equal(found.state, dataset.state)


def test_opening_again_asks_the_server_again(server, tmp_path):
    for times in (3, 5):
        save(dataset := mdp_like(times), tmp_path / "base.zarr")
        assert_same(open_dataset(f"{server.url}/base.zarr"), dataset)


# Reading


@pytest.mark.slow
@pytest.mark.parametrize(("chunks_ahead", "most"), [(1000, waiting.MOST_REQUESTS), (10, 10)])
def test_requests_in_flight_are_many_and_bounded(server, tmp_path, monkeypatch, chunks_ahead, most):
    save(dataset := mdp_like(100), tmp_path / "base.zarr")
    state = open_dataset(f"{server.url}/base.zarr").state
    monkeypatch.setattr(waiting, "MOST_BYTES_AHEAD", chunks_ahead * dataset.state[0].nbytes)
    # Two reads share the limit of requests, but each has its own of bytes.
    reads = [state] * (2 if most == waiting.MOST_REQUESTS else 1)
    with server.rounds.counting() as rounds, ThreadPoolExecutor(2) as pool:
        for found in pool.map(np.asarray, reads):
            np.testing.assert_array_equal(found, dataset.state)
    assert max(map(len, rounds)) <= waiting.MOST_REQUESTS
    assert most - 2 <= max(len(of_state(requests)) for requests in rounds) <= most


def test_fetched_bytes_are_let_go_without_the_garbage_collector(server, tmp_path, monkeypatch):
    save(mdp_like(), tmp_path / "base.zarr")
    state, answers, request = open_dataset(f"{server.url}/base.zarr").state, [], protocols.Client.request

    def watched(*arguments):
        answers.append(weakref.ref((made := request(*arguments)).answer))
        return made

    monkeypatch.setattr(protocols.Client, "request", watched)
    gc.disable()
    try:
        state.compute()
        # The thread that receives them may not have dropped the last yet.
        assert len(answers) == 8
        assert sum(answer() is not None for answer in answers) <= 2
    finally:
        gc.enable()


def test_failed_requests_are_tried_again_side_by_side(server, tmp_path, monkeypatch):
    save(dataset := mdp_like(), tmp_path / "base.zarr")
    state, tries = open_dataset(f"{server.url}/base.zarr").state, Counter()
    monkeypatch.setattr("virtual_mdp._storage.remote.remote_files.seconds_before_retry", lambda *_: 0)
    server.fault = lambda path: tries.update([path]) or (503 if "/c/" in path and tries[path] == 1 else None)
    with server.rounds.counting() as rounds:
        np.testing.assert_array_equal(state, dataset.state)
    assert [len(of_state(requests)) for requests in rounds] == [8, 8]


def test_local_references_to_a_server_are_fetched_side_by_side(server, tmp_path):
    path, references = save(dataset := mdp_like(), tmp_path / "base.zarr", zarr_format=2), {}
    for file in filter(Path.is_file, path.rglob("*")):
        key = str(file.relative_to(path))
        references[key] = file.read_text() if file.name.startswith(".") else [f"{server.url}/base.zarr/{key}"]
    (tmp_path / "index.json").write_text(json.dumps(references))
    state = open_dataset(tmp_path / "index.json").state
    with server.rounds.counting() as rounds:
        np.testing.assert_array_equal(state, dataset.state)
    assert list(map(len, rounds)) == [8]


def test_threads_that_want_one_blosc_table_fetch_it_once(server, tmp_path):
    save(dataset := large_fields(1), tmp_path / "base.zarr", compressors=BLOSC)
    state = open_dataset(f"{server.url}/base.zarr").state
    with server.rounds.counting() as rounds, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda column: state[..., column].values, range(4, 8)))
    assert [len(of_state(requests)) for requests in rounds] == [1, 4]
    np.testing.assert_array_equal(np.stack(found, -1), dataset.state[..., 4:8])


def test_blosc_blocks_come_with_their_table_if_other_chunks_are_alike(server, tmp_path):
    dataset = large_fields(3)
    # In the last chunk the blocks lie elsewhere, since those before them compress to nothing.
    dataset.state[2, :, :4] = 0
    save(dataset, tmp_path / "base.zarr", compressors=BLOSC)
    state, trips = open_dataset(f"{server.url}/base.zarr").state, []
    for step in range(3):
        with server.rounds.counting() as rounds:
            np.testing.assert_array_equal(state[step, :, 8], dataset.state[step, :, 8])
        trips.append(len(rounds))
    assert trips == [2, 1, 2]


def test_a_blosc_frame_that_did_not_compress_takes_one_round_trip(server, tmp_path):
    save(dataset := large_fields(1), tmp_path / "base.zarr", compressors=zarr.codecs.BloscCodec(clevel=0))
    state, counts = open_dataset(f"{server.url}/base.zarr").state, []
    for _ in range(2):
        with server.rounds.counting() as rounds:
            np.testing.assert_array_equal(state[..., 8], dataset.state[..., 8])
        counts.append([len(of_state(requests)) for requests in rounds])
    assert counts == [[1, 1], [2]]


def sharded(dataset, path):
    return save(dataset, path, chunks={"state_feature": 1}, shards={"state_feature": 5}, compressors=None)


def test_neighbours_in_a_shard_share_a_request(server, tmp_path):
    sharded(dataset := mdp_like(2), tmp_path / "base.zarr")
    state = open_dataset(f"{server.url}/base.zarr").state
    # For each of two shards: its stamp, at first its index, and then its five chunks.
    for expected in ({"HEAD": 2, "GET": 4}, {"HEAD": 2, "GET": 2}):
        np.testing.assert_array_equal(state, dataset.state)
        assert Counter(request.split()[0] for request in requests_in(server, "/state/c/")) == expected


def test_a_shard_that_is_replaced_after_its_index_was_read_is_read_anew(server, tmp_path):
    old = mdp_like(1)
    new = old.assign(state=old.state + 1000)
    path, other = sharded(old, tmp_path / "base.zarr"), sharded(new, tmp_path / "other.zarr")
    # The same chunks lie in the opposite order, so the old index would give other features.
    shard = other / "state/c/0/0/0"
    values, index = np.split(np.frombuffer(shard.read_bytes()[:-4], "u1"), [new.state.nbytes])
    reversed_index = index.reshape(5, -1)[::-1].tobytes()
    shard.write_bytes(values.reshape(5, -1)[::-1].tobytes() + bytes(CRC32C().encode(reversed_index)))
    state, seen = open_dataset(f"{server.url}/base.zarr").state, Counter()

    def replace_before_third_request(asked):
        seen[asked] += 1
        if "/state/c/" in asked and seen[asked] == 3:
            shutil.copyfile(shard, path / "state/c/0/0/0")

    server.fault = replace_before_third_request
    np.testing.assert_array_equal(state, new.state)


# Building


@pytest.mark.slow
def test_a_build_over_http_fetches_each_chunk_once(server, tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "1")
    # The last chunk has room left, so the ledger needs its values too.
    source = gridded(10, step="3h")
    source.chunk(time=4).to_zarr(tmp_path / "source.zarr")
    inputs = {"one": an_input(f"{server.url}/source.zarr", ["t"])}
    build(config := mdp_config(tmp_path / "work" / "config.yaml", inputs, ("2020", "2021")))
    stamps = [f"HEAD /source.zarr/t/c/{number}/0/0" for number in range(3)]
    assert sorted(requests_in(server, "/t/c/")) == [stamp.replace("HEAD", "GET") for stamp in stamps] + stamps
    build(config)
    assert sorted(requests_in(server, "/t/c/")) == stamps
    assert_exact(open_dataset(config))


def test_a_chunk_that_vanishes_between_its_table_and_its_blocks_stops_a_build(server, tmp_path):
    save(large_fields(1), tmp_path / "base.zarr", compressors=BLOSC)
    keys = {"subsetting": {"state_feature": ["f8"]}, "statistics": "recompute", "missing_chunks": "fill"}
    seen = Counter()
    server.fault = lambda path: (
        seen.update([path]) or (404 if "/state/c/" in path and seen[path] > 2 else None)
    )
    with pytest.raises(VirtualMDPError, match="changed during the build"):
        build(view(tmp_path / "work" / "view.yaml", f"{server.url}/base.zarr", **keys))


def test_a_chunk_that_changes_between_its_stamp_and_its_read_stops_a_build(server, tmp_path):
    path, seen = save(mdp_like(), tmp_path / "base.zarr"), Counter()

    def change_before_second_request(asked):
        seen[asked] += 1
        if asked.endswith("/state/c/3/0/0") and seen[asked] == 2:
            shutil.copyfile(path / "state/c/4/0/0", path / "state/c/3/0/0")

    server.fault = change_before_second_request
    with pytest.raises(VirtualMDPError, match="state/c/3/0/0 changed during the build"):
        build(view(tmp_path / "work" / "view.yaml", f"{server.url}/base.zarr", statistics="recompute"))


@pytest.mark.slow
def test_the_chunks_of_a_netcdf_file_share_its_stamp_and_a_request(server, tmp_path):
    source, encoding = gridded(12, names=["t", "q"]), {"zlib": True, "chunksizes": (1, 4, 5)}
    source.to_netcdf(tmp_path / "all.nc", encoding=dict.fromkeys(["t", "q"], encoding))
    inputs = {"one": an_input(f"{server.url}/all.nc", ["t", "q"])}
    build(config := mdp_config(tmp_path / "work" / "config.yaml", inputs, ("2020", "2021")))
    server.log.clear()
    build(config)
    assert requests_in(server, "") == ["HEAD /all.nc"] * 3
    state = open_dataset(config).state
    state[0].load()
    server.log.clear()
    np.testing.assert_array_equal(state.transpose("state_feature", ...), stacked(source.to_dataarray()))
    assert sorted(requests_in(server, "")) == ["GET /all.nc", "HEAD /all.nc"]


@pytest.mark.slow
def test_netcdf_files_are_scanned_side_by_side(server, tmp_path):
    # Coordinates as large as these are read under the lock, in rounds that are up to the threads.
    source = gridded(24, nx=100, ny=100, names=["t", "q"]).drop_vars(["lat", "lon"])
    names = [f"{number}.nc" for number in range(6)]
    encoding = {name: {"zlib": True, "chunksizes": (1, 100, 100)} for name in source}
    for number, name in enumerate(names):
        source.isel(time=slice(4 * number, 4 * number + 4)).to_netcdf(tmp_path / name, encoding=encoding)
    inputs = {"one": an_input([f"{server.url}/{name}" for name in names], ["t", "q"])}
    with server.rounds.counting() as rounds:
        build(config := mdp_config(tmp_path / "work" / "config.yaml", inputs))
    # The library's lock would let only one file be read in a round.
    assert sum(len(set(requests)) == 1 for requests in rounds) < len(names)
    found = open_dataset(config).state.transpose("state_feature", ...)
    np.testing.assert_array_equal(found, stacked(source.to_dataarray()))


@pytest.mark.slow
def test_a_build_with_nothing_to_do_lists_its_files_on_s3(s3, tmp_path):
    source = gridded(16)
    for step in range(16):
        s3.files.pipe(f"bucket/daily/{step:02}.nc", bytes(source.isel(time=[step]).to_netcdf(engine="scipy")))
    inputs = {"one": an_input("s3://bucket/daily/*.nc", ["t"], storage_options=s3.options)}
    build(config := mdp_config(tmp_path / "config.yaml", inputs))
    s3.log.clear()
    build(config)
    assert len(s3.log) < 16


@pytest.mark.slow
def test_stamps_come_from_the_listings_of_s3(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "1")
    # Listings come in pages of this length.
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "20")
    s3.files.put(
        str(path := save(mdp_like(36), tmp_path / "base.zarr")), "bucket/listed.zarr", recursive=True
    )
    keys = {"storage_options": s3.options, "statistics": "recompute"}
    config = view(tmp_path / "view.yaml", "s3://bucket/listed.zarr", **keys)

    def asked_by(*command, **expected):
        s3.log.clear()
        output = vmdp(*command, config, **expected)
        return Counter(request.split()[0] for request in of_state(s3.log)), output

    # One stamp is asked for, to see that the listings agree with it.
    assert asked_by("build")[0] == {"HEAD": 1, "GET": 36}
    assert asked_by("build")[0] == asked_by("verify")[0] == {"HEAD": 1}
    assert s3.log.count("LIST /bucket") <= 4
    assert_exact(open_dataset(config))

    with monkeypatch.context() as patch:
        patch.setattr(s3, "refuses", lambda request: request.startswith("LIST"))
        assert asked_by("build")[0] == {"HEAD": 36}
    with monkeypatch.context() as patch:
        page = protocols.S3Client._page

        def without_etags(*arguments, **keywords):
            return [{**entry, "ETag": ""} for entry in page(*arguments, **keywords)]

        patch.setattr(protocols.S3Client, "_page", without_etags)
        assert asked_by("build")[0] == {"HEAD": 37}

    s3.files.put(str(path / "state/c/8/0/0"), "bucket/listed.zarr/state/c/7/0/0")
    s3.files.rm("bucket/listed.zarr/state/c/30/0/0")
    output = asked_by("verify", status=1)[1]
    assert "state/c/7/0/0 has changed" in output
    assert "state/c/30/0/0 is missing" in output
