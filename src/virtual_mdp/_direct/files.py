"""From an input's `path` to its files as they are now. None of them is opened."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._config.mdp import MdpConfig, entries
from .._config.paths import locate
from .._core import settings
from .._core.arrays import digest_number
from .._core.errors import ConfigError
from .._core.process import network_pool
from .._sources.formats import identify
from .._sources.series import SourceFile
from .._storage.files import AbsentError
from .._storage.remote import RemoteFile
from .._storage.urls import is_url, redact, relative_to


class FoundFile(NamedTuple):
    location: str  # with any credentials
    record: SourceFile


def stated_urls(config: MdpConfig, name: str) -> list[str]:
    key = f"inputs.{name}.path"
    return [
        locate(text, config.path.parent, key)
        for text in config.input_keys(name).path
        if is_url(os.path.expandvars(text))
    ]


def find_files(config: MdpConfig, name: str) -> list[FoundFile]:
    key, options = f"inputs.{name}.path", config.input_options(name)
    cache = settings.cache_directory(config.path)
    places: dict[str, bool] = {}
    for text in config.input_keys(name).path:
        moves_with_config = not os.path.isabs(
            os.path.expanduser(os.path.expandvars(text.rpartition("::")[2]))
        )
        places.update(dict.fromkeys(_matches(text, config, key, options), moves_with_config))

    def found(location: str) -> FoundFile:
        try:
            metadata_key, stamp = identify(location, options)
        except AbsentError as error:
            raise ConfigError(f"{key}: {error}.\nCorrect the path.") from None
        path = _named_from(config.path.parent, location) if places[location] else redact(location)
        # Named from the cache, so that a tree can move with its cache, and two trees can share one.
        return FoundFile(
            location,
            SourceFile(path, metadata_key, *stamp, digest_number(_named_from(cache, location), stamp)),
        )

    return list((network_pool().map if any(map(is_url, places)) else map)(found, places))


def _named_from(directory: Path, location: str) -> str:
    wrapper, chained, rest = location.rpartition("::")
    return wrapper + chained + relative_to(rest, directory)


def _matches(text: str, config: MdpConfig, key: str, options: dict[str, object]) -> list[str]:
    """mdp takes a relative path from the working directory; people expect it to be from the config."""
    if text in ("reference://", "reference::") and isinstance(options.get("fo"), str):
        return [f"reference::{options['fo']}"]
    tried = {locate(text, directory, key): directory for directory in (config.path.parent, Path.cwd())}
    hits = {}
    for pattern, directory in tried.items():
        if matches := _expand(pattern, directory, options):
            hits[tuple(one if is_url(one) else os.path.realpath(one) for one in matches)] = pattern, matches
    if not hits:
        raise ConfigError(f"{key}: nothing is at {' or at '.join(map(redact, tried))}.\nCorrect the path.")
    if len(hits) > 1:
        first, second = (pattern for pattern, _ in hits.values())
        raise ConfigError(
            f"{key} is '{text}', which could mean {first}, beside the config, or {second}, in the working "
            "directory.\nMake it absolute, or run from the config's directory."
        )
    return next(iter(hits.values()))[1]


def _expand(pattern: str, directory: Path, options: dict[str, object]) -> list[str]:
    wrapper, chained, rest = pattern.rpartition("::")
    if is_url(rest):
        return (
            sorted(RemoteFile(pattern, options).glob())
            if re.search(r"[*\[]", redact(rest).split("/", 3)[-1])
            else [pattern]
        )
    if os.path.exists(rest):
        return [pattern]
    # The directory's own name is text, even if it has brackets.
    prefix = next(
        (
            f"{parent}/"
            for parent in (directory, *directory.resolve().parents)
            if rest.startswith(f"{parent}/")
        ),
        "",
    )
    found = glob.glob(glob.escape(prefix) + rest.removeprefix(prefix), recursive=True)
    # cfgrib leaves index files beside the GRIB files that it reads.
    return [wrapper + chained + path for path in sorted(found) if not path.endswith(".idx")]


def find_one(text: str, config: MdpConfig, key: str) -> str:
    return _matches(text, config, key, {})[0]


def stated_paths(config: MdpConfig) -> Iterator[str]:
    """Where the inputs may be, whether or not they still are."""
    for name in entries(config.document, "inputs"):
        with contextlib.suppress(ConfigError):
            for text, directory in itertools.product(
                config.input_keys(name).path, (config.path.parent, Path.cwd())
            ):
                yield locate(text, directory, name)
