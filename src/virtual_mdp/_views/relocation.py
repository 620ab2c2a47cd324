"""The paths in a virtual config's document, which is not checked here: listing them, and moving it."""

from collections.abc import Callable
from pathlib import Path

from .._config import paths
from .._config.label_files import with_files
from .._config.mdp_config import MdpConfig, interior_of, is_mdp_config
from .._config.yaml_values import YamlMapping, YamlValue, text_of
from .._core.errors import ConfigError
from .._direct.sources.locations import stated_paths
from .._storage.urls import is_url, path_for_config, spells_out_a_secret, written_secrets
from .step import NamesDatastores, NamesFile, NamesLabelFiles
from .table import STEPS

_BASE_KEYS = ("base_datastore_config_path", "base_dataset_path", "path")
_Change = Callable[[str, str], str]  # takes a path as it is written, and its key


def stated_locations(document: YamlMapping, path: Path) -> list[str]:
    """List all that the config at `path` reads. The sources of an mdp config may be globs."""
    found: list[str] = []

    def note(text: str, key: str) -> str:
        found.append(paths.locate_from(text, path, key))
        return text

    def note_sources(mdp_document: YamlMapping) -> None:
        found.extend(stated_paths(MdpConfig(path, mdp_document)))
        if isinstance(interior := interior_of(mdp_document), dict):
            note_sources(interior)
        elif interior:
            note(text_of(interior), "interior_dataset_config_path")

    _with_paths(document, note, note_sources)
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

    def refuse(mdp_document: YamlMapping) -> None:
        raise ConfigError(
            f"holds an mdp config, which each copy of it in {directory} would have to build anew.",
            "Save that as a file of its own, build it, and give its path.",
            where=path,
        )

    if key := next(written_secrets(document), None):
        raise _not_to_be_copied(key, path, directory)
    copy = _with_paths(document, moved, refuse)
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


def _with_paths(
    document: YamlMapping, change: _Change, meet_mdp_config: Callable[[YamlMapping], None]
) -> dict[str, YamlValue]:
    """Copy a config, or an entry that names a datastore, with the paths of all virtual configs changed."""
    if is_mdp_config(document):
        meet_mdp_config(document)
        return dict(document)

    def changed(value: YamlValue, key: str) -> YamlValue:
        return value if value is None or isinstance(value, dict | list) else change(text_of(value), key)

    def entry(value: YamlValue, key: str) -> YamlValue:
        if isinstance(value, list):
            return [entry(item, key) for item in value]
        return _with_paths(value, change, meet_mdp_config) if isinstance(value, dict) else changed(value, key)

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
