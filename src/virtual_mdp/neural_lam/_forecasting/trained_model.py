"""Making the model that a checkpoint describes, and running it a step at a time."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._storage.disk.checkpoint_record import GridRecord
from .. import _graphs
from .._compatibility import member
from .._lam_datastore import VirtualMDPDatastore, take_graphs_from
from .._training import checkpoints
from .._training.grid_record import edges_digest
from .model_inputs import ModelInputs


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load the weights and the settings. Nothing in the file is run."""
    checkpoints.allow_loading()
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ConfigError(
            f"cannot be read as a checkpoint of weights and settings ({type(error).__name__}).",
            "Check that it is whole, and that the installed neural-lam wrote it.",
        ) from error
    if not all(checkpoint.get("hyper_parameters", {}).get(key) for key in ("args", "config")):
        raise ConfigError(
            "does not hold the arguments of `train_model`, which say what model it is.",
            "Run a script's own model in that script, and pass its output to `virtual_mdp.to_gridded`.",
        )
    return checkpoint


def trained_model(checkpoint: dict[str, Any], datastore: VirtualMDPDatastore, grid: GridRecord | None) -> Any:
    """Return the model with its weights, on a GPU if there is one."""
    model = _on_its_graph(checkpoint["hyper_parameters"], datastore, grid)
    model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise ConfigError(
            f"has weights that do not fit the model: {str(error).splitlines()[1].strip()[:200]}",
            "Give the features and the graph of its training, with the neural-lam that trained it.",
        ) from error
    return model.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def _on_its_graph(settings: dict[str, Any], datastore: VirtualMDPDatastore, grid: GridRecord | None) -> Any:
    """Make the model. Its graph lies beside the datastore, or else where it lay in training."""
    looked_in = []
    for root in dict.fromkeys([datastore.root_path, *([Path(grid["graph_root"])] if grid else [])]):
        take_graphs_from(datastore, root)
        directory = _graphs.graph_directory(datastore, settings["args"].graph)
        if _graphs.exists(directory) and (grid or not _graphs.mismatch(datastore, directory)):
            model = _untrained(settings["args"], settings["config"], datastore)
            if grid is None or edges_digest(model) == grid["edges"]:
                return model
        looked_in.append(directory)
    found = (f"{path} ({'another one' if _graphs.exists(path) else 'none'})" for path in looked_in)
    raise ConfigError(
        f"needs the graph that it was trained with, which is not in {listing(found)}.",
        f"Copy that graph to {looked_in[0]}, or make it again there with the same arguments.",
    )


def _untrained(arguments: Any, config: Any, datastore: VirtualMDPDatastore) -> Any:
    predictor_class = member("models", "MODELS")[arguments.model]
    predictor = member("train_model", "build_predictor")(predictor_class, arguments, config, datastore)
    forecaster = member("models", "ARForecaster")(predictor, datastore)
    return member("models", "ForecasterModule")(forecaster, config, datastore, args=arguments)


@torch.inference_mode()  # type: ignore[untyped-decorator]
def roll_out(model: Any, inputs: ModelInputs, start: int, member_number: int) -> Iterator[Array]:
    """Yield each predicted state over (point, feature), in the datastore's units. None is kept for long."""
    # This is neural-lam's own function, without the guard of training, which needs a trainer.
    standardise = inspect.unwrap(type(model).on_after_batch_transfer)

    def as_batch(values: Array) -> torch.Tensor:
        return torch.from_numpy(values[np.newaxis]).to(model.device)

    known, states = as_batch(inputs.initial_states(start, member_number)), None
    for boundary, forcing in inputs.drivers(start, member_number):
        batch = (known, as_batch(boundary[np.newaxis]), as_batch(forcing[np.newaxis]), None)
        initial, boundary_states, forcings, _ = standardise(model, batch, 0)
        states = initial if states is None else states
        predicted = model.forecaster(states, forcings, boundary_states)[0]
        states = torch.cat([states[:, 1:], predicted], dim=1)
        yield (predicted[0, 0] * model.state_std + model.state_mean).cpu().numpy()
