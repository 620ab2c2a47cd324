"""Virtual datastores for mllam-data-prep and neural-lam: any subset, with no copy."""

import importlib

from ._api import audit, build, draft, export, info, load_virtual_dataset_subset, open_dataset, to_gridded
from ._core.errors import VirtualMDPError, VirtualMDPWarning

__all__ = [
    "VirtualMDPError",
    "VirtualMDPWarning",
    "audit",
    "build",
    "draft",
    "export",
    "info",
    "load_virtual_dataset_subset",
    "open_dataset",
    "to_gridded",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("virtual-mdp")
    # These import xarray and torch, which take seconds.
    if name in ("functions", "neural_lam", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
