"""Lining up one variable's files along time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import as_indexer
from .._core.errors import ConfigError
from .._core.type_aliases import JsonObject
from .._formats.scan import ScannedVariable
from .._operations.label_arrays import label_kind, same_values, side_by_side
from .._plan.axis import Axis

#: `_at_<dim>` is a coordinate that counts the positions along a stored axis, with all files laid end to end.
POSITION = "_at_"
# Scalar coordinates that say how a file was made, and so may differ between the files of a variable.
_BOOKKEEPING = ("expver",)


@dataclass(frozen=True)
class LinedUp:
    """One variable across all the files that have it."""

    members: Sequence[tuple[int, ScannedVariable]]  # each with its file's number
    dims: tuple[str, ...]
    along: str | None  # the dimension on which the files follow each other
    #: They are in order of time, and include a POSITION for each of `dims`.
    coords: xr.Dataset

    @property
    def attrs(self) -> JsonObject:
        return self.members[0][1].attrs

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{variable.dtype for _, variable in self.members})


def line_up(
    members: Sequence[tuple[int, ScannedVariable]],
    file_names: Sequence[str],
    along: str | None,
    as_dates: bool,
    variable_name: str | None,
) -> LinedUp:
    """Check that the files agree in all but their times, and sort those.

    `as_dates` asks for forecast steps to be labelled by their valid time. `variable_name` is None for the
    files' own coordinates, which may repeat a time, since each file may hold another variable.
    """
    members = [(number, _with_time_axis(variable, along, as_dates)) for number, variable in members]
    first_number, first = members[0]
    if along not in first.coords and along not in first.sizes:
        # Every file of a series may repeat a field such as the orography.
        members, along = members[:1], None
    for number, variable in members[1:]:
        if difference := _difference(first, variable, along, is_frame=variable_name is None):
            raise ConfigError(
                f"{file_names[number]} does not match {file_names[first_number]}: "
                f"{variable_name or 'its grid'} has {difference}.",
                "The files of one input must share their grid, levels and units. Leave it out, or regrid it.",
            )
    dims = tuple(first.sizes) if along is None or along in first.sizes else (along, *first.sizes)
    lengths = [variable.sizes.get(str(along), 1) for _, variable in members]
    sizes = {**first.sizes, **({along: sum(lengths)} if along else {})}
    coords = _joined_coords([variable for _, variable in members], along, lengths)
    positions = {POSITION + dim: (dim, np.arange(sizes[dim])) for dim in dims}
    dataset = xr.Dataset(coords={**coords, **positions})
    if along in coords:
        file_numbers = np.repeat([number for number, _ in members], lengths)
        dataset = _in_order(
            dataset, str(along), [file_names[number] for number in file_numbers], variable_name
        )
    elif len(members) > 1:
        raise ConfigError(
            f"{file_names[0]} has no {along} coordinate to order the files by.", "Add one to each file."
        )
    return LinedUp(members, dims, along, dataset)


def _joined_coords(
    variables: Sequence[ScannedVariable], along: str | None, lengths: Sequence[int]
) -> dict[str, xr.Variable]:
    """Concatenate the coordinates that vary with time or by file. Drop such a one if a file lacks it."""
    coords = {}
    for name, first in variables[0].coords.items():
        parts = [variable.coords.get(name) for variable in variables]
        is_along_time = name == along or along in first.dims
        if not is_along_time and all(same_values(first, part) for part in parts[1:]):
            coords[name] = first
        elif all(part is not None for part in parts):
            coords[name] = _concatenate(parts, str(along), lengths)
    return coords


def _concatenate(parts: Sequence[xr.Variable | None], along: str, lengths: Sequence[int]) -> xr.Variable:
    given = [part for part in parts if part is not None]
    if all(part.dims in ((), (along,)) for part in given):
        # This is the usual case, and with thousands of files it has to be quick.
        values = [np.broadcast_to(part.data, length) for part, length in zip(given, lengths, strict=True)]
        return xr.Variable(along, np.concatenate(values), given[0].attrs)
    return side_by_side(parts, along, lengths)


def _with_time_axis(variable: ScannedVariable, along: str | None, as_dates: bool) -> ScannedVariable:
    """Make `along` a dimension. It may name a coordinate, such as valid_time, that lies on another one."""
    labels = variable.coords.get(str(along))
    if labels is None or along is None:
        return variable
    valid = variable.coords.get("valid_time")
    if as_dates and labels.dtype.kind == "m" and valid is not None:
        labels = valid
    if labels.ndim > 1:
        raise ConfigError(
            f"its times lie over both {' and '.join(map(str, labels.dims))}.",
            "Map each of the two to a dimension of its own.",
        )
    if labels is variable.coords[along] and labels.dims in ((), (along,)):
        return variable
    renamed = dict.fromkeys(labels.dims, along)
    coords = {
        name: xr.Variable([renamed.get(dim, dim) for dim in coord.dims], coord.data, coord.attrs)
        for name, coord in {**variable.coords, along: labels}.items()
    }
    return replace(
        variable, sizes={renamed.get(dim, dim): size for dim, size in variable.sizes.items()}, coords=coords
    )


def _difference(
    first: ScannedVariable, other: ScannedVariable, along: str | None, is_frame: bool
) -> str | None:
    """Say what `other` has that keeps it from following `first`; None if nothing does."""
    first_sizes, other_sizes = (
        {dim: size for dim, size in variable.sizes.items() if dim != along} for variable in (first, other)
    )
    if first_sizes != other_sizes:
        return f"the shape {other_sizes}, not {first_sizes}"
    if first.attrs.get("units") != other.attrs.get("units"):
        return f"the units '{other.attrs.get('units')}', not '{first.attrs.get('units')}'"
    for name, expected in first.coords.items():
        found = other.coords.get(name)
        if name == along:
            if found is None or label_kind(expected.data) != label_kind(found.data):
                return f"no {along}, or one in another calendar"
        elif along in expected.dims or same_values(expected, found):
            continue
        elif not _may_differ(name, expected, found, is_frame):
            return f"other {name} values"
    return None


def _may_differ(name: str, expected: xr.Variable, found: xr.Variable | None, is_frame: bool) -> bool:
    """Whether a coordinate may change from file to file. A level that did would be mislabelled."""
    is_auxiliary_time = times.is_temporal(expected.data) and expected.dims != (name,)
    if is_auxiliary_time or name == "forecast_period":
        return True
    return expected.ndim == 0 and (is_frame or found is None or name in _BOOKKEEPING)


def _in_order(
    dataset: xr.Dataset, along: str, file_of_step: Sequence[str], variable_name: str | None
) -> xr.Dataset:
    """Sort by time. A repeated time is an error in a variable, and is otherwise dropped."""
    axis = Axis(along, dataset[along].values)
    order = np.argsort(axis.numbers, kind="stable")
    repeats = np.flatnonzero(axis.numbers[order][1:] == axis.numbers[order][:-1])
    if len(repeats) and variable_name:
        step, repeated_step = order[repeats[0]], order[repeats[0] + 1]
        files = " and in ".join(dict.fromkeys((file_of_step[step], file_of_step[repeated_step])))
        raise ConfigError(
            f"{variable_name} has the duplicate time {axis.text(int(step))}, in {files}.",
            "Leave one of the files out, or cut the overlap from it.",
        )
    return dataset.isel({along: as_indexer(np.delete(order, repeats + 1))})
