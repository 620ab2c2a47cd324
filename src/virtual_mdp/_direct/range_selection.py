"""Applying mdp's `coord_ranges` and level selections to coordinates alone."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import xarray as xr

from .._config.schema import label_texts
from .._core import times
from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError, suggest
from .._operations import labels
from .._operations.selectors import Keep
from .._plan.axis import Axis
from .._plan.plan import time_step_of


class MdpRange(Protocol):
    """What is used of mdp's `Range`."""

    start: str | float
    end: str | float
    step: str | float | None


class MdpValueSelection(Protocol):
    """What is used of mdp's `ValueSelection`."""

    values: object
    units: str | None


def select_ranges(coords: xr.Dataset, ranges: Mapping[str, MdpRange], key: str, owner: str) -> xr.Dataset:
    """Cut each dimension to its range. A range for a dimension that `coords` lacks is ignored."""
    for dim, bounds in ranges.items():
        if dim in coords.dims:
            positions = _in_range(Axis(dim, coords[dim].values), bounds, f"{key}.{dim}", owner)
            coords = coords.isel({dim: as_indexer(positions)})
    return coords


def _in_range(axis: Axis, bounds: MdpRange, key: str, owner: str) -> Array:
    numbers = labels.comparable_numbers(axis)
    start = _limits(axis, bounds.start, f"{key}.start")
    end = _limits(axis, bounds.end, f"{key}.end")
    # mdp demands that both ends of a range in time are among the data's times.
    if axis.name == "time":
        for name, given, (low, high) in (("start", bounds.start, start), ("end", bounds.end, end)):
            if not ((numbers >= low) & (numbers <= high)).any():
                raise ConfigError(
                    f"{key}.{name} is {given}, which is not a time of {owner} ({axis.span_text}).",
                    "Use one of its times.",
                )
    positions = np.flatnonzero((numbers >= min(start[0], end[0])) & (numbers <= max(start[1], end[1])))
    if not len(positions):
        raise ConfigError(
            f"{key} selects nothing: {owner} has {axis.name} {axis.span_text}.", "Widen the range."
        )
    if bounds.step is None:
        return positions
    spacing = time_step_of(axis.values[positions])
    return labels.every_step(axis, numbers, positions, str(bounds.step), f"{key}.step", owner, spacing)


def _limits(axis: Axis, bound: str | float, key: str) -> tuple[float, float]:
    """Return the lowest and the highest number that one end of a range can mean."""
    low, high = axis.bounds(str(bound), key)
    if times.is_dates(axis.values):
        # As in mdp, a date is an instant here. In a view it is a whole period.
        return low - times.SECOND // 2, low + times.SECOND // 2
    return low, high


def select_levels(
    coords: xr.Dataset, selections: Mapping[str, MdpValueSelection], key: str, owner: str
) -> xr.Dataset:
    """Keep the listed values of each dimension, in the order given. Their units must be the data's."""
    for dim, selection in selections.items():
        if dim not in coords.dims or dim not in coords.coords:
            raise ConfigError(
                f"{key}.{dim} is not a dimension of that variable in {owner}.", suggest(dim, coords.dims)
            )
        units = coords[dim].attrs.get("units")
        if units is not None and str(units) != selection.units:
            raise ConfigError(
                f"{key}.{dim}.units is {selection.units}, but {owner} has {dim} in {units}.",
                f"Give the values in {units}, and set `units: '{units}'`.",
            )
        values_key = f"{key}.{dim}.values"
        levels = Keep(label_texts(selection.values, values_key))
        coords = coords.isel({dim: labels.select(Axis(dim, coords[dim].values), levels, values_key, owner)})
    return coords
