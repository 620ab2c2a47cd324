"""From an input's `path` to its files as they are now. None of them is opened."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..._config.mdp_config import MdpConfig, entries
from ..._config.paths import locate
from ..._core.errors import ConfigError
from ..._core.type_aliases import StorageOptions
from ..._core.waiting import side_by_side
from ..._formats.file_series import SourceFile
from ..._formats.registry import SOURCE_FILE_SUFFIXES, identify
from ..._storage.files import AbsentError
from ..._storage.remote.known_answers import asking_once
from ..._storage.remote.remote_files import list_stamps, open_file
from ..._storage.urls import is_url, redact, relative_to
from .locations import input_locations


class FoundFile(NamedTuple):
    """A source file as it is now: where to open it, and what a build records of it."""

    location: str  # with any credentials
    record: SourceFile

    @property
    def is_store(self) -> bool:
        return self.record.metadata_key is not None


def stated_urls(config: MdpConfig, name: str) -> list[str]:
    """List the URLs among an input's paths, with the credentials that a build does not store."""
    key = f"inputs.{name}.path"
    return [
        locate(text, config.path.parent, key)
        for text in config.input_keys(name).path
        if is_url(os.path.expandvars(text))
    ]


def files_by_input(config: MdpConfig) -> dict[str, list[FoundFile]]:
    return {name: _find_files(config, name) for name in entries(config.document, "inputs")}


def _find_files(config: MdpConfig, name: str) -> list[FoundFile]:
    key, options = f"inputs.{name}.path", config.input_options(name)
    is_relative, from_config = input_locations(config, name), namer_from(config.path.parent)

    def look_up(location: str) -> FoundFile:
        return found_file(location, options, key, from_config if is_relative[location] else redact)

    if not any(map(is_url, is_relative)):
        return list(map(look_up, is_relative))
    with knowing_stamps(is_relative, options):
        return list(side_by_side(look_up, is_relative))


@contextmanager
def knowing_stamps(locations: Iterable[str], options: StorageOptions) -> Iterator[None]:
    """Within the block, remote source files have their stamps from listings. Later writes do not show."""
    urls = (url for url in locations if is_url(url) and redact(url).lower().endswith(SOURCE_FILE_SUFFIXES))
    with asking_once():
        list_stamps(open_file(url, options) for url in urls)
        yield


def found_file(
    location: str, options: StorageOptions, key: str, name: Callable[[str], str] = redact
) -> FoundFile:
    """Look up one file and its stamp. `name` gives the path that is recorded."""
    try:
        metadata_key, stamp = identify(location, options)
    except AbsentError as error:
        raise ConfigError(f"{error}.", "Correct the path.", where=key) from None
    return FoundFile(location, SourceFile(name(location), metadata_key, stamp.size, stamp.version))


def namer_from(directory: Path) -> Callable[[str], str]:
    """Return a function that makes a location's path relative to `directory`.

    It keeps any layer such as `zip::` before the path, and follows the links to each folder only once.
    """
    resolve = functools.cache(Path.resolve)

    def name(location: str) -> str:
        wrapper, chained, rest = location.rpartition("::")
        return wrapper + chained + relative_to(rest, directory, resolve)

    return name
