"""An mllam-data-prep config, read without importing mdp."""

import os
from collections.abc import Container, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._core.errors import ConfigError, in_file
from .._core.text import is_a_mapping
from .._storage import suffixes
from .._storage.urls import without_secrets
from . import paths
from .key_paths import in_section
from .schema import DirectInputKeys, DirectKeys, KindsKeys, validate
from .yaml_values import YamlMapping, YamlValue, plain


def lookup(document: object, *keys: str) -> YamlValue:
    """Return a nested value, or None. As in mdp, `coord-ranges` and `coordRanges` mean `coord_ranges`."""
    for key in keys:
        if not isinstance(document, Mapping):
            return None
        respelled = (value for name, value in document.items() if _letters(name) == _letters(key))
        document = document[key] if key in document else next(respelled, None)
    return document


def _letters(key: object) -> str:
    return str(key).lower().replace("-", "").replace("_", "")


def entries(document: object, *keys: str) -> YamlMapping:
    """Return a nested mapping, or an empty one if anything else is there."""
    found = lookup(document, *keys)
    return found if isinstance(found, Mapping) else {}


def is_mdp_config(document: YamlMapping) -> bool:
    return "inputs" in document or "output" in document


def interior_of(document: YamlMapping) -> YamlValue:
    """Return what `domain_cropping` names as its interior: a path, a whole config, or None."""
    return lookup(document, "output", "domain_cropping", "interior_dataset_config_path")


def stacked_dims(document: object) -> tuple[str, ...]:
    """Return the dimensions that were stacked into `grid_index`, slowest first."""
    for source in entries(document, "inputs").values():
        if isinstance(dims := lookup(source, "dim_mapping", "grid_index", "dims"), list):
            return tuple(map(str, dims))
    return ()


class Builds(NamedTuple):
    """Where a config is built."""

    #: The file to give to `vmdp build`.
    entry: Path
    #: The directory that a build locks, which for a file also holds the builds of its inline configs.
    root: Path
    path: Path


@dataclass(frozen=True)
class MdpConfig:
    """An mdp config. Keys are checked when they are used, since opening mdp's copy needs few of them."""

    path: Path  # of the file that holds it
    document: YamlMapping = field(repr=False)
    #: If it stands inline, the path of its key from the top of the file, and where that has it built.
    section: str = ""
    builds: Builds | None = None

    @property
    def keys(self) -> DirectKeys:
        return validate(DirectKeys, _only(self.document, DirectKeys.model_fields))

    @property
    def entry(self) -> Path:
        """The file to give to `vmdp build`."""
        return self.builds.entry if self.builds else self.path

    @property
    def name(self) -> str:
        return f"{self.section} in {self.entry}" if self.section else str(self.entry)

    @property
    def has_its_own_file(self) -> bool:
        """Only then can mdp have been run on it."""
        return not self.section and not is_a_mapping(self.path)

    def locating_errors(self) -> AbstractContextManager[None]:
        return in_section(self.entry, self.section, self.document)

    @property
    def dataset_paths(self) -> tuple[Path, Path]:
        """Where mdp writes its copy, and where that is once zipped.

        For a symlink, they are beside the link or beside its target, wherever a copy is.
        """
        pairs: dict[str, tuple[Path, Path]] = {}
        for place in paths.places_of(self.path):
            unzipped = paths.sibling(place, suffixes.ZARR)
            zipped = paths.sibling(place, suffixes.ZARR + suffixes.ZIP)
            pairs[str(unzipped if os.path.exists(unzipped) else zipped)] = unzipped, zipped
        remedy = "Name one with `base_dataset_path` in a virtual config, or replace the link with a copy."
        with in_file(self.path):
            hit = paths.only_hit(pairs, "its dataset", remedy)
        return pairs[hit or next(iter(pairs))]

    @property
    def build_path(self) -> Path:
        return self.builds.path if self.builds else paths.build_path(self.keys.build_path, self.path)

    @property
    def build_root(self) -> Path:
        return self.builds.root if self.builds else self.build_path

    @property
    def graph_path(self) -> Path | None:
        given = validate(DirectKeys, _only(self.document, ["graph_path"])).graph_path
        return paths.own_directory(given, self.path, "graph_path")

    @property
    def kinds(self) -> KindsKeys | None:
        return validate(DirectKeys, _only(self.document, ["kinds"])).kinds

    @property
    def extra(self) -> dict[str, YamlValue]:
        return dict(plain(entries(self.document, "extra")))

    @property
    def recipe(self) -> dict[str, YamlValue]:
        """The keys that a build depends on."""
        recipe = {
            key: value
            for key, value in plain(self.document).items()
            if key not in ("build_path", "graph_path", "extra", "kinds")
        }
        inputs = entries(recipe, "inputs")
        # The order of the inputs and of their variables is the order of the features.
        order = [
            [name, *entries(source, "variables"), *entries(source, "derived_variables")]
            for name, source in inputs.items()
        ]
        return {**without_secrets(recipe), "the order of the inputs and variables": without_secrets(order)}

    def input_keys(self, name: str) -> DirectInputKeys:
        given = entries(self.document, "inputs").get(name)
        if not isinstance(given, Mapping):
            raise ConfigError(
                f"inputs.{name} is not a mapping of `key: value`.", "See mllam-data-prep's examples."
            )
        return validate(DirectInputKeys, _only(given, DirectInputKeys.model_fields), f"inputs.{name}")

    def input_options(self, name: str) -> dict[str, YamlValue]:
        given = self.input_keys(name).storage_options
        return paths.storage_options(given, self.path, f"inputs.{name}.storage_options")


def _only(document: YamlMapping, keys: Container[str]) -> dict[str, YamlValue]:
    return {key: value for key, value in document.items() if key in keys}
