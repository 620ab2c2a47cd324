"""The loader, as a stand-in for the `DataLoader` that neural-lam makes."""

from ...torch._batch_source import source_of
from ...torch._loader import Loader
from .sampler import FastWeatherDataset


class FastDataLoader(Loader):
    """Takes `DataLoader`'s arguments, and gives its batches of a `FastWeatherDataset` in the same order.

    It is `virtual_mdp.torch.Loader`, but leaves it to a `DistributedSampler` to share any order other than
    `shuffle="blocks"` between ranks. The tensors have each field contiguous, so call `.contiguous()` on the
    device if a model needs that.
    """

    _DATASET = "a FastWeatherDataset's own samples"
    _SHARES_EVERY_ORDER = False

    def _warn_of_single_samples(self) -> None:
        # A FastWeatherDataset that leaves its samples to neural-lam has said so already.
        if source_of(self.dataset) or type(self.dataset) is not FastWeatherDataset:
            super()._warn_of_single_samples()
