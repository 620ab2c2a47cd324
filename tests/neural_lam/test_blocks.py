"""shuffle="blocks" and the pool, against neural-lam's WeatherDataset. Decodes and bytes are counted."""

import re
import tracemalloc
import weakref
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning
import torch
from neural_lam.weather_dataset import WeatherDataset
from torch.utils.data import DistributedSampler, Subset

from tests.support.data import mdp_like, save
from tests.support.grids import as_forecasts
from tests.support.lam import check, lam_config
from tests.support.tools import unwarned, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning
from virtual_mdp._loading import pacing
from virtual_mdp.neural_lam import FastDataLoader, FastWeatherDataset, VirtualMDPDatastore
from virtual_mdp.neural_lam._training.trainer import resume_within_an_epoch

STEP_BYTES = 4 * 3 * 5 * 4


def saved(path, dataset, forcing_chunks=None, **chunks):
    if forcing_chunks:
        forcing = -dataset.state.isel(state_feature=[0]).reset_coords(drop=True)
        dataset = dataset.assign(
            forcing=forcing.rename(state_feature="forcing_feature").chunk(forcing_chunks)
        )
    return VirtualMDPDatastore(save(dataset, path / "base.zarr", dataset.state.dims[:1], chunks))


@pytest.fixture(scope="module")
def long_chunks(tmp_path_factory):
    """Forty chunks of 32 steps."""
    datastore = saved(tmp_path_factory.mktemp("long"), mdp_like(1280), time=32)
    return FastWeatherDataset(datastore, ar_steps=2, num_future_forcing_steps=0)


def samples_of(loader):
    """Every value is another number, so a sample's bytes tell which it is, and whether it is right."""
    return [as_bytes(sample) for batch in loader for sample in zip(*batch, strict=True)]


def as_bytes(sample):
    return b"".join(part.contiguous().numpy().tobytes() for part in sample)


def decodes(reads):
    return reads.decoded("/state/c/")


WITH_GAPS = pd.date_range("2020", periods=70, freq="3h", unit="ns").delete([9, 10, 33, 36])
CASES = {
    "gaps": (mdp_like(WITH_GAPS), {"time": 12}, {"time": 7}),
    "members apart": (mdp_like(44, members=3), {"time": 1, "ensemble_member": 1}, {"time": 20}),
    "members together": (mdp_like(40, members=4), {"time": 10, "ensemble_member": 2}, None),
    "forecasts": (as_forecasts(mdp_like(37, members=6), range(6)), {"analysis_time": 10}, None),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_each_sample_comes_once_across_ranks_which_get_equally_many_batches(tmp_path, case):
    source, chunks, forcing_chunks = CASES[case]
    with unwarned():
        datastore = saved(tmp_path, source, forcing_chunks, **chunks)
    dataset = FastWeatherDataset(datastore, ar_steps=2)
    exact = Counter(samples_of(FastDataLoader(dataset, 4, shuffle=True)))
    assert len(exact) == len(dataset)
    assert exact.keys() <= set(map(as_bytes, WeatherDataset(datastore, ar_steps=2)))
    for ranks, batch_size, buffer in ((1, 4, "1GB"), (2, 3, "26kB"), (3, 2, "26kB"), (5, 4, "1GB")):
        found, counts = Counter(), set()
        for rank in range(ranks):
            torch.manual_seed(rank)
            sampler = DistributedSampler(dataset, ranks, rank)
            with unwarned():
                loader = FastDataLoader(dataset, batch_size, "blocks", sampler, buffer=buffer)
            sampler.set_epoch(3)
            batches = list(loader)
            counts |= {len(batches), len(loader)}
            found.update(samples_of(batches))
        assert (found, len(counts)) == (exact, 1)


def test_a_subset_is_shuffled_in_blocks_too(long_chunks):
    subset = Subset(long_chunks, [900, 3, 4, 5, 3, -1, 77])
    found = samples_of(FastDataLoader(subset, 2, "blocks"))
    assert sorted(found) == sorted(as_bytes(subset[index]) for index in range(7))


def test_the_order_follows_from_the_seed_and_changes_with_the_epoch(long_chunks):
    def orders(seed, epochs):
        torch.manual_seed(seed)
        loader, found = FastDataLoader(long_chunks, 4, "blocks", buffer="80kB"), []
        for epoch in epochs:
            if epoch is not None:
                torch.rand(len(epochs))
                loader.sampler.set_epoch(epoch)
            found.append(list(loader.batch_sampler))
        return found

    first, second = orders(1, [None, None])
    assert [first, second] == orders(1, [None, None])
    assert second != first != orders(2, [None])[0]
    # A run that resumes has drawn other random numbers before, and gets the same order all the same.
    assert orders(1, [0, 1, 2])[1:] == orders(1, [1, 2])
    assert orders(1, [0]) != orders(1, [1]) != orders(2, [1])


@pytest.mark.slow
@pytest.mark.parametrize(("buffer", "most_again"), [("8GB", 0), ("60kB", 5 + 5)])
def test_only_the_first_block_of_a_stretch_or_a_lane_decodes_a_chunk_again(long_chunks, buffer, most_again):
    with watch_reads() as reads:
        loader = FastDataLoader(long_chunks, 4, "blocks", buffer=buffer, generator=torch.manual_seed(0))
        starts = np.concatenate([batch[3][:, 0] for batch in loader])
    assert len(decodes(reads)) == 40
    assert decodes(reads).total() <= 40 + most_again
    # Most neighbours in the order are more than a chunk apart in time.
    assert np.mean(abs(np.diff(starts)) > 32 * 3 * 3600e9) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 3])
