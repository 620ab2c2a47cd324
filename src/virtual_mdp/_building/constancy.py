"""Checking that the features which `categories` makes static are constant."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._datastore.unbuilt import Unbuilt
from .._operations.spatial.placing import Geometry
from .._plan.chunking.stated_constants import confirm_constants
from .._plan.plan import Plan
from .._reading.batches import batchings, narrowed
from .._reading.reader import Reader
from .._views.steps import categories, missing_chunks


class _MadeStatic(NamedTuple):
    """Some features that `categories` makes static: as a base has them, and as the view does."""

    plan: Plan  # of that base
    varying: Reader
    static: Reader


@dataclass(frozen=True)
class _Task:
    reader: Reader  # of just these features and steps
    steps: Array
    expected: Array  # shaped to broadcast against what is read


class _Difference(NamedTuple):
    position: list[int]  # of a field, along the leading dimensions
    feature: str


def check_constancy(unbuilt: Unbuilt, geometry: Geometry, runner: Runner) -> None:
    """Read every time step and member of those features, and raise ConfigError at the first that differs."""
    confirm_constants(unbuilt.plan.runs())
    for made_static in _made_static(unbuilt, geometry):
        tasks, differences = list(_tasks(made_static)), list[_Difference]()
        # No more tasks start once one has found a difference. Those under way may find an earlier one.
        for _, difference in runner.run(
            _first_difference,
            (task for task in tasks if not differences),
            title="Checking static features",
            total=len(tasks),
            unit="batches",
        ):
            differences += [difference] if difference else []
        if differences:
            raise _not_constant(made_static, min(differences))


def _made_static(unbuilt: Unbuilt, geometry: Geometry) -> Iterator[_MadeStatic]:
    """Yield the features that are made static, for the base and for all that is concatenated to it."""
    choices = categories.STEP.value(unbuilt.config.keys)
    if not choices:
        return
    context = unbuilt.config.context({}, geometry)
    moved = missing_chunks.STEP.applied(categories.STEP.applied(unbuilt.base.plan, context), context)
    for base in unbuilt.series:
        places = categories.made_static(base, choices)
        plan = missing_chunks.STEP.applied(base.as_stored, context)
        for name, category in plan.categories.items():
            if varying := [category.features[place.column] for place in places if place.category == name]:
                by_name = {feature.name: feature for feature in moved.categories["static"].features}
                static = Reader.of(moved, "static", [by_name[feature.name] for feature in varying])
                yield _MadeStatic(plan, Reader.of(plan, name, varying), static)


def _tasks(made_static: _MadeStatic) -> Iterator[_Task]:
    varying, static = made_static.varying, made_static.static
    along = varying.features[0].along
    broadcast = tuple(slice(None) if dim in static.sizes else None for dim in varying.sizes)
    for batching in batchings(varying):
        expected = static.read(columns=np.array(batching.columns), by_feature=True)[broadcast]
        for steps in batching.batches(np.arange(varying.sizes[along] if along else 1)):
            yield _Task(narrowed(varying, batching.columns, steps), steps, expected)


def _first_difference(task: _Task) -> _Difference | None:
    reader = task.reader
    values = reader.read(by_feature=True, threads=1)
    differs = (values != task.expected) & ~(np.isnan(values) & np.isnan(task.expected))
    fields = np.argwhere(differs.any(axis=-2))
    if not len(fields):
        return None
    *position, column = fields[0].tolist()
    if reader.features[0].along:
        position[0] = int(task.steps[position[0]])
    return _Difference(position, reader.features[column].name)


def _not_constant(made_static: _MadeStatic, difference: _Difference) -> ConfigError:
    place = ", ".join(
        f"{dim} {made_static.plan.axis(dim).text(index)}"
        for dim, index in zip(made_static.varying.sizes, difference.position, strict=False)
    )
    return ConfigError(
        f"categories.static names {difference.feature}, which is not constant: "
        f"in {made_static.plan.name} at {place}, it differs from the base's first field.",
        "Move it to `forcing` instead, or use as the base a view in which it is constant.",
    )
