"""The loader's orders as torch's samplers, which know the rank, the seed and the epoch."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._loading.blocks import Blocks, batch_count, in_batches, sample_count


def rank_and_count() -> tuple[int, int]:
    """Return the rank in torch's process group, and the number of ranks."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class RankSampler(DistributedSampler):  # type: ignore[misc]
    """Gives one rank its samples. As a `DistributedSampler`, it is left in place by Lightning.

    Which samples a rank gets depends on the epoch alone, so each comes once even if ranks have other seeds.
    """

    def __init__(
        self,
        loader: Any,
        shuffle: bool | Blocks,
        ranks: DistributedSampler | None,
        on_epoch: Callable[[int], None] | None,
    ) -> None:
        """`ranks` says the rank and the epoch. By default the rank is that in torch's process group."""
        self.blocks = shuffle if isinstance(shuffle, Blocks) else None
        self.shuffle, self.drop_last = bool(shuffle), loader.drop_last
        self.batch_size = loader.batch_size or 1
        self._samples, self._generator = len(loader.dataset), loader.generator
        self._ranks, self._on_epoch = ranks, on_epoch
        self._epoch: int | None = None
        self._first_batch = 0

    def set_epoch(self, epoch: int) -> None:
        """Make the order follow from the seed and `epoch`, in place of the generator's next number."""
        self._epoch = epoch
        if self._ranks is not None:
            self._ranks.set_epoch(epoch)
        if self._on_epoch:
            self._on_epoch(epoch)

    def resume_at(self, batch: int) -> None:
        """Have the next epoch leave out so many batches, which were trained on before a stop."""
        self._first_batch = batch

    def _rank_and_count(self) -> tuple[int, int]:
        # This is asked anew each time, since a loader may be made before its process group.
        return rank_and_count() if self._ranks is None else (self._ranks.rank, self._ranks.num_replicas)

    def _sample_count(self, ranks: int, drop_last: bool) -> int:
        count = sample_count(self._samples, ranks, self.batch_size, drop_last)
        # A repeat does no harm in training, but it would change the score of an evaluation.
        if count > self._samples and not self.shuffle:
            raise ConfigError(
                f"{self._samples} samples in batches of {self.batch_size} give {ranks} ranks equally many "
                "batches only if some count twice.",
                "Give a batch size of 2 or more, and no more ranks than samples. If no rank waits for "
                "another at a batch, a loop of your own may give `sampler=range(rank, len(samples), ranks)`. "
                "To accept the repeats, give `sampler=DistributedSampler(samples, shuffle=False)`.",
            )
        return count

    def __len__(self) -> int:
        rank, ranks = self._rank_and_count()
        return len(range(rank, self._sample_count(ranks, self.drop_last), ranks))

    def batch_count(self, drop_last: bool) -> int:
        _, ranks = self._rank_and_count()
        return batch_count(self._sample_count(ranks, drop_last), ranks, self.batch_size)

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.batches(self.drop_last))

    def batches(self, drop_last: bool) -> Iterator[list[int]]:
        order = self._order(drop_last)
        first_batch, self._first_batch = self._first_batch, 0
        yield from in_batches(order, self.batch_size, self.batch_count(drop_last))[first_batch:]

    def _order(self, drop_last: bool) -> Array:
        rank, ranks = self._rank_and_count()
        count = self._sample_count(ranks, drop_last)
        epoch = self._epoch if self._ranks is None else self._ranks.epoch

        def share_of(samples: Array) -> Array:
            return np.array_split(np.resize(samples, count), ranks)[rank]

        if not self.shuffle:
            return share_of(np.arange(self._samples))
        if self.blocks is None and ranks == 1 and epoch is None:
            return share_of(np.array(list(RandomSampler(range(self._samples), generator=self._generator))))
        own = np.random.default_rng([*self._seed(epoch), rank])
        shared = own if ranks == 1 else np.random.default_rng(epoch or 0)
        if self.blocks:
            return self.blocks.shuffled(self.blocks.share(rank, ranks, count, shared), own)
        return own.permutation(share_of(shared.permutation(self._samples)))

    def _seed(self, epoch: int | None) -> list[int]:
        if epoch is None:
            return [int(torch.empty((), dtype=torch.int64).random_(generator=self._generator))]
        generator = self._generator or torch.default_generator
        return [generator.initial_seed(), epoch, getattr(self._ranks, "seed", 0) % 2**64]


class RankBatches(BatchSampler):  # type: ignore[misc]
    """A `RankSampler`'s batches, of which all ranks get equally many.

    Lightning makes another with the same arguments: to predict without `drop_last`, or to overfit with a
    sampler of its own.
    """

    def __iter__(self) -> Iterator[list[int]]:
        is_ours = isinstance(self.sampler, RankSampler)
        yield from self.sampler.batches(self.drop_last) if is_ours else super().__iter__()

    def __len__(self) -> int:
        is_ours = isinstance(self.sampler, RankSampler)
        return int(self.sampler.batch_count(self.drop_last) if is_ours else super().__len__())


def blocks_in(sampler: object) -> Blocks | None:
    return sampler.blocks if isinstance(sampler, RankSampler) else None