def test_reading_in_order_decodes_each_chunk_once(long_chunks, ranks):
    sampler = DistributedSampler(long_chunks, ranks, 0, shuffle=False, drop_last=True)
    with watch_reads() as reads:
        found = samples_of(FastDataLoader(long_chunks, 4, sampler=sampler, buffer=50 * STEP_BYTES))
    assert list(decodes(reads).values()) == [1] * 40
    assert found[::97] == [as_bytes(long_chunks[index]) for index in list(sampler)[::97]]


@pytest.mark.parametrize("members_in_a_chunk", [1, 3])
def test_members_in_order_decode_each_long_chunk_once(tmp_path, members_in_a_chunk):
    datastore = saved(
        tmp_path, mdp_like(50, members=3), {"time": 17}, time=20, ensemble_member=members_in_a_chunk
    )
    with watch_reads() as reads:
        list(FastDataLoader(FastWeatherDataset(datastore, ar_steps=10), 2))
    assert set(reads.decoded("/c/").values()) == {1}


def test_members_that_share_chunks_share_blocks_beside_a_longer_forcing(tmp_path):
    source = mdp_like(96, members=4, features="a")
    forcing = source.state.isel(ensemble_member=0).reset_coords(drop=True)
    source["forcing"] = forcing.rename(state_feature="forcing_feature").chunk(time=48)
    dataset = FastWeatherDataset(saved(tmp_path, source, time=8), ar_steps=1)
    with watch_reads() as reads, unwarned():
        list(FastDataLoader(dataset, 8, "blocks", buffer="17kB"))
    assert max(decodes(reads).values()) <= 2


@pytest.mark.parametrize(("forcing_steps", "ranks"), [(200, 1), (8, 4)])
def test_reading_in_order_stays_about_a_chunk_ahead(tmp_path, forcing_steps, ranks):
    dataset = FastWeatherDataset(saved(tmp_path, mdp_like(200), {"time": forcing_steps}, time=8), ar_steps=1)
    sampler = DistributedSampler(dataset, ranks, 0, shuffle=False)
    with watch_reads() as reads:
        batches = iter(FastDataLoader(dataset, 1, sampler=sampler))
        next(batches)
        for _, loan in batches._lent:
            loan.fields()
        assert len(decodes(reads)) <= 4


@pytest.mark.parametrize("shuffle", ["blocks", False])
def test_only_so_many_samples_are_drawn_ahead(tmp_path, monkeypatch, shuffle):
    monkeypatch.setattr(pacing, "MOST_FORESIGHT", 20, raising=False)
    dataset = FastWeatherDataset(saved(tmp_path, mdp_like(100), time=100), ar_steps=1)
    expected, drawn, sample = sorted(samples_of(FastDataLoader(dataset, 50))), [], dataset._sample
    dataset._sample = lambda index: drawn.append(index) or sample(index)
    batches = iter(FastDataLoader(dataset, 2, shuffle))
    first = next(batches)
    assert len(drawn) < 50
    assert sorted(samples_of([first, *batches])) == expected


def test_the_pool_is_freed_with_the_last_batch_since_lightning_asks_for_no_more(long_chunks):
    batches = iter(FastDataLoader(Subset(long_chunks, range(12)), 4, "blocks"))
    next(batches)
    pool = weakref.ref(batches._pool)
    next(batches), next(batches)
    assert pool() is None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_blocks_resume_at_the_right_batch_from_wherever_a_checkpoint_is_saved(long_chunks, tmp_path):
    remaining = {}  # by checkpoint: where the batches that are left to do start

    class Model(pytorch_lightning.LightningModule):
        def on_train_start(self):
            self.seen = []
            resume_within_an_epoch(lambda model: None, self)

        def training_step(self, batch):
            self.save("within")
            self.seen.append(batch[3].tolist())

        def on_train_batch_end(self, *_):
            self.save("after")

        def save(self, name):
            if not self.trainer.ckpt_path and self.current_epoch == 0:
                path = tmp_path / f"{name}{len(self.seen)}.ckpt"
                self.trainer.save_checkpoint(path)
                remaining[path] = len(self.seen)

        def configure_optimizers(self):
            return None

    def fit(checkpoint):
        model, quiet = Model(), {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        loader = FastDataLoader(Subset(long_chunks, range(9)), 3, "blocks", generator=torch.manual_seed(0))
        trainer = pytorch_lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet)
        trainer.fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    whole = fit(None)
    assert {path: fit(path) for path in remaining} == {path: whole[at:] for path, at in remaining.items()}


