"""Lining up one variable's files along time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import as_indexer
from .._core.errors import ConfigError
from .._formats.scan import ScannedVariable
from .._operations.combine import label_kind, same_values, side_by_side
from .._plan.axis import Axis

POSITION = "_at_"


@dataclass(frozen=True)
class Series:
    members: Sequence[tuple[int, ScannedVariable]]  # each with its file's number
    dims: tuple[str, ...]
    along: str | None
    #: In order of time. `_at_<dim>` holds the index into the files' concatenation, and follows any selection.
    coords: xr.Dataset


def line_up(
    members: Sequence[tuple[int, ScannedVariable]],
    names: Sequence[str],
    along: str | None,
    as_dates: bool,
    subject: str | None,
) -> Series:
    """`names` are the files'. `subject` is the variable's name; with None, files may repeat a time.

    `as_dates` asks for forecast steps to be labelled by their valid time.
    """
    members = [(number, _with_time_axis(one, along, as_dates)) for number, one in members]
    first = members[0][1]
    if along not in first.coords and along not in first.sizes:
        # Every file of a series may repeat a field such as the orography.
        members, along = members[:1], None
    dims = tuple(first.sizes) if along is None or along in first.sizes else (along, *first.sizes)
    for number, one in members[1:]:
        _check_alike(first, one, along, names[members[0][0]], names[number], subject)
    lengths = [one.sizes.get(str(along), 1) for _, one in members]
    coords = {}
    for name, variable in first.coords.items():
        parts = [one.coords.get(name) for _, one in members]
        if (
            name == along
            or along in variable.dims
            or not all(same_values(variable, part) for part in parts[1:])
        ):
            if any(part is None for part in parts):
                continue
            variable = _concatenate(parts, str(along), lengths)
        coords[name] = variable
    sizes = {**first.sizes, **({along: sum(lengths)} if along else {})}
    dataset = xr.Dataset(coords={**coords, **{POSITION + dim: (dim, np.arange(sizes[dim])) for dim in dims}})
    if along in coords:
        files = np.repeat([number for number, _ in members], lengths)
        dataset = _in_order(dataset, str(along), [names[number] for number in files], subject)
    elif len(members) > 1:
        raise ConfigError(
            f"{names[0]} has no {along} coordinate to order the files by.", "Add one to each file."
        )
    return Series(members, dims, along, dataset)


def _concatenate(parts: Sequence[xr.Variable | None], along: str, lengths: Sequence[int]) -> xr.Variable:
    given = [part for part in parts if part is not None]
    if all(part.dims in ((), (along,)) for part in given):
        # The usual case, and with thousands of files the one that has to be quick.
        values = [np.broadcast_to(part.data, length) for part, length in zip(given, lengths, strict=True)]
        return xr.Variable(along, np.concatenate(values), given[0].attrs)
    return side_by_side(parts, along, lengths)


def _with_time_axis(variable: ScannedVariable, along: str | None, as_dates: bool) -> ScannedVariable:
    """`along` may name a coordinate, such as valid_time, in place of the dimension that it lies on."""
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
        name: xr.Variable([renamed.get(dim, dim) for dim in one.dims], one.data, one.attrs)
        for name, one in {**variable.coords, along: labels}.items()
    }
    return replace(
        variable, sizes={renamed.get(dim, dim): size for dim, size in variable.sizes.items()}, coords=coords
    )


def _check_alike(
    first: ScannedVariable,
    other: ScannedVariable,
    along: str | None,
    first_name: str,
    name: str,
    subject: str | None,
) -> None:
    def differing() -> str | None:
        sizes = [{dim: size for dim, size in one.sizes.items() if dim != along} for one in (first, other)]
        if sizes[0] != sizes[1]:
            return f"the shape {sizes[1]}, not {sizes[0]}"
        if first.attrs.get("units") != other.attrs.get("units"):
            return f"the units '{other.attrs.get('units')}', not '{first.attrs.get('units')}'"
        for key, mine in first.coords.items():
            theirs = other.coords.get(key)
            if key == along:
                if theirs is None or label_kind(mine.data) != label_kind(theirs.data):
                    return f"no {along}, or one in another calendar"
            # Only times may change from file to file. A level that does would be mislabelled.
            elif along not in mine.dims and not same_values(mine, theirs):
                may_vary = (times.is_temporal(mine.data) and mine.dims != (key,)) or key == "forecast_period"
                if not may_vary and (
                    mine.ndim or (subject and theirs is not None and key not in _BOOKKEEPING)
                ):
                    return f"other {key} values"
        return None

    if found := differing():
        raise ConfigError(
            f"{name} does not match {first_name}: {subject or 'its grid'} has {found}.",
            "The files of one input must share their grid, levels and units. Leave it out, or regrid it.",
        )


_BOOKKEEPING = ("expver",)


def _in_order(dataset: xr.Dataset, along: str, files: Sequence[str], subject: str | None) -> xr.Dataset:
    axis = Axis(along, dataset[along].values)
    order = np.argsort(axis.numbers, kind="stable")
    repeats = np.flatnonzero(axis.numbers[order][1:] == axis.numbers[order][:-1])
    if len(repeats) and subject:
        one, other = order[repeats[0]], order[repeats[0] + 1]
        where = " and in ".join(dict.fromkeys((files[one], files[other])))
        raise ConfigError(
            f"{subject} has the duplicate time {axis.text(int(one))}, in {where}.",
            "Leave one of the files out, or cut the overlap from it.",
        )
    return dataset.isel({along: as_indexer(np.delete(order, repeats + 1))})
