"""Telling the kinds of config apart: virtual, mdp's, and neural-lam's."""

import os
from pathlib import Path
from typing import TypeAlias

from .._core.errors import ConfigError, in_file
from . import paths
from .label_files import with_absolute_files
from .mdp_config import MdpConfig, entries
from .schema import check_keys
from .virtual_config import BaseReference, VirtualConfig, virtual_config
from .yaml_text import read_yaml
from .yaml_values import YamlMapping, text_of

#: What a neural-lam config gives as its `datastore.kind`.
KIND = "virtual-mdp"
Config: TypeAlias = VirtualConfig | MdpConfig


def reference_to(given: object) -> BaseReference:
    """Refer to what a user passes to a function or a command, which is a config or a dataset."""
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(
            f"Expected the path of a config or dataset, but got {type(given).__name__}.",
            "Pass a str or a Path.",
        )
    return BaseReference.to(paths.locate(os.fspath(given), Path.cwd(), "The path"), "")


def load_config(path: Path) -> Config:
    """Load any kind of config. A neural-lam config gives its datastore's, with any inline subsetting."""
    document = read_yaml(path)
    if "datastore" not in document:
        return _datastore_config(document, path)
    with in_file(path):
        target, inline = datastore_selection(document, path)
    config = _datastore_config(read_yaml(target), target)
    if not inline:
        return config
    with in_file(path):
        if isinstance(config, MdpConfig) or _only_narrows_features(config, inline):
            return view_of(BaseReference("datastore.config_path", config=target), inline, path)
        inline = with_absolute_files(inline, path)
        merged = {**config.document, "subsetting": {**config.keys.subsetting, **inline}, "build_path": None}
        return virtual_config(merged, target, entry=path)


def view_of(base: BaseReference, subsetting: YamlMapping, path: Path) -> VirtualConfig:
    """Return the config that the file `path` would hold, to be a view of `base`."""
    named = (
        {"base_datastore_config_path": str(base.config)}
        if base.config
        else {"base_dataset_path": base.dataset}
    )
    return virtual_config({**named, "subsetting": dict(subsetting)}, path)


def datastore_selection(document: YamlMapping, path: Path) -> tuple[Path, YamlMapping]:
    """Return the datastore config that a neural-lam config names, and its inline subsetting."""
    selection = entries(document, "datastore")
    check_keys(selection, ("kind", "config_path", "subsetting"), "datastore")
    if "subsetting" in document:
        raise ConfigError(
            "subsetting is at the top level, where neural-lam ignores it.", "Indent it under `datastore`."
        )
    if selection.get("config_path") is None:
        raise ConfigError("datastore.config_path is missing.", "Set it to a virtual config or an mdp config.")
    inline = selection.get("subsetting")
    if inline is not None and selection.get("kind") != KIND:
        raise ConfigError(
            f"datastore.subsetting is given, but `kind: {selection.get('kind')}` would ignore it "
            "and train on everything.",
            f"Use `kind: {KIND}`, or remove the subsetting.",
        )
    if not isinstance(inline, dict | None):
        raise ConfigError(
            "datastore.subsetting is not a mapping.", "Write it as in `state_feature: [u10m, v10m]`."
        )
    target = paths.locate_from(text_of(selection["config_path"]), path, "datastore.config_path")
    return Path(target), inline or {}


def _datastore_config(document: YamlMapping, path: Path) -> Config:
    if "inputs" in document or "output" in document:
        return MdpConfig(path, document)
    with in_file(path):
        return virtual_config(document, path)


def _only_narrows_features(config: VirtualConfig, inline: YamlMapping) -> bool:
    """If so, a view of the file equals the file with these keys merged in, and can share its build."""
    keys = config.keys
    return not keys.rename and all(key.endswith("_feature") and key not in keys.subsetting for key in inline)
