"""The backend behind `xr.open_dataset(path, engine="virtual_mdp")`.

xarray imports this module whenever it opens any file, so the rest of the package is imported only on use.
"""

from collections.abc import Iterable
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class VirtualMDPBackend(BackendEntrypoint):
    description = "Open a virtual datastore from its YAML config"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: str | Iterable[str] | None = None
    ) -> xr.Dataset:
        from ._api import open_dataset

        return open_dataset(filename_or_obj).drop_vars(drop_variables or [], errors="ignore")
