"""Configs that stand inline in another: which keys they may have, and where their builds go."""

from collections.abc import Mapping
from pathlib import Path

from .._config.yaml_values import YamlMapping, YamlValue, text_of
from .._core.digests import digest
from .._core.errors import ConfigError

_DIRECTORY_PREFIX = "inline-"
#: Of the name of an inline config's directory, among the builds of its file.
DIRECTORY_PATTERN = _DIRECTORY_PREFIX + "[0-9a-f]" * 12
_KEYS_OF_A_FILE = ("build_path", "graph_path", "n_boundary_points")


def inline_build_path(builds_of_the_file: Path, key: str) -> Path:
    """Name the directory after the key's path, which an edit within the config leaves as it is."""
    return builds_of_the_file / f"{_DIRECTORY_PREFIX}{digest(key)[:12]}"


def inline_build_paths(builds_of_the_file: Path) -> list[Path]:
    """List those that exist, also of configs that the file no longer has."""
    return sorted(builds_of_the_file.glob(DIRECTORY_PATTERN))


def refuse_keys_of_a_file(document: YamlMapping) -> None:
    for key in _KEYS_OF_A_FILE:
        if document.get(key) is not None:
            raise ConfigError(
                f"{key} is given in an inline config, but it holds for the whole file.",
                "Move it to the top level, or remove it.",
            )


def spelling(value: YamlValue) -> object:
    """Return a value that is equal, and hashes alike, for two documents that say the same in the same order.

    Python's own comparison would take the names 1.1 and 1.10 for one.
    """
    if isinstance(value, Mapping):
        return dict, *((key, spelling(item)) for key, item in value.items())
    if isinstance(value, list):
        return list, *map(spelling, value)
    return type(value), text_of(value)
