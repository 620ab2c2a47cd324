"""Reading features that a build stores: derived ones with `store: true`, and inputs with `virtual: false`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._evidence.guards import guard_features
from .._formats.mdp_dataset import open_mdp_dataset
from .._plan.features import Category, Feature
from .._plan.ledger import Ledger
from .._plan.plan import Plan
from .._plan.stored_arrays import Source
from .._plan.stored_run import Stored, stored_runs
from .._storage.stores import DirectoryStore
from .._storage.urls import real_place

#: By category, the features of its stored dataset.
StoredFeatures = Mapping[str, list[Feature]]


def columns_to_store(category: Category) -> list[int]:
    return [number for number, feature in enumerate(category.features) if feature.store]


def open_stored(
    root: Path, entries: Mapping[str, Mapping[str, Any]], ledger: Ledger | None
) -> StoredFeatures:
    """`entries` are the manifest's."""
    stored = {}
    for category, entry in entries.items():
        # One build links to another's unchanged chunks, which then keep their seals.
        place = f"{real_place(str(root))}/stored"
        dataset = open_mdp_dataset(DirectoryStore(str(root / entry["name"]), {}), place=place)
        features = list(dataset.plan.categories[category].features)
        stored[category] = (
            guard_features(features, ledger, stored_source_names({category: features}))
            if ledger
            else features
        )
    return stored


def stored_source_names(stored: StoredFeatures) -> dict[Source, str]:
    return {
        run.source: f"stored {category}"
        for category, features in stored.items()
        for run in stored_runs(features)
    }


def with_stored(plan: Plan, stored: StoredFeatures) -> Plan:
    for name, category in plan.categories.items():
        if columns := columns_to_store(category):
            runs = {feature.name: feature.runs[0] for feature in stored[name]}
            features = list(category.features)
            for column in columns:
                feature, run = replace(features[column], store=False), runs[features[column].name]
                assert isinstance(run, Stored)
                # Without a ledger, nothing could be told from what it was made from.
                made_from = feature if run.guards else None
                features[column] = replace(feature, runs=(replace(run, made_from=made_from),))
            plan = plan.with_category(replace(category, features=tuple(features)))
    return plan
