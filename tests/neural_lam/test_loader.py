"""FastDataLoader against neural-lam's WeatherDataset in torch's DataLoader."""

import copy
import gc
import pickle
import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest
import torch
from neural_lam.datastore import MDPDatastore
from neural_lam.weather_dataset import WeatherDataset
from torch.utils.data import DataLoader, DistributedSampler, Subset

from tests.support.data import mdp_config, mdp_like, save, view
from tests.support.grib import grib_input, message
from tests.support.grids import as_forecasts, noisy, on_points
from tests.support.server import serve
from tests.support.tools import unwarned, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build
from virtual_mdp._codecs.codec import Codec
from virtual_mdp.neural_lam import FastDataLoader, FastWeatherDataset, VirtualMDPDatastore


def with_forcing(dataset, **first):
    forcing = -dataset.state.isel(state_feature=[0, 1], **first).reset_coords(drop=True)
    return dataset.assign(forcing=forcing.rename(state_feature="forcing_feature").astype("f8"))


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return save(with_forcing(mdp_like(16)).chunk(time=1), tmp_path_factory.mktemp("loader") / "base.zarr")


@pytest.fixture(scope="module")
def samples(series):
    """The stock sampler's, which torch then batches. It has 11."""
    return list(WeatherDataset(VirtualMDPDatastore(series)))


def fast(path, *arguments, sampling=None, **keywords):
    return FastDataLoader(
        FastWeatherDataset(VirtualMDPDatastore(path), **sampling or {}), *arguments, **keywords
    )


def assert_same_batches(found, expected):
    assert len(found) == len(expected) > 0
    for mine, theirs in zip(found, expected, strict=True):
        assert type(mine) is type(theirs)
        assert [part.dtype for part in mine] == [part.dtype for part in theirs]
        assert all(torch.equal(*pair) for pair in zip(mine, theirs, strict=True))


def test_transformed_batches_have_the_bits_of_the_dataset(series, tmp_path):
    """The state is changed within the batch. The forcing is in float64, and so cannot be."""
    transform = {"state.b": {"log": {"offset": 0.1}}, "forcing.b": {"scale": {"by": 1 / 3, "offset": 0.1}}}
    build(config := view(tmp_path / "v.yaml", series, transform=transform))

    expected = list(DataLoader(WeatherDataset(VirtualMDPDatastore(config)), 4))

    assert_same_batches(list(fast(config, 4)), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 3, "shuffle": True, "drop_last": True, "num_workers": 1},
        {"batch_size": 4, "shuffle": True, "num_workers": 1, "persistent_workers": True},
        {"batch_size": 2, "shuffle": True, "generator": torch.Generator().manual_seed(5)},
        {"batch_sampler": [[3, 3, -1], [0], [2, 1, 4, 9]]},
        {"batch_size": 2, "sampler": DistributedSampler(range(11), num_replicas=2, rank=1)},
    ],
)
def test_batches_and_random_numbers_are_torchs_over_several_epochs(series, samples, keys):
    def epochs(loader):
        torch.manual_seed(1)
        batches = []
        for epoch in range(3):
            getattr(loader.sampler, "set_epoch", id)(epoch)
            # The second is broken off, as by a sanity check. All batches are kept.
            batches += [next(iter(loader))] if epoch == 1 else list(loader)
            batches.append([torch.rand(1)])
        return batches

    ours, theirs = fast(series, **copy.deepcopy(keys)), DataLoader(samples, **copy.deepcopy(keys))
    assert len(ours) == len(theirs)
    assert_same_batches(epochs(ours), epochs(theirs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "sampling"),
    [
        (mdp_like(8), {"ar_steps": 1}),
        (with_forcing(mdp_like(9, members=3)), {"ar_steps": 2, "num_past_forcing_steps": 3}),
        (
            with_forcing(mdp_like(8, members=2), ensemble_member=0),
            {"ar_steps": 1, "num_future_forcing_steps": 0},
        ),
        (as_forecasts(with_forcing(mdp_like(3, members=6)), range(6)), {"ar_steps": 2}),
    ],
    ids=["no forcing", "members", "shared forcing", "forecasts"],
)
def test_ensembles_and_forecasts_decode_each_step_once(tmp_path, dataset, sampling):
    first = dataset.state.dims[0]
    path = save(
        dataset.chunk(dict.fromkeys(dataset.state.dims[:-2], 1)),
        tmp_path / "base.zarr",
        (first,),
        dict.fromkeys(dataset.state.dims[:-2], 1),
    )
    with watch_reads() as reads:
        found = list(fast(path, 2, sampling=sampling))
    assert set(reads.decoded("/c/").values()) == {1}
    assert_same_batches(found, list(DataLoader(WeatherDataset(VirtualMDPDatastore(path), **sampling), 2)))


@pytest.mark.slow
def test_a_view_a_server_and_a_stock_datastore_give_the_batches_of_the_copy(study, tmp_path):
    stock = MDPDatastore(study.copy)
    expected = list(DataLoader(Subset(WeatherDataset(stock), [7, 2, 3]), 2))
    with serve(study.base.parent) as server:
        subsetting = {"state_feature": stock.get_vars_names("state")}
        remote = view(tmp_path / "remote.yaml", f"{server.url}/weather.datastore.zarr", subsetting=subsetting)
        for datastore in (VirtualMDPDatastore(study.view), VirtualMDPDatastore(remote), stock):
            subset = Subset(FastWeatherDataset(datastore), [7, 2, 3])
            assert_same_batches(list(FastDataLoader(subset, 2, num_workers=2)), expected)


