"""What building a derived datastore and building a direct one have in common."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from .._core.tasks import Runner
from .._datastore.builds.build_directory import LEDGER, Build
from .._datastore.builds.manifest import BuildContent
from .._datastore.builds.stored_features import add_stored
from .._datastore.datastore import Datastore
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.features import Feature
from .._storage.disk.cache import Cache
from .publishing import Workplace, write_manifest


class Builder(ABC):
    """Writes the build of one config. The session decides whether to call it, and publishes the result."""

    def __init__(self, cache: Cache, runner: Runner) -> None:
        self._cache, self._runner = cache, runner

    @property
    def is_needed(self) -> bool:
        """Whether the config needs a build at all. A view does not."""
        return True

    @abstractmethod
    def open(self) -> Datastore:
        """Open the current build as any reader would, looking at no stamp."""

    @abstractmethod
    def open_if_current(self) -> Datastore | None:
        """Open the current build if it is what a build from nothing would give, and renew its stamps."""

    @abstractmethod
    def check(self) -> None:
        """Raise or warn about whatever speaks against building, before anything is written."""

    @abstractmethod
    def write(self, workplace: Workplace) -> BuildContent:
        """Write a build, and return the entries for its manifest."""

    def _working_ledger(self, features: Sequence[Feature], earlier: Build | None) -> WorkingLedger:
        working = WorkingLedger(self._cache, self._runner, earlier.ledger if earlier else None)
        working.add(features)
        return working

    def _confirm(self, build: Build, features: Sequence[Feature], renewed: Mapping[str, object]) -> bool:
        """Tell whether the bytes behind `features`, and those that the build stores, are as it recorded.

        If so, its ledger gets their present stamps, and its manifest the `renewed` entries.
        """
        if build.ledger is None:
            return False
        working = self._working_ledger(features, build)
        add_stored(working, build.root, build.manifest["stored"])
        if build.manifest["libraries"] != libraries(features, working) or not working.agrees_with(
            build.ledger
        ):
            return False
        # Each file is replaced in one step, and is right with or without the other. If this user may not
        # write the build, it stays usable: reads then compare checksums.
        with contextlib.suppress(OSError):
            if not working.has_the_stamps_of(build.ledger):
                working.write(build.directory / LEDGER)
            if not build.records(renewed):
                write_manifest(build.directory, {**build.manifest, **renewed})
        return True


def libraries(features: Sequence[Feature], working: WorkingLedger) -> list[str]:
    """Return the versions of those packages whose upgrade might change the computed or decoded values."""
    runs = (run for feature in features for run in feature.all_runs())
    of_functions = {run.library for run in runs}
    return sorted((of_functions | working.libraries) - {""})
