"""Recording what a checkpoint was trained on, and comparing that when it is loaded.

neural-lam alone would load a checkpoint on any other features, as long as their number is the same.
"""

import argparse
import dataclasses
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import torch

from .._config.yaml_writing import inline_yaml
from .._core.digests import digest
from .._core.errors import ConfigError, listing, warn

if TYPE_CHECKING:
    from neural_lam.datastore.base import BaseDatastore

_CHECKPOINT_KEY = "virtual_mdp"


class _TrainingData(TypedDict):
    """This is stored in checkpoints, so its keys must stay as they are."""

    features: dict[str, list[str]]
    lineage: list[dict[str, Any]]
    statistics_hash: str


def _training_data_of(datastore: "BaseDatastore") -> _TrainingData:
    features = {
        category: list(datastore.get_vars_names(category)) for category in ("state", "forcing", "static")
    }
    statistics = [
        datastore.get_standardization_dataarray(category) for category, names in features.items() if names
    ]
    values = [dataset[name].values for dataset in statistics for name in sorted(dataset.data_vars)]
    lineage = datastore.config.get("lineage", []) if isinstance(datastore.config, dict) else []
    return {"features": features, "lineage": lineage, "statistics_hash": digest(*values)}


def record(checkpoint: dict[str, Any], datastore: "BaseDatastore") -> None:
    checkpoint[_CHECKPOINT_KEY] = _training_data_of(datastore)


def compare(checkpoint: dict[str, Any], datastore: "BaseDatastore") -> None:
    """Refuse a checkpoint that was trained on other features, and warn of one with other statistics."""
    recorded, current = checkpoint.get(_CHECKPOINT_KEY), _training_data_of(datastore)
    if recorded is None:
        if current["lineage"]:
            warn(
                "The checkpoint does not record its features, so they cannot be compared with "
                "the datastore's."
            )
        return
    config = recorded["lineage"][-1].get("config") if recorded["lineage"] else None
    for category, names in current["features"].items():
        if recorded["features"][category] != names:
            hint = f", as {config} had them" if config else ""
            raise ConfigError(
                f"The checkpoint was trained on the {category} features "
                f"{listing(recorded['features'][category], most=200)}, "
                f"but the datastore has {listing(names, most=200)}.",
                f"Load it with those features, in that order{hint}.",
            )
    if recorded["statistics_hash"] != current["statistics_hash"]:
        lender = inline_yaml(config) if config else "<the config it was trained on>"
        warn(
            "The checkpoint was trained with other statistics than this datastore's, "
            "so its inputs are now scaled differently. "
            f"To use the same ones, set `statistics: {{from: {lender}}}`."
        )


def allow_loading() -> None:
    """A checkpoint holds neural-lam's arguments and config, and torch loads only classes that it knows."""
    config_members = vars(importlib.import_module("neural_lam.config")).values()
    torch.serialization.add_safe_globals(
        [argparse.Namespace, *filter(dataclasses.is_dataclass, config_members)]
    )


def describe(path: Path) -> dict[str, Any]:
    """Return what `vmdp info --json` prints of a checkpoint. Nothing in the file is run."""
    if not path.is_file():
        raise ConfigError("there is no such file.", "Check the path.", where=path)
    allow_loading()
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        raise ConfigError(
            f"cannot be read as a checkpoint of weights and settings ({type(error).__name__}).",
            "Check that it is whole, and that the installed neural-lam wrote it.",
            where=path,
        ) from error
    if not isinstance(checkpoint, dict) or _CHECKPOINT_KEY not in checkpoint:
        raise ConfigError(
            "does not record its features.",
            "Only checkpoints that `vmdp lam train_model` wrote do.",
            where=path,
        )
    progress = {key: checkpoint.get(key) for key in ("epoch", "global_step")}
    return {"name": str(path), "kind": "checkpoint", **progress, **checkpoint[_CHECKPOINT_KEY]}