def test_grib(tmp_path):
    fields = [message(np.arange(20.0) + hour, dataDate=20200101, dataTime=100 * hour) for hour in range(8)]
    (tmp_path / "all.grib").write_bytes(b"".join(fields))
    build(
        config := mdp_config(
            tmp_path / "grib.yaml", {"one": grib_input("all.grib", ["t"])}, ("2020", "2021"), ["mean", "std"]
        )
    )
    expected = list(DataLoader(WeatherDataset(VirtualMDPDatastore(config)), 2))
    assert_same_batches(list(fast(config, 2, num_workers=2)), expected)


def test_memory_is_used_again_but_never_while_a_part_of_it_is_kept(series, samples):
    loader, places, kept = fast(series, 1), set(), []
    for number, batch in enumerate(batch for _ in range(3) for batch in loader):
        places.add(batch[0].data_ptr())
        assert torch.equal(batch[1][0], samples[number % 11][1])
        if number in (2, 5):
            kept.append(batch[1][0, 1].numpy()[3:])
        else:
            # The next batch shares most of these steps.
            batch[1].zero_()
    assert len(places) <= 4 + len(kept)
    np.testing.assert_array_equal(kept, [samples[number][1][1, 3:] for number in (2, 5)])


@pytest.fixture
def wait_for_the_threads():
    of_other_tests = set(threading.enumerate())

    def wait():
        for thread in set(threading.enumerate()) - of_other_tests:
            if thread.name.startswith("vmdp-batch"):
                thread.join(60)
                assert not thread.is_alive()

    return wait


def test_it_reads_only_so_far_ahead_and_ends_when_it_is_dropped(series, wait_for_the_threads):
    with watch_reads() as reads:
        batches = iter(fast(series, batch_sampler=[[3], [0], [9], [6], [12]], sampling={"ar_steps": 1}))
        next(batches)
        assert [batch.result() and 1 for batch, _ in batches._under_way] == [1, 1]
        del batches
        gc.collect()
        wait_for_the_threads()
    assert len(reads.files("/state/c/")) == 9


def test_a_readers_error_comes_with_its_batch(tmp_path, samples):
    path = save(with_forcing(mdp_like(16)).chunk(time=1), tmp_path / "base.zarr")
    (path / "state/c/5/0/0").unlink()
    batches = iter(fast(path, batch_sampler=[[0], [2], [6], [99]]))
    assert torch.equal(next(batches)[0][0], samples[0][0])
    with pytest.raises(VirtualMDPError, match=r"Cannot read state .* at 2020-01-01T15:00"):
        next(batches)
    assert torch.equal(next(batches)[0][0], samples[6][0])
    with pytest.raises(IndexError, match="index 99"):
        next(batches)


def test_ctrl_c_ends_the_reads(series, monkeypatch, wait_for_the_threads, request):
    # A shell has the jobs that it starts in the background ignore Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    decode, decoded, was_interrupted = Codec.decode, [], threading.Event()
    loader, first = fast(series, 4), threading.Lock()

    def interrupting(codec, fetched):
        if first.acquire(blocking=False):
            time.sleep(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        was_interrupted.wait(60)
        decoded.append(threading.current_thread())
        return decode(codec, fetched)

    monkeypatch.setattr(Codec, "decode", interrupting)
    with pytest.raises(KeyboardInterrupt):
        next(iter(loader))
    was_interrupted.set()
    wait_for_the_threads()
    assert set(Counter(decoded).values()) == {1}


def test_other_samples_are_read_one_by_one_with_a_warning(series, samples, monkeypatch):
    class Doubled(FastWeatherDataset):
        def __getitem__(self, index):
            return tuple(2 * part for part in super().__getitem__(index))

    with pytest.warns(VirtualMDPWarning, match="sample by sample"):
        assert torch.equal(
            next(iter(FastDataLoader(Doubled(VirtualMDPDatastore(series)))))[0][0], 2 * samples[0][0]
        )
    stock_sample = WeatherDataset.__getitem__
    monkeypatch.setattr(
        WeatherDataset, "__getitem__", lambda self, index: (*stock_sample(self, index), torch.ones(2))
    )
    with pytest.warns(VirtualMDPWarning, match="the stock sampler reads them"):
        loader = fast(series, 4)
    assert_same_batches(list(loader), list(DataLoader([(*sample, torch.ones(2)) for sample in samples], 4)))


@pytest.mark.slow
def test_a_pickled_dataset_is_no_larger_than_its_coordinates(tmp_path):
    random = np.random.default_rng(0)
    base = noisy(
        on_points(random.uniform(0, 20, 60_000), random.uniform(40, 60, 60_000), times=7, features="a")
    )
    np.save(tmp_path / "cells.npy", np.flatnonzero(random.random(60_000) < 0.9))
    config = view(
        tmp_path / "view.yaml",
        save(base, tmp_path / "base.zarr"),
        subsetting={"grid_index": {"file": "cells.npy"}},
    )
    with unwarned():
        dataset = FastWeatherDataset(VirtualMDPDatastore(config))
    boundary, pickled = dataset.datastore.boundary_mask, pickle.dumps(dataset)
    assert len(pickled) <= sum(
        dataset.da_state[name].nbytes for name in ("grid_index", "latitude", "longitude")
    )
    assert_same_batches([pickle.loads(pickled)[1]], [dataset[1]])
    assert pickle.loads(pickled).datastore.boundary_mask.equals(boundary)
