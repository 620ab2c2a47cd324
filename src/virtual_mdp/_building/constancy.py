"""Checking that the features which `categories` makes static are constant."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._datastore.datastore import series_among
from .._datastore.unbuilt import Unbuilt
from .._operations.spatial.placing import Geometry
from .._plan.chunking.stated_constants import confirm_constants
from .._plan.plan import Plan
from .._reading.batches import MEMBERS
from .._reading.pass_tasks import Pass, Portion, Task
from .._reading.reader import Reader
from .._views.steps import categories, missing_chunks


class _MadeStatic(NamedTuple):
    """Some features that `categories` makes static: as a base has them, and as the view does."""

    plan: Plan  # of that base
    varying: Reader
    static: Reader


class _Difference(NamedTuple):
    position: list[int]  # of a field, along the leading dimensions
    feature: str


def check_constancy(unbuilt: Unbuilt, geometry: Geometry, runner: Runner) -> None:
    """Read every time step and member of those features, and raise ConfigError at the first that differs."""
    confirm_constants(unbuilt.plan.runs())
    for made_static in _made_static(unbuilt, geometry):
        if difference := _earliest_difference(made_static, runner):
            raise _not_constant(made_static, difference)


def _made_static(unbuilt: Unbuilt, geometry: Geometry) -> Iterator[_MadeStatic]:
    """Yield the features that are made static, for the base and for all that is concatenated to it."""
    choices = categories.STEP.value(unbuilt.config.keys)
    if not choices:
        return
    context = unbuilt.config.context({}, geometry)
    moved = missing_chunks.STEP.applied(categories.STEP.applied(unbuilt.base.plan, context), context)
    for base in series_among(unbuilt.bases):
        places = categories.made_static(base, choices)
        plan = missing_chunks.STEP.applied(base.as_stored, context)
        for name, category in plan.categories.items():
            if varying := [category.features[place.column] for place in places if place.category == name]:
                by_name = {feature.name: feature for feature in moved.categories["static"].features}
                static = Reader.of(moved, "static", [by_name[feature.name] for feature in varying])
                yield _MadeStatic(plan, Reader.of(plan, name, varying), static)


def _earliest_difference(made_static: _MadeStatic, runner: Runner) -> _Difference | None:
    varying, static = made_static.varying, made_static.static
    broadcast = tuple(slice(None) if dim in static.sizes else None for dim in varying.sizes)
    compare = partial(_first_difference, static.read(by_feature=True)[broadcast])
    differences: list[_Difference] = []

    def last_step() -> float:
        """Tasks that begin after a difference need not start. The others may find an earlier one."""
        return min(differences).position[0] if differences and varying.features[0].along else math.inf

    checking = Pass([Portion(varying, np.arange(varying.features[0].length))], runner)
    for _, difference in checking.run(compare, "Checking what is made static of", last_step):
        differences += [difference] if difference else []
    return min(differences, default=None)


def _first_difference(of_all_features: Array, task: Task) -> _Difference | None:
    """`of_all_features` has the values that are expected, shaped to broadcast against what is read."""
    for part, read in task.in_order():
        reader, expected, values = part.reader, of_all_features[..., part.columns], task.read(part, read)
        if task.members and expected.shape[axis := list(reader.sizes).index(MEMBERS)] > 1:
            expected = expected.take(task.members, axis)
        differs = (values != expected) & ~(np.isnan(values) & np.isnan(expected))
        if len(fields := np.argwhere(differs.any(axis=-2))):
            *places, column = fields[0].tolist()
            position = task.position(part, read, dict(zip(reader.sizes, places, strict=False)))
            return _Difference(list(position.values()), reader.features[column].name)
    return None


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
