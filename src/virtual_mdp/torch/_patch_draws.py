"""What a random patch is drawn from. It lies in shared memory, so that torch's workers follow the epoch."""

import numbers
from typing import Any

import numpy as np
import torch

from .._core.errors import ConfigError
from ._rank_samplers import rank_and_count

_NO_EPOCH = -1


def whole_number(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ConfigError(f"{name} is {value!r}.", "Give a whole number from 0 up.")
    return int(value)


class PatchDraws:
    """torch's DataLoader tells a dataset of no epoch. So until one is set, each sample counts its own."""

    def __init__(self, samples: int, seed: int) -> None:
        self._seed = seed
        self._epoch = torch.full((1,), _NO_EPOCH, device="cpu").share_memory_()
        # Shared memory is scarce in containers. These counts start again after 65,536 epochs.
        self._reads = torch.zeros(samples, dtype=torch.int16, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self._epoch[0] = epoch

    def next_key(self, index: int) -> tuple[int, ...]:
        if (epoch := self._epoch.item()) != _NO_EPOCH:
            return self._seed, index, epoch, 0
        reads = self._reads.numpy().view(np.uint16)
        count = reads.item(index)
        reads[index] = (count + 1) % 2**16
        # Ranks count for themselves, so each would repeat the patches that another has had.
        return self._seed, index, count, rank_and_count()[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only torch's own pickling, for a worker, keeps the memory shared."""
        self.__dict__.update(state)
        self._epoch.share_memory_()
        self._reads.share_memory_()
