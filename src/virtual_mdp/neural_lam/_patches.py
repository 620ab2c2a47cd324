"""All that is changed in neural-lam at run time, for want of hooks there."""

import argparse
import dataclasses
import importlib
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import neural_lam

from .._core.errors import VirtualMDPError
from . import _checkpoints

if TYPE_CHECKING:
    from neural_lam.datastore.base import BaseDatastore

_VERSION_PREFIX = "0.7."


def _unsupported(finding: str) -> VirtualMDPError:
    return VirtualMDPError(
        f"This virtual-mdp fits neural-lam {_VERSION_PREFIX}x, but {finding}.",
        remedy=f"Install neural-lam=={_VERSION_PREFIX}*, "
        "or train with `kind: mdp` on a `linked` or `copy` export.",
    )


def _neural_lam_member(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"neural_lam.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise _unsupported(f"the installed one has no neural_lam.{module}.{name}") from error


def check_version() -> None:
    if not neural_lam.__version__.startswith(_VERSION_PREFIX):
        raise _unsupported(f"{neural_lam.__version__} is installed")
    _neural_lam_member("datastore", "MDPDatastore")


def install(datastore_class: "type[BaseDatastore]", load: Callable[[str, Any], object]) -> None:
    """Register our kind of datastore, and hook into the loading of configs and checkpoints."""
    _neural_lam_member("datastore", "DATASTORES")[datastore_class.SHORT_NAME] = datastore_class
    _replace_config_loader(load)
    _hook_into_checkpoints()


def _replace_config_loader(load: Callable[[str, Any], object]) -> None:
    """Put `load` in place of the stock loader, which drops inline `subsetting` without a word."""
    stock_loader = _neural_lam_member("config", "load_config_and_datastore")

    def load_config_and_datastore(config_path: str) -> object:
        return load(config_path, stock_loader)

    # Scripts import the loader by name, and may have done so already.
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("load_config_and_datastore") is stock_loader:
            vars(module)["load_config_and_datastore"] = load_config_and_datastore


def _hook_into_checkpoints() -> None:
    model = _neural_lam_member("models", "ForecasterModule")
    stock_save, stock_load = model.on_save_checkpoint, model.on_load_checkpoint

    def on_save_checkpoint(self: Any, checkpoint: dict[str, Any]) -> None:
        stock_save(self, checkpoint)
        _checkpoints.record(checkpoint, self.datastore)

    def on_load_checkpoint(self: Any, checkpoint: dict[str, Any]) -> None:
        _checkpoints.compare(checkpoint, self.datastore)
        stock_load(self, checkpoint)

    model.on_save_checkpoint, model.on_load_checkpoint = on_save_checkpoint, on_load_checkpoint


def train(arguments: list[str], sampler: type | None) -> None:
    """Run train_model so that a failure raises, `--load` works, and several CPU ranks can be asked for."""
    import pytorch_lightning
    import torch

    main = _neural_lam_member("train_model", "main")
    stock_sampler, stock_trainer = (
        _neural_lam_member("weather_dataset", "WeatherDataset"),
        pytorch_lightning.Trainer,
    )
    # A checkpoint holds neural-lam's arguments and config, and torch loads only classes that it was told of.
    config_members = vars(importlib.import_module("neural_lam.config")).values()
    torch.serialization.add_safe_globals(
        [argparse.Namespace, *filter(dataclasses.is_dataclass, config_members)]
    )

    def trainer(*, accelerator: str, devices: list[int] | int | str, **kwargs: object) -> object:
        # neural-lam passes a list of device numbers, which Lightning takes only for GPUs.
        if accelerator == "cpu" and isinstance(devices, list):
            devices = len(devices) if len(devices) > 1 else max(devices[0], 1)
        return stock_trainer(accelerator=accelerator, devices=devices, **kwargs)

    script_globals = vars(sys.modules["neural_lam.train_model"])
    script_globals["pl"] = types.SimpleNamespace(**{**vars(pytorch_lightning), "Trainer": trainer})
    neural_lam.weather_dataset.WeatherDataset = sampler or stock_sampler
    try:
        # It is unwrapped because loguru's wrapper swallows every exception, and the job would exit with 0.
        getattr(main, "__wrapped__", main)(arguments)
    finally:
        script_globals["pl"], neural_lam.weather_dataset.WeatherDataset = pytorch_lightning, stock_sampler
