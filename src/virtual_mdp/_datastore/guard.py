"""Keeping every write away from the data that it is made from."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from .._config.mdp import MdpConfig
from .._core.errors import ConfigError
from .._direct.assemble import file_list
from .._direct.files import stated_paths
from .._sources.series import FileList
from .._storage.atomic import first_overlap
from .._storage.urls import is_url
from .datastore import Datastore
from .direct import INDEX


def file_lists(datastore: Datastore) -> dict[str, FileList]:
    """The source files of a direct datastore, by input."""
    config, build = datastore.config, datastore.build
    if not (isinstance(config, MdpConfig) and build):
        return {}
    return {name: file_list(config, name, build.directory / INDEX) for name in config.document["inputs"]}


def _locations(datastore: Datastore) -> Iterator[str]:
    for member in datastore.family():
        if member.config:
            yield from (str(member.config.path), str(member.config.entry))
        if isinstance(member.config, MdpConfig):
            yield from stated_paths(member.config)
        if member.build:
            yield str(member.build.root)
        if member.dataset:
            store, notes = member.dataset.group.store, member.dataset.notes
            yield store.location
            yield from (entry["subject"] for entry in (notes.refers_to if notes else ()))
            yield from store.referenced_files()
        for files in file_lists(member).values():
            yield from map(files.location, range(len(files)))


def refuse_overlap(target: Path, datastore: Datastore, what: str) -> None:
    refuse_overlap_with(target, _locations(datastore), what)


def refuse_overlap_with(target: Path, locations: Iterable[str], what: str) -> None:
    paths = dict.fromkeys(location.rpartition("::")[2] for location in locations)
    if location := first_overlap(target, (path for path in paths if not is_url(path))):
        raise ConfigError(
            f"{what} is {target}, which would overwrite or lie within {location}.\n"
            "A base or source is never written to. Choose another place."
        )
