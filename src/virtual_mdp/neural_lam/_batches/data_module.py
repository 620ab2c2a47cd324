"""neural-lam's data module, with our sampler and loader."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch
from neural_lam import weather_dataset
from torch.utils.data import DataLoader, RandomSampler

from ..._core.errors import ConfigError
from ..._loading.pacing import DEFAULT_BUFFER
from .._lam_datastore import VirtualMDPDatastore, internals_of
from .fast_loader import FastDataLoader
from .sampler import FastWeatherDataset

_LOADER_SETTINGS = (
    "batch_size",
    "num_workers",
    "collate_fn",
    "pin_memory",
    "drop_last",
    "generator",
    "multiprocessing_context",
    "persistent_workers",
    "prefetch_factor",
)
SAMPLE_SETTINGS = (
    "split",
    "ar_steps",
    "num_past_forcing_steps",
    "num_future_forcing_steps",
    "load_single_member",
)
_StockDataset = weather_dataset.WeatherDataset


class FastDataModule(weather_dataset.WeatherDataModule):  # type: ignore[misc]
    def __init__(
        self, *arguments: Any, in_blocks: bool = False, buffer: int | str = DEFAULT_BUFFER, **keywords: Any
    ) -> None:
        super().__init__(*arguments, **keywords)
        self._in_blocks, self._buffer = in_blocks, buffer

    def setup(self, stage: str | None = None) -> None:
        stock_sampler, weather_dataset.WeatherDataset = weather_dataset.WeatherDataset, FastWeatherDataset
        try:
            super().setup(stage)
        finally:
            weather_dataset.WeatherDataset = stock_sampler

    def train_dataloader(self) -> FastDataLoader:
        return self._as_fast_loader(super().train_dataloader)

    def val_dataloader(self) -> FastDataLoader:
        return self._as_fast_loader(super().val_dataloader)

    def test_dataloader(self) -> FastDataLoader:
        return self._as_fast_loader(super().test_dataloader)

    def _as_fast_loader(self, make_stock: Callable[[], DataLoader]) -> FastDataLoader:
        """Return a FastDataLoader with the dataset and the settings of the loader that neural-lam makes."""
        with warnings.catch_warnings():
            # That loader is never run, so it starts none of the processes that torch warns of.
            warnings.filterwarnings("ignore", "This DataLoader will create")
            stock = make_stock()
        settings = {name: getattr(stock, name) for name in _LOADER_SETTINGS}
        is_shuffled = isinstance(stock.sampler, RandomSampler)
        shuffle: bool | Literal["blocks"] = "blocks" if is_shuffled and self._in_blocks else is_shuffled
        return FastDataLoader(stock.dataset, shuffle=shuffle, buffer=self._buffer, **settings)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Move a batch as it lies in memory, and make it contiguous on the device, where that is quick."""
        moved = super().transfer_batch_to_device(batch, device, dataloader_idx)
        return [part.contiguous() for part in moved] if isinstance(moved, list) else moved


def refuse_steps_across_gaps(stock: Callable[..., Any], module: Any) -> Any:
    """Wrap a stock method that makes a loader, to raise if its samples would span a gap in time."""
    loader = stock(module)
    dataset = loader.dataset
    if type(dataset) is _StockDataset and _may_have_gaps(dataset.datastore):
        settings = {name: getattr(dataset, name) for name in SAMPLE_SETTINGS}
        if len(FastWeatherDataset(dataset.datastore, **settings)) < len(dataset):
            raise ConfigError(
                f"neural-lam's WeatherDataset would step across gaps in time in the {dataset.split} split.",
                "Train with `vmdp lam train_model`, or use FastWeatherDataset. Both leave those out.",
                where=dataset.datastore.config["config_path"],
            )
    return loader


def _may_have_gaps(datastore: object) -> bool:
    return isinstance(datastore, VirtualMDPDatastore) and bool(
        datastore.is_forecast or len(internals_of(datastore).plan.gaps)
    )
