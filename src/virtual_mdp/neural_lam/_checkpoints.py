"""Recording what a checkpoint was trained on, and comparing that when it is loaded.

neural-lam alone would load a checkpoint on any other features, as long as their number is the same.
"""

from typing import TYPE_CHECKING, Any, TypedDict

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
    for category, names in current["features"].items():
        if recorded["features"][category] != names:
            config = recorded["lineage"][-1].get("config") if recorded["lineage"] else None
            hint = f", as {config} had them" if config else ""
            raise ConfigError(
                f"The checkpoint was trained on the {category} features "
                f"{listing(recorded['features'][category], most=200)}, "
                f"but the datastore has {listing(names, most=200)}.",
                f"Load it with those features, in that order{hint}.",
            )
    if recorded["statistics_hash"] != current["statistics_hash"]:
        warn(
            "The checkpoint was trained with other statistics than this datastore's, "
            "so its inputs are now scaled differently. "
            "To use the same ones, set `statistics: {from: <the config it was trained on>}`."
        )
