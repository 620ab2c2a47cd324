"""Data behind a server with latency: bytes against xarray's, shuffled samples against local, and opening."""

import statistics
import time

import numpy as np
import xarray as xr

from tests.support.anemoi import write_anemoi
from tests.support.data import edit_yaml, view
from tests.support.server import serve
from virtual_mdp import build, load_virtual_dataset_subset, open_dataset

from .common import base_config, fresh_directory, judged, print_table, race, ratio, time_text
from .layout_data import COLUMNS, ROWS, layout_config
from .object_server import counts_since_last, object_server

FEATURES = ["u10m", "v10m"]
LATENCY, MOST_TIMES_LOCAL, MOST_ROUND_TRIPS = 0.03, 4, 6
BATCH_SIZE, ROUNDS = 4, 5


def against_xarray(data_root, label, bytes_per_second):
    """2 of 48 features, with 20 ms added to each request."""
    with serve(base_config(data_root).parent) as server:
        url = f"{server.url}/weather.datastore.zarr"
        ours = load_virtual_dataset_subset(url, state_feature=FEATURES).state
        # Each round reads other steps, so no offset table is cached yet.
        theirs = xr.open_zarr(url, chunks=None).state.sel(state_feature=FEATURES)
        server.delay, server.bytes_per_second, bytes_sent, last_values = 0.02, bytes_per_second, {}, {}

        def reader(name, array):
            def read(number):
                before = server.sent()
                last_values[name] = np.ascontiguousarray(
                    array.isel(time=slice(5 * number, 5 * number + 5)).load().transpose(*ours.dims)
                )
                bytes_sent[name] = bytes_sent.get(name, 0) + server.sent() - before

            return read

        seconds = race({"ours": reader("ours", ours), "xarray": reader("xarray", theirs)}, 11)
    np.testing.assert_array_equal(last_values["ours"], last_values["xarray"])
    share = bytes_sent["ours"] / bytes_sent["xarray"]
    return [
        label,
        judged(f"{share:.1%}", share <= 0.1, "bytes transferred"),
        time_text(seconds["ours"]),
        ratio(seconds["xarray"], seconds["ours"]),
    ]


def sample_configs(data_root, directory, place):
    """Configs of the layouts' data at `place`, which is their directory or its URL."""

    def moved(config):
        for source in config["inputs"].values():
            source["path"] = f"{place}/{source['path']}"

    copy, half = f"{place}/copy.zarr", {"state_feature": ["v10", "t2m", "sp"]}
    direct = edit_yaml(layout_config(data_root, "fields"), moved, directory / "direct.yaml")
    build(direct)
    return {
        "a view of mdp's copy, 3 of 6 features": view(directory / "half.yaml", copy, subsetting=half),
        "a view of mdp's copy, all features": view(directory / "all.yaml", copy),
        "a direct datastore, a chunk per field": direct,
    }


def shuffled_samples(config, in_batches, seed, before_timing):
    """Seconds for each sample, and a sum of values. The datastore is new, so it knows no offset table."""
    import torch

    from virtual_mdp.neural_lam import FastDataLoader, FastWeatherDataset, VirtualMDPDatastore

    dataset = FastWeatherDataset(VirtualMDPDatastore(config), ar_steps=3)
    # The first read loads the ledger, and checks the sources.
    dataset[0]
    before_timing()
    torch.manual_seed(seed)
    order = torch.utils.data.RandomSampler(dataset, num_samples=64 if in_batches else 10)
    start = time.perf_counter()
    samples = (
        FastDataLoader(dataset, BATCH_SIZE, sampler=order) if in_batches else map(dataset.__getitem__, order)
    )
    total = sum(part[..., ::997, :].numpy().sum(dtype="f8") for sample in samples for part in sample[:3])
    return (time.perf_counter() - start) / len(order), len(order), total


def against_local(label, local, remote, url, in_batches):
    seconds = {local: [], remote: []}
    for seed in range(ROUNDS):
        totals = []
        for config, timings in seconds.items():
            each, count, total = shuffled_samples(config, in_batches, seed, lambda: counts_since_last(url))
            timings.append(each)
            totals.append(total)
        assert totals[0] == totals[1]
    counts, (here, there) = counts_since_last(url), map(statistics.median, seconds.values())
    way = f"`FastDataLoader`, batches of {BATCH_SIZE}" if in_batches else "one at a time"
    # A sample that is read alone waits for at least one round trip, which may already be above the floor.
    limit = 1 if in_batches else 1 + LATENCY / here
    holds = there / here <= MOST_TIMES_LOCAL
    return [
        label,
        way,
        time_text(here),
        time_text(there),
        judged(f"{there / here:.1f} times", holds, f"{label}, {way}") + f" (floor {MOST_TIMES_LOCAL})",
        "" if in_batches else f"{limit:.1f} times",
        f"{counts['requests'] / count:.0f}",
        counts["most_in_flight"],
    ]


def samples(data_root):
    layouts, directory = layout_config(data_root, "copy").parent, data_root / "remote"
    with object_server(layouts, LATENCY) as url:
        local = sample_configs(data_root, fresh_directory(directory / "local"), layouts)
        remote = sample_configs(data_root, fresh_directory(directory / "served"), url)
        rows = [
            against_local(label, local[label], remote[label], url, in_batches)
            for in_batches in (False, True)
            for label in local
        ]
    times = ["local", "remote", "against local", "local and one round trip"]
    print_table(["data", "read", *times, "requests a sample", "most in flight"], *rows)


def opening(data_root):
    directory, copy = fresh_directory(data_root / "remote" / "bases"), layout_config(data_root, "copy")
    (directory / "3.zarr").symlink_to(copy.with_suffix(".zarr"))
    xr.open_zarr(directory / "3.zarr").isel(time=slice(8)).drop_encoding().to_zarr(
        directory / "2.zarr", zarr_format=2
    )
    write_anemoi(directory / "anemoi.zarr", shape=(ROWS, COLUMNS))
    bases = {"mdp's copy": "3.zarr", "the same in zarr format 2": "2.zarr", "anemoi's": "anemoi.zarr"}
    rows = []
    # The wait is long, so that requests which are sent together all arrive before the first is answered.
    with object_server(directory, 0.2) as url:
        for label, name in bases.items():
            open_dataset(
                view(directory / "view.yaml", f"{url}/{name}", subsetting={"state_feature": ["t2m"]})
            )
            counts = counts_since_last(url)
            trips = judged(
                counts["round_trips"], counts["round_trips"] <= MOST_ROUND_TRIPS, f"opening {label}"
            )
            rows.append([label, f"{trips} (floor {MOST_ROUND_TRIPS})", counts["requests"]])
    print_table(["opening a view of", "round trips", "requests"], *rows)


def run(data_root):
    samples(data_root)
    opening(data_root)
    print_table(
        ["link", "bytes, against xarray's `.sel`", "virtual-mdp", "speed, against xarray's `.sel`"],
        against_xarray(data_root, "no cap", None),
        against_xarray(data_root, "1 Gbit/s", 125e6),
    )
