"""Epochs of one loader in a process of its own. The arguments are those of `measure`."""

import json
import statistics
import sys
import threading
import time
import warnings

import psutil
import torch
import xxhash

BATCH_SIZE, SAMPLES, EPOCHS = 4, 32, 3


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


def decoding_seconds(loader):
    """Fetch and decode just what an epoch does, on two threads, and do nothing else."""
    from virtual_mdp._core.process import share_out
    from virtual_mdp._reading import reader

    jobs, fetch = [], reader.fetch
    reader.fetch = lambda job, located: jobs.append(job) or fetch(job, located)
    epoch_seconds(loader)
    reader.fetch, start = fetch, time.perf_counter()
    share_out(jobs, lambda job: job.array.codec.decode(fetch(job, None)), 2)
    return time.perf_counter() - start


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
    found, seconds, limits = first_epoch(loader), [], []
    # The stock loader's epochs are several times as long, so one of them is as sure a measure.
    for _ in range(EPOCHS if kind == "ours" else 1):
        state = torch.get_rng_state()
        seconds.append(epoch_seconds(loader))
        if kind == "ours" and not buffer:
            torch.set_rng_state(state)
            limits.append(decoding_seconds(loader))
    found["sample"] = statistics.median(seconds) / len(loader.sampler)
    if limits:
        found["limit"] = statistics.median(limits) / SAMPLES
    if buffer:
        from virtual_mdp._loading.speedup import blocks_speedup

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
