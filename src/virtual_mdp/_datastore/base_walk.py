"""The walk from a config down through its bases to the data, which opening and building share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from .._config.key_paths import key_path
from .._config.lam_entries import split_address
from .._config.mdp_config import MdpConfig
from .._config.references import BASE, BaseReference, Use
from .._config.yaml_values import YamlMapping
from .._core import limits
from .._core.errors import BuildNeededError, ChangedError, ConfigError, MissingBaseError, StaleBuildError
from .._core.text import command_text
from .._core.waiting import Once
from .._formats.registry import SOURCE_FILE_SUFFIXES
from .._storage import suffixes
from .._storage.urls import is_url
from .._views.virtual_config import Config, VirtualConfig
from .builds.build_directory import current_build
from .checkpoint_opening import open_checkpoint
from .config_loading import load_config
from .copies import existing_copy
from .copy_fit import refuse_unfitting_copy
from .dataset_opening import open_stored_dataset
from .datastore import Datastore


@dataclass(frozen=True)
class BaseLink:
    """One step of the walk: a virtual config, and its reference to another datastore under one key."""

    config: VirtualConfig
    key: str
    reference: BaseReference

    @property
    def inline(self) -> Config | None:
        """The config that it leads to, if that stands inline."""
        return self.config.inline.get(self.key)

    @property
    def key_in_file(self) -> str:
        return key_path(self.config.section, self.reference.key)

    @property
    def identity(self) -> Hashable:
        """Links with the same identity lead to the same datastore, which a walk opens only once."""
        if self.inline:
            return self.inline.entry, self.inline.section
        reference = self.reference
        return reference.config, reference.dataset, repr(reference.options), self.config.fills_missing_chunks

    @property
    def leads_to_a_server(self) -> bool:
        return self.reference.config is None and is_url(str(self.reference.dataset))

    @contextmanager
    def explaining_missing_build(self) -> Iterator[None]:
        """Add this config's key to the error of a base that lacks a fitting build."""
        try:
            yield
        except BuildNeededError as error:
            if self.inline or error.where == str(self.config.entry):
                raise
            cause = f"{self.key_in_file} cannot be opened: {error.finding}."
            raise type(error)(cause, error.remedy, where=self.config.entry) from error.__cause__

    def checked(self, base: Datastore) -> Datastore:
        """Return `base` if it has the data and the fingerprint that the config expects of it."""
        if Use.VALUES in self.reference.use:
            require_data(base, self.reference)
        if self.reference.fingerprint not in (None, base.fingerprint):
            key = key_path(self.config.section, "" if self.key == BASE else self.key, "base_fingerprint")
            raise ChangedError(
                f"{key} is {self.reference.fingerprint}, but {base.name} has "
                f"{base.fingerprint}: it was rebuilt, edited or appended to, or is another dataset.",
                f"Restore the base or, to accept this one, set `base_fingerprint: {base.fingerprint}`. "
                "For a base that is to grow, remove the key.",
                where=self.config.entry,
            )
        return base


#: The links that a walk has followed on its way down, from the config at which it started.
Chain: TypeAlias = tuple[BaseLink, ...]


class Walk(ABC):
    """Opens a config's bases, each only once. A subclass says whether a base is built first."""

    def __init__(self) -> None:
        self._whole: dict[Hashable, Datastore] = {}
        self._partial: dict[Hashable, Datastore] = {}

    @abstractmethod
    def open_base(self, config: Config, chain: Chain) -> Datastore:
        """Open the config that `chain` has led to."""

    @abstractmethod
    def may_lack_its_build(self, chain: Chain) -> bool:
        """Tell whether `open_base` may do without the build of a virtual config at the end of `chain`."""

    def bases(self, config: VirtualConfig, chain: Chain) -> dict[str, Datastore]:
        """Open the first base, which imports the libraries, and then the remote datasets side by side."""
        links = _links_of(config, chain)
        openings = {link.key: Once(partial(self.base, (*chain, link))) for link in links}
        begun = set[Hashable]()
        for link in links:
            if not begun:
                openings[link.key].result()
            elif link.identity not in begun and link.leads_to_a_server:
                openings[link.key].start()
            begun.add(link.identity)
        return {key: opening.result() for key, opening in openings.items()}

    def base(self, chain: Chain) -> Datastore:
        """Return the datastore that the last link of `chain` leads to."""
        link, may_be_partial = chain[-1], self.may_lack_its_build(chain)
        base = self._whole.get(link.identity)
        if base is None and may_be_partial:
            base = self._partial.get(link.identity)
        if base is None:
            with link.explaining_missing_build():
                target = link.inline or follow_reference(link.reference, link.config.fills_missing_chunks)
                base = target if isinstance(target, Datastore) else self.open_base(target, chain)
            is_partial = may_be_partial and isinstance(base.config, VirtualConfig)
            (self._partial if is_partial else self._whole)[link.identity] = base
        return link.checked(base)


