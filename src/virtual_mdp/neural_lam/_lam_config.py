"""Reading neural-lam's config, and handing it to the installed neural-lam in the form that it knows."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from neural_lam.config import NeuralLAMConfig
from neural_lam.datastore import DATASTORES
from neural_lam.datastore.base import BaseDatastore

from .._config.dataclass_keys import check_dataclass_keys
from .._config.lam_entries import BOUNDARY, KIND, MAPPING, SINGLE, LamEntry, lam_entries
from .._config.yaml_text import read_yaml
from .._config.yaml_values import plain
from .._config.yaml_writing import dump_yaml
from .._core.errors import ConfigError, in_file, listing, suggest

#: What neural-lam's loader returns: the config, then its datastores in a form that varies by version.
Loaded: TypeAlias = tuple[Any, ...]


class LamConfig(NamedTuple):
    path: Path
    document: Mapping[str, Any]
    entries: Sequence[LamEntry]


def read_lam_config(config_path: str) -> LamConfig:
    """Read the config without opening its datastores, which under `kind: mdp` may write a full copy."""
    path = Path(config_path).expanduser().absolute()
    document = read_yaml(path)
    with in_file(path):
        entries = lam_entries(document, path)
        for entry in entries:
            if entry.kind not in DATASTORES:
                raise ConfigError(f"{entry.key}.kind is '{entry.kind}'.", suggest(entry.kind, DATASTORES))
    return LamConfig(path, document, entries)


def load_config_and_datastore(config_path: str, stock_loader: Callable[[str], Loaded]) -> Loaded:
    """Take the place of neural-lam's function of this name, and return what it returns."""
    path, document, entries = read_lam_config(config_path)
    with in_file(path):
        sections = _in_the_installed_form(entries)
        is_ours = any(entry.kind == KIND for entry in entries)
        # neural-lam looks for the datastore of a linked config only beside the link.
        if not is_ours and sections.keys() <= document.keys() and not path.is_symlink():
            return stock_loader(config_path)
        others = {
            key: value for key, value in plain(document).items() if key not in (SINGLE, BOUNDARY, MAPPING)
        }
        stock_document = {**others, **sections}
        if is_ours:
            _check(stock_document)
    with tempfile.TemporaryDirectory() as directory:
        stock_path = Path(directory, path.name)
        stock_path.write_text(dump_yaml(stock_document), encoding="utf-8")
        return stock_loader(str(stock_path))


def _in_the_installed_form(entries: Sequence[LamEntry]) -> dict[str, Any]:
    """Return the config's sections on datastores, under the keys that the installed neural-lam has.

    An entry with inline `subsetting` is given by its address, so neural-lam never sees that key.
    """
    sections = {
        entry.name: {"kind": entry.kind, "config_path": str(entry.opened_by), **plain(entry.stock_keys)}
        for entry in entries
    }
    known_keys = {field.name for field in dataclasses.fields(NeuralLAMConfig)}
    if MAPPING in known_keys:
        return {MAPPING: sections}
    if known_keys.issuperset(entry.key for entry in entries):
        return sections
    if len(entries) > 1:
        raise ConfigError(
            f"has {listing(entry.key for entry in entries)}, but the installed neural-lam takes one "
            "datastore, and would train without the others.",
            "Put the boundary around the interior with `cutout` in a virtual config, and name only that. "
            "Or install a neural-lam that takes `datastores`.",
        )
    return {SINGLE: sections[entries[0].name]}


def _check(stock_document: Mapping[str, Any]) -> None:
    # neural-lam would drop a mistyped key, and train without it.
    check_dataclass_keys(stock_document, NeuralLAMConfig)
    try:
        NeuralLAMConfig.from_dict(stock_document)
    except Exception as error:
        raise ConfigError(
            f"neural-lam does not accept its `training` section: {error}", "Correct that section."
        ) from error


def datastores_in(loaded: Loaded) -> list[BaseDatastore]:
    """List the datastores that neural-lam's loader gave, with the one that has a state first."""
    parts = (part.values() if isinstance(part, Mapping) else [part] for part in loaded[1:])
    found = [datastore for part in parts for datastore in part if datastore is not None]
    return (
        found
        if len(found) < 2
        else sorted(found, key=lambda datastore: not datastore.get_vars_names("state"))
    )
