"""`vmdp build`: doing the costly work of a config, as far as it is not done for the data as it is now."""

import contextlib
import importlib.metadata
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._config.loading import Config, load_config, reference_to
from .._config.mdp_config import MdpConfig
from .._core import settings
from .._core.errors import BuildNeededError, ConfigError, DataError, VirtualMDPError, in_file, warn
from .._core.tasks import Runner, open_runner
from .._datastore import build_directory
from .._datastore.datastore import Datastore
from .._datastore.resolve import Resolver
from .._evidence.outline import all_features
from .._reading.damage import Inspection
from .._storage.cache import Cache, open_cache
from . import publishing
from .builder import Builder
from .derived_builder import DerivedBuilder
from .direct_builder import DirectBuilder


class Outcome(NamedTuple):
    datastore: Datastore
    built: bool  # False if there was nothing to do


def build(given: object, scheduler: Any = None, force: bool = False) -> Outcome:
    reference = reference_to(given)
    if reference.config is None:
        raise ConfigError(
            f"{reference.name} is a dataset, and only a config can be built.",
            "`vmdp init` writes one for it.",
        )
    config = load_config(reference.config)
    with open_runner(scheduler) as runner, contextlib.ExitStack() as stack:
        return _Session(runner, force, stack).build(config)


class _Session:
    """Builds one config, and before it all the bases that have builds."""

    def __init__(self, runner: Runner, force: bool, stack: contextlib.ExitStack) -> None:
        self._runner, self._force, self._stack = runner, force, stack
        self._resolver = Resolver(self._base)
        self._caches: dict[Path, Cache] = {}

    def build(self, config: Config) -> Outcome:
        with in_file(config.entry):
            return self._bring_up_to_date(config, self._builder(config))

    def _base(self, config: Config) -> Datastore:
        """A base may be a colleague's, or have sources that are out of reach from here."""
        with in_file(config.entry):
            # The bases of this base have their own chance to be used as they are.
            builder = None if isinstance(config, MdpConfig) else self._builder(config)
            try:
                return self._bring_up_to_date(config, builder or self._builder(config)).datastore
            except VirtualMDPError as error:
                datastore = _if_sound(builder.open if builder else partial(Resolver().open_config, config))
                if datastore is None:
                    raise
                warn(f"{config.entry} is used as it was last built, since it cannot be built again: {error}")
                return datastore

    def _builder(self, config: Config) -> Builder:
        directory = settings.cache_directory(config.entry)
        if directory not in self._caches:
            self._caches[directory] = self._stack.enter_context(open_cache(directory, not self._force))
        if isinstance(config, MdpConfig):
            return DirectBuilder(config, self._caches[directory], self._runner)
        return DerivedBuilder(self._resolver.draft(config), self._caches[directory], self._runner)

    def _bring_up_to_date(self, config: Config, builder: Builder) -> Outcome:
        if not builder.is_needed:
            return Outcome(builder.open(), False)
        root = config.build_path
        judged = build_directory.usable_build(root, config.entry)
        if not self._force and (datastore := _if_current(builder)):
            return Outcome(datastore, False)
        builder.check()
        with publishing.writer_lock(root):
            # Another process may have built it while this one waited.
            is_other = build_directory.usable_build(root, config.entry) != judged
            if is_other and not self._force and (datastore := _if_current(builder)):
                return Outcome(datastore, False)
            with publishing.new_build(root, config.entry) as workplace:
                about = {
                    "written_by": f"virtual-mdp {importlib.metadata.version('virtual-mdp')}",
                    "started_ns": time.time_ns(),
                }
                workplace.publish({**about, **builder.write(workplace)})
            return Outcome(builder.open(), True)


def _if_sound(open_it: Callable[[], Datastore]) -> Datastore | None:
    with contextlib.suppress(VirtualMDPError):
        datastore = open_it()
        if not any(Inspection("stamps").damage(all_features(datastore.plan))):
            return datastore
    return None


def _if_current(builder: Builder) -> Datastore | None:
    try:
        return builder.open_if_current()
    except (BuildNeededError, DataError):
        # If the damage is in the data and not in the build, building runs into it again and names it.
        return None
