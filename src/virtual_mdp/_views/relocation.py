"""The paths in a virtual config's document, which is not checked here: listing them, and moving it."""

from collections.abc import Callable
from pathlib import Path

from .._config import paths
from .._config.label_files import with_files
from .._config.yaml_values import YamlMapping, YamlValue, text_of
from .._core.errors import ConfigError
from .._storage.urls import is_url, path_for_config, spells_out_a_secret, written_secrets
from .step import NamesDatastores, NamesFile, NamesLabelFiles
from .table import STEPS

_BASE_KEYS = ("base_datastore_config_path", "base_dataset_path", "path")
_Change = Callable[[str, str], str]  # takes a path as it is written, and its key


def stated_locations(document: YamlMapping, path: Path) -> list[str]:
    """List all that the config at `path` reads."""
    found = []

    def note(text: str, key: str) -> str:
        found.append(paths.locate_from(text, path, key))
        return text

    _with_paths(document, note)
    return found


def relocated(document: YamlMapping, path: Path, directory: Path) -> dict[str, YamlValue]:
    """Return a document that means in `directory` what this one means at `path`, but has its own build."""

    def moved(text: str, key: str) -> str:
        if spells_out_a_secret(text):
            raise _not_to_be_copied(key, path, directory)
        # A variable, also within a URL, is there to be expanded later.
        if is_url(text) or text.startswith(("$", "~", "/")):
            return text
        return path_for_config(paths.locate_from(text, path, key), directory)

    if key := next(written_secrets(document), None):
        raise _not_to_be_copied(key, path, directory)
    copy = _with_paths(document, moved)
    copy.pop("build_path", None)
    if copy.get("graph_path") is not None:
        copy["graph_path"] = moved(text_of(copy["graph_path"]), "graph_path")
    return copy


def _not_to_be_copied(key: str, path: Path, directory: Path) -> ConfigError:
    return ConfigError(
        f"{key} holds a credential, which would be copied to {directory}.",
        'Put it in an environment variable, and write "${NAME}" in its place.',
        where=path,
    )


def _with_paths(document: YamlMapping, change: _Change) -> dict[str, YamlValue]:
    """Copy a config, or an entry that names a datastore, with all its paths changed."""

    def changed(value: YamlValue, key: str) -> YamlValue:
        return value if value is None or isinstance(value, dict | list) else change(text_of(value), key)

    def entry(value: YamlValue, key: str) -> YamlValue:
        if isinstance(value, list):
            return [entry(item, key) for item in value]
        return _with_paths(value, change) if isinstance(value, dict) else changed(value, key)

    copy = {name: entry(item, name) if name in _BASE_KEYS else item for name, item in document.items()}
    result: dict[str, YamlValue] = _at(copy, ("storage_options", "fo"), changed)
    for step in STEPS:
        match step.paths:
            case NamesDatastores(under=under):
                result = _at(result, (step.key, under) if under else (step.key,), entry)
            case NamesFile():
                result = _at(result, (step.key,), changed)
            case NamesLabelFiles():
                result = _at(result, (step.key,), lambda selectors, key: with_files(selectors, key, changed))
    return result


def _at(
    document: YamlValue, keys: tuple[str, ...], change: Callable[[YamlValue, str], YamlValue]
) -> YamlValue:
    """Copy a mapping with the value under `keys` changed, if there is one."""
    key, *deeper = keys
    if not isinstance(document, dict) or key not in document:
        return document
    return {
        **document,
        key: _at(document[key], tuple(deeper), change) if deeper else change(document[key], key),
    }
