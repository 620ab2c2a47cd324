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

        dataset = open_dataset(filename_or_obj).drop_vars(drop_variables or [], errors="ignore")
        variables = {
            name: _NamedByContent(variable.dims, variable, variable.attrs, variable.encoding)
            for name, variable in dataset.variables.items()
            if name not in dataset.xindexes
        }
        return dataset.assign(variables)


class _NamedByContent(xr.Variable):
    """A variable whose dask chunks are named after what it reads.

    xarray names them after a config's path and its time of change. Those stay the same when a base is edited
    or built again, and dask would then take the chunks of the earlier dataset for those of the later one.
    """

    __slots__ = ()

    def chunk(self, *arguments: Any, **keywords: Any) -> Any:
        keywords["from_array_kwargs"] = {**(keywords.get("from_array_kwargs") or {}), "name": None}
        return self.to_base_variable().chunk(*arguments, **keywords)
