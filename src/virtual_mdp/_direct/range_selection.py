"""mdp's `coord_ranges` and level selections, applied to coordinates alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError, suggest
from .._operations import labels
from .._plan.axis import Axis
from .._plan.plan import time_step_of


def select_ranges(coords: xr.Dataset, ranges: Mapping[str, Any], key: str, owner: str) -> xr.Dataset:
    for name, bounds in ranges.items():
        if name in coords.dims:
            coords = coords.isel(
                {name: as_indexer(_in_range(Axis(name, coords[name].values), bounds, f"{key}.{name}", owner))}
            )
    return coords


def _in_range(axis: Axis, bounds: Any, key: str, owner: str) -> Array:
    start, end = axis.bounds(str(bounds.start), f"{key}.start"), axis.bounds(str(bounds.end), f"{key}.end")
    numbers = axis.numbers if axis.is_temporal else axis.numbers.astype(np.float64)
    if times.is_dates(axis.values):
        # Unlike in a view, a date here is an instant, as in mdp.
        start, end = (
            (instant - times.SECOND // 2, instant + times.SECOND // 2) for instant, _ in (start, end)
        )
    if axis.name == "time":
        for name, (low, high) in (("start", start), ("end", end)):
            if not ((numbers >= low) & (numbers <= high)).any():
                raise ConfigError(
                    f"{key}.{name} is {getattr(bounds, name)}, which is not a time of {owner} "
                    f"({axis.span_text}).",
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


def select_levels(coords: xr.Dataset, selections: Mapping[str, Any], key: str, owner: str) -> xr.Dataset:
    for name, selection in selections.items():
        if name not in coords.dims or name not in coords.coords:
            raise ConfigError(
                f"{key}.{name} is not a dimension of that variable in {owner}.",
                f"{suggest(name, coords.dims)}",
            )
        units = coords[name].attrs.get("units")
        if units is not None and str(units) != selection.units:
            raise ConfigError(
                f"{key}.{name}.units is {selection.units}, but {owner} has {name} in {units}.",
                f"Give the values in {units}, and set `units: '{units}'`.",
            )
        axis, own = Axis(name, coords[name].values), f"{key}.{name}.values"
        coords = coords.isel({name: labels.select(axis, selection.values, own, owner)})
    return coords
