"""Applying mdp's `coord_ranges` and level selections to coordinates alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from .._config.schema import label_texts
from .._core import times
from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError, listing, suggest
from .._core.units import same_units
from .._operations.selecting import labels
from .._operations.selecting.selectors import Keep
from .._plan.axis import Axis
from .._plan.plan import time_step_of
from .parsed_config import ParsedInput, ParsedOutput, ParsedValueSelection

OUTPUT_RANGES = "output.coord_ranges"


class Range(NamedTuple):
    """One of the `coord_ranges`. mdp's own `Range` has the same attributes, and can take its place."""

    start: str | float
    end: str | float
    step: str | float | None = None


#: The levels to select from a variable, by dimension.
Levels: TypeAlias = Mapping[str, ParsedValueSelection]


class StatedRange(NamedTuple):
    key: str  # in the config
    bounds: Range


def ranges_for_the_inputs(output: ParsedOutput) -> dict[str, Range]:
    """Return the output's ranges that name none of its dimensions, such as `x` of a stacked grid."""
    dims = {dim for dims in output.variables.values() for dim in dims}
    return {name: bounds for name, bounds in (output.coord_ranges or {}).items() if name not in dims}


def input_ranges(config: ParsedInput, output: ParsedOutput) -> dict[str, list[StatedRange]]:
    """Collect the ranges for an input's own coordinates, wherever the config states them."""
    sections = {
        "coord_ranges": config.coord_ranges,
        **{
            f"dim_mapping.{dim}.coord_ranges": mapping.coord_ranges
            for dim, mapping in config.dim_mapping.items()
        },
        OUTPUT_RANGES: ranges_for_the_inputs(output),
    }
    renamed = {dim: mapping.dim for dim, mapping in config.dim_mapping.items() if mapping.method == "rename"}
    ranges: dict[str, list[StatedRange]] = {}
    for key, section in sections.items():
        for name, bounds in (section or {}).items():
            # Within a renaming, either name of the dimension will do.
            own_name = renamed.get(name, name) if key == f"dim_mapping.{name}.coord_ranges" else name
            ranges.setdefault(own_name, []).append(StatedRange(f"{key}.{name}", bounds))
    return ranges


def renamed_ranges(config: ParsedInput, output: ParsedOutput) -> dict[str, tuple[str, Range]]:
    """Return the ranges of the output's dimensions that an input has under a name of its own."""
    dims = output.variables[config.target_output_variable]
    return {
        config.dim_mapping[dim].dim: (dim, bounds)
        for dim, bounds in (output.coord_ranges or {}).items()
        if dim in dims and config.dim_mapping[dim].method == "rename"
    }


@dataclass(frozen=True)
class InputSelection:
    """All the ranges and levels that a config selects from one variable.

    The keys in its messages are relative to the input, as in `coord_ranges.x`.
    """

    ranges: Mapping[str, Sequence[StatedRange]]  # by coordinate; each narrows the one before
    output_ranges: Mapping[str, tuple[str, Range]]  # each with the dimension's name in the output
    levels: Levels
    levels_key: str  # where the config states them
    owner: str  # the files, as messages name them

    def without_range(self, name: str) -> "InputSelection":
        return replace(self, ranges={other: bounds for other, bounds in self.ranges.items() if other != name})

    def in_range(self, name: str, available: xr.Variable) -> Array:
        """Return the positions of the `available` labels that lie within all the ranges for `name`."""
        values, positions = available.values.reshape(-1), np.arange(available.size)
        durations = times.as_durations(values, available.attrs.get("units"))
        for key, bounds in self.ranges[name]:
            # Lead times may be numbers with units.
            labels = durations if durations is not None and times.is_duration(str(bounds.start)) else values
            positions = positions[range_positions(Axis(name, labels[positions]), bounds, key, self.owner)]
        return positions

    def positions(self, dim: str, available: xr.Variable) -> Array:
        """Apply the input's range, the levels and the output's range to the labels of one dimension."""
        positions = self.in_range(dim, available) if dim in self.ranges else np.arange(available.size)
        if dim in self.levels:
            positions = positions[self._of_levels(dim, available[positions])]
        if dim in self.output_ranges:
            name, bounds = self.output_ranges[dim]
            axis = Axis(name, available.values[positions])
            positions = positions[range_positions(axis, bounds, f"output.coord_ranges.{name}", self.owner)]
        return positions

    def apply(
        self, coords: xr.Dataset, done: Collection[str], level_dims: Collection[str], time_dim: str | None
    ) -> xr.Dataset:
        """Select along all dimensions but those that are `done`. Levels without labels go by position.

        Ranges for coordinates along `time_dim`, such as lead times, count as done too.
        """
        for dim in self.levels:
            if dim not in coords.dims:
                raise ConfigError(
                    f"{self.levels_key}.{dim} is not a dimension of that variable in {self.owner}.",
                    suggest(dim, coords.dims),
                )
        for dim in (str(dim) for dim in coords.dims if dim not in done):
            if dim not in coords.coords and (
                dim in level_dims or dim in self.levels or dim in self.output_ranges
            ):
                coords = coords.assign_coords({dim: np.arange(coords.sizes[dim])})
            if dim in self.ranges or dim in self.levels or dim in self.output_ranges:
                coords = coords.isel({dim: as_indexer(self.positions(dim, coords[dim].variable))})
        for name in self.ranges:
            if name in coords.coords and not coords[name].ndim:
                self.in_range(name, coords[name].variable)
            elif name in coords.coords and name not in coords.dims and coords[name].dims != (time_dim,):
                key = self.ranges[name][0].key
                raise ConfigError(
                    f"{key} is not a dimension: it lies along {listing(coords[name].dims)} in {self.owner}.",
                    "Give a range for one of those, or select in a view with `subsetting`.",
                )
        return coords

    def _of_levels(self, dim: str, available: xr.Variable) -> Array:
        """Find the listed values, in the order given. Their units must be the data's."""
        key, selection = f"{self.levels_key}.{dim}", self.levels[dim]
        units = available.attrs.get("units")
        if units is not None and not same_units(units, selection.units):
            raise ConfigError(
                f"{key}.units is {selection.units}, but {self.owner} has {dim} in {units}.",
                f"Give the values in {units}, and set `units: '{units}'`.",
            )
        wanted = Keep(label_texts(selection.values, f"{key}.values"))
        return labels.select(Axis(dim, available.values), wanted, f"{key}.values", self.owner)


def narrows(axis: Axis, bounds: Range) -> bool:
    """Tell whether the range surely leaves out some of the labels."""
    if not axis.is_ordered:
        return False
    numbers = labels.comparable_numbers(axis)
    try:
        ends = (*_limits(axis, bounds.start, ""), *_limits(axis, bounds.end, ""))
        is_cut = numbers.min() < min(ends) or numbers.max() > max(ends)
        return bool(is_cut or len(range_positions(axis, bounds, "", "")) < np.isfinite(numbers).sum())
    except ConfigError:
        return False


def range_positions(axis: Axis, bounds: Range, key: str, owner: str) -> Array:
    """Return the positions that a range selects, by mdp's rules. `key` and `owner` are for messages."""
    if not axis.is_ordered:
        raise ConfigError(
            f"{key} is a range, but {owner} labels {axis.name} with names, which have no order.",
            "Remove it. Choose features under an input's `variables`, or list the labels in a view's "
            "`subsetting`.",
        )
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
