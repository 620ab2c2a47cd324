"""How a config names another datastore, and what it takes from that one."""

import enum
import os
from dataclasses import dataclass, field
from pathlib import Path

from .._core.errors import ConfigError
from .._storage import suffixes
from .._storage.urls import is_url, redact
from . import paths
from .schema import BaseKeys, EntryKeys, validate
from .yaml_values import YamlMapping, YamlValue

#: Among the references of a virtual config, the key of its own base. Fingerprints and manifests hold it.
BASE = "base"


class Use(enum.Flag):
    """What a config takes from a datastore that it names."""

    GRID = enum.auto()
    VALUES = enum.auto()
    STATISTICS = enum.auto()
    ALL = GRID | VALUES | STATISTICS


@dataclass(frozen=True)
class BaseReference:
    """Another datastore, named by its config, its data, or both. Or else its config stands inline."""

    key: str  # the config key that names it, for messages; empty for an argument
    config: Path | None = None
    dataset: str | None = field(default=None, repr=False)
    fingerprint: str | None = None
    options: YamlMapping = field(default_factory=dict, repr=False)
    use: Use = Use.ALL
    document: YamlMapping | None = field(default=None, repr=False)  # of an inline config, or of a mapping

    @classmethod
    def to(
        cls, location: str, key: str, fingerprint: str | None = None, options: YamlMapping | None = None
    ) -> "BaseReference":
        """Refer to a location that may be either a config or a dataset."""
        if is_url(location) or os.path.isdir(location) or location.lower().endswith(suffixes.STORES):
            return cls(key, None, location, fingerprint, options or {})
        return cls(key, Path(location), None, fingerprint, options or {})

    @property
    def name(self) -> str:
        if self.document is not None and self.config is None:
            return f"the config under {self.key}"
        return str(self.config) if self.config else redact(self.dataset or "")


def entry_reference(entry: YamlValue, named_in: Path, key: str) -> BaseReference:
    """Refer to the datastore that a step names under `key`."""
    if EntryKeys.is_a_whole_config(entry):
        return BaseReference(key, document=entry)
    return reference_in(validate(EntryKeys, entry, key), named_in, key)


def reference_in(keys: BaseKeys, named_in: Path, key: str) -> BaseReference:
    """Resolve the paths in `keys`. `key` is their place in the file, and is empty for the top level."""

    def locate(text: str | None, text_key: str) -> str | None:
        return None if text is None else paths.locate_from(text, named_in, text_key)

    prefix = f"{key}." if key else ""
    config_key, dataset_key = f"{prefix}base_datastore_config_path", f"{prefix}base_dataset_path"
    if isinstance(keys.base_datastore_config_path, dict | list):
        return _inline_base(keys, prefix)
    options = paths.storage_options(keys.storage_options, named_in, f"{prefix}storage_options")
    path = locate(keys.path, key) if isinstance(keys, EntryKeys) else None
    config = locate(keys.base_datastore_config_path, config_key)
    dataset = locate(keys.base_dataset_path, dataset_key)
    has_base_keys = config is not None or dataset is not None
    if path is not None and not has_base_keys:
        return BaseReference.to(path, key, keys.base_fingerprint, options)
    if path is not None or not has_base_keys:
        raise ConfigError(
            f"{key or 'the config'} must name one base.",
            "Give `base_datastore_config_path: <its YAML file>` or `base_dataset_path: <its zarr dataset>`.",
        )
    if config is not None and (is_url(config) or os.path.isdir(config)):
        raise ConfigError(
            f"{config_key} is {redact(config)}, which is not a local YAML file.",
            "For a dataset, use `base_dataset_path`.",
        )
    if dataset is not None and paths.is_yaml(dataset):
        raise ConfigError(
            f"{dataset_key} is {redact(dataset)}, which is a config.",
            "For a config, use `base_datastore_config_path`.",
        )
    if dataset is not None and dataset.lower().endswith(suffixes.CHECKPOINT):
        raise ConfigError(
            f"{dataset_key} is {redact(dataset)}, which is a checkpoint.",
            "To borrow its statistics, write `statistics: {from: FILE.ckpt}`.",
        )
    return BaseReference(
        key=config_key if dataset is None else dataset_key,
        config=Path(config) if config else None,
        dataset=dataset,
        fingerprint=keys.base_fingerprint,
        options=options,
    )


def _inline_base(keys: BaseKeys, prefix: str) -> BaseReference:
    key, document = f"{prefix}base_datastore_config_path", keys.base_datastore_config_path
    if isinstance(document, list):
        raise ConfigError(
            f"{key} has a value of the wrong kind.", "It takes a single name or path, or a whole config."
        )
    for name in ("base_dataset_path", "path", "storage_options"):
        if getattr(keys, name, None):
            raise ConfigError(
                f"{prefix}{name} is given, but {key} is a config with data of its own.",
                "Move it into that config, or remove it.",
            )
    return BaseReference(key, fingerprint=keys.base_fingerprint, document=document)