def test_a_chunk_that_does_not_fit_gets_a_size_that_would(long_chunks):
    with pytest.raises(VirtualMDPError, match=r"32 time steps.* a buffer of 5.0 kB") as refusal:
        FastDataLoader(long_chunks, 4, "blocks", buffer="5kB")
    least, ample = re.search(r"at least (\S+), or to (\S+) to mix", str(refusal.value)).groups()
    with pytest.warns(VirtualMDPWarning, match=f"close in time. Set it to {ample}"):
        FastDataLoader(long_chunks, 4, "blocks", buffer=least)
    FastDataLoader(long_chunks, 4, "blocks", buffer=ample)

    start = Subset(long_chunks, range(60))
    with pytest.warns(VirtualMDPWarning, match="decodes each several times") as caught:
        found = samples_of(FastDataLoader(start, 4, buffer="5kB"))
    with watch_reads() as reads:
        enough = re.search(r"A buffer of (\S+) would", str(caught[0].message))[1]
        assert samples_of(FastDataLoader(start, 4, buffer=enough)) == found
    assert set(decodes(reads).values()) == {1}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shuffle": "block"}, "Give True, False or"),
        ({"buffer": "plenty"}, "buffer is 'plenty', which is no size"),
        ({"buffer": "GB"}, "no size"),
        ({"buffer": -1}, "no size"),
        ({"shuffle": "blocks", "sampler": [1, 2]}, "give a Subset"),
        ({"shuffle": "blocks", "collate_fn": list}, "the default collate_fn"),
        ({"shuffle": "blocks", "batch_sampler": [[1]]}, "a batch size"),
    ],
)
def test_bad_arguments(long_chunks, keys, message):
    with pytest.raises(VirtualMDPError, match=message):
        FastDataLoader(long_chunks, **keys)


def test_a_lost_chunk_spoils_only_its_own_batches(tmp_path):
    dataset = FastWeatherDataset(saved(tmp_path, mdp_like(24), time=1), ar_steps=1)
    (tmp_path / "base.zarr/state/c/10/0/0").unlink()
    batches, failures = iter(FastDataLoader(dataset, 1, "blocks")), 0
    for _ in range(len(dataset)):
        try:
            next(batches)
        except VirtualMDPError as error:
            failures += "at 2020-01-02T06:00" in str(error)
    assert failures == 3


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", ["blocks", False])
def test_memory_stays_within_the_pool_and_the_batches_ahead_at_ten_times_the_steps(tmp_path, shuffle):
    step_bytes = 100 * 100 * 4
    for steps in (160, 1600):
        source = mdp_like(steps, nx=100, ny=100, features="a", values=np.ones((steps, 10_000, 1), "f4"))
        dataset = FastWeatherDataset(saved(tmp_path / str(steps), source, time=16), ar_steps=1)
        loader = FastDataLoader(dataset, 2, shuffle, buffer=120 * step_bytes)
        dataset[0]
        tracemalloc.start()
        try:
            assert sum(len(batch[0]) for batch in loader) == len(dataset)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        # Beside the pool are five batches of two samples of three steps, and the chunks being decoded.
        assert 16 * step_bytes < peak < (120 + 5 * 2 * 3 + 4 * 16) * step_bytes


@pytest.mark.slow
def test_check_says_when_blocks_would_be_faster_and_what_they_need(tmp_path):
    def config(name, steps_in_a_chunk):
        values = np.random.default_rng(0).random((96, 62 * 62, 5), "f4")
        saved(tmp_path / name, mdp_like(96, nx=62, ny=62, values=values), time=steps_in_a_chunk)
        return lam_config(tmp_path / f"{name}.yaml", tmp_path / name / "base.zarr")

    long, short = config("long", 24), config("short", 1)
    factor = re.search(r"--shuffle blocks would load about (\S+) times as fast", check(long, status=0))[1]
    assert 2 < float(factor) < 24
    assert "--shuffle" not in check(short, status=0)
    assert "blocks would load" in check(short, "--ar_steps_train", 8, status=0)
    assert re.search(r"--shuffle blocks --buffer \S+MB would", check(long, "--buffer", "1MB", status=0))
    assert "4 blocks of 24 time steps" in check(long, "--shuffle", "blocks", "--speed", status=0)
    assert "Set the buffer to at least" in check(long, "--shuffle=blocks", "--buffer=1MB", status=1)
    assert "Leave one out" in check(long, "--shuffle", "blocks", "--stock_sampler", status=2)
