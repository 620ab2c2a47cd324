"""Lining up the files of one variable, along time and along any other dimension that they divide among them.

The config's selection is applied first, so that no check concerns a file that the config does not use.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._core.type_aliases import JsonObject
from ..._formats.cf.forecast_names import is_lead
from ..._formats.file_series import SeriesMember
from ..._formats.scan import PRESENT
from ..._operations.label_arrays import nearly_same
from ..range_selection import InputSelection
from .likeness import (
    BOOKKEEPING,
    check_alike,
    check_level_stays,
    check_one_field,
    check_one_level,
)
from .parts import LEADS, Part, refuse_mapped_twice, with_leads_in_one_unit
from .tiling import DuplicateRule, TiledAxis, Tiling, distinct_labels, labels_end_to_end

#: `_at_<dim>` is a coordinate that counts the positions along an axis of the series of files.
POSITION = "_at_"


class Rules(NamedTuple):
    """What an input's config says about lining up its files."""

    along: str | None  # the coordinate that is renamed to the output's time
    mapped: frozenset[str]  # all that is renamed, stacked or turned into features
    listed: frozenset[str]  # its `dims`
    #: The dimensions of the grid, which no two files may divide. With None, they may divide only time.
    grid_dims: frozenset[str] | None
    duplicates: DuplicateRule
    fills_holes: bool
    #: Whether a message that a GRIB file lacks is a hole. Without statistics it is an error only when read.
    needs_all_messages: bool = True


@dataclass(frozen=True)
class LinedUp:
    """One variable across the files that the config selects from."""

    members: Sequence[SeriesMember]
    cells: Array  # as `FileSeries.write` takes them
    dims: tuple[str, ...]
    tiled: tuple[str, ...]  # time is the first, if there is one
    #: The coordinates include a POSITION for each of `dims`. The `tiled` ones have just the selected labels.
    coords: xr.Dataset
    filled_cells: int  # the number of cells that are not holes

    @property
    def attrs(self) -> JsonObject:
        return self.members[0].variable.attrs

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{member.variable.dtype for member in self.members})


def line_up(parts: Sequence[Part], rules: Rules, selection: InputSelection, name: str | None) -> LinedUp:
    """Join the selected parts of the variable `name` into one series, or raise ConfigError with the reason.

    With None for `name`, only the files' coordinates are joined, and those may repeat a time or leave holes.
    """
    parts = _on_listed_level_type(parts, rules.listed)
    parts = with_leads_in_one_unit(parts)
    along = _time_dim(parts, rules)
    if along and name is None:
        parts = [part for part in parts if along in part.coords]
    tiled = _tiled_dims(parts, along, rules, selection)
    axes = {dim: _tiled_axis(parts, dim, along, selection, tiled) for dim in tiled}
    # Every file of a series may repeat a field such as the orography.
    duplicates = rules.duplicates if along and name else "first"
    tiling = Tiling.of(parts, axes, along, duplicates)
    if not tiling.claiming:
        raise ConfigError(
            f"no file has {name or 'coordinates'} within all its ranges.", "Widen `coord_ranges`."
        )
    # A member or a level that only unselected files have is no part of the result.
    if used := tiling.axes_in_use(kept_whole=selection.levels):
        axes, tiling = used, Tiling.of(parts, used, along, duplicates)
    check_one_field(tiling.claiming, str(name))
    winning = tiling.winning
    used_files = {part.file for part in winning}
    compared = [part for part in tiling.claiming if along or part.file in used_files]
    check_alike(compared, axes, name or "its grid")
    if duplicates == "error":
        tiling.refuse_duplicates(str(name), str(along))
    elif name and not along:
        check_one_level(tiling.overruled(), axes, name)
    has_floats = all(np.dtype(part.variable.dtype or float).kind == "f" for part in winning)
    may_fill = name is None or (rules.fills_holes and has_floats)
    tiling.refuse_holes(name or "coordinates", may_fill, rules.needs_all_messages)

    first = winning[0]
    dims = (*(dim for dim in axes if dim not in first.sizes), *first.sizes)
    sizes = {**first.sizes, **dict(zip(axes, tiling.shape, strict=True))}
    positions = {POSITION + dim: xr.Variable(dim, np.arange(sizes[dim])) for dim in dims}
    coords = xr.Dataset(coords={**_joined_coords(tiling, along, name), **positions})
    of_members, cells = tiling.members()
    members = [SeriesMember(part.file, part.variable, part.dims) for part in of_members]
    return LinedUp(members, cells, dims, tuple(axes), coords, tiling.filled_cells)


