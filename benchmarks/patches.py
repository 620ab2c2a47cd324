"""Patches from `Loader` on views, against xbatcher in torch's DataLoader on physical copies."""

import itertools
import json
import multiprocessing
from pathlib import Path

import numpy as np
import torch
import xarray as xr
import xbatcher
from torch.utils.data import DataLoader, RandomSampler
from xbatcher.loaders.torch import MapDataset

from virtual_mdp.torch import Loader, Samples

from .common import SIX_FEATURES, fresh_directory, judged, print_table, race, ratio, time_text
from .epochs import PLANE, epoch_seconds
from .loader import datastores

BATCH_SIZE, SIZE, OFFSETS, FLOOR = 8, 64, [-1, 0, 1], 5
#: An exact shuffle costs the same throughout an epoch, so only this many of its samples are timed.
SOME_SAMPLES = 96
#: With this, xbatcher cuts as many patches from each time as `Samples` draws.
OVERLAP = {"time": len(OFFSETS) - 1, "y": 6}


def with_axes(copy, target):
    """Link the chunks of mdp's `state` into an array over x and y, so that xbatcher need not unstack."""
    metadata = json.loads((copy / "state/zarr.json").read_text())
    assert metadata["dimension_names"] == ["time", "state_feature", "grid_index"]
    metadata["dimension_names"][2:] = ["x", "y"]
    metadata["shape"][2:] = metadata["chunk_grid"]["configuration"]["chunk_shape"][2:] = PLANE[::-1]
    del metadata["attributes"]["coordinates"]
    xr.Dataset().to_zarr(fresh_directory(target), consolidated=False)
    for step in range(metadata["shape"][0]):
        link = Path(target, f"state/c/{step}/0/0/0")
        link.parent.mkdir(parents=True)
        link.hardlink_to(copy / f"state/c/{step}/0/0")
    (target / "state/zarr.json").write_text(json.dumps(metadata))
    return target


def peer_dataset(path, has_dask=False, preloads=False):
    """Its samples are over (step, feature, x, y), as stored, and so it is spared the transposing too."""
    state = xr.open_zarr(path, chunks={} if has_dask else None, consolidated=False).state
    sizes = {"time": len(OFFSETS), "x": SIZE, "y": SIZE}
    return MapDataset(xbatcher.BatchGenerator(state, sizes, OVERLAP, preload_batch=preloads))


def peer_loader(dataset, workers, count=SOME_SAMPLES):
    """Its workers have started and are idle, since a short first epoch has given each of them a batch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    more = {"multiprocessing_context": context, "persistent_workers": True} if workers else {}
    order = list(range(1 + BATCH_SIZE * workers))
    loader = DataLoader(dataset, BATCH_SIZE, sampler=order, num_workers=workers, **more)
    epoch_seconds(loader)
    order[:] = RandomSampler(dataset, num_samples=count)
    return loader


def best_peer(path):
    """Return the fastest of xbatcher's settings at its best number of workers, and a text that names them."""
    datasets = {
        f"dask={has_dask}, preload_batch={preloads}": peer_dataset(path, has_dask, preloads)
        for has_dask, preloads in itertools.product([False, True], repeat=2)
    }
    best = min(datasets, key=lambda name: epoch_seconds(peer_loader(datasets[name], 0, 3 * BATCH_SIZE)))
    loader = min((peer_loader(datasets[best], workers) for workers in (0, 2, 3, 4, 6)), key=epoch_seconds)
    return loader, f"{loader.num_workers} workers, {best}"


def has_the_peers_values(loader, view, peer):
    """Compare a tile with xbatcher's own, and a batch of random patches with slices of its array."""
    tile = Samples(view, None, OFFSETS, {"y": SIZE, "x": SIZE})[0]["state"]
    batch, state = next(iter(loader)), peer.X_generator.ds
    firsts = np.searchsorted(loader.dataset.times, batch["time"].numpy().view("M8[ns]"))
    slices = [
        state[first : first + len(OFFSETS), :, column : column + SIZE, row : row + SIZE].values
        for first, (row, column) in zip(firsts, batch["patch"].tolist(), strict=True)
    ]
    return torch.equal(tile.mT, peer[0]) and np.array_equal(batch["state"].mT, slices)


def rows(label, base, features, buffer, path):
    subsetting = {"state_feature": features, "forcing_feature": [], "static_feature": []}
    view = {"base_datastore_config_path": base, "subsetting": subsetting}
    samples = Samples(view, "train", OFFSETS, {"y": SIZE, "x": SIZE})
    # This also brings the peer's files into the page cache. The steps after the first 64 are links to those.
    peer_dataset(path).X_generator.ds[:64].load()
    peer, peer_text = best_peer(path)
    assert len(peer.dataset) == len(samples)
    ours = {
        "blocks": Loader(samples, BATCH_SIZE, "blocks", buffer=buffer),
        "exact": Loader(
            samples, BATCH_SIZE, sampler=RandomSampler(samples, num_samples=SOME_SAMPLES), buffer=buffer
        ),
    }
    are_right = {order: has_the_peers_values(loader, view, peer.dataset) for order, loader in ours.items()}
    loaders = {**ours, "peer": peer}
    epochs = {name: lambda _, loader=loader: epoch_seconds(loader) for name, loader in loaders.items()}
    seconds = {name: each / len(loaders[name].sampler) for name, each in race(epochs, 2, warm_up=0).items()}
    for order in ours:
        yield [
            judged(label, are_right[order], "other values than xbatcher's"),
            f"{order}, {buffer}",
            time_text(seconds[order]),
            f"{time_text(seconds['peer'])} ({peer_text})",
            ratio(seconds["peer"], seconds[order], FLOOR, f"{order} patches of {label}"),
        ]


def run(data_root):
    base, copy, _ = datastores(data_root)
    six, whole = (
        with_axes(config.with_suffix(".zarr"), data_root / "patches" / f"{config.stem}.zarr")
        for config in (copy, base)
    )
    # Each buffer holds a quarter of the data.
    print_table(
        [f"{SIZE} x {SIZE} patches of", "shuffle, buffer", "a sample", "xbatcher at its best", "speed"],
        *rows("6 of 48 features", base, SIX_FEATURES, "250MB", six),
        *rows("all 48", base, ["*"], "2GB", whole),
    )
