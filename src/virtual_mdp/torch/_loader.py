"""torch's `DataLoader`, with whole batches read by threads of this process."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, default_collate

from .._core.errors import ConfigError, warn
from .._core.recycling import Recycler
from .._loading.blocks import Blocks, blocks_of
from .._loading.pacing import DEFAULT_BUFFER, buffer_bytes
from ._batch_source import BatchSource, source_of
from ._epoch import BATCHES_AT_ONCE, Epoch, EpochSettings
from ._rank_samplers import RankBatches, RankSampler, blocks_in

# The training loop lets go of its old batch as a thread wants memory, and torch frees it without the GIL.
_WAIT_FOR_A_SPARE_SECONDS = 0.005


class Loader(DataLoader):  # type: ignore[misc]
    """Takes `DataLoader`'s arguments, and gives its batches of `Samples` in the same order.

    It starts no process: `num_workers` is the number of threads that decode, and `prefetch_factor` the number
    of batches that are read ahead. Memory is pinned where there is a GPU, unless `pin_memory` is False.

    Decoded steps that later batches need wait in a pool of at most `buffer` bytes. `shuffle="blocks"` draws
    the samples in an order of its own, which lets that pool decode each chunk about once an epoch. Train on
    patches with that: in data larger than `buffer`, `shuffle=True` reads each patch alone, and is far slower.

    Without a `sampler`, the ranks of torch's process group share the samples between them.
    """

    #: What messages call the dataset that it is made for.
    _DATASET = "Samples"
    #: If not, only `shuffle="blocks"` is shared between the ranks.
    _SHARES_EVERY_ORDER = True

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
        self._memory = Recycler(BATCHES_AT_ONCE + 2, _WAIT_FOR_A_SPARE_SECONDS)
        if in_blocks:
            self._follow(self._blocks(sampler), sampler)
        elif self._SHARES_EVERY_ORDER and sampler is None and not self._has_an_order_of_its_own:
            self._follow(bool(shuffle), None)

    @property
    def _has_an_order_of_its_own(self) -> bool:
        # torch sets the batch size to None when it is given a batch sampler.
        has_batch_sampler = self.batch_size is None and self.batch_sampler is not None
        return has_batch_sampler or isinstance(self.dataset, IterableDataset)

    def _follow(self, shuffle: bool | Blocks, ranks: DistributedSampler | None) -> None:
        source = source_of(self.dataset)
        sampler = RankSampler(self, shuffle, ranks, source.set_epoch if source else None)
        batches = RankBatches(sampler, self.batch_size, self.drop_last) if self.batch_size else None
        # torch allows no change of these, and has no argument for a pair that belongs together.
        self.__dict__.update(sampler=sampler, batch_sampler=batches)

    def _whole_batch_source(self) -> BatchSource | None:
        is_plain = self.batch_sampler is not None and self.collate_fn is default_collate
        return source_of(self.dataset) if is_plain else None

    @property
    def _needs_text(self) -> str:
        return f"{self._DATASET}, a batch size, and the default collate_fn"

    def _blocks(self, ranks: object) -> Blocks:
        source = self._whole_batch_source()
        if source is None or self.batch_size is None or not len(self.dataset):
            raise ConfigError(f'shuffle="blocks" needs {self._needs_text}.', "Give those, or shuffle=True.")
        if ranks is not None and type(ranks) is not DistributedSampler:
            raise ConfigError(
                'shuffle="blocks" chooses the order itself, so it cannot follow a sampler.',
                "Leave it out. To train on some of the samples, give a Subset as the dataset.",
            )
        blocks = blocks_of(source.pieces(), source.places(), self.buffer)
        blocks.require_room()
        if not blocks.mixes_well:
            warn(blocks.poor_mixing_text)
        return blocks

    def _warn_of_single_samples(self) -> None:
        warn(
            f"{type(self).__name__} reads sample by sample here, as DataLoader does. To read whole batches, "
            f"it needs {self._needs_text}."
        )

    def check_worker_number_rationality(self) -> None:
        """Silence torch's warning of more workers than cores. There are never more threads than cores."""

    def __iter__(self) -> Iterator[Any]:
        source = self._whole_batch_source()
        if source is None:
            self._warn_of_single_samples()
            stock: Iterator[Any] = super().__iter__()
            return stock
        epoch = Epoch(source, iter(self.batch_sampler), self._epoch_settings())
        # torch draws a seed for its workers here, and every later random number follows from that.
        if not blocks_in(self.sampler) and not (self.persistent_workers and self._has_run):
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        # This is when torch's workers start, and so when a shuffle draws its random numbers. Our own sampler
        # waits for the first batch, since Lightning, on resuming, sets the epoch only after this call.
        if self.num_workers and not isinstance(self.sampler, RankSampler):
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
            pacing=blocks.pacing if (blocks := blocks_in(self.sampler)) else None,
        )


def _take_memory(recycler: Recycler, gpu: int | None, size: int) -> torch.Tensor:
    """Return `size` floats, pinned for `gpu` if given. By default a new thread pins for the first."""
    if gpu is None:
        return torch.from_numpy(recycler.take(size))
    # torch's own pool of pinned memory also knows when a copy to the GPU has finished.
    with torch.cuda.device(gpu):
        return torch.empty(size, dtype=torch.float32, pin_memory=True)
