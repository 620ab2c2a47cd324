"""Checking that the installed neural-lam has what this adapter needs.

It goes by names and not by the version, which says little about a checkout.
"""

import importlib
from typing import Any

from .._config.lam_entries import KIND
from .._core.errors import VirtualMDPError

_NEEDED = (
    ("config", "load_config_and_datastore"),
    ("config", "NeuralLAMConfig"),
    ("datastore", "DATASTORES"),
    ("datastore", "MDPDatastore"),
    ("datastore.base", "CartesianGridShape"),
    # This came with the interface that we give: steps as durations, and members of any category.
    ("datastore.base", "BaseDatastore.has_ensemble_forcing"),
    ("weather_dataset", "WeatherDataset"),
    ("weather_dataset", "WeatherDataModule"),
)


def member(module: str, name: str) -> Any:
    """Return `neural_lam.<module>.<name>`, or raise an error that says which neural-lam to install."""
    try:
        found = importlib.import_module(f"neural_lam.{module}")
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError) as error:
        raise VirtualMDPError(
            f"virtual-mdp does not fit the installed neural-lam, which has no neural_lam.{module}.{name}.",
            remedy="Install neural-lam==0.7.*, or train with `kind: mdp` and neural-lam's own commands, on a "
            "`linked` or `copy` export.",
        ) from error
    return found


def require_fit() -> None:
    for module, name in _NEEDED:
        member(module, name)


def register(datastore_class: type) -> None:
    """Have neural-lam make an instance of this class for `kind: virtual-mdp`."""
    member("datastore", "DATASTORES")[KIND] = datastore_class


class RefusedDatastore:
    """Is registered as our kind in a neural-lam that does not fit, so that a config is told why."""

    SHORT_NAME = KIND

    def __init__(self, *arguments: object, **keywords: object) -> None:
        require_fit()
