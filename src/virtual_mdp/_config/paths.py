"""Paths as people write them: relative to their file, with `~` and environment variables."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError
from .._storage.urls import is_url
from .yaml_text import plain

_BRACED = re.compile(r"\$\{(\w+)\}")
_ANY = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)")
_WRAPPERS = ("zip::", "zip://::", "reference::", "reference://::")


def _expand(text: str, key: str, pattern: re.Pattern[str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in os.environ:
            raise ConfigError(
                f"{key} uses the environment variable {name}, which is not set.", "Set it, or spell it out."
            )
        return os.environ[name]

    return pattern.sub(value, text)


def locate(text: str, directory: Path, key: str) -> str:
    """An absolute path or a URL."""
    if (
        not text.strip()
        or "\0" in text
        or (not is_url(text) and any(len(part.encode()) > 255 for part in text.split("/")))
    ):
        raise ConfigError(f"{key} is not a path.", "Give the path of a file or dataset.")
    for wrapper in _WRAPPERS:
        if text.startswith(wrapper):
            return wrapper + locate(text.removeprefix(wrapper), directory, key)
    if not os.path.exists(directory / text):
        text = _expand(text, key, _BRACED if is_url(text) else _ANY)
    text = text.removeprefix("file://")
    if is_url(text):
        return text
    path = directory / os.path.expanduser(text)
    # Dropping `..` by spelling alone would go wrong below a symlink.
    return str(path.parent.resolve() / path.name if ".." in path.parts else path)


def places_of(config: Path) -> list[Path]:
    """A config's path and, if that is a symlink, each file that it leads to in turn."""
    places = [config]
    while os.path.islink(places[-1]):
        target = places[-1].parent / os.readlink(places[-1])
        target = Path(os.path.realpath(target.parent), target.name)
        if target in places:
            break
        places.append(target)
    return places


def locate_from(text: str, config: Path, key: str) -> str:
    """A path that `config` names. If that is a symlink, the path may start beside the link or its target."""
    candidates = list(dict.fromkeys(locate(text, place.parent, key) for place in places_of(config)))
    if len(candidates) == 1:
        return candidates[0]
    fix = "Make the path absolute, or replace the link with a copy."
    return only_hit(candidates, f"{key} is '{text}', which", fix) or candidates[0]


def only_hit(candidates: Iterable[str], subject: str, fix: str) -> str | None:
    """The one of a linked config's candidates that exists, if any. Two names for one file are one hit."""
    hits: dict[str, str] = {}
    for candidate in candidates:
        if os.path.exists(path := candidate.rpartition("::")[2]):
            hits.setdefault(os.path.realpath(path), candidate)
    if len(hits) > 1:
        raise ConfigError(
            f"{subject} could mean {' or '.join(hits.values())}, because the config is a symlink.", f"{fix}"
        )
    return next(iter(hits.values()), None)


def storage_options(given: Mapping[str, Any], config: Path, key: str) -> dict[str, Any]:
    """`${NAME}` keeps credentials out of the file."""

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: expanded(item) for name, item in value.items()}
        return _expand(value, key, _BRACED) if isinstance(value, str) else value

    options: dict[str, Any] = expanded(plain(given, switches=True))
    if isinstance(options.get("fo"), str):
        options["fo"] = locate_from(options["fo"], config, f"{key}.fo")
    return options


def sibling(config: Path, suffix: str) -> Path:
    """`danra.datastore.yaml` has `danra.datastore.zarr` and `danra.datastore.vmdp` beside it."""
    return config.with_name(stem(config) + suffix)


def stem(config: Path) -> str:
    return config.stem if is_yaml(config.name) else config.name


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))
