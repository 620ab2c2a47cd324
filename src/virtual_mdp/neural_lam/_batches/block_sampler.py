"""`shuffle="blocks"` as torch's samplers, which know the rank, the seed and the epoch."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler

from ..._loading.blocks import Blocks, batch_count, in_batches, sample_count


class BlockSampler(DistributedSampler):  # type: ignore[misc]
    """Gives one rank its samples. As a `DistributedSampler`, it is left in place by Lightning.

    Which samples a rank gets depends on the epoch alone, so each comes once even if ranks have other seeds.
    """

    def __init__(
        self,
        blocks: Blocks,
        batch_size: int,
        drop_last: bool,
        generator: torch.Generator | None,
        ranks: DistributedSampler | None,
    ) -> None:
        """`ranks` says the rank and the epoch. By default the rank is that in torch's process group."""
        self.blocks, self.batch_size, self.drop_last = blocks, batch_size, drop_last
        self._generator, self._ranks = generator, ranks
        self._epoch: int | None = None
        self._first_batch = 0

    def set_epoch(self, epoch: int) -> None:
        """Make the order follow from the seed and `epoch`, in place of the generator's next number."""
        self._epoch = epoch
        if self._ranks is not None:
            self._ranks.set_epoch(epoch)

    def resume_at(self, batch: int) -> None:
        """Have the next epoch leave out so many batches, which were trained on before a stop."""
        self._first_batch = batch

    def _rank_and_count(self) -> tuple[int, int]:
        # This is asked anew each time, since a loader may be made before its process group.
        if self._ranks is not None:
            return self._ranks.rank, self._ranks.num_replicas
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def _sample_count(self, ranks: int) -> int:
        return sample_count(len(self.blocks.of_sample), ranks, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        rank, ranks = self._rank_and_count()
        return len(range(rank, self._sample_count(ranks), ranks))

    def batch_count(self) -> int:
        _, ranks = self._rank_and_count()
        return batch_count(self._sample_count(ranks), ranks, self.batch_size)

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[int]]:
        rank, ranks = self._rank_and_count()
        epoch = self._epoch if self._ranks is None else self._ranks.epoch
        if epoch is None:
            seed = [int(torch.empty((), dtype=torch.int64).random_(generator=self._generator))]
        else:
            generator = self._generator or torch.default_generator
            seed = [generator.initial_seed(), epoch, getattr(self._ranks, "seed", 0) % 2**64]
        own = np.random.default_rng([*seed, rank])
        shared = own if ranks == 1 else np.random.default_rng(epoch or 0)
        order = self.blocks.shuffled(self.blocks.share(rank, ranks, self._sample_count(ranks), shared), own)
        first_batch, self._first_batch = self._first_batch, 0
        yield from in_batches(order, self.batch_size, self.batch_count())[first_batch:]


class BlockBatches(BatchSampler):  # type: ignore[misc]
    """A `BlockSampler`'s batches, of which all ranks get equally many."""

    sampler: BlockSampler

    def __init__(self, sampler: BlockSampler) -> None:
        super().__init__(sampler, sampler.batch_size, sampler.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        return self.sampler.batches()

    def __len__(self) -> int:
        return self.sampler.batch_count()
