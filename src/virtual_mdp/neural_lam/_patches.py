"""All that is changed in neural-lam at run time, for want of hooks there."""

import argparse
import dataclasses
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

import neural_lam

from .._core.errors import VirtualMDPError
from . import _checkpoints

_FITS = "0.7."


def _misfit(found: str) -> VirtualMDPError:
    return VirtualMDPError(
        f"This virtual-mdp fits neural-lam {_FITS}x, but {found}.",
        f"Install neural-lam=={_FITS}*, or train with `kind: mdp` on a `linked` or `copy` export.",
    )


def _find(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"neural_lam.{module}"), name)
    except (ImportError, AttributeError) as error:
        raise _misfit(f"the installed one has no neural_lam.{module}.{name}") from error


def check_version() -> None:
    if not neural_lam.__version__.startswith(_FITS):
        raise _misfit(f"{neural_lam.__version__} is installed")
    _find("datastore", "MDPDatastore")


def install(datastore_class: Any, load: Callable[[str, Any], Any]) -> None:
    _find("datastore", "DATASTORES")[datastore_class.SHORT_NAME] = datastore_class

    # The stock loader drops inline `subsetting` without a word. Scripts import it by name, maybe already.
    stock_loader = _find("config", "load_config_and_datastore")

    def load_config_and_datastore(config_path: str) -> Any:
        return load(config_path, stock_loader)

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("load_config_and_datastore") is stock_loader:
            vars(module)["load_config_and_datastore"] = load_config_and_datastore

    model = _find("models", "ForecasterModule")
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

    # Undecorated: loguru's wrapper swallows every exception, and the job would exit 0.
    main = _find("train_model", "main")
    stock_sampler, stock_trainer = _find("weather_dataset", "WeatherDataset"), pytorch_lightning.Trainer
    configs = vars(importlib.import_module("neural_lam.config")).values()
    torch.serialization.add_safe_globals([argparse.Namespace, *filter(dataclasses.is_dataclass, configs)])

    def trainer(*, accelerator: str, devices: Any, **rest: Any) -> Any:
        # neural-lam passes a list of device numbers, which Lightning takes only for GPUs.
        if accelerator == "cpu" and isinstance(devices, list):
            devices = len(devices) if len(devices) > 1 else max(devices[0], 1)
        return stock_trainer(accelerator=accelerator, devices=devices, **rest)

    script = vars(sys.modules["neural_lam.train_model"])
    script["pl"] = types.SimpleNamespace(**{**vars(pytorch_lightning), "Trainer": trainer})
    neural_lam.weather_dataset.WeatherDataset = sampler or stock_sampler
    try:
        getattr(main, "__wrapped__", main)(arguments)
    finally:
        script["pl"], neural_lam.weather_dataset.WeatherDataset = pytorch_lightning, stock_sampler
