"""The backend behind `xr.open_dataset(path, engine="virtual_mdp")`.

xarray imports this module whenever it opens any file, so the rest of the package is imported only on use.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

#: For a hash of each mapping that this process has opened, the name that it had then.
_NAMES: dict[str, str] = {}


class VirtualMDPBackend(BackendEntrypoint):
    description = "Open a virtual datastore from its YAML config"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: str | Iterable[str] | None = None
    ) -> xr.Dataset:
        from ._api import open_dataset

        dataset = open_dataset(filename_or_obj)
        if isinstance(filename_or_obj, Mapping):
            _refuse_second_meaning(filename_or_obj)
        return dataset.drop_vars(drop_variables or [], errors="ignore")


def _refuse_second_meaning(config: Mapping[str, Any]) -> None:
    """Refuse a mapping that means other data than an equal one did.

    xarray names dask's chunks after the mapping alone, so dask would take one dataset's for the other's.
    Persisted chunks outlive their dataset, so it does not help that the first is closed.
    """
    from ._core.digests import digest
    from ._core.errors import ConfigError
    from ._datastore.config_loading import reference_to

    reference = reference_to(config)
    assert reference.config is not None
    if _NAMES.setdefault(digest(reference.document), reference.config.name) != reference.config.name:
        raise ConfigError(
            "xarray has opened an equal mapping whose paths led elsewhere, or whose keys had another order, "
            "and cannot tell the two apart.",
            "Use `virtual_mdp.open_dataset(config)`, followed by `.chunk()` if you want dask.",
            where=reference.name,
        )