def _on_listed_level_type(parts: Sequence[Part], listed: Collection[str]) -> Sequence[Part]:
    """Keep the GRIB parts whose type of level is among the input's `dims`, or all if none is."""
    chosen = [
        part for part in parts if part.variable.traits.get("typeOfLevel", {}).get("typeOfLevel") in listed
    ]
    return chosen or parts


def _time_dim(parts: Sequence[Part], rules: Rules) -> str | None:
    """Return the coordinate that orders the files in time, or None for a variable without one."""
    along = rules.along
    if along is None:
        return None
    if any(along in part.coords for part in parts):
        for part in parts:
            refuse_mapped_twice(part, along, rules.mapped)
        return along
    if len(parts) > 1 and along in parts[0].sizes:
        raise ConfigError(
            f"{parts[0].file_name} has no {along} coordinate to order the files by.",
            "Rename the variable that holds their times in its place, or add one to each file.",
        )
    return None


def _tiled_dims(
    parts: Sequence[Part], along: str | None, rules: Rules, selection: InputSelection
) -> list[str]:
    """Find the dimensions whose labels differ between the parts, and the scalars that have to become one."""
    tiled = [along] if along else []
    if rules.grid_dims is None:
        return tiled
    with_absent_messages = {
        dim for part in parts if PRESENT in part.coords for dim in part.coords[PRESENT].dims
    }
    for name in dict.fromkeys(name for part in parts for name in part.coords):
        found = [part.coords.get(name) for part in parts]
        given = [labels for labels in found if labels is not None]
        if (
            name == along
            or name in rules.grid_dims
            or any(labels.dims not in ((), (name,)) for labels in given)
        ):
            continue
        is_dim = any(labels.ndim for labels in given)
        is_needed = name in rules.mapped or name in selection.levels
        may_tile = is_dim or _may_tile(name, given[0], along, rules, selection)
        differs = may_tile and not all(nearly_same(given[0], labels) for labels in found)
        if differs or name in with_absent_messages or (is_needed and not is_dim):
            tiled.append(name)
    return tiled


def _may_tile(
    name: str, scalar: xr.Variable, along: str | None, rules: Rules, selection: InputSelection
) -> bool:
    """Tell whether a scalar coordinate may become a dimension. Runs and leads follow any time axis."""
    if times.is_temporal(scalar.data) or is_lead(name, scalar):
        return along is None and name in selection.ranges
    return name in selection.ranges or (name in rules.listed and name not in BOOKKEEPING)


def _tiled_axis(
    parts: Sequence[Part], dim: str, along: str | None, selection: InputSelection, tiled: Sequence[str]
) -> TiledAxis:
    """Sort and select the parts' labels of one dimension, and find where each part's lie among them."""
    values, counts = labels_end_to_end(parts, dim)
    attrs = parts[0].coords[dim].attrs
    is_usable = np.ones(len(values), bool)
    if dim == along:
        is_usable, selection = _usable_times(
            parts, dim, values, selection, [other for other in tiled if other != dim]
        )
    labels, positions = distinct_labels(values[is_usable], dim != along and _is_falling(parts, dim))
    kept = selection.positions(dim, xr.Variable(dim, labels, attrs))
    place_of_label = np.full(len(labels), -1)
    place_of_label[kept] = np.arange(len(kept))
    places = np.full(len(values), -1)
    places[is_usable] = place_of_label[positions]
    return TiledAxis(xr.Variable(dim, labels[kept], attrs), places, np.array(counts))


def _is_falling(parts: Sequence[Part], dim: str) -> bool:
    """Tell whether the files list these labels in falling order, as pressure levels often are."""
    longest = max((part.coords[dim] for part in parts), key=lambda labels: labels.size)
    if longest.size == 1:
        return longest.attrs.get("stored_direction") == "decreasing"
    return longest.dtype.kind in "iuf" and bool(longest.data[0] > longest.data[-1])


