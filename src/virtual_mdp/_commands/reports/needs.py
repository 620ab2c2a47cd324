"""Reading which paths a config, a build or an export depends on. No base is opened, so any may be gone."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ..._config import paths
from ..._config.label_files import files_in, with_absolute_files
from ..._config.lam_entries import is_lam_config, lam_entries, split_address
from ..._config.mdp_config import MdpConfig, entries
from ..._config.schema import BaseKeys
from ..._config.yaml_text import read_yaml
from ..._config.yaml_values import YamlMapping, text_of
from ..._core.errors import in_file
from ..._datastore.builds.build_directory import FOR_ANEMOI, POINTER, current_build
from ..._datastore.copies import existing_copy
from ..._direct.sources.globbing import LocalPaths
from ..._direct.sources.locations import expand
from ..._formats.registry import SINGLE_FILE_SUFFIXES
from ..._plan.notes import Notes
from ..._storage.safety.places import local_path
from ..._storage.safety.replaceable import format_at, root_attributes
from ..._storage.stores.store_kinds import open_store
from ..._views.inline_configs import inline_build_paths
from ..._views.relocation import stated_locations


class Needs(NamedTuple):
    kind: Literal["config", "build", "export"]
    locations: list[str]
    #: What it consists of besides itself: a config's build, and the copy that mdp wrote from it.
    parts: Sequence[Path] = ()
    #: What mdp's copy was made from. Neither that copy nor a view of it needs these.
    copied_from: Sequence[str] = ()


def needs_of(path: Path) -> Needs | None:
    """Return what `path` depends on, or None unless it is a config, a build or a dataset.

    Raises VirtualMDPError if it cannot be read.
    """
    if (path / POINTER).is_file():
        return _of_build(path)
    if format_at(path):
        return _of_dataset(path)
    if not path.is_file() or path.suffix.lower() in (*SINGLE_FILE_SUFFIXES, ".npy", ".txt"):
        return None
    document = read_yaml(path) if paths.is_yaml(path.name) else {}
    with in_file(path):
        if is_lam_config(document):
            return _of_lam_config(document, path)
        if "inputs" in document and "output" in document:
            return _of_mdp_config(MdpConfig(path, document))
        if not document.keys().isdisjoint(BaseKeys.model_fields):
            given = document.get("build_path")
            builds = paths.build_path(None if given is None else text_of(given), path)
            return Needs("config", list(_locations(document, path)), _with_inline([builds]))
    return None


def _with_inline(build_paths: Sequence[Path]) -> list[Path]:
    return [path for root in build_paths for path in (root, root / FOR_ANEMOI, *inline_build_paths(root))]


def _of_lam_config(document: YamlMapping, path: Path) -> Needs | None:
    # A logger's record of a run has such a key too.
    if "value" in entries(document, "datastore"):
        return None
    found = lam_entries(document, path)
    locations = [str(split_address(entry.config)[0]) for entry in found]
    locations += [file for entry in found for file in files_in(with_absolute_files(entry.subsetting, path))]
    return Needs(
        "config", locations, _with_inline([paths.build_path(None, entry.address) for entry in found])
    )


def _of_mdp_config(config: MdpConfig) -> Needs:
    sources, parts = (
        list(_locations(config.document, config.path)),
        [config.build_path, *config.dataset_paths],
    )
    if copy := existing_copy(config):
        return Needs("config", [str(copy)], parts, copied_from=sources)
    return Needs("config", sources, parts)


def _locations(document: YamlMapping, config: Path) -> Iterator[str]:
    """Yield all that a config names, and what each glob among those matches."""
    local = LocalPaths()
    for pattern in stated_locations(document, config):
        yield pattern
        if path := local_path(pattern):
            yield from expand(path, {}, local)


def _of_build(root: Path) -> Needs:
    """Return the config that a build needs or, if that is gone, the bases that a derived build names."""
    build = current_build(root, root)
    lineage = build.manifest.get("lineage", []) if build else []
    configs = [root.with_suffix(suffix) for suffix in (".yaml", ".yml")]
    configs += [split_address(Path(entry["config"]))[0] for entry in lineage[-1:]]
    if config := next((config for config in configs if config.is_file()), None):
        return Needs("build", [str(config)])
    return Needs("build", [entry[key] for entry in lineage for key in ("dataset", "config") if key in entry])


def _of_dataset(path: Path) -> Needs:
    """Return the files that an export refers to. A copy has none, and nor do hard links."""
    notes = Notes.read(root_attributes(path), str(path))
    if notes:
        return Needs("export", [entry["subject"] for entry in notes.refers_to])
    return Needs("export", sorted(open_store(str(path), {}).referenced_files()))
