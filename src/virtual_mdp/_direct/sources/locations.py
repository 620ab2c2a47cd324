"""From the paths and globs in an mdp config to the locations that they mean. No file is opened."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..._config.mdp_config import MdpConfig, entries
from ..._config.paths import locate, places_of
from ..._core.errors import ConfigError
from ..._core.type_aliases import StorageOptions
from ..._storage.remote.remote_files import RemoteFile
from ..._storage.urls import is_url, redact
from .globbing import LocalPaths


def input_locations(config: MdpConfig, name: str) -> dict[str, bool]:
    """List an input's files, each once, with whether the config names it by a relative path."""
    key, options, local = f"inputs.{name}.path", config.input_options(name), LocalPaths()
    is_relative: dict[str, bool] = {}
    for text in config.input_keys(name).path:
        stated = os.path.expanduser(os.path.expandvars(text.rpartition("::")[2]))
        is_relative |= dict.fromkeys(_matches(text, config, key, options, local), not os.path.isabs(stated))
    names_by_file: dict[str, list[str]] = {}
    for location in is_relative:
        names_by_file.setdefault(_real_location(location, local), []).append(location)
    chosen = [_plainest(names, local) for names in names_by_file.values()]
    return {location: is_relative[location] for location in chosen}


def find_one(text: str, config: MdpConfig, key: str) -> str:
    """Find a single path of the config by the same rules as those of its inputs."""
    return _matches(text, config, key, {}, LocalPaths())[0]


def stated_paths(config: MdpConfig) -> Iterator[str]:
    """Give every place where the inputs may be, whether or not they still are."""
    for name in entries(config.document, "inputs"):
        with contextlib.suppress(ConfigError):
            keys = config.input_keys(name)
            texts = [*keys.path, *filter(None, [keys.coords_from, wrapped_file(config, name)])]
            for text, directory in itertools.product(texts, _directories(config)):
                yield locate(text, directory, name)


def wrapped_file(config: MdpConfig, name: str) -> str | None:
    """Return an input's `storage_options.fo` as it is written. It is what a path `reference://` reads."""
    stated = config.input_keys(name).storage_options.get("fo")
    return stated if isinstance(stated, str) else None


def _directories(config: MdpConfig) -> dict[Path, str]:
    """List the directories that a relative path may start from, each with its description for a message.

    mdp takes such a path from the working directory, while people expect it to be from the config.
    """
    link, *targets = places_of(config.path)
    directories = {link.parent: "beside the config"}
    for target in targets:
        directories.setdefault(target.parent, "beside the file that the config links to")
    directories.setdefault(Path.cwd(), "in the working directory")
    return directories


def _matches(text: str, config: MdpConfig, key: str, options: StorageOptions, local: LocalPaths) -> list[str]:
    if text in ("reference://", "reference::") and isinstance(options.get("fo"), str):
        return [f"reference::{options['fo']}"]
    tried = {locate(text, directory, key): where for directory, where in _directories(config).items()}
    # For each distinct set of files: how it was found, and its locations.
    hits: dict[frozenset[str], tuple[str, list[str]]] = {}
    for pattern, where in tried.items():
        if matches := expand(pattern, options, local):
            files = frozenset(_real_location(match, local) for match in matches)
            hits.setdefault(files, (f"{pattern}, {where}", matches))
    if not hits:
        raise ConfigError(
            f"nothing is at {' or at '.join(map(redact, tried))}.", "Correct the path.", where=key
        )
    if len(hits) > 1:
        meanings = ", or ".join(meaning for meaning, _ in hits.values())
        is_linked = config.path.is_symlink()
        other_fix = "replace the link with a copy" if is_linked else "run from the config's directory"
        raise ConfigError(
            f"{key} is '{text}', which could mean {meanings}.", f"Make it absolute, or {other_fix}."
        )
    return next(iter(hits.values()))[1]


def has_wildcards(url: str) -> bool:
    """Tell whether a URL is a glob. A question mark is a wildcard, except on the web."""
    return bool(re.search(r"[*\[]" if url.startswith("http") else r"[*\[?]", redact(url).split("/", 3)[-1]))


def expand(pattern: str, options: StorageOptions, local: LocalPaths) -> list[str]:
    """List the locations that a path, URL or glob matches. A URL without wildcards is not looked up."""
    wrapper, chained, rest = pattern.rpartition("::")
    if is_url(rest):
        if not has_wildcards(rest):
            return [pattern]
        file = RemoteFile(pattern, options)
        # As on disk, a name that is there is no pattern.
        return [pattern] if not rest.startswith("http") and file.exists() else sorted(file.glob())
    if os.path.exists(rest):
        return [pattern]
    if os.path.lexists(rest):
        return []  # It is a link to nothing.
    # cfgrib leaves index files beside the GRIB files that it reads.
    paths = local.glob(os.path.join(Path.cwd(), rest))
    return [wrapper + chained + path for path in paths if not path.endswith(".idx")]


def _real_location(location: str, local: LocalPaths) -> str:
    wrapper, chained, rest = location.rpartition("::")
    return location if is_url(rest) else wrapper + chained + local.real_path(rest)


def _plainest(locations: list[str], local: LocalPaths) -> str:
    """Choose among several names for one file."""
    if len(locations) == 1:
        return locations[0]
    wrapper, chained, _ = locations[0].rpartition("::")
    return wrapper + chained + local.distinct(location.rpartition("::")[2] for location in locations)[0]
