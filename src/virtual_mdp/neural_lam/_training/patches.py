"""All that is changed in neural-lam at run time, for want of hooks there."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import pytorch_lightning
from pytorch_lightning.utilities.exceptions import SIGTERMException

from .. import _graphs
from .._batches.data_module import refuse_steps_across_gaps
from .._compatibility import member, register
from .._lam_config import Loaded, load_config_and_datastore
from .._lam_datastore import VirtualMDPDatastore
from . import batch_guard, checkpoint_scaling, checkpoints, evaluations, maps, trainer


def install() -> None:
    """Register our kind of datastore, and hook into configs, batches, checkpoints, results and maps."""
    register(VirtualMDPDatastore)
    _replace_config_loader()
    # The class that trains has had several names.
    for model in pytorch_lightning.LightningModule.__subclasses__():
        if model.__module__.startswith("neural_lam."):
            _wrap(model, "on_save_checkpoint", checkpoints.on_save_checkpoint)
            _wrap(model, "on_load_checkpoint", checkpoint_scaling.on_load_checkpoint)
            _wrap(model, "on_load_checkpoint", trainer.follow_moved_run)
            _wrap(model, "on_train_start", trainer.resume_within_an_epoch)
            _wrap(model, "on_test_start", trainer.refuse_repeated_samples)
            _wrap(model, "on_test_start", evaluations.on_test_start)
            _wrap(model, "common_step", evaluations.common_step)
            _wrap(model, "on_after_batch_transfer", batch_guard.on_after_batch_transfer)
            _wrap(model, "on_test_epoch_end", evaluations.on_test_epoch_end)
            _wrap(model, "plot_examples", maps.plot_examples)
    for split in ("train", "val", "test"):
        _wrap(member("weather_dataset", "WeatherDataModule"), f"{split}_dataloader", refuse_steps_across_gaps)
    layer = getattr(sys.modules.get("neural_lam.gnn_layers"), "InteractionNet", None)
    _wrap(layer, "forward", _graphs.count_every_receiver)
    drawing = sys.modules.get("neural_lam.vis")
    _wrap(drawing, "plot_spatial_error", maps.plot_spatial_error)
    _wrap(drawing, "plot_on_axis", maps.plot_on_axis)


def _wrap(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    """Have `wrapper` called in place of a function, if there is one, with that as its first argument."""
    if stock := getattr(owner, name, None):
        wrapped = functools.wraps(stock)(lambda *values, **keywords: wrapper(stock, *values, **keywords))
        setattr(owner, name, wrapped)


def _replace_config_loader() -> None:
    """Put our loader of configs in place of neural-lam's, which silently drops keys like `subsetting`."""
    stock_loader = member("config", "load_config_and_datastore")

    @functools.wraps(stock_loader)
    def load(config_path: str) -> object:
        return load_config_and_datastore(config_path, stock_loader)

    # Scripts import the loader by name, and may have done so already.
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("load_config_and_datastore") is stock_loader:
            vars(module)["load_config_and_datastore"] = load


def train(
    arguments: list[str], data_module: Callable[..., object] | None, is_evaluation: bool, loaded: Loaded
) -> None:
    """Run train_model with our trainer's settings, so that a failure or a stop raises, and `--load` works.

    `loaded` is the config and the datastores that have been checked, which it gets in place of its own.
    `data_module` takes the place of WeatherDataModule, if it is given.
    """
    main, stock_module = member("train_model", "main"), member("train_model", "WeatherDataModule")
    checkpoints.allow_loading()

    def our_trainer(**asked: Any) -> object:
        return pytorch_lightning.Trainer(**trainer.trainer_settings(asked, is_evaluation))

    script_globals = vars(sys.modules["neural_lam.train_model"])
    stock_loader = script_globals["load_config_and_datastore"]
    script_globals["load_config_and_datastore"] = lambda config_path: loaded
    script_globals["pl"] = types.SimpleNamespace(**{**vars(pytorch_lightning), "Trainer": our_trainer})
    script_globals["WeatherDataModule"] = data_module or stock_module
    try:
        # It is unwrapped because loguru's wrapper swallows every exception, and the job would exit with 0.
        getattr(main, "__wrapped__", main)(arguments)
    except SIGTERMException:
        # It has no code, so the job would exit with 0.
        sys.stderr.write(trainer.STOPPED_MESSAGE)
        sys.exit(trainer.STOPPED_STATUS)
    finally:
        script_globals.update(
            pl=pytorch_lightning, WeatherDataModule=stock_module, load_config_and_datastore=stock_loader
        )
