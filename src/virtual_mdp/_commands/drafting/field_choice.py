"""Choosing the fields that can share one dataset, and saying why the others cannot."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.errors import ConfigError, listing
from .fields import Field
from .readings import Reading, reading_of

# Fields that archives repeat at every time step, by their names and standard names.
_STATIC = frozenset(
    (
        *("lsm", "orog", "slor", "sdor", "isor", "anor"),
        *("HGT", "LANDMASK", "XLAND", "HSURF", "FR_LAND", "topography_c", "fr_land"),
        *("surface_altitude", "surface_geopotential", "land_binary_mask", "land_area_fraction"),
    )
)


class Choice(NamedTuple):
    state: list[Reading]
    static: list[Reading]
    left_out: dict[Field, str]  # with the reason, as a clause
    with_holes: Sequence[str] = ()  # the names of the features, once a trial has found them

    @classmethod
    def of(cls, readings: Sequence[Reading]) -> "Choice":
        state = [reading for reading in readings if reading.renamed]
        return cls(state, [reading for reading in readings if not reading.renamed], {})

    @property
    def readings(self) -> list[Reading]:
        return [*self.state, *self.static]


def choose(fields: Sequence[Field], file_names: Sequence[str]) -> Choice:
    """Pick the fields that share the grid, times and members with the most values.

    Fields with missing times are taken in only if that more than doubles the data.
    """
    strict = _choose(fields, file_names, may_fill=False)
    if not strict.left_out or _value_count(strict.state) > _rough_value_count(fields) / 2:
        return strict
    lenient = _choose(fields, file_names, may_fill=True)
    is_better = not strict.readings or _value_count(lenient.state) > 2 * _value_count(strict.state)
    return lenient if is_better else strict


def _value_count(readings: Sequence[Reading]) -> int:
    return sum(reading.value_count for reading in readings)


def _rough_value_count(fields: Sequence[Field]) -> int:
    variables = (variable for field in fields for _, variable in field.variables)
    return sum(int(np.prod(list(variable.sizes.values()))) for variable in variables)


def _choose(fields: Sequence[Field], file_names: Sequence[str], may_fill: bool) -> Choice:
    readings, left_out = [], {}
    has_others = not all(map(_is_static, fields))
    for field in fields:
        try:
            readings.append(reading_of(field, file_names, may_fill, has_others and _is_static(field)))
        except ConfigError as error:
            left_out[field] = error.finding
    alike: list[list[Reading]] = []
    for reading in [reading for reading in readings if reading.renamed] or readings:
        same = next((known for known in alike if not _difference(reading, known[0])), None)
        if same is None:
            alike.append([reading])
        else:
            same.append(reading)
    choice = Choice([], [], left_out)
    chosen = max(alike, key=_value_count, default=[])
    for reading in readings:
        if _is_invariant(reading, chosen):
            with contextlib.suppress(ConfigError):
                reading = reading_of(reading.field, file_names, may_fill, as_static=True)
        if reason := _difference(reading, chosen[0]):
            left_out[reading.field] = reason
        else:
            (choice.state if reading.renamed else choice.static).append(reading)
    return choice


def _is_static(field: Field) -> bool:
    attrs = field.first.attrs
    is_orography = field.name == "z" and attrs.get("GRIB_typeOfLevel") == "surface"
    is_known = not _STATIC.isdisjoint([field.name, str(attrs.get("standard_name"))])
    return (is_orography or is_known) and not field.has_levels and not _is_aloft(field)


def _is_aloft(field: Field) -> bool:
    """Tell whether it lies on a pressure level. NCEP's HGT does, and WRF's is the height of the ground."""
    scalars = [name for name, labels in field.first.coords.items() if labels.size == 1]
    return any(field.first.coords[name].attrs.get("units") in ("hPa", "Pa", "millibar") for name in scalars)


def _is_invariant(reading: Reading, chosen: Sequence[Reading]) -> bool:
    """Tell whether a field looks static: it has one time, in files of its own, beside a longer series."""
    times_of = [
        len(one.labels(next(iter(one.renamed))).values) for one in (reading, chosen[0]) if one.renamed
    ]
    is_apart = all(reading.field.files.isdisjoint(other.field.files) for other in chosen)
    return len(times_of) == 2 and times_of[0] == 1 < times_of[1] and is_apart and reading.level is None


def _difference(reading: Reading, model: Reading) -> str | None:
    """Say why a field cannot share a dataset with `model`. None if it can."""
    grid, model_grid = reading.field.grid, model.field.grid
    if not grid.matches(model_grid):
        return f"it lies on another grid ({grid.text})"
    if not reading.renamed:
        return None
    if reading.renamed.keys() != model.renamed.keys():
        return f"it lies over {listing(reading.renamed)}, and the others over {listing(model.renamed)}"
    for dim in reading.renamed:
        own, wanted = reading.labels(dim), model.labels(dim)
        is_of_same_kind = own.values.dtype.kind == wanted.values.dtype.kind
        if not (is_of_same_kind and np.array_equal(own.numbers, wanted.numbers)):
            return f"it has other {dim} labels: {len(own.values):,}, from {own.text(0)}"
    return None
