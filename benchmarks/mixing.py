"""Whether blocks train as well as an exact shuffle: how batches mix times, and a small model's loss."""

import statistics

import numpy as np
import torch

from tests.support.data import mdp_like, save, view
from virtual_mdp._commands.demo.sample import _red_noise
from virtual_mdp.neural_lam import FastDataLoader, FastWeatherDataset, VirtualMDPDatastore

from .common import fresh_directory, judged, print_table

STEPS_A_YEAR, CHUNK_STEPS, BATCH_SIZE, EPOCHS, SEEDS = 1460, 32, 8, 4, (0, 1, 2)
DAY = 86_400e9
# Reading in order shows what a model loses if the times are not mixed at all.
ORDERS = {"exact": True, "blocks, 16 lanes": 16, "blocks, 4 lanes": 4, "in order": False}


def synthetic_years():
    """Two years of weather that drifts with a wind which turns with the season, over (time, x, y)."""
    shape = (2 * STEPS_A_YEAR, 48, 24)
    season = 2 * np.pi * np.arange(shape[0])[:, None, None] / STEPS_A_YEAR
    along_x, along_y = np.fft.fftfreq(shape[1])[:, None], np.fft.rfftfreq(shape[2])
    travelled = np.cumsum(along_x * (1 + np.cos(season)) + along_y * np.sin(season), axis=0)
    weather = np.fft.rfft2(_red_noise(np.random.default_rng(0), shape, 0, 4))
    drifted = np.fft.irfft2(weather * np.exp(-2j * np.pi * travelled))
    return (280 + drifted * (1 + np.cos(season) / 2) - 10 * np.cos(season)).astype("f4")


def samples(directory, values):
    """The train split is 16 months, and the val split the 8 after those."""
    steps, nx, ny = values.shape
    scaled = ((values - values.mean()) / values.std()).reshape(steps, -1, 1)
    dataset = mdp_like(steps, nx, ny, ["t"], step="6h", values=scaled)
    times = dataset.indexes["time"].strftime("%Y-%m-%dT%H:%M")
    dataset.splits.loc["train", "end"], dataset.splits.loc["val", "start"] = times[2 * steps // 3 :][:2]
    base = save(dataset, fresh_directory(directory) / "base.zarr", chunks={"time": CHUNK_STEPS})
    datastore = VirtualMDPDatastore(view(directory / "view.yaml", base))
    return [FastWeatherDataset(datastore, split, ar_steps=1) for split in ("train", "val")]


def loader_for(dataset, order):
    if isinstance(order, bool):
        return FastDataLoader(dataset, BATCH_SIZE, order)
    lane_bytes = FastDataLoader(dataset, BATCH_SIZE, "blocks").sampler.blocks.lane_bytes
    loader = FastDataLoader(dataset, BATCH_SIZE, "blocks", buffer=order * lane_bytes * 8 // 7 + 8)
    assert loader.sampler.blocks.lanes == order
    return loader


def squared_error(model, batch, grid):
    initial, target = (part.reshape(len(part), -1, *grid) for part in batch[:2])
    return (initial[:, 1:] + model(initial) - target).square().mean()


def train(loader, validation, grid, seed):
    """Return the loss on the val split, and the days between each two samples of a batch."""
    torch.manual_seed(seed)
    layers = [torch.nn.Conv2d(2, 12, 5, padding=2), torch.nn.SiLU(), torch.nn.Conv2d(12, 1, 3, padding=1)]
    model, distances = torch.nn.Sequential(*layers), []
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        optimizer.zero_grad()
        squared_error(model, batch, grid).backward()
        optimizer.step()
        schedule.step()
        distances.append(torch.pdist(batch[3].double()) / DAY)
    with torch.no_grad():
        return squared_error(model, validation, grid).item(), torch.cat(distances)


def rows(values, directory):
    training, val = samples(directory, values)
    validation, grid = next(iter(FastDataLoader(val, len(val)))), values.shape[1:]
    persistence = squared_error(lambda initial: 0, validation, grid).item()
    losses = {}
    for label, order in ORDERS.items():
        results = [train(loader_for(training, order), validation, grid, seed) for seed in SEEDS]
        losses[label] = [loss / persistence for loss, _ in results]
        distances = torch.cat([distances for _, distances in results])
        mean, spread = statistics.mean(losses[label]), statistics.stdev(losses[label])
        is_as_good = not label.startswith("blocks") or mean <= 1.02 * statistics.mean(losses["exact"])
        yield [
            label,
            f"{distances.median():.0f}",
            f"{(distances < 5).float().mean():.0%}",
            judged(f"{mean:.4f} ± {spread:.4f}", is_as_good, label),
        ]


def run(data_root):
    torch.set_num_threads(1)
    print_table(
        ["order", "median days apart", "under 5 days apart", "loss, as a share of persistence's"],
        *rows(synthetic_years(), data_root / "mixing"),
    )
