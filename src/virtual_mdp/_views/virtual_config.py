"""A virtual config, checked and with its paths resolved."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from .._config import paths
from .._config.key_paths import in_section, key_path
from .._config.label_files import files_in, with_files_read
from .._config.mdp_config import Builds, MdpConfig, is_mdp_config
from .._config.references import BASE, BaseReference, Use, entry_reference, reference_in
from .._config.schema import SCHEMA_VERSION, CommonKeys, as_list, validate
from .._config.yaml_values import YamlMapping, YamlValue, text_of
from .._core.errors import ConfigError
from .._core.text import is_a_mapping
from .._operations.spatial.placing import Geometry
from .._plan.plan import Plan
from .inline_configs import inline_build_path, refuse_keys_of_a_file, spelling
from .mapping_paths import mapping_path
from .step import Context, NamesDatastores, NamesFile, NamesLabelFiles
from .steps import missing_chunks, statistics_source
from .table import STEPS, VirtualKeys


@dataclass(frozen=True)
class VirtualConfig:
    """`document` is the config as it was parsed. `keys` is the same, checked and with its files resolved."""

    path: Path  # of the file that holds it
    keys: CommonKeys = field(repr=False)
    document: YamlMapping = field(repr=False)
    #: All the datastores that it names, with the base first, under keys such as `join[0]` and `regrid.to`.
    references: Mapping[str, BaseReference]
    #: The configs of those references that stand inline, under the same keys.
    inline: Mapping[str, "Config"] = field(repr=False)
    builds: Builds
    graph_path: Path | None
    #: If it stands inline, the path of its key from the top of the file, such as `cutout.regrid.to`.
    section: str = ""
    #: As in `Context`. No key sets it.
    looks_ahead: bool = False

    @property
    def name(self) -> str:
        return f"{self.section} in {self.entry}" if self.section else str(self.entry)

    @property
    def entry(self) -> Path:
        """The file to give to `vmdp build`; it differs from `path` for neural-lam's inline subsetting."""
        return self.builds.entry

    @property
    def build_root(self) -> Path:
        return self.builds.root

    @property
    def build_path(self) -> Path:
        return self.builds.path

    def with_those_inline(self) -> list["Config"]:
        """List this config and those that stand inline in it, at any depth, each once."""
        found, waiting = {}, list[Config]([self])
        while waiting:
            if (config := waiting.pop()).section not in found:
                found[config.section] = config
                waiting += config.inline.values() if isinstance(config, VirtualConfig) else ()
        return list(found.values())

    def locating_errors(self) -> AbstractContextManager[None]:
        """Have errors name its file, and its keys by their whole paths."""
        return in_section(self.entry, self.section, self.document)

    @property
    def base(self) -> BaseReference:
        return self.references[BASE]

    @property
    def lender(self) -> BaseReference | None:
        """The datastore under `statistics.from`."""
        return self.references.get(statistics_source.FROM)

    @property
    def statistics(self) -> str:
        """Where its statistics come from: see `statistics_source.source_of`."""
        return statistics_source.source_of(self.keys)

    @property
    def recomputes_statistics(self) -> bool:
        return self.statistics in ("recompute", "recompute_like_mdp")

    @property
    def fills_missing_chunks(self) -> bool:
        return missing_chunks.STEP.value(self.keys) == "fill"

    def keys_for(self, use: Use) -> list[str]:
        """Return the keys of the references from which it takes that."""
        return [key for key, reference in self.references.items() if use in reference.use]

    @property
    def files(self) -> Iterator[str]:
        """The locations of all that it reads besides datastores."""
        for step in STEPS:
            if isinstance(step.paths, NamesFile) and (location := step.value(self.keys)):
                yield location
            elif isinstance(step.paths, NamesLabelFiles):
                value = step.value(self.keys)
                yield from (str(listed.path) for listed in files_in(dict(value or {})))

    @property
    def recipe(self) -> dict[str, YamlValue]:
        """What a build and the fingerprint record of the keys. Bases count apart, so they may move."""
        parts = {
            step.key: step.recipe(value, self.document.get(step.key))
            for step in STEPS
            if (value := step.value(self.keys)) is not None
        }
        return {key: part for key, part in parts.items() if part not in (None, {}, [])}

    def context(self, plans: Mapping[str, Plan], geometry: Geometry) -> Context:
        """Return what its steps need. `plans` are those of its references, under the same keys."""
        place = f"{self.path}: {self.section}" if self.section else str(self.path)
        return Context(place, self.keys, self.base.options, plans, geometry, self.looks_ahead)


