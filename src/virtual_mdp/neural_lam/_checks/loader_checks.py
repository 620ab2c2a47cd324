"""What `vmdp lam check` says of the loader: whether blocks fit or would pay, and with `--speed` its rate."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from neural_lam.weather_dataset import WeatherDataModule

from ..._core.errors import ConfigError
from ..._loading.blocks import Blocks, blocks_of
from ..._loading.pacing import DEFAULT_BUFFER, buffer_bytes
from ..._loading.speedup import blocks_speedup
from ...torch._batch_source import source_of
from ...torch._rank_samplers import blocks_in
from .._batches.data_module import FastDataModule
from .._batches.sampler import FastWeatherDataset
from .._lam_datastore import VirtualMDPDatastore
from .training_options import TrainingOptions
from .verdicts import Finding

_SECONDS = 5
_WORTHWHILE_SPEEDUP = 2


def fast_data_module(options: TrainingOptions) -> Callable[..., Any]:
    """Return what takes WeatherDataModule's place."""
    in_blocks, buffer = options.shuffle == "blocks", options.buffer or DEFAULT_BUFFER
    return partial(FastDataModule, in_blocks=in_blocks, buffer=buffer)


def check_shuffling(datastore: VirtualMDPDatastore, options: TrainingOptions) -> Iterator[Finding]:
    """Describe the blocks that were asked for, or say how much faster they would be than the exact order."""
    # Finding the blocks looks at every chunk's place, which an exact training need not wait for.
    if options.eval or (options.shuffle != "blocks" and options.command != "check"):
        return
    try:
        dataset = FastWeatherDataset(
            datastore, "train", ar_steps=options.ar_steps_train, **options.sample_settings
        )
    except (ConfigError, ValueError):
        # The check of the samples says why there are none.
        return
    if (source := source_of(dataset)) is None:
        return
    pieces, buffer = source.pieces(), buffer_bytes(options.buffer or DEFAULT_BUFFER)
    blocks = blocks_of(pieces, source.places(), buffer)
    if options.shuffle == "blocks":
        yield _describe(blocks)
        return
    flags = "--shuffle blocks"
    if not blocks.mixes_well:
        flags += f" --buffer {blocks.ample_buffer}"
        blocks = blocks_of(pieces, source.places(), buffer_bytes(blocks.ample_buffer))
    if (speedup := blocks_speedup(pieces, blocks)) >= _WORTHWHILE_SPEEDUP:
        factor = f"{speedup:.1f}" if speedup < 10 else f"{speedup:.0f}"
        yield Finding(
            "note",
            f"shuffling: {flags} would load about {factor} times as fast, by the bytes that are decoded. "
            "An exact shuffle decodes the same chunks again for other samples.",
        )


def _describe(blocks: Blocks) -> Finding:
    blocks.require_room()
    if not blocks.mixes_well:
        return Finding("warning", blocks.poor_mixing_text)
    return Finding("ok", f"shuffling: batches draw on {blocks.lanes} blocks of {blocks.length} time steps")


def measure_speed(datastore: VirtualMDPDatastore, options: TrainingOptions) -> Finding:
    """Time the loader for some seconds. It stops after one epoch, since a second would be cached."""
    module = (WeatherDataModule if options.stock_sampler else fast_data_module(options))(
        datastore=datastore,
        ar_steps_train=options.ar_steps_train,
        ar_steps_eval=options.ar_steps_eval,
        batch_size=options.batch_size,
        num_workers=options.num_workers,
        eval_split=options.eval or "test",
        **options.sample_settings,
    )
    module.setup("test" if options.eval else "fit")
    loader = module.test_dataloader() if options.eval else module.train_dataloader()
    # Starting worker processes, or filling the pool of blocks, takes seconds that a long epoch hardly feels.
    warm_up = 1 if options.stock_sampler and options.num_workers else 0
    if blocks := blocks_in(loader.sampler):
        warm_up = blocks.pooled_samples // options.batch_size
    warm_up = warm_up if 2 * warm_up <= len(loader) else 0
    start, arrivals = time.perf_counter(), list[tuple[float, int]]()
    for batch in loader:
        arrivals.append((time.perf_counter() - start, len(batch[0])))
        if len(arrivals) > warm_up and arrivals[-1][0] - arrivals[warm_up][0] > _SECONDS:
            break
    seconds = arrivals[-1][0] - (arrivals[warm_up - 1][0] if warm_up else 0)
    samples = sum(size for _, size in arrivals[warm_up:])
    return Finding(
        "ok",
        f"speed: {samples / seconds:,.1f} samples per second, over {samples:,} of the "
        f"{options.splits[0]} split in batches of {options.batch_size}; "
        f"the first batch took {arrivals[0][0]:.2f} s",
    )
