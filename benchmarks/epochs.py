"""Epochs of one loader in a process of its own. The arguments are those of `measure`."""

import json
import statistics
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import torch
import xxhash

BATCH_SIZE, SAMPLES, EPOCHS = 4, 32, 3
PLANE = (238, 268)


def sampler(dataset, shuffle):
    """An epoch is only some of the samples, so that shuffled ones overlap as seldom as over many years."""
    return torch.utils.data.RandomSampler(dataset, num_samples=SAMPLES) if shuffle else range(SAMPLES)


def stock_loader(config, workers, steps, shuffle):
    """As neural-lam's data module makes it."""
    from neural_lam import WeatherDataset
    from neural_lam.datastore import MDPDatastore

    dataset = WeatherDataset(MDPDatastore(config), ar_steps=steps)
    context = {"multiprocessing_context": "spawn", "persistent_workers": True} if workers else {}
    return torch.utils.data.DataLoader(
        dataset, BATCH_SIZE, sampler=sampler(dataset, shuffle), num_workers=workers, **context
    )


def our_loader(config, workers, steps, shuffle, buffer):
    from virtual_mdp.neural_lam import FastDataLoader, FastWeatherDataset, VirtualMDPDatastore

    dataset = FastWeatherDataset(VirtualMDPDatastore(config), ar_steps=steps)
    if buffer:
        return FastDataLoader(dataset, BATCH_SIZE, "blocks", num_workers=workers, buffer=buffer)
    return FastDataLoader(dataset, BATCH_SIZE, sampler=sampler(dataset, shuffle), num_workers=workers)


def megabytes():
    """Shared pages count once, and batches in shared memory that no process has mapped yet not at all."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.memory_full_info().pss for process in family) / 1e6


def epoch_seconds(loader):
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def epoch_and_decoding_seconds(loader):
    """Time an epoch, and then its fetching and decoding on two threads: alone, and with transposing."""
    from virtual_mdp._core.process import share_out
    from virtual_mdp._reading import reader

    jobs, fetch, state = [], reader.fetch, torch.get_rng_state()
    # This trial also brings the epoch's files into the page cache, for both alike.
    reader.fetch = lambda job, located: jobs.append(job) or fetch(job, located)
    epoch_seconds(loader)
    reader.fetch = fetch
    torch.set_rng_state(state)
    timings = {"sample": epoch_seconds(loader)}
    # As much memory as three batches of six features have, so that it is no more in the cache than theirs.
    places = np.ones((3 * BATCH_SIZE * 5 * 6, *PLANE[::-1]), "f4")

    def decode(numbered):
        return numbered[1].array.codec.decode(fetch(numbered[1], None))

    def decode_and_transpose(numbered):
        places[numbered[0] % len(places)] = decode(numbered).view("f4").reshape(PLANE).T

    has_planes = all(job.array.chunk_bytes == places[0].nbytes for job in jobs)
    for name, work in {
        "limit": decode,
        **({"transposed": decode_and_transpose} if has_planes else {}),
    }.items():
        start = time.perf_counter()
        share_out(enumerate(jobs), work, 2)
        timings[name] = time.perf_counter() - start
    return timings


def busy_share(loader):
    """How much of its speed a thread keeps that never lets go of the GIL, while another takes batches."""

    def count(is_done):
        start, rounds = time.perf_counter(), 0
        while not is_done():
            sum(range(1000))
            rounds += 1
        return rounds / (time.perf_counter() - start)

    end = time.perf_counter() + 1
    alone, loading = (
        count(lambda: time.perf_counter() > end),
        threading.Thread(target=epoch_seconds, args=[loader]),
    )
    start = time.perf_counter()
    loading.start()
    return count(lambda: not loading.is_alive()) / alone, time.perf_counter() - start


def first_epoch(loader):
    """Return the wait for the first batch, the memory, and a hash of each sample's states by its time."""
    start, found = time.perf_counter(), {"memory": 0, "hashes": {}}
    found["memory before"] = megabytes()
    for batch in loader:
        found.setdefault("first batch", time.perf_counter() - start)
        found["memory"] = max(found["memory"], megabytes())
        # A direct datastore computes its forcing for the true dates, which the lengthened copy has not.
        for number, times in enumerate(batch[3]):
            states = torch.cat([part[number, :, ::97] for part in batch[:2]])
            found["hashes"][times[0].item()] = xxhash.xxh3_64_hexdigest(states.contiguous().numpy())
    return found


def measure(kind, config, workers, steps, order, beside=None):
    """`order` is `shuffled`, `ordered`, or the size of a buffer. Blocks go through the whole train split."""
    buffer = None if order in ("shuffled", "ordered") else order
    arguments = (config, int(workers), int(steps), order == "shuffled")
    loader = our_loader(*arguments, buffer) if kind == "ours" else stock_loader(*arguments)
    torch.manual_seed(0)
    found = first_epoch(loader)
    if kind == "stock":
        # Its epochs are several times as long, so one is as sure a measure. The first has cached its files.
        torch.manual_seed(0)
        if loader.num_workers:
            # The first epoch drew a seed for the workers before it drew its order.
            torch.empty((), dtype=torch.int64).random_()
        found["sample"] = epoch_seconds(loader) / SAMPLES
    elif not buffer:
        timings = [epoch_and_decoding_seconds(loader) for _ in range(EPOCHS)]
        found |= {name: statistics.median(each[name] for each in timings) / SAMPLES for name in timings[0]}
    else:
        from virtual_mdp._loading.speedup import blocks_speedup

        found["sample"] = statistics.median(epoch_seconds(loader) for _ in range(EPOCHS)) / len(
            loader.dataset
        )
        found["estimate"] = blocks_speedup(loader.dataset._pieces(), loader.sampler.blocks)
        found["lanes"] = loader.sampler.blocks.lanes
    if beside == "busy":
        share, busy_seconds = busy_share(loader)
        found |= {
            "busy share": share,
            "busy sample": busy_seconds / SAMPLES,
        }
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("=", json.dumps(measure(*sys.argv[1:])))
