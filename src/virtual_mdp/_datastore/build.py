"""`vmdp build`: doing the costly work of a config once."""

import importlib.metadata
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .._config.loading import Config, load_config, reference_to
from .._config.mdp import MdpConfig
from .._config.virtual import VirtualConfig
from .._core import settings
from .._core.errors import BuildNeededError, ConfigError, in_file
from .._core.tasks import Runner, open_runner
from .._plan.notes import LINEAGE_ATTRIBUTE
from .._reading.dataset import small_variables
from .._sources.zarr_group import open_small
from .._statistics.cache import MomentsCache
from .._statistics.compute import warn_of_first_difference, with_computed
from .._writing.dataset import write_small
from . import builds, views
from .build_direct import DirectBuilder
from .datastore import Datastore
from .guard import refuse_overlap
from .resolve import Resolver
from .stored import require_whole, store_features, with_stored


class Outcome(NamedTuple):
    datastore: Datastore
    built: bool  # False if there was nothing to do


def build(given: object, scheduler: Any = None) -> Outcome:
    reference = reference_to(given)
    if reference.config is None:
        raise ConfigError(
            f"{reference.name} is a dataset, and only a config can be built.\n`vmdp init` writes one for it."
        )
    config = load_config(reference.config)
    with open_runner(scheduler) as runner:
        return _build(config, runner)


def _build(config: Config, runner: Runner) -> Outcome:
    with in_file(config.entry):
        builder = DirectBuilder(config) if isinstance(config, MdpConfig) else _DerivedBuilder(config, runner)
        if datastore := _if_fresh(builder.open):
            return Outcome(datastore, False)
        builder.check()
        with builds.writer_lock(config.build_path):
            # Another process may have built it while this one waited.
            if datastore := _if_fresh(builder.open):
                return Outcome(datastore, False)
            with builds.new_build(config.build_path, config.entry) as directory:
                started = time.time_ns()
                manifest = builder.write(directory, runner)
                version = importlib.metadata.version("virtual-mdp")
                builds.publish(
                    directory, {"written_by": f"virtual-mdp {version}", "started_ns": started, **manifest}
                )
            return Outcome(builder.open(), True)


def _if_fresh(open_it: Callable[[], Datastore]) -> Datastore | None:
    try:
        return open_it()
    except BuildNeededError:
        return None


class _DerivedBuilder:
    def __init__(self, config: VirtualConfig, runner: Runner) -> None:
        self._config = config
        self._draft = Resolver(lambda base: _build(base, runner)).draft(config)

    def open(self) -> Datastore:
        datastore = views.finish(self._draft)
        if datastore.build:
            require_whole(datastore.build, self._config.entry)
        return datastore

    def check(self) -> None:
        draft = self._draft
        for base in draft.bases.values():
            refuse_overlap(self._config.build_path, base, "build_path")
        if draft.unknown and (
            empty := [split for split in draft.plan.requests if split not in draft.plan.splits]
        ):
            raise ConfigError(
                f"needs {draft.needed_for} over the {empty[0]} split, which has no time step here.\n"
                "Derive the features in a datastore that has it, and make this one a view of that."
            )
        inherited = (feature.origin for _, feature in draft.bases["base"].plan.features())
        if self._config.statistics == "recompute" and any(origin and origin.like_mdp for origin in inherited):
            warn_of_first_difference(self._config.entry, "the base's")

    def write(self, directory: Path, runner: Runner) -> dict[str, Any]:
        draft = self._draft
        stored = store_features(draft.plan, directory.parent, runner)
        plan = with_stored(draft.plan, directory.parent, stored)
        cache = MomentsCache(settings.cache_directory(self._config.entry))
        plan = with_computed(plan, draft.unknown, draft.like_mdp, cache, runner)
        dataset = small_variables(plan)
        dataset = dataset[[name for name in dataset.data_vars if name not in plan.coords]].reset_coords(
            drop=True
        )
        write_small(
            dataset.assign_attrs({LINEAGE_ATTRIBUTE: json.dumps(draft.lineage)}), directory / views.STATISTICS
        )
        checksum = open_small(directory / views.STATISTICS)[1]
        return {
            "made_from": draft.made_from,
            "lineage": draft.lineage,
            "stored": stored,
            "checksum": checksum,
        }
