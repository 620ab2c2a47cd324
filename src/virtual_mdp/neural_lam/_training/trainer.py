"""Lightning's trainer, made safe to stop, to resume, and to evaluate with."""

import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment

from ..._core.errors import ConfigError
from ..._storage.urls import is_url
from ...torch._rank_samplers import RankSampler

#: Where torchrun, srun, mpirun and jsrun tell a process its rank. torchrun may itself run under the others.
_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "JSM_NAMESPACE_RANK")
STOPPED_STATUS, STOPPED_MESSAGE = 128 + signal.SIGTERM, "error: stopped by SIGTERM, before the end.\n"


def launched_rank() -> int:
    """Return the rank that a launcher gave this process, or 0 without one."""
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)


def trainer_settings(asked: dict[str, Any], is_evaluation: bool) -> dict[str, Any]:
    """Return the arguments for the Trainer, given those that neural-lam asks for."""
    devices, plugins = asked["devices"], [*asked.get("plugins", []), _WholeCheckpoints()]
    is_on_cpu = asked["accelerator"] == "cpu"
    if is_evaluation:
        # Several ranks would repeat samples to get equal shares. This environment ignores any launcher.
        first = devices[:1] if isinstance(devices, list) and not is_on_cpu else 1
        return asked | {"devices": first, "num_nodes": 1, "plugins": [*plugins, LightningEnvironment()]}
    # neural-lam passes a list of device numbers, which Lightning takes only for GPUs.
    if is_on_cpu and isinstance(devices, list):
        devices = len(devices) if len(devices) > 1 else max(devices[0], 1)
    callbacks = [*asked.get("callbacks", []), _RanksStopAtOnce()]
    return asked | {"devices": devices, "plugins": plugins, "callbacks": callbacks}


class _RanksStopAtOnce(Callback):  # type: ignore[misc]
    """Ends all ranks on SIGTERM. Lightning would have them talk in mid-step, which hangs or crashes."""

    def on_train_start(self, trainer: Any, model: Any) -> None:
        def stop(*_: object) -> None:
            if launcher := trainer.strategy.launcher:
                launcher.kill(signal.SIGTERM)
            os.write(2, STOPPED_MESSAGE.encode())
            # Any clearing up might wait for a rank that has gone.
            os._exit(STOPPED_STATUS)

        if trainer.world_size > 1:
            signal.signal(signal.SIGTERM, stop)

    on_sanity_check_start = on_train_start


class _WholeCheckpoints(TorchCheckpointIO):  # type: ignore[misc]
    """Saves checkpoints by a rename. Lightning copies them in, so a kill could leave half of one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if is_url(str(path)):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        partial = Path(path).with_name(f".{Path(path).name}.partial")
        super().save_checkpoint(checkpoint, partial, storage_options)
        partial.replace(path)


def follow_moved_run(stock: Callable[..., None], model: Any, checkpoint: dict[str, Any]) -> None:
    """Update the paths in a checkpoint whose run has moved, or Lightning forgets its best loss so far."""
    stock(model, checkpoint)
    try:
        trainer = model.trainer
    except RuntimeError:  # A script is loading the model by itself.
        return
    directory = os.path.realpath(os.path.dirname(trainer.ckpt_path or ""))
    for callback in trainer.checkpoint_callbacks:
        state = checkpoint.get("callbacks", {}).get(callback.state_key)
        if state and callback.dirpath == directory:
            _move_paths(state, directory)


def _move_paths(state: dict[str, Any], directory: str) -> None:
    def moved(path: str) -> str:
        return path and os.path.join(directory, os.path.basename(path))

    state.update({key: moved(path) for key, path in state.items() if key.endswith("_model_path")})
    state["best_k_models"] = {moved(path): loss for path, loss in state["best_k_models"].items()}
    state["dirpath"] = directory


def resume_within_an_epoch(stock: Callable[..., None], model: Any) -> None:
    """Have blocks go on where a checkpoint stopped. Lightning would start them anew, and end them early."""
    loop, sampler = model.trainer.fit_loop, getattr(model.trainer.train_dataloader, "sampler", None)
    # A checkpoint from the end of a batch has it as processed, but not yet as completed.
    done = loop.epoch_loop.batch_progress.current.processed
    if isinstance(sampler, RankSampler) and loop.restarted_mid_epoch and done < loop.max_batches:
        sampler.resume_at(done)
    stock(model)


def refuse_repeated_samples(stock: Callable[..., None], model: Any) -> None:
    """Raise if a script's own trainer evaluates on several ranks, and would score a sample twice."""
    ranks, loader = model.trainer.world_size, model.trainer.test_dataloaders
    if ranks > 1 and hasattr(loader, "dataset") and (count := len(loader.dataset)) % ranks:
        raise ConfigError(
            f"{ranks} ranks cannot share {count} samples evenly, so some would be scored twice.",
            "Evaluate on one device, as `vmdp lam train_model --eval` does.",
        )
    stock(model)
