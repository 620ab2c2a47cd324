"""Paths as people write them: relative to their file, with `~` and environment variables."""

import os
import re
from collections.abc import Mapping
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
                f"{key} uses the environment variable {name}, which is not set.\nSet it, or spell it out."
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
        raise ConfigError(f"{key} is not a path.\nGive the path of a file or dataset.")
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


def storage_options(given: Mapping[str, Any], directory: Path, key: str) -> dict[str, Any]:
    """`${NAME}` keeps credentials out of the file."""

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: expanded(item) for name, item in value.items()}
        return _expand(value, key, _BRACED) if isinstance(value, str) else value

    options: dict[str, Any] = expanded(plain(given, switches=True))
    if isinstance(options.get("fo"), str):
        options["fo"] = locate(options["fo"], directory, f"{key}.fo")
    return options


def sibling(config: Path, suffix: str) -> Path:
    """`danra.datastore.yaml` has `danra.datastore.zarr` and `danra.datastore.vmdp` beside it."""
    return config.with_name(stem(config) + suffix)


def stem(config: Path) -> str:
    return config.stem if is_yaml(config.name) else config.name


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))
