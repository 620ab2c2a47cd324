"""Reading features that a build stores: derived ones with `store: true`, and inputs with `virtual: false`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..._formats.bases.mdp_dataset import open_mdp_dataset
from ..._integrity.chunks.ledger_checks import features_with_ledger
from ..._integrity.chunks.working_ledger import WorkingLedger
from ..._integrity.ledger import STORED_PREFIX, Ledger
from ..._plan.chunking.stored_arrays import Source
from ..._plan.features import Category, Feature, Stored, stored_runs
from ..._plan.plan import Plan
from ..._storage.disk.build_files import remedy_for_lost_part
from ..._storage.stores.store import DirectoryStore
from ..._storage.urls import real_place
from .manifest import StoredEntry

#: By category, the features of its stored dataset.
StoredFeatures = Mapping[str, list[Feature]]


def columns_to_store(category: Category) -> list[int]:
    return [column for column, feature in enumerate(category.features) if feature.store]


def open_stored(root: Path, entries: Mapping[str, StoredEntry], ledger: Ledger | None) -> StoredFeatures:
    """Open the datasets that a manifest lists. With a ledger, their reads are checked against it."""
    stored = {}
    for category, entry in entries.items():
        # One build links to another's unchanged chunks, which then keep their stamps.
        place = f"{real_place(str(root))}/stored"
        remedy = remedy_for_lost_part(ledger.config) if ledger else None
        dataset = open_mdp_dataset(DirectoryStore(str(root / entry["name"]), {}), place=place, remedy=remedy)
        features = list(dataset.plan.categories[category].features)
        if ledger:
            features = features_with_ledger(features, ledger, _source_names({category: features}))
        stored[category] = features
    return stored


def add_stored(ledger: WorkingLedger, root: Path, entries: Mapping[str, StoredEntry]) -> StoredFeatures:
    """Open the datasets that a manifest lists, and add their chunks to the ledger of a build."""
    stored = open_stored(root, entries, None)
    ledger.add([feature for features in stored.values() for feature in features], _source_names(stored))
    return stored


def _source_names(stored: StoredFeatures) -> dict[Source, str]:
    """Return the names under which a ledger lists the stored datasets."""
    return {
        run.source: STORED_PREFIX + category
        for category, features in stored.items()
        for run in stored_runs(features)
    }


def with_stored(plan: Plan, stored: StoredFeatures) -> Plan:
    """Make the features that are marked for storing read their stored values."""
    for name, category in plan.categories.items():
        if columns_to_store(category):
            copies = {copy.name: copy for copy in stored[name]}
            features = tuple(
                _reading_from(copies[feature.name], feature) if feature.store else feature
                for feature in category.features
            )
            plan = plan.with_category(replace(category, features=features))
    return plan


def _reading_from(copy: Feature, feature: Feature) -> Feature:
    """Return `feature` with a run that reads its stored `copy`."""
    run = copy.runs[0]
    assert isinstance(run, Stored)
    original = replace(feature, store=False)
    # Only a ledger can tell whether the original still has the values that were stored.
    return replace(original, runs=(replace(run, made_from=original if run.ledger_checks else None),))
