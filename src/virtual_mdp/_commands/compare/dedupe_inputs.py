"""Opening the datasets that `vmdp dedupe` is given."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..._config.mdp_config import MdpConfig
from ..._core.errors import ConfigError
from ..._datastore.config_loading import load_config, reference_to
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_datastore
from ..._formats.bases.mdp_dataset import MdpDataset
from ..._storage import suffixes
from ..._storage.safety.places import plainly_spelled
from ..._storage.urls import is_url
from .dedupe_safety import are_the_same


def open_each_once(paths: Sequence[str]) -> list[Datastore]:
    """Open the datasets. Where several paths lead to the same dataset, only the first is kept."""
    datasets: list[Datastore] = []
    for dataset in map(_open_physical, paths):
        if not any(are_the_same(stored_dataset(dataset), stored_dataset(known)) for known in datasets):
            datasets.append(dataset)
    if len(datasets) < 2:
        raise ConfigError(
            f"dedupe needs at least two different datasets, but was given only {location_of(datasets[0])}.",
            "Name the full dataset and its suspected copies.",
        )
    return datasets


def stored_dataset(datastore: Datastore) -> MdpDataset:
    """Return the zarr dataset behind one of the datastores that `open_each_once` gave."""
    assert isinstance(datastore.dataset, MdpDataset)
    return datastore.dataset


def location_of(datastore: Datastore) -> str:
    return stored_dataset(datastore).store.name


def _open_physical(path: str) -> Datastore:
    """Open a dataset that holds its own bytes, through the mdp config beside it if there is one."""
    location = reference_to(path).dataset
    datastore = open_datastore(plainly_spelled(location) if location and is_url(location) else path)
    if datastore.dataset and not isinstance(datastore.dataset, MdpDataset):
        raise ConfigError(
            f"{datastore.name} is not in mdp's layout, and dedupe compares only datasets that are.",
            "Leave it out. A view can still have it as its base.",
        )
    store = datastore.dataset.store if datastore.dataset else None
    # A dataset of references could be kept in place of the very copy that it points into.
    if not store or not store.holds_its_bytes or _has_symlinks(store.name):
        raise ConfigError(
            f"{datastore.name} does not hold its own bytes.", "Give dedupe only physical zarr datasets."
        )
    sibling_config = Path(store.name).with_suffix(".yaml")
    if datastore.config is None and store.name.endswith(suffixes.ZARR) and sibling_config.is_file():
        with contextlib.suppress(ConfigError):
            if isinstance(load_config(sibling_config), MdpConfig):
                return open_datastore(sibling_config)
    return datastore


def _has_symlinks(location: str) -> bool:
    paths = (
        os.path.join(root, name)
        for root, directories, files in os.walk(location)
        for name in directories + files
    )
    return any(map(os.path.islink, paths))