Config: TypeAlias = VirtualConfig | MdpConfig


def virtual_config(document: YamlMapping, path: Path, entry: Path | None = None) -> VirtualConfig:
    """Check a document, and resolve its paths as those of the file `path`."""
    keys = _checked(document, path)
    root = paths.build_path(keys.build_path, entry or path)
    builds = Builds(entry or path, root, root)
    return _File(path, builds, owners={root: path}).config_of(document, keys, "", builds)


@dataclass(frozen=True)
class _File:
    """What the configs in one file share."""

    path: Path
    builds: Builds
    #: By their spelling. One that stands in several places is the config of the first, and has one build.
    inline: dict[object, Config] = field(default_factory=dict)
    #: Within a mapping, the one that is built in each directory.
    owners: dict[Path, Path] = field(default_factory=dict)

    def config_of(
        self, document: YamlMapping, keys: CommonKeys, section: str, builds: Builds
    ) -> VirtualConfig:
        references = {BASE: reference_in(keys, self.path, ""), **dict(_other_references(document, self.path))}
        inline = {
            key: self._inline_config(reference.document, key_path(section, reference.key))
            for key, reference in references.items()
            if reference.document is not None
        }
        graph_path = paths.own_directory(keys.graph_path, self.path, "graph_path")
        return VirtualConfig(self.path, keys, document, references, inline, builds, graph_path, section)

    def _inline_config(self, document: YamlMapping, section: str) -> Config:
        if (spelled := spelling(document)) not in self.inline:
            with in_section(self.path, section, document):
                builds = self._builds_of(document, section)
                self.inline[spelled] = (
                    MdpConfig(self.path, document, section, builds)
                    if is_mdp_config(document)
                    else self.config_of(document, _checked(document, self.path), section, builds)
                )
        return self.inline[spelled]

    def _builds_of(self, document: YamlMapping, section: str) -> Builds:
        if not is_a_mapping(self.path):
            refuse_keys_of_a_file(document)
            return self.builds._replace(path=inline_build_path(self.builds.root, section))
        # A mapping has the same build wherever it stands, and also on its own.
        given = validate(CommonKeys, {"build_path": document.get("build_path")}).build_path
        path = mapping_path(document, self.path.parent)
        root = paths.build_path(given, path)
        if self.owners.setdefault(root, path) != path:
            raise ConfigError(
                f"build_path is {root}, where another config in this mapping is built too.",
                "Give each a directory of its own.",
            )
        return Builds(self.builds.entry, root, root)


def _checked(document: YamlMapping, path: Path) -> CommonKeys:
    version = document.get("schema_version")
    if version is not None and text_of(version) != str(SCHEMA_VERSION):
        raise ConfigError(
            f"schema_version is {text_of(version)}, but this virtual-mdp knows only {SCHEMA_VERSION}.",
            "Upgrade virtual-mdp, or correct the key. It is not mdp's schema_version.",
        )
    return validate(VirtualKeys, {**document, **dict(_resolved_files(document, path))})


def _resolved_files(document: YamlMapping, path: Path) -> Iterator[tuple[str, YamlValue]]:
    """Yield the keys that name files, with their new values. Any of the wrong type is left to the schema."""
    for step in STEPS:
        if (value := document.get(step.key)) is None:
            continue
        if isinstance(step.paths, NamesLabelFiles):
            yield step.key, with_files_read(value, step.key, path)
        elif isinstance(step.paths, NamesFile) and not isinstance(value, dict | list):
            yield step.key, paths.locate_from(text_of(value), path, step.key)


def _other_references(document: YamlMapping, path: Path) -> Iterator[tuple[str, BaseReference]]:
    for step in STEPS:
        named, key, value = step.paths, step.key, document.get(step.key)
        if not isinstance(named, NamesDatastores):
            continue
        if named.under:
            key, value = f"{key}.{named.under}", value.get(named.under) if isinstance(value, dict) else None
        if value is None:
            continue
        numbered = {f"{key}[{number}]": entry for number, entry in enumerate(as_list(value))}
        for entry_key, entry in (numbered if named.takes_a_list else {key: value}).items():
            yield entry_key, replace(entry_reference(entry, path, entry_key), use=named.use)
