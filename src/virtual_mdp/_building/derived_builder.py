"""Building a virtual config: statistics and stored features."""

import json
from typing import Any

from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._datastore import views
from .._datastore.build_directory import LEDGER
from .._datastore.datastore import Datastore
from .._datastore.stored_features import with_stored
from .._datastore.write_protection import refuse_overlap
from .._evidence.outline import all_features, files_outline
from .._formats.zarr_group import open_small
from .._plan.notes import LINEAGE_ATTRIBUTE
from .._reading.lazy_dataset import small_variables
from .._statistics.compute import warn_of_first_difference, with_computed
from .._storage.cache import Cache
from .._writing.skeleton import write_small
from .builder import Builder, libraries
from .feature_storing import store_features
from .publishing import Workplace


class DerivedBuilder(Builder):
    def __init__(self, draft: views.Draft, cache: Cache, runner: Runner) -> None:
        super().__init__(cache, runner)
        self._draft, self._config = draft, draft.config
        self.is_needed = draft.needed_for is not None

    def open(self) -> Datastore:
        return views.finish(self._draft)

    def open_if_current(self) -> Datastore | None:
        datastore = self.open()
        assert datastore.build is not None
        is_current = self._confirm(datastore.build, all_features(self._draft.plan), self._about_the_bases)
        return datastore if is_current else None

    @property
    def _about_the_bases(self) -> dict[str, Any]:
        """What the manifest says that changes when a base is moved or appended to, as JSON gives it back."""
        draft = self._draft
        about = {"made_from": draft.made_from, "lineage": draft.lineage, "revisions": draft.revisions}
        return dict(json.loads(json.dumps(about)))

    def check(self) -> None:
        draft = self._draft
        for base in draft.bases.values():
            refuse_overlap(self._config.build_path, base, "build_path")
        if draft.unknown and (
            empty := [split for split in draft.plan.requests if split not in draft.plan.splits]
        ):
            raise ConfigError(
                f"needs {draft.needed_for} over the {empty[0]} split, which has no time step here.",
                "Derive the features in a datastore that has it, and make this one a view of that.",
            )
        inherited = (feature.origin for _, feature in draft.bases["base"].plan.features())
        if self._config.statistics == "recompute" and any(origin and origin.like_mdp for origin in inherited):
            warn_of_first_difference(self._config.entry, "the base's")

    def write(self, workplace: Workplace) -> dict[str, Any]:
        draft, directory, features = self._draft, workplace.directory, all_features(self._draft.plan)
        survey = self._survey(features, workplace.previous)
        entries, stored = store_features(draft.plan, workplace, survey)
        plan = with_computed(with_stored(draft.plan, stored), draft.unknown, draft.like_mdp, survey)
        survey.write_ledger(directory / LEDGER)
        dataset = small_variables(plan)
        dataset = dataset[[name for name in dataset.data_vars if name not in plan.coords]].reset_coords(
            drop=True
        )
        write_small(
            dataset.assign_attrs({LINEAGE_ATTRIBUTE: json.dumps(draft.lineage)}), directory / views.STATISTICS
        )
        return {
            **self._about_the_bases,
            "outline": draft.outline,
            "files_outline": files_outline(features),
            "libraries": libraries(features, survey),
            "stored": entries,
            "checksum": open_small(directory / views.STATISTICS)[1],
        }
