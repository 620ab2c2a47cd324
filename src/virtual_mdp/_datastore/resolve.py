"""Following a config's references down to the data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._config.loading import Config, load_config, reference_to
from .._config.mdp_config import MdpConfig
from .._config.virtual_config import BaseReference, VirtualConfig
from .._core import limits
from .._core.errors import (
    BuildNeededError,
    ChangedError,
    ConfigError,
    DataError,
    MissingBaseError,
    StaleBuildError,
    in_file,
)
from .._core.text import command_text
from .._formats.mdp_dataset import open_mdp_dataset
from .._plan.notes import lineage_of
from .._storage.files import AbsentError
from .._storage.store_kinds import open_store
from .._storage.urls import is_url
from . import views
from .build_directory import current_build
from .datastore import Datastore
from .direct_opening import existing_copy, open_direct


def open_datastore(given: object) -> Datastore:
    """`given` is the path of any config or dataset. Nothing is written, and no warning given."""
    return Resolver().open(reference_to(given))


class Resolver:
    def __init__(self, open_base: Callable[[Config], Datastore] | None = None) -> None:
        """A build passes `open_base`, to bring each config that it meets up to date before it is opened."""
        self._open_base = open_base
        self._chain: list[Path] = []
        self._opened: dict[Any, Datastore] = {}

    def open(
        self, reference: BaseReference, fill_missing: bool = False, needs_data: bool = True
    ) -> Datastore:
        key = (reference.config, reference.dataset, repr(reference.options), fill_missing)
        if key not in self._opened:
            self._opened[key] = self._open(reference, fill_missing)
        datastore = self._opened[key]
        if needs_data and any(not feature.runs for _, feature in datastore.plan.features()):
            raise ConfigError(
                f"{reference.name} holds only coordinates and statistics.",
                "Open the config that it belongs to.",
            )
        if reference.fingerprint not in (None, datastore.fingerprint):
            raise ChangedError(
                f"base_fingerprint is {reference.fingerprint}, but {datastore.name} has "
                f"{datastore.fingerprint}: it was rebuilt or edited, or is another dataset.",
                f"Restore the base or, to accept this one, set `base_fingerprint: {datastore.fingerprint}`.",
                where=self._chain[-1],
            )
        return datastore

    def _open(self, reference: BaseReference, fill_missing: bool) -> Datastore:
        if reference.config is None:
            return _open_dataset(reference, str(reference.dataset), None, fill_missing)
        if reference.key and not reference.config.exists():
            raise ConfigError(
                f"{reference.key} is {reference.config}, which does not exist.",
                "Correct it. A relative path starts at the directory of the file that names it.",
            )
        config = load_config(reference.config)
        if isinstance(config, MdpConfig):
            if location := reference.dataset or existing_copy(config):
                return _open_dataset(reference, str(location), config, fill_missing)
        elif reference.dataset:
            raise ConfigError(
                f"{reference.key} is given, but {config.path} is a virtual config with bases of its own.",
                "Remove one of the two.",
            )
        return self.open_config(config)

    def open_config(self, config: Config) -> Datastore:
        """For an mdp config, its direct datastore."""
        if isinstance(config, MdpConfig) and _was_never_built(config):
            if source := next(filter(Path.exists, config.dataset_paths), None):
                raise MissingBaseError(
                    f"{config.path} has no data yet: {source} is its source, and no build exists.",
                    f"Run {command_text('vmdp', 'build', config.path)} to read its sources in place.",
                )
            raise MissingBaseError(
                f"{config.path} has no data yet: neither {config.dataset_paths[0]} nor a build exists.",
                f"Run {command_text('vmdp', 'build', config.path)} to read its sources in place, or "
                f"{command_text('python', '-m', 'mllam_data_prep', config.path)} to write the full copy. "
                "If the dataset is elsewhere, name it with `base_dataset_path`.",
            )
        if self._open_base:
            return self._open_base(config)
        with in_file(config.entry):
            return open_direct(config) if isinstance(config, MdpConfig) else views.finish(self.draft(config))

    def draft(self, config: VirtualConfig) -> views.Draft:
        own = config.entry.resolve()
        if own in (path.resolve() for path in self._chain):
            names = " -> ".join(str(path) for path in (*self._chain, config.entry))
            raise ConfigError(
                f"its bases form a cycle: {names}.",
                "Point one base_datastore_config_path at the dataset's own config.",
            )
        if len(self._chain) >= limits.CHAIN_DEPTH:
            raise ConfigError(
                f"is more than the limit of {limits.CHAIN_DEPTH} views away from {self._chain[0]}.",
                "Merge some of them.",
            )
        self._chain.append(config.entry)
        try:
            fill_missing = config.keys.missing_chunks == "fill"
            bases = {
                key: self._base(config, key, one, fill_missing) for key, one in config.references.items()
            }
            return views.draft(config, bases)
        finally:
            self._chain.pop()

    def _base(
        self, config: VirtualConfig, key: str, reference: BaseReference, fill_missing: bool
    ) -> Datastore:
        try:
            return self.open(reference, fill_missing, needs_data=key != "statistics.from")
        except BuildNeededError as error:
            if error.where.startswith(str(config.entry)):
                raise
            cause = f"{reference.key} cannot be opened: {error.finding}."
            raise type(error)(cause, error.remedy, where=config.entry) from error.__cause__


def _was_never_built(config: MdpConfig) -> bool:
    try:
        return current_build(config.build_path, config.path) is None
    except StaleBuildError:
        return False


def _open_dataset(
    reference: BaseReference, location: str, config: MdpConfig | None, fill_missing: bool
) -> Datastore:
    try:
        store = open_store(location, reference.options)
        dataset = open_mdp_dataset(store, config.document if config else None, fill_missing)
    except AbsentError as error:
        raise MissingBaseError(
            f"{reference.key or 'The path'} leads nowhere: {error}.",
            "Correct the path, or restore the dataset if it was moved, purged or is being rebuilt.",
        ) from None
    except DataError as error:
        if error.remedy:
            raise
        raise type(error)(f"{reference.name} cannot be opened: {error.finding}.") from error.__cause__
    plan, notes = dataset.plan, dataset.notes
    entry: dict[str, Any] = {"kind": "dataset", "dataset": store.name, "fingerprint": dataset.fingerprint}
    if config:
        # neural-lam takes the projection from the config, where people add it after the dataset is written.
        plan, entry = (
            replace(plan, extra={**plan.extra, **config.extra}),
            {**entry, "config": str(config.path)},
        )
    beside = None if is_url(store.location) else Path(store.location).parent
    return Datastore(
        name=str(config.path) if config else store.name,
        kind="dataset",
        plan=plan,
        fingerprint=dataset.fingerprint,
        lineage=(*lineage_of(plan.coords.attrs), entry),
        home=config.path.parent if config else beside,
        own_grid=bool(notes and notes.own_grid),
        n_boundary_points=notes.n_boundary_points if notes else None,
        config=config,
        dataset=dataset,
    )
