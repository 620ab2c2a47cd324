"""Features that a build stores: derived ones with `store: true`, and inputs with `virtual: false`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._core.arrays import digest
from .._core.errors import DataError
from .._core.tasks import Runner
from .._operations.take import take_features
from .._plan.features import Category
from .._plan.plan import Plan
from .._reading.damage import find_damage
from .._reading.reader import Reader
from .._sources.mdp_dataset import open_mdp_dataset
from .._statistics.identity import Identifier
from .._storage.atomic import remove, unique_name
from .._storage.stores import DirectoryStore
from .._writing.chunks import copy_chunks
from .._writing.dataset import notes_of, write_skeleton
from .._writing.layout import training_layout
from .builds import Build, stale


def _flagged(category: Category) -> list[int]:
    return [number for number, feature in enumerate(category.features) if feature.store]


def store_features(plan: Plan, root: Path, runner: Runner) -> dict[str, dict[str, Any]]:
    """One dataset per category, named by its content, so that a later build finds it done."""
    stored = {}
    for name, category in plan.categories.items():
        if not (columns := _flagged(category)):
            continue
        part = take_features(plan, name, columns)
        own = replace(part.categories[name], statistics={})
        unused = [one.feature_dim for other, one in plan.categories.items() if other != name]
        part = replace(
            part,
            categories={name: own},
            coords=part.coords.drop_dims(unused).drop_attrs(deep=False),
            splits={},
            requests={},
        )
        reader = Reader.of(part, name)
        identifier = Identifier(reader.sizes, own.features[0].along)
        content = digest(
            own.dtype.name, own.names, reader.sizes, *(identifier.fields(one).ids for one in own.features)
        )
        target = root / f"stored-{content}.zarr"
        if not _is_whole(target, name):
            partial, layout = root / f"stored-{unique_name()}.zarr", training_layout(part, own)
            try:
                write_skeleton(part, notes_of(part, content), partial, {name: layout})
                copy_chunks(reader, partial / name, layout, runner)
                remove(target)
                partial.rename(target)
            finally:
                remove(partial)
        stored[name] = {"name": target.name}
    return stored


def _is_whole(path: Path, category: str) -> bool:
    try:
        plan = open_mdp_dataset(DirectoryStore(str(path), {})).plan
    except DataError:
        return False
    return not any(find_damage(Reader.of(plan, category)))


def with_stored(plan: Plan, root: Path, stored: Mapping[str, Mapping[str, Any]]) -> Plan:
    for name, category in plan.categories.items():
        if columns := _flagged(category):
            dataset = open_mdp_dataset(DirectoryStore(str(root / stored[name]["name"]), {}))
            runs = {feature.name: feature.runs for feature in dataset.plan.categories[name].features}
            features = list(category.features)
            for column in columns:
                features[column] = replace(features[column], runs=runs[features[column].name], store=False)
            plan = plan.with_category(replace(category, features=tuple(features)))
    return plan


def require_whole(build: Build, config: Path) -> None:
    """Opening does not look at stored chunks, but a build has to, or it could not mend them."""
    for category, entry in build.manifest["stored"].items():
        if not _is_whole(build.root / entry["name"], category):
            raise stale(config, f"its stored {category} features are damaged")
