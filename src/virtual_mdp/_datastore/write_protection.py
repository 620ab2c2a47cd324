"""Refusing to write where that could harm a base, a source file or a config."""

import fnmatch
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from .._config.lam_entries import split_address
from .._config.mdp_config import MdpConfig
from .._core.errors import ConfigError
from .._direct.sources.locations import stated_paths
from .._formats.registry import SINGLE_FILE_SUFFIXES
from .._storage.safety.lookalikes import datasets_touched_by, may_be_the_same
from .._storage.safety.path_overlap import first_overlap
from .._storage.safety.places import local_path
from .._storage.urls import redact
from .._views.virtual_config import Config
from .datastore import Datastore

_REMEDY = "A base or source is never written to. Choose another place."


def _data_locations(datastore: Datastore) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Yield the datasets and source files that the datastore reads, each with its storage options."""
    for member in datastore.family():
        if member.dataset:
            store, notes = member.dataset.store, member.dataset.notes
            yield store.location, store.options
            for entry in notes.refers_to if notes else ():
                yield entry["subject"], store.data_options
        if isinstance(member.config, MdpConfig) and member.build:
            for files in member.build.index(member.config).file_lists().values():
                for number in range(len(files)):
                    yield files.location(number), files.options


def _locations(datastore: Datastore, but_builds_of: Path | None = None) -> Iterator[str]:
    """Yield all that it is made from: its data, its configs, its builds and the sources of its bases."""
    yield from (location for location, _ in _data_locations(datastore))
    for member in datastore.family():
        if member.config:
            yield from (str(split_address(path)[0]) for path in (member.config.path, member.config.entry))
        if isinstance(member.config, MdpConfig):
            yield from stated_paths(member.config)
        elif member.config:
            yield from member.config.files
        if member.build and member.build.config != but_builds_of:
            yield str(member.build.root)
        if member.kind == "checkpoint":
            yield member.name
        if member.dataset:
            yield from member.dataset.store.referenced_files()


def refuse_overlap(target: Path, datastore: Datastore, what: str) -> None:
    """Raise ConfigError if writing `target` could harm what `datastore` is made from. `what` names it."""
    refuse_overlaps([target], datastore, what)


def refuse_overlaps(targets: Sequence[Path], datastore: Datastore, what: str) -> None:
    """Check several targets as `refuse_overlap` does, with one search of the bases for all."""
    refuse_overlap_with(targets, _locations(datastore), what)
    for target in targets:
        _refuse_lookalike(target, datastore, what)


def refuse_new_source(target: Path, datastore: Datastore, what: str) -> None:
    """Raise ConfigError if a glob of the datastore's sources would take `target` for one of those."""
    configs = (member.config for member in datastore.family() if isinstance(member.config, MdpConfig))
    for pattern in (pattern for config in configs for pattern in stated_paths(config)):
        is_below = "**" in pattern and fnmatch.fnmatch(str(target), pattern.replace("**/", "*"))
        if is_below or target.match(pattern):
            raise ConfigError(
                f"{what} is {target}, which {redact(pattern)} would take for a source.", _REMEDY
            )


def refuse_overlapping_build(config: Config, bases: Iterable[Datastore]) -> None:
    """Check the place of a config's build. Those of inline configs lie within it on purpose."""
    root = config.build_root
    for base in bases:
        refuse_overlap_with([root], _locations(base, but_builds_of=config.entry), "build_path")
        _refuse_lookalike(root, base, "build_path")
    # An inline config is built before the other bases of its file are known.
    if config.section and (datasets := datasets_touched_by(root)):
        raise ConfigError(
            f"its build would overwrite or lie within {datasets[0]}.", "Set another `build_path`."
        )


def refuse_overlap_with(targets: Sequence[Path], locations: Iterable[str], what: str) -> None:
    """Raise ConfigError if writing `targets` could harm any of the local files among `locations`."""
    paths = list(dict.fromkeys(filter(None, map(local_path, locations))))
    if overlap := first_overlap(targets, paths):
        raise ConfigError(
            f"{what} is {overlap.target}, which would overwrite or lie within {overlap.location}.",
            _REMEDY,
        )


def _refuse_lookalike(target: Path, datastore: Datastore, what: str) -> None:
    """Refuse a target that may be a base under another name, as when a server serves that directory."""
    for path in datasets_touched_by(target):
        for location, options in _data_locations(datastore):
            if may_be_the_same(path, location, options, SINGLE_FILE_SUFFIXES):
                raise ConfigError(
                    f"{what} is {target}, but {path} cannot be told from {redact(location)}, "
                    "and may be that very dataset under another name.",
                    _REMEDY,
                )
