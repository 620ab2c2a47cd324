"""The backend behind `xr.open_dataset(path, engine="virtual_mdp")`.

xarray imports this module whenever it opens any file, so the rest of the package is imported only on use.
"""

import gc
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

#: The lazy arrays that are in use of each mapping, by its content and by what that meant when it was opened.
_IN_USE = weakref.WeakValueDictionary[tuple[str, str, int], object]()


class VirtualMDPBackend(BackendEntrypoint):
    description = "Open a virtual datastore from its YAML config"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: str | Iterable[str] | None = None
    ) -> xr.Dataset:
        from ._api import open_dataset

        dataset = open_dataset(filename_or_obj)
        if isinstance(filename_or_obj, Mapping):
            _refuse_second_meaning(filename_or_obj, dataset)
        return dataset.drop_vars(drop_variables or [], errors="ignore")


def _refuse_second_meaning(config: Mapping[str, Any], dataset: xr.Dataset) -> None:
    """Refuse a mapping whose relative paths mean other files than in a dataset that is still in use.

    xarray names dask's chunks after the mapping alone, so dask would take one dataset's for the other's.
    """
    from ._core.digests import digest
    from ._core.errors import ConfigError
    from ._core.library_internals import unwrap_lazily_indexed
    from ._datastore.config_loading import reference_to

    reference = reference_to(config)
    assert reference.config is not None
    content, meaning = digest(reference.document), reference.config.name

    def has_a_rival() -> bool:
        return any(key[0] == content and key[1] != meaning for key in _IN_USE)

    if has_a_rival():
        gc.collect()
    if has_a_rival():
        raise ConfigError(
            "an equal mapping whose paths led elsewhere is still open, and xarray cannot tell the two apart.",
            "Make its paths absolute, or use `virtual_mdp.open_dataset(config)`.",
            where=reference.name,
        )
    for variable in dataset.variables.values():
        if lazy := unwrap_lazily_indexed(variable):
            _IN_USE[content, meaning, id(lazy[0])] = lazy[0]