def _links_of(config: VirtualConfig, chain: Chain) -> list[BaseLink]:
    """List a config's links. Raises ConfigError if it closes a cycle in `chain`, or lies too far down."""
    passed = [link.config for link in chain]
    places = [(each.entry.resolve(), each.section) for each in (*passed, config)]
    if places[-1] in places[:-1]:
        names = " -> ".join(each.name for each in (*passed, config))
        cycle = (link for link in chain[places.index(places[-1]) :] if not link.inline)
        keys = " or ".join(f"{link.key_in_file} in {link.config.entry.name}" for link in cycle)
        raise ConfigError(f"its bases form a cycle: {names}.", f"Point {keys} at a datastore outside it.")
    if len(chain) >= limits.CHAIN_DEPTH:
        raise ConfigError(
            f"is more than the limit of {limits.CHAIN_DEPTH} views away from {passed[0].name}.",
            "Merge some of them.",
        )
    return [BaseLink(config, key, reference) for key, reference in config.references.items()]


def follow_reference(
    reference: BaseReference, fill_missing: bool = False, document: YamlMapping | None = None
) -> Datastore | Config:
    """Open the dataset that a reference leads to, or else load and return the config that it leads to.

    An mdp config leads to the copy that mdp wrote. Without one, the config is returned only if it was built
    at some time, so that no build starts to scan the sources of a base whose copy was merely moved.
    """
    if reference.config is None:
        return open_stored_dataset(reference, str(reference.dataset), None, fill_missing)
    if reference.key and not split_address(reference.config)[0].exists():
        raise ConfigError(
            f"{reference.key} is {reference.config}, which does not exist.",
            "Correct it. A relative path starts at the directory of the file that names it.",
        )
    if reference.key and reference.config.name.lower().endswith(SOURCE_FILE_SUFFIXES):
        raise ConfigError(
            f"{reference.key} is {reference.config}, which is a source file and no datastore.",
            "Draft a config for it with `vmdp init`, build that, and name it here.",
        )
    if reference.use is Use.STATISTICS and reference.config.suffix.lower() == suffixes.CHECKPOINT:
        try:
            return open_checkpoint(reference.config)
        except ConfigError as error:
            raise error.within(reference.key) from error.__cause__
    config = load_config(reference.config, document)
    if isinstance(config, MdpConfig):
        if location := reference.dataset or existing_copy(config):
            datastore = open_stored_dataset(reference, str(location), config, fill_missing)
            if not reference.dataset:
                refuse_unfitting_copy(config, datastore)
            return datastore
        if config.has_its_own_file and _was_never_built(config):
            raise _no_data_yet(config)
    elif reference.dataset:
        raise ConfigError(
            f"{reference.key} is given, but {config.path} is a virtual config with bases of its own.",
            "Remove one of the two.",
        )
    return config


def require_data(datastore: Datastore, reference: BaseReference) -> None:
    """Refuse a dataset that has no values, such as the statistics that `vmdp dedupe` saves."""
    if any(not feature.runs for _, feature in datastore.plan.features()):
        raise ConfigError(
            f"{reference.name} holds only coordinates and statistics.", "Open the config that it belongs to."
        )


def _was_never_built(config: MdpConfig) -> bool:
    try:
        return current_build(config.build_path, config.path) is None
    except StaleBuildError:
        return False


def _no_data_yet(config: MdpConfig) -> MissingBaseError:
    build_it = f"Run {command_text('vmdp', 'build', config.path)} to read its sources in place"
    if source := next(filter(Path.exists, config.dataset_paths), None):
        return MissingBaseError(
            f"{config.path} has no data yet: {source} is its source, and no build exists.", f"{build_it}."
        )
    return MissingBaseError(
        f"{config.path} has no data yet: neither {config.dataset_paths[0]} nor a build exists.",
        f"{build_it}, or "
        f"{command_text('python', '-m', 'mllam_data_prep', config.path)} to write the full copy. "
        "If the dataset is elsewhere, name it with `base_dataset_path`.",
    )