def _usable_times(
    parts: Sequence[Part], along: str, values: Array, selection: InputSelection, tiled: Collection[str]
) -> tuple[Array, InputSelection]:
    """Mark the times that have data and lie within the ranges of coordinates along time, such as leads.

    Also return the selection without the ranges that this has applied.
    """

    def by_time(name: str, default: object = None) -> list[Array]:
        found = [part.coords.get(name) for part in parts]
        arrays = [default if labels is None else _along(labels, along) for labels in found]
        return [
            np.broadcast_to(np.asarray(array), part.coords[along].size)
            for array, part in zip(arrays, parts, strict=True)
        ]

    is_usable = np.ones(len(values), bool)
    if any(PRESENT in part.coords for part in parts):
        is_usable = np.concatenate(by_time(PRESENT, default=True))
    if values.dtype.kind in "mMf":
        is_usable &= ~np.isnan(values)
    for name, stated in selection.ranges.items():
        is_of_leads = name == along and times.is_duration(str(stated[0].bounds.start))
        label = LEADS if is_of_leads else name
        lacking = [part for part in parts if not _goes_with_time(part, label, along)]
        if label == along or len(lacking) == len(parts) or name in tiled:
            continue
        if lacking:
            raise ConfigError(
                f"coord_ranges.{name} cannot be applied to {lacking[0].file_name}, which has no {name}.",
                "Leave that file out of the input's `path`, or select by time.",
            )
        labels, positions = distinct_labels(np.concatenate(by_time(label)))
        attrs = parts[0].coords[label].attrs
        is_usable &= np.isin(positions, selection.in_range(name, xr.Variable(name, labels, attrs)))
        selection = selection.without_range(name)
    if not is_usable.any():
        raise ConfigError(
            f"{parts[0].file_name} has no {along} within all its ranges.", "Widen `coord_ranges`."
        )
    return is_usable, selection


def _along(labels: xr.Variable, along: str) -> Array:
    """Return a coordinate's values along time. A time step counts as present if any of its fields is."""
    others = [dim for dim in labels.dims if dim != along]
    values: Array = labels.any(others).data if others else labels.data
    return values


def _goes_with_time(part: Part, name: str, along: str) -> bool:
    labels = part.coords.get(name)
    if labels is None:
        return False
    is_of_time = times.is_temporal(labels.data) or is_lead(name, labels)
    return labels.dims == (along,) or (not labels.ndim and is_of_time)


def _joined_coords(tiling: Tiling, along: str | None, variable_name: str | None) -> dict[str, xr.Variable]:
    """Return the coordinates of the whole series. One that differs by file is dropped if a file lacks it."""
    parts, coords = tiling.winning, {}
    for name, first in parts[0].coords.items():
        found = [part.coords.get(name) for part in parts]
        given = [labels for labels in found if labels is not None]
        own_dims = {str(dim) for labels in given for dim in labels.dims if dim in tiling.axes}
        if name in tiling.axes:
            coords[name] = tiling.axes[name].labels
        elif name in (PRESENT, LEADS):
            continue
        elif not own_dims and all(nearly_same(first, labels) for labels in found):
            coords[name] = first
        elif len(given) == len(found):
            coords[name] = _gathered(tiling, name, first, own_dims)
            if variable_name and not own_dims and along in coords[name].dims:
                check_level_stays(parts, name, variable_name)
    return coords


def _gathered(tiling: Tiling, name: str, first: xr.Variable, own_dims: Collection[str]) -> xr.Variable:
    """Join a coordinate across the files, over those tiled dimensions that it lies on or changes along."""
    others: Mapping[str, int] = {
        str(dim): size for dim, size in first.sizes.items() if dim not in tiling.axes
    }
    values, is_known = tiling.gathered(name, others)
    is_known = is_known.reshape(is_known.shape + (1,) * len(others))
    dims = [*tiling.axes, *others]
    for axis, dim in reversed(list(enumerate(tiling.axes))):
        typical = np.take_along_axis(values, is_known.argmax(axis, keepdims=True), axis)
        if dim not in own_dims and ((values == typical) | ~is_known).all():
            values, is_known = typical.squeeze(axis), np.asarray(is_known.any(axis))
            dims.remove(dim)
    if values.dtype.kind in "mMf" and not is_known.all():
        values = np.where(
            is_known, values, np.array("nan" if values.dtype.kind == "f" else "NaT", values.dtype)
        )
    return xr.Variable(dims, values, first.attrs)
