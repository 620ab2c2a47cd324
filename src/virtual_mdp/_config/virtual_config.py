"""A virtual config, with its paths resolved."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .._core.errors import ConfigError, suggest
from .._storage import suffixes
from .._storage.urls import is_url, redact
from . import paths
from .label_files import files_in, with_files, with_files_read
from .schema import (
    SCHEMA_VERSION,
    STATISTICS_MODES,
    BaseKeys,
    EntryKeys,
    StatisticsFrom,
    VirtualKeys,
    validate,
)
from .yaml_values import YamlMapping, YamlValue, plain, text_of

#: Some of the keys of `VirtualConfig.references`. They are part of fingerprints and manifests.
BASE, STATISTICS_FROM, CUTOUT = "base", "statistics.from", "cutout"
INTERIOR, REGRID_TO = "domain_cropping.interior_dataset_config_path", "regrid.to"
#: Those of which only the grid is used, and all those whose values are never read.
FOR_THE_GRID = (INTERIOR, REGRID_TO)
WITHOUT_DATA = (STATISTICS_FROM, *FOR_THE_GRID)


@dataclass(frozen=True)
class BaseReference:
    """Another datastore, named by its config, its data, or both."""

    key: str  # the config key that names it, for messages; empty for an argument
    config: Path | None = None
    dataset: str | None = field(default=None, repr=False)
    fingerprint: str | None = None
    options: YamlMapping = field(default_factory=dict, repr=False)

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
        return str(self.config) if self.config else redact(self.dataset or "")


@dataclass(frozen=True)
class VirtualConfig:
    """`document` is the file as it was parsed, and `keys` is the same once it is checked."""

    path: Path
    keys: VirtualKeys
    document: YamlMapping = field(repr=False)
    base: BaseReference
    coords_from: str | None = field(repr=False)  # its location
    concat: Mapping[str, BaseReference]  # by key, as in `concat[0]`
    join: Mapping[str, BaseReference]  # by key, as in `join[0]`
    grids: Mapping[str, BaseReference]  # those of `INTERIOR`, `REGRID_TO` and `CUTOUT` that it has
    leads: YamlValue = field(repr=False)  # of `valid_times`, with files read as in `subsetting`
    #: That of `keys`, with the labels of each file in the place of its path.
    subsetting: YamlMapping = field(repr=False)
    #: A mode, or the datastore to borrow them from. None means inherited, without the file saying so.
    statistics: str | BaseReference | None
    build_path: Path
    graph_path: Path | None
    #: The file to give to `vmdp build`; it differs from `path` for neural-lam's inline subsetting.
    entry: Path

    @property
    def references(self) -> dict[str, BaseReference]:
        """All the datastores that it names, by key, with the base first."""
        references = {BASE: self.base, **self.concat, **self.join, **self.grids}
        if isinstance(self.statistics, BaseReference):
            references[STATISTICS_FROM] = self.statistics
        return references

    @property
    def files(self) -> list[str]:
        """The locations of all that it reads besides datastores."""
        listed = [str(labels.path) for labels in files_in([self.subsetting, self.leads])]
        return [self.coords_from, *listed] if self.coords_from else listed

    @property
    def fills_missing_chunks(self) -> bool:
        return self.keys.missing_chunks == "fill"

    @property
    def recomputes_statistics(self) -> bool:
        return self.statistics in ("recompute", "recompute_like_mdp")

    @property
    def recipe(self) -> dict[str, YamlValue]:
        """The keys that a build depends on. The bases count by identity, so they may move."""
        keys = (
            "coords_from",
            "categories",
            "derived_features",
            "subsetting",
            "rename",
            "splitting",
            "missing_chunks",
            "align",
            "interpolate",
            "coarsen",
            "turn_vectors",
        )
        recipe = {key: plain(self.document[key]) for key in keys if self.document.get(key)}
        if self.keys.kinds and (stated := self.keys.kinds.model_dump(exclude_defaults=True)):
            recipe["kinds"] = stated
        if self.subsetting:
            recipe["subsetting"] = _with_digests(self.subsetting)
        if self.keys.valid_times:
            recipe["valid_times"] = {"leads": _with_digests(self.leads)}
        if cropping := self.keys.domain_cropping:
            recipe["domain_cropping"] = cropping.model_dump(exclude={"interior_dataset_config_path"})
        if self.keys.regrid:
            recipe["regrid"] = {"method": self.keys.regrid.method}
        if self.keys.cutout:
            recipe["cutout"] = True
        recipe["statistics"] = (
            "from" if isinstance(self.statistics, BaseReference) else self.statistics or "inherit"
        )
        return recipe


def _with_digests(selectors: YamlValue) -> YamlValue:
    return plain(with_files(selectors, "", lambda listed, _: listed.digest))


def virtual_config(document: YamlMapping, path: Path, entry: Path | None = None) -> VirtualConfig:
    """Check a document, and resolve its paths as those of the file `path`."""
    version = document.get("schema_version")
    if version is not None and text_of(version) != str(SCHEMA_VERSION):
        raise ConfigError(
            f"schema_version is {text_of(version)}, but this virtual-mdp knows only {SCHEMA_VERSION}.",
            "Upgrade virtual-mdp, or correct the key. It is not mdp's schema_version.",
        )
    keys = validate(VirtualKeys, document)
    grids = {
        INTERIOR: keys.domain_cropping and keys.domain_cropping.interior_dataset_config_path,
        REGRID_TO: keys.regrid and keys.regrid.to,
        CUTOUT: keys.cutout,
    }
    return VirtualConfig(
        path=path,
        keys=keys,
        document=document,
        base=_reference(keys, path, ""),
        coords_from=keys.coords_from and paths.locate_from(keys.coords_from, path, "coords_from"),
        concat=_listed_references(keys.concat, path, "concat"),
        join=_listed_references(keys.join, path, "join"),
        grids={key: _reference(entry, path, key) for key, entry in grids.items() if entry},
        leads=with_files_read(keys.valid_times and keys.valid_times.leads, "valid_times.leads", path),
        subsetting=with_files_read(keys.subsetting, "subsetting", path),
        statistics=_statistics(keys.statistics, path),
        build_path=build_path(keys.build_path, entry or path),
        graph_path=own_directory(keys.graph_path, path, "graph_path"),
        entry=entry or path,
    )


def build_path(given: str | None, config: Path) -> Path:
    """Return the directory for a config's builds, which by default lies beside it."""
    return own_directory(given, config, "build_path") or paths.sibling(config, suffixes.BUILDS)


