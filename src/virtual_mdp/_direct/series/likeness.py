"""Refusing files of one variable that do not hold the same field, on the same grid and in the same units."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import xarray as xr

from ..._config.yaml_writing import inline_yaml
from ..._core import times
from ..._core.errors import ConfigError
from ..._core.type_aliases import JsonObject
from ..._core.units import same_units
from ..._formats.cf.forecast_names import is_lead, is_member
from ..._formats.cf.meanings import OF_THE_PROJECTION
from ..._formats.scan import PRESENT
from ..._formats.traits import differing_aspect, shared_traits
from ..._operations.label_arrays import nearly_same
from ..._plan.geography import is_geographic
from .parts import Part

# Scalar coordinates that say how a file was made, and so may differ between the files of a variable.
BOOKKEEPING = ("expver",)


def is_of_no_level(name: str, scalar: xr.Variable) -> bool:
    """Tell whether a scalar coordinate may differ between files. A time or `expver` may, a level not."""
    is_duration = times.as_durations(scalar.data, scalar.attrs.get("units")) is not None
    return times.is_temporal(scalar.data) or is_duration or is_lead(name, scalar) or name in BOOKKEEPING


def other_units(name: str, expected: xr.Variable, found: xr.Variable) -> str | None:
    """Say how a coordinate's units differ by more than their spelling."""
    units = [labels.attrs.get("units") for labels in (expected, found)]
    if units[0] == units[1] or None in units or is_geographic(name, expected):
        return None
    if same_units(*units) or str(units[0]).lower() == str(units[1]).lower():
        return None
    return f"{name} in '{units[1]}', not '{units[0]}'"


def check_one_level(pairs: Iterable[tuple[Part, Part]], tiled: Collection[str], name: str) -> None:
    """Refuse a field without time whose files are on different levels, since only the first is read.

    Each pair is the part that is read, and one that is passed over.
    """
    for taken, other in pairs:
        for label, scalar in taken.coords.items():
            found = other.coords.get(label)
            may_differ = label in tiled or is_of_no_level(label, scalar) or is_member(label, scalar)
            if found is not None and not scalar.ndim and not may_differ and not nearly_same(scalar, found):
                raise _other_level(taken, other, name, label)


def check_level_stays(parts: Sequence[Part], label: str, name: str) -> None:
    """Refuse the scalar `label`, which changes with time, unless it is about time or about the file."""
    first = parts[0].coords[label]
    if not is_of_no_level(label, first):
        other = next(part for part in parts if not nearly_same(first, part.coords[label]))
        raise _other_level(parts[0], other, name, label)


def _other_level(first: Part, other: Part, name: str, label: str) -> ConfigError:
    return ConfigError(
        f"{other.file_name} does not match {first.file_name}: {name} has other {label} values.",
        f"Map {label} in `dim_mapping`, select one with `coord_ranges`, or leave that file out.",
    )


def check_one_field(parts: Sequence[Part], name: str) -> None:
    """Refuse GRIB parts that only share a name, such as the temperatures at the ground and the tropopause."""
    shared = parts[0].variable.traits
    narrowed_by = dict.fromkeys(shared, parts[0])
    for part in parts[1:]:
        traits = part.variable.traits
        if aspect := differing_aspect(shared, traits):
            raise _different_fields(name, aspect, {narrowed_by[aspect]: shared[aspect], part: traits[aspect]})
        before, shared = shared, shared_traits(shared, traits) or {}
        narrowed_by.update({aspect: part for aspect in shared if shared[aspect] != before.get(aspect)})


def _different_fields(name: str, aspect: str, keys: dict[Part, JsonObject]) -> ConfigError:
    choices = {part: inline_yaml(dict([next(iter(own.items()))])) for part, own in keys.items()}
    found = ", and ".join(f"{choice} in {part.file_name}" for part, choice in choices.items())
    remedy = f"Choose one, as with `filter_by_keys: {next(iter(choices.values()))}`."
    if aspect == "typeOfLevel":
        remedy += " Adding the type of level to the input's `dims` chooses too."
    return ConfigError(f"{name} stands for fields that differ in {aspect}: it has {found}.", remedy)


def check_alike(parts: Sequence[Part], tiled: Collection[str], name: str) -> None:
    """Refuse parts that differ in shape, units, coordinates or CF attributes.

    Scalar coordinates, and labels along the `tiled` dimensions, may differ.
    """
    first = parts[0]
    for part in parts[1:]:
        if difference := _difference(first, part, tiled):
            raise _mismatch(first, part, f"{name} has {difference}")
    _check_one_meaning(parts, name)


