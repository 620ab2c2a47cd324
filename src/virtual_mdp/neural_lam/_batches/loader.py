"""torch's `DataLoader`, with whole batches read by threads of this process."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import torch
from torch.utils.data import DataLoader, DistributedSampler, default_collate

from ..._core.errors import ConfigError, warn
from ..._loading.blocks import blocks_of
from ..._loading.pacing import DEFAULT_BUFFER, buffer_bytes
from ..._loading.recycling import Recycler
from .block_sampler import BlockBatches, BlockSampler
from .epoch import BATCHES_AT_ONCE, Epoch, EpochSettings
from .sampler import FastWeatherDataset, SampleSource, source_of

_FOR_WHOLE_BATCHES = "a FastWeatherDataset's own samples, a batch size, and the default collate_fn"
_LARGE_BATCH_VALUES, _WAIT_FOR_A_SPARE_SECONDS = 2**23, 0.005


class FastDataLoader(DataLoader):  # type: ignore[misc]
    """Takes `DataLoader`'s arguments, and gives its batches of a `FastWeatherDataset` in the same order.

    It starts no process: `num_workers` is the number of threads that decode, and `prefetch_factor` the number
    of batches that are read ahead. The tensors have each field contiguous, so call `.contiguous()` on the
    device if a model needs that. Memory is pinned where there is a GPU, unless `pin_memory` is False.

    Decoded steps that later batches need wait in a pool of at most `buffer` bytes. `shuffle="blocks"` draws
    the samples in an order of its own, which lets that pool decode each chunk about once an epoch.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | Literal["blocks"] | None = None,
        sampler: Any = None,
        *arguments: Any,
        buffer: int | str = DEFAULT_BUFFER,
        **keywords: Any,
    ) -> None:
        # `pin_memory` is the fourth after the sampler.
        if len(arguments) < 4:
            keywords.setdefault("pin_memory", torch.cuda.is_available())
        if isinstance(shuffle, str) and shuffle != "blocks":
            raise ConfigError(f"shuffle is {shuffle!r}.", 'Give True, False or "blocks".')
        in_blocks = shuffle == "blocks"
        super().__init__(dataset, batch_size, None if in_blocks else shuffle, sampler, *arguments, **keywords)
        self.buffer = buffer_bytes(buffer)
        self._has_run = False
        # One more than are ever under way would only be left over from batches that a caller kept.
        self._memory = Recycler(BATCHES_AT_ONCE + 2)
        if in_blocks:
            blocks = self._block_sampler(sampler)
            # torch allows no change of these, and has no argument for a pair that belongs together.
            self.__dict__.update(sampler=blocks, batch_sampler=BlockBatches(blocks))

    def _whole_batch_source(self) -> SampleSource | None:
        is_plain = self.batch_sampler is not None and self.collate_fn is default_collate
        return source_of(self.dataset) if is_plain else None

    def _block_sampler(self, ranks: object) -> BlockSampler:
        source = self._whole_batch_source()
        if source is None or self.batch_size is None or not len(self.dataset):
            raise ConfigError(f'shuffle="blocks" needs {_FOR_WHOLE_BATCHES}.', "Give those, or shuffle=True.")
        if ranks is not None and type(ranks) is not DistributedSampler:
            raise ConfigError(
                'shuffle="blocks" chooses the order itself, so it cannot follow a sampler.',
                "Leave it out. To train on some of the samples, give a Subset as the dataset.",
            )
        blocks = blocks_of(source.pieces(), source.places(), self.buffer)
        blocks.require_room()
        if not blocks.mixes_well:
            warn(blocks.poor_mixing_text)
        return BlockSampler(blocks, self.batch_size, self.drop_last, self.generator, ranks)

    def check_worker_number_rationality(self) -> None:
        """Silence torch's warning of more workers than cores. There are never more threads than cores."""

    def __iter__(self) -> Iterator[Any]:
        source = self._whole_batch_source()
        if source is None:
            # A FastWeatherDataset that leaves its samples to neural-lam has said so already.
            if source_of(self.dataset) or type(self.dataset) is not FastWeatherDataset:
                warn(
                    "FastDataLoader reads sample by sample here, as DataLoader does. To read whole batches, "
                    f"it needs {_FOR_WHOLE_BATCHES}."
                )
            stock: Iterator[Any] = super().__iter__()
            return stock
        epoch = Epoch(source, iter(self.batch_sampler), self._epoch_settings())
        # Blocks are drawn at the first batch: on resuming, Lightning sets the epoch only after this call.
        if not isinstance(self.sampler, BlockSampler):
            # torch draws a seed for its workers here, and every later random number follows from that.
            if not (self.persistent_workers and self._has_run):
                torch.empty((), dtype=torch.int64).random_(generator=self.generator)
            # This is when torch's workers start, and so when a shuffle draws its random numbers.
            if self.num_workers:
                epoch.read_ahead()
        self._has_run = True
        return epoch

    def _epoch_settings(self) -> EpochSettings:
        gpu = torch.cuda.current_device() if self.pin_memory and torch.cuda.is_available() else None
        return EpochSettings(
            length=self.__len__,
            workers=self.num_workers,
            batches_ahead=self.prefetch_factor or BATCHES_AT_ONCE,
            buffer=self.buffer,
            timeout=self.timeout or None,
            take_memory=partial(_take_memory, self._memory, gpu),
            pacing=self.sampler.blocks.pacing if isinstance(self.sampler, BlockSampler) else None,
        )


def _take_memory(recycler: Recycler, gpu: int | None, size: int) -> torch.Tensor:
    """Return `size` floats, pinned for `gpu` if given. By default a new thread pins for the first."""
    if gpu is None:
        if size >= _LARGE_BATCH_VALUES and not recycler.has_spares:
            # The training loop is just letting go of its old batch, and torch frees that without the GIL.
            time.sleep(_WAIT_FOR_A_SPARE_SECONDS)
        return torch.from_numpy(recycler.take(size))
    # torch's own pool of pinned memory also knows when a copy to the GPU has finished.
    with torch.cuda.device(gpu):
        return torch.empty(size, dtype=torch.float32, pin_memory=True)
