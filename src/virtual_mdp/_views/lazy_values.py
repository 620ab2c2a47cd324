"""Loading what opening has left lazy, for the steps that need it: large coordinates and static fields."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._core.arrays import Array
from .._plan.plan import Plan
from .._reading.reader import Reader


def read_static_field(plan: Plan, category: str, name: str) -> Array:
    column = plan.categories[category].names.index(name)
    return Reader.of(plan, category).read(columns=np.array([column]))[..., 0]


def with_loaded(plan: Plan, names: Iterable[str]) -> Plan:
    """Return the Plan with those of these coordinates that it has in memory."""
    present = [name for name in names if name in plan.coords.variables]
    if not present:
        return plan
    coords = plan.coords.copy()
    for name in present:
        coords.variables[name].load()
    return replace(plan, coords=coords)


def with_grid_loaded(plan: Plan) -> Plan:
    return with_loaded(plan, plan.grid.identifying)
