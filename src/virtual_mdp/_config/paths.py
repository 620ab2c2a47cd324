"""Resolving paths as people write them: relative to their file, with `~` and environment variables."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .._core import settings
from .._core.errors import ConfigError
from .._core.text import is_a_mapping
from .._storage import suffixes
from .._storage.urls import is_url, split_container, with_protocol
from .yaml_values import YamlMapping, YamlValue, plain

_BRACED = re.compile(r"\$\{(\w+)\}")
_BRACED_OR_BARE = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)")
_LONGEST_FILE_NAME = 255


def _expand(text: str, key: str, pattern: re.Pattern[str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in os.environ:
            raise ConfigError(
                f"{key} uses the environment variable {name}, which is not set.", "Set it, or spell it out."
            )
        return os.environ[name]

    return pattern.sub(value_of, text)


def working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("The working directory was deleted.", "Change to one that exists.") from None


def locate(text: str, directory: Path, key: str) -> str:
    """Return an absolute path or a URL. A relative path starts at `directory`."""
    if not _could_be_a_path(text):
        raise ConfigError(f"{key} is not a path.", "Give the path of a file or dataset.")
    layer, within = split_container(text)
    if layer:
        return _expand(layer, key, _BRACED) + locate(within, directory, key)
    # A file may really have a dollar sign in its name.
    if not os.path.exists(directory / text):
        text = _expand(text, key, _BRACED if is_url(text) else _BRACED_OR_BARE)
    text = text.removeprefix("file://")
    if is_url(text):
        return text
    path = directory / os.path.expanduser(text)
    # Dropping `..` by spelling alone would go wrong below a symlink.
    return str(path.parent.resolve() / path.name if ".." in path.parts else path)


def _could_be_a_path(text: str) -> bool:
    if not text.strip() or "\0" in text:
        return False
    return is_url(text) or all(len(part.encode()) <= _LONGEST_FILE_NAME for part in text.split("/"))


def places_of(config: Path) -> list[Path]:
    """Return a config's path and, if that is a symlink, each file that it leads to in turn."""
    places = [config]
    while os.path.islink(places[-1]):
        target = places[-1].parent / os.readlink(places[-1])
        target = Path(os.path.realpath(target.parent), target.name)
        if target in places:
            break
        places.append(target)
    return places


def locate_from(text: str, config: Path, key: str) -> str:
    """Resolve a path that `config` names. If that is a symlink, the path may start beside either end."""
    candidates = list(dict.fromkeys(locate(text, place.parent, key) for place in places_of(config)))
    if len(candidates) == 1:
        return candidates[0]
    remedy = "Make the path absolute, or replace the link with a copy."
    return only_hit(candidates, f"{key} is '{text}', which", remedy) or candidates[0]


def only_hit(candidates: Iterable[str], subject: str, remedy: str) -> str | None:
    """Return the only candidate that exists, if any does. Two names for one file are one hit."""
    hits: dict[str, str] = {}
    for candidate in candidates:
        if os.path.exists(path := candidate.rpartition("::")[2]):
            hits.setdefault(os.path.realpath(path), candidate)
    if len(hits) > 1:
        raise ConfigError(
            f"{subject} could mean {' or '.join(hits.values())}, because the config is a symlink.", remedy
        )
    return next(iter(hits.values()), None)


def storage_options(given: YamlMapping, config: Path, key: str) -> dict[str, YamlValue]:
    """Return options for fsspec. `${NAME}` is expanded, which keeps credentials out of the file."""

    def expanded(value: object) -> YamlValue:
        if isinstance(value, dict):
            return {name: expanded(item) for name, item in value.items()}
        return _expand(value, key, _BRACED) if isinstance(value, str) else value

    options: dict[str, YamlValue] = expanded(plain(given, switches=True))
    # `fo` is the path of the archive or reference file that a wrapper opens.
    if isinstance(options.get("fo"), str):
        location = with_protocol(options["fo"], options.get("target_protocol"))
        options["fo"] = locate_from(location, config, f"{key}.fo")
    return options


def sibling(config: Path, suffix: str) -> Path:
    """Return the path beside a config with another suffix, as `danra.zarr` for `danra.yaml`."""
    stem = config.stem if is_yaml(config.name) else config.name
    return config.with_name(stem + suffix)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def build_path(given: str | None, config: Path) -> Path:
    """Return the directory for a config's builds. By default it lies beside a file, or in the cache."""
    if is_a_mapping(config):
        # Users may share a cache, but cannot write into each other's directories.
        name = config.name.strip("<>").replace(" ", "-") + suffixes.BUILDS
        default = settings.cache_directory(config) / f"builds-of-user-{os.getuid()}" / name
    else:
        default = sibling(config, suffixes.BUILDS)
    return own_directory(given, config, "build_path") or default


def own_directory(given: str | None, config: Path, key: str) -> Path | None:
    """Resolve a key that names a directory to write to."""
    location = None if given is None else locate(given, config.parent, key)
    if location and is_url(location):
        raise ConfigError(
            f"{key} is a URL, but what goes there is written to a file system.", "Give a directory."
        )
    return Path(location) if location else None