def _check_one_meaning(parts: Sequence[Part], name: str) -> None:
    # The periods of a running total differ, and begin together.
    periods = {(start, end) for part in parts for start, end, _ in part.variable.periods}
    is_running = len({start for start, _ in periods}) < len(periods)
    statements = (
        (part.file_name, name, {**part.variable.meaning, **({} if is_running else _said_of_periods(part))})
        for part in parts
    )
    _check_agreement(
        statements, "The files of one input must hold the same field. Leave it out, or correct the file."
    )


def check_one_projection(variables: Iterable[tuple[str, Part]]) -> None:
    """Refuse variables in different projections, in which the same x and y are different places."""
    statements = (
        (
            part.file_name,
            name,
            {key: text for key, text in meaning.items() if key.endswith(OF_THE_PROJECTION)},
        )
        for name, part in variables
        if (meaning := part.variable.meaning)
    )
    _check_agreement(statements, "All variables must lie on one grid. Leave it out, or correct the file.")


def _check_agreement(statements: Iterable[tuple[str, str, Mapping[str, str]]], remedy: str) -> None:
    """Raise if two files say different things of one subject. One that says nothing agrees with all.

    A statement is a file's name, a variable's name, and its texts by subject.
    """
    said_first: dict[str, tuple[str, str]] = {}
    for file_name, name, texts in statements:
        for subject, text in texts.items():
            first, expected = said_first.setdefault(subject, (file_name, text))
            if text != expected:
                raise ConfigError(
                    f"{file_name} does not match {first}: {name} has '{text}' as {subject}, "
                    f"not '{expected}'.",
                    remedy,
                )


def _said_of_periods(part: Part) -> dict[str, str]:
    """Return what all the periods of a file have in common."""
    periods = [(start, end, label) for start, end, label in part.variable.periods if start < end]
    found = {
        "the period in its time bounds": {_length_text(end - start) for start, end, _ in periods},
        "the place of its times within their bounds": {
            {start: "the start", end: "the end"}.get(label, "between the ends")
            for start, end, label in periods
        },
    }
    return {subject: texts.pop() for subject, texts in found.items() if len(texts) == 1}


def _length_text(ticks: int) -> str:
    days = ticks / times.DAY
    return "a month" if 28 <= days <= 31 else "a year" if 360 <= days <= 366 else times.duration_text(ticks)


def _mismatch(first: Part, other: Part, difference: str) -> ConfigError:
    cause = f"{other.file_name} does not match {first.file_name}: {difference}"
    if other.file == first.file:
        cause = f"the messages of {first.file_name} do not match: {difference}"
    for key, expected in first.variable.grid_keys.items():
        if (found := other.variable.grid_keys.get(key, expected)) != expected:
            return ConfigError(
                f"{cause}, and its {key} is {found}, not {expected}.",
                f"Choose one grid, as with `filter_by_keys: {inline_yaml({key: expected})}`.",
            )
    return ConfigError(
        f"{cause}.", "The files of one input must share their grid and units. Leave it out, or regrid it."
    )


def _difference(first: Part, other: Part, tiled: Collection[str]) -> str | None:
    """Say how `other` differs from `first`, in words that follow "it has". None if it does not."""
    first_sizes, other_sizes = (
        {dim: size for dim, size in part.sizes.items() if dim not in tiled} for part in (first, other)
    )
    if first_sizes != other_sizes:
        return f"the shape {other_sizes}, not {first_sizes}"
    units, units_of_other = (part.variable.attrs.get("units") for part in (first, other))
    if not same_units(units, units_of_other):
        return f"the units '{units_of_other}', not '{units}'"
    for name, expected in first.coords.items():
        if (found := other.coords.get(name)) is expected:
            continue
        if (
            found is not None
            and (text := other_units(name, expected, found))
            and not is_of_no_level(name, expected)
        ):
            return text
        if not expected.ndim or any(dim in tiled for dim in expected.dims):
            continue
        is_auxiliary_time = times.is_temporal(expected.data) and expected.dims != (name,)
        may_differ = (
            name == PRESENT or is_auxiliary_time or (is_lead(name, expected) and name not in first.sizes)
        )
        if not may_differ and not nearly_same(expected, found):
            return f"no {name}" if found is None else f"other {name} values"
    return None
