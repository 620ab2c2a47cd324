"""Loading a config of any kind: a virtual one, mdp's or neural-lam's."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._config import paths
from .._config.label_files import with_absolute_files
from .._config.lam_entries import KIND, LamEntry, is_lam_config, lam_entries, one_entry, split_address
from .._config.mdp_config import MdpConfig, entries, is_mdp_config
from .._config.python_values import as_in_yaml
from .._config.references import BaseReference
from .._config.yaml_text import read_yaml
from .._config.yaml_values import YamlMapping
from .._core import limits
from .._core.errors import ConfigError, in_file
from .._core.text import mapping_name
from .._views.mapping_paths import mapping_path
from .._views.virtual_config import Config, VirtualConfig, virtual_config


def reference_to(given: object) -> BaseReference:
    """Refer to what a user passes to a function or a command, which is a config or a dataset."""
    # An xarray Dataset is a mapping too.
    if isinstance(given, Mapping) and not hasattr(given, "__array__"):
        return _reference_to_mapping(given)
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(
            f"Expected the path of a config or dataset, but got {type(given).__name__}.",
            "Pass a str, a Path, or a config as a dict.",
        )
    return BaseReference.to(paths.locate(os.fspath(given), paths.working_directory(), "The path"), "")


def _reference_to_mapping(given: Mapping[Any, object]) -> BaseReference:
    with in_file(mapping_name("")):
        document = as_in_yaml(given)
        if is_lam_config(document):
            raise ConfigError(
                "is a neural-lam config, and only a virtual or an mdp config may be a mapping.",
                "Pass the config of its datastore.",
            )
    return BaseReference("", mapping_path(document, paths.working_directory()), document=document)


def load_config(address: Path, document: YamlMapping | None = None, passed: tuple[Path, ...] = ()) -> Config:
    """Load any kind of config. A neural-lam config gives its datastore's, with any inline subsetting.

    `document` is the file's content, if the caller has read it. `passed` are the configs that led here.
    """
    path, name = split_address(address)
    if address in passed or len(passed) > limits.CHAIN_DEPTH:
        raise ConfigError(
            f"{address} leads back to itself.", "Set its config_path to a datastore's own config."
        )
    document = read_yaml(path) if document is None else document
    if name is None and not is_lam_config(document):
        return _datastore_config(document, path)
    with in_file(path):
        entry = one_entry(lam_entries(document, path), name)
    if not entry.subsetting:
        # It may be a neural-lam config in turn: `vmdp ablate` so names the datastores that it leaves alone.
        return load_config(entry.config, None, (*passed, address))
    config, inline = _datastore_config(read_yaml(entry.config), entry.config), entry.subsetting
    with in_file(entry.address):
        inline = with_absolute_files(inline, path)
        if isinstance(config, MdpConfig) or _only_narrows_features(config, inline):
            return view_of(
                BaseReference(f"{entry.key}.config_path", config=entry.config), inline, entry.address
            )
        merged = {
            **config.document,
            "subsetting": {**entries(config.document, "subsetting"), **inline},
            "build_path": None,
        }
        return virtual_config(merged, entry.config, entry=entry.address)


def document_of(reference: BaseReference) -> YamlMapping | None:
    """Read the config that a reference names. Return None if it names no regular file."""
    if reference.document is not None:
        return reference.document
    return read_yaml(reference.config) if reference.config and reference.config.is_file() else None


def several_entries(reference: BaseReference, document: YamlMapping | None) -> list[LamEntry]:
    """List the datastores of a neural-lam config that has more than one. Anything else has none."""
    path = reference.config
    if path is None or document is None or not is_lam_config(document):
        return []
    with in_file(path):
        found = lam_entries(document, path)
    return found if len(found) > 1 else []


def each_datastore(given: object, of_any_kind: bool = False) -> list[object]:
    """Return a path for each of a neural-lam config's virtual datastores, or else just what was given."""
    reference = reference_to(given)
    several = several_entries(reference, document_of(reference))
    return [entry.address for entry in several if of_any_kind or entry.kind == KIND] or [given]


def view_of(base: BaseReference, subsetting: YamlMapping, path: Path) -> VirtualConfig:
    """Return the config that the file `path` would hold, to be a view of `base`."""
    named = (
        {"base_datastore_config_path": str(base.config)}
        if base.config
        else {"base_dataset_path": base.dataset}
    )
    return virtual_config({**named, "subsetting": dict(subsetting)}, path)


def _datastore_config(document: YamlMapping, path: Path) -> Config:
    if is_mdp_config(document):
        return MdpConfig(path, document)
    with in_file(path):
        return virtual_config(document, path)


def _only_narrows_features(config: VirtualConfig, inline: YamlMapping) -> bool:
    """Tell whether `inline` only selects features.

    If so, a view of the file equals the file with these keys merged in, and can share its build.
    """
    renames, selected = config.document.get("rename"), entries(config.document, "subsetting")
    return not renames and all(key.endswith("_feature") and key not in selected for key in inline)
