"""Whether one dataset is a subset of another: the selection that would make it so, and the proof."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._datastore.selector_parsing import parse_labels
from .._operations import labels
from .._operations.label_arrays import label_kind
from .._plan.axis import Axis
from .._plan.features import GRID
from .._plan.plan import Plan
from .._reading.batches import batchings, narrowed
from .._reading.reader import Reader


def selection_of(copy: Plan, base: Plan) -> dict[str, Any] | None:
    """The `subsetting` of `base` that has the copy's labels; None if there is none."""
    subsetting: dict[str, Any] = {}
    if copy.time_dim != base.time_dim or not copy.categories.keys() <= base.categories.keys():
        return None
    for name, theirs in base.categories.items():
        mine = copy.categories.get(name)
        if mine and (
            (mine.dims, mine.feature_dim) != (theirs.dims, theirs.feature_dim)
            or not set(mine.names) <= set(theirs.names)
        ):
            return None
        if not mine and name == "state":
            return None
        if not mine or mine.names != theirs.names:
            subsetting[theirs.feature_dim] = mine.names if mine else []
    for dim in copy.dims:
        positions = _points(copy, base) if dim == GRID else _positions(copy.axis(dim), base.axis(dim))
        if positions.min() < 0 or (dim in (GRID, copy.time_dim) and (np.diff(positions) <= 0).any()):
            return None
        if dim == GRID:
            subsetting |= _grid_selection(base, positions)
        elif not np.array_equal(positions, np.arange(base.size(dim))):
            subsetting[dim] = _selector(
                base.axis(dim), positions, base.time_step if dim == base.time_dim else None
            )
    return subsetting


def _positions(mine: Axis, theirs: Axis) -> Array:
    index = pd.Index(theirs.numbers)
    if label_kind(mine.values) != label_kind(theirs.values) or not index.is_unique:
        return np.array([-1])
    return np.asarray(index.get_indexer(mine.numbers))


def _points(copy: Plan, base: Plan) -> Array:
    names = copy.grid.identifying
    if set(names) != set(base.grid.identifying):
        return np.array([-1])
    if copy.grid.digest == base.grid.digest:
        return np.arange(base.grid.size)
    mine, theirs = (
        pd.MultiIndex.from_arrays([plan.coords[name].values for name in names]) for plan in (copy, base)
    )
    return np.asarray(theirs.get_indexer(mine)) if theirs.is_unique else np.array([-1])


def _grid_selection(base: Plan, positions: Array) -> dict[str, Any]:
    """By the grid's axes where that gives just these points, else point by point."""
    selection, kept = {}, np.ones(base.grid.size, bool)
    for name in base.grid_axes:
        values, codes = base.grid.labels(name)
        used = np.unique(codes[positions])
        if len(used) < len(values):
            selection[name] = _selector(Axis(name, values), used, None)
            kept &= np.isin(codes, used)
    return selection if kept.sum() == len(positions) else {GRID: _selector(base.axis(GRID), positions, None)}


def _selector(axis: Axis, positions: Array, spacing: int | None) -> Any:
    """A range if one selects just these positions, else their labels."""

    def label(position: int) -> Any:
        return (
            axis.text(position)
            if axis.is_temporal or not axis.is_ordered
            else float(axis.text(position))
            if axis.values.dtype.kind == "f"
            else axis.values[position].item()
        )

    if axis.is_ordered and len(positions) > 1:
        low, high = sorted(positions[[0, -1]].tolist(), key=lambda position: axis.numbers[position])
        bounds = {"start": label(low), "end": label(high)}
        step = times.usual_step(axis.numbers[positions]) if spacing else None
        stepped = (
            {"step": times.duration_text(step)} if step else {"stride": int(abs(positions[1] - positions[0]))}
        )
        for selector in (bounds, {**bounds, **stepped}):
            try:
                if np.array_equal(
                    labels.select(axis, parse_labels(selector, axis, ""), "", "", spacing=spacing), positions
                ):
                    return selector
            except ConfigError:
                continue
    return [label(position) for position in positions.tolist()]


def first_difference(copy: Plan, view: Plan, runner: Runner) -> str | None:
    """Compare every value, bit for bit, and all that labels them."""
    for name, category in copy.categories.items():
        if category.dtype != view.categories[name].dtype:
            return f"{name} is {category.dtype}, against {view.categories[name].dtype}"
        for mine, theirs in zip(category.features, view.categories[name].features, strict=True):
            units = [one.attrs.get("units") for one in (mine, theirs)]
            if units[0] != units[1]:
                return f"{name} {mine.name} has the units '{units[0]}', against '{units[1]}'"
    for label, variable in copy.coords.variables.items():
        if label in _labels_that_may_differ(copy):
            continue
        if label not in view.coords.variables:
            return f"its variable {label} is not in the base"
        if not variable.equals(view.coords.variables[label]):
            return f"its variable {label} differs"
    return next(filter(None, (_in_category(copy, view, name, runner) for name in copy.categories)), None)


def _labels_that_may_differ(copy: Plan) -> set[str]:
    """mdp numbers the grid points anew in each dataset, and words these two labels after its config."""
    feature_dims = [category.feature_dim for category in copy.categories.values()]
    return {GRID, *(f"{dim}_{label}" for dim in feature_dims for label in ("long_name", "source_dataset"))}


def _in_category(copy: Plan, view: Plan, name: str, runner: Runner) -> str | None:
    readers = [Reader.of(plan, name) for plan in (copy, view)]
    columns = list(range(len(readers[0].features)))
    if not columns:
        return None
    along = readers[0].features[0].along
    steps = np.arange(readers[0].sizes[along] if along else 1)
    differences: dict[int, str] = {}

    def compare(batch: Array) -> str | None:
        mine, theirs = (
            narrowed(reader, columns, batch).read(by_feature=True, threads=1) for reader in readers
        )
        bits = f"u{mine.itemsize}"
        differs = (mine.view(bits) != theirs.view(bits)) & ~((mine != mine) & (theirs != theirs))
        if not differs.any():
            return None
        at = np.unravel_index(differs.argmax(), differs.shape)
        place = (
            f"{dim} {copy.axis(dim).text(int(batch[index] if dim == along else index))}"
            for dim, index in zip(readers[0].sizes, at, strict=False)
        )
        feature = readers[0].features[at[-1]].name
        return f"{name} {feature} at {', '.join(place)} is {mine[at]!s}, against {theirs[at]!s}"

    # Batches that are under way still finish, so the earliest difference is among those found.
    batches = itertools.takewhile(
        lambda _: not differences, batchings(readers[0], together=True)[0].batches(steps)
    )
    for batch, difference in runner.run(
        compare, batches, title=f"Comparing {name}", total=len(steps), unit="steps", weight=len
    ):
        if difference:
            differences[int(batch[0])] = difference
    return differences[min(differences)] if differences else None
