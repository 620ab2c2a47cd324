"""Finding the `subsetting` of a base that has just the labels of a copy. No values are read."""

import contextlib

import numpy as np

from ..._config.yaml_values import YamlValue
from ..._core import times
from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._operations.combining.matching import match_labels
from ..._operations.selecting import labels
from ..._plan.axis import Axis
from ..._plan.features import GRID, Category
from ..._plan.plan import Plan
from ..._views.label_parsing import parse_labels


def selection_of(copy: Plan, base: Plan) -> dict[str, YamlValue] | None:
    """Return the `subsetting` of `base` that has the copy's labels, or None if there is none."""
    if copy.time_dim != base.time_dim:
        return None
    subsetting = _feature_selection(copy, base)
    if subsetting is None:
        return None
    for dim in copy.dims:
        positions = _positions_in_base(copy, base, dim)
        if positions is None:
            return None
        if dim == GRID:
            subsetting |= _grid_selection(base, positions)
        elif not np.array_equal(positions, np.arange(base.size(dim))):
            spacing = base.time_step if dim == base.time_dim else None
            subsetting[dim] = _label_selection(base.axis(dim), positions, spacing)
    return subsetting


def _feature_selection(copy: Plan, base: Plan) -> dict[str, YamlValue] | None:
    if not copy.categories.keys() <= base.categories.keys():
        return None
    selection: dict[str, YamlValue] = {}
    for name, whole in base.categories.items():
        part = copy.categories.get(name)
        if part is None:
            # A view can drop any category but the state.
            if name == "state":
                return None
            selection[whole.feature_dim] = []
        elif not _is_part_of(part, whole):
            return None
        elif part.names != whole.names:
            selection[whole.feature_dim] = part.names
    return selection


def _is_part_of(part: Category, whole: Category) -> bool:
    has_same_dims = (part.dims, part.feature_dim) == (whole.dims, whole.feature_dim)
    return has_same_dims and set(part.names) <= set(whole.names)


def _positions_in_base(copy: Plan, base: Plan, dim: str) -> Array | None:
    """Return where the base has the copy's labels, or None if no view of the base can have just those."""
    positions = match_labels(copy, base, dim, exact=True)
    if positions.min() < 0:
        return None
    # A view cannot change the order of points or times.
    if dim in (GRID, copy.time_dim) and (np.diff(positions) <= 0).any():
        return None
    return positions


def _grid_selection(base: Plan, positions: Array) -> dict[str, YamlValue]:
    """Select by the grid's axes where that gives just these points, and otherwise point by point."""
    by_axes, is_kept = {}, np.ones(base.grid.size, bool)
    for name in base.grid_axes:
        axis_labels, label_of_point = base.grid.labels(name)
        used = np.unique(label_of_point[positions])
        if len(used) < len(axis_labels):
            by_axes[name] = _label_selection(Axis(name, axis_labels), used, None)
            is_kept &= np.isin(label_of_point, used)
    if is_kept.sum() == len(positions):
        return by_axes
    return {GRID: _label_selection(base.axis(GRID), positions, None)}


def _label_selection(axis: Axis, positions: Array, spacing: int | None) -> YamlValue:
    """Return a range if there is one that selects just these positions, and otherwise their labels."""
    if axis.is_ordered and len(positions) > 1:
        for candidate in _likely_ranges(axis, positions, spacing):
            with contextlib.suppress(ConfigError):
                selected = labels.select(axis, parse_labels(candidate, axis, ""), "", "", spacing=spacing)
                if np.array_equal(selected, positions):
                    return candidate
    return [_label(axis, position) for position in positions.tolist()]


def _likely_ranges(axis: Axis, positions: Array, spacing: int | None) -> list[dict[str, YamlValue]]:
    low, high = sorted(positions[[0, -1]].tolist(), key=lambda position: axis.numbers[position])
    bounds = {"start": _label(axis, low), "end": _label(axis, high)}
    if spacing and (step := times.usual_step(axis.numbers[positions])):
        return [bounds, {**bounds, "step": times.duration_text(step)}]
    return [bounds, {**bounds, "stride": int(abs(positions[1] - positions[0]))}]


def _label(axis: Axis, position: int) -> str | float:
    """Return a label as a config would hold it."""
    if axis.is_temporal or not axis.is_ordered:
        return axis.text(position)
    if axis.values.dtype.kind == "f":
        # Going through the text keeps a float32 label as short as it prints.
        return float(axis.text(position))
    return int(axis.values[position])