def own_directory(given: str | None, config: Path, key: str) -> Path | None:
    """Resolve a key that names a directory to write to."""
    location = None if given is None else paths.locate(given, config.parent, key)
    if location and is_url(location):
        raise ConfigError(
            f"{key} is a URL, but what goes there is written to a file system.", "Give a directory."
        )
    return Path(location) if location else None


def _statistics(given: object, named_in: Path) -> str | BaseReference | None:
    if isinstance(given, dict):
        return _reference(validate(StatisticsFrom, given, "statistics").source, named_in, STATISTICS_FROM)
    if given is None or given in STATISTICS_MODES:
        return None if given is None else str(given)
    choices = suggest(given, [*STATISTICS_MODES, "{from: other.datastore.yaml}"])
    raise ConfigError(f"statistics is '{given}', which is not a way to get them.", choices)


def _listed_references(entries: list[EntryKeys], named_in: Path, key: str) -> dict[str, BaseReference]:
    by_key = {f"{key}[{number}]": entry for number, entry in enumerate(entries)}
    return {entry_key: _reference(entry, named_in, entry_key) for entry_key, entry in by_key.items()}


def _reference(keys: BaseKeys, named_in: Path, key: str) -> BaseReference:
    """`key` is the place of `keys` in the file, and is empty for the top level."""

    def locate(text: str | None, text_key: str) -> str | None:
        return None if text is None else paths.locate_from(text, named_in, text_key)

    prefix = f"{key}." if key else ""
    config_key, dataset_key = f"{prefix}base_datastore_config_path", f"{prefix}base_dataset_path"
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
    return BaseReference(
        key=config_key if dataset is None else dataset_key,
        config=Path(config) if config else None,
        dataset=dataset,
        fingerprint=keys.base_fingerprint,
        options=options,
    )
