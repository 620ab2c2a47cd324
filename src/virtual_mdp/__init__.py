"""Virtual datastores for mllam-data-prep and neural-lam: any subset, with no copy."""

from ._api import build, export, load_virtual_dataset_subset, open_dataset
from ._core.errors import VirtualMDPError, VirtualMDPWarning

__all__ = [
    "VirtualMDPError",
    "VirtualMDPWarning",
    "build",
    "export",
    "load_virtual_dataset_subset",
    "open_dataset",
]
