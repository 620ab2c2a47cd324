"""Having cfgrib arrange the fields of one name by member, time and level, and making each one a chunk.

The files of an archive have the same sorts of fields again and again, so an arrangement is remembered, and
moved to the runs of the next file.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...._core.arrays import Array
from ...._core.text import jsonable
from ...._core.type_aliases import JsonObject
from ...._storage.files import File
from ...chunk_tables import grid_of_absent_chunks
from ...scan import PRESENT, ScannedVariable
from ...traits import Traits
from .grib_fields import StoredField
from .grib_headers import Header, cfgrib, grid_of_field, header_of
from .grib_memory import Memory
from .grib_variants import Variant, variants_of

#: Builds and the cache store it.
FORMAT_NAME = "grib"
_DATES, _LEADS = ("time", "valid_time"), "step"
# Dates in nanoseconds reach a little further than this from 1970.
_MOST_SECONDS = 9e9


class _Labels(NamedTuple):
    """One of cfgrib's coordinates, in a form that can be hashed. Dates are seconds after the first run."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    data: bytes
    attrs: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, variable: Any) -> "_Labels":
        numbers, attrs = np.asarray(variable.data), tuple(variable.attributes.items())
        return cls(variable.dimensions, numbers.shape, numbers.dtype.str, numbers.tobytes(), attrs)


class _Arrangement(NamedTuple):
    """One variant, without its grid."""

    counts: dict[str, int]  # the sizes of its dimensions
    coords: dict[str, _Labels]
    fields: Array  # for each chunk, the number of its field among those that were arranged, or -1
    has_holes: bool
    first: int  # the number of its first field
    header: JsonObject  # of that one
    attrs: JsonObject
    traits: Traits


_arrangements: Memory[tuple[_Arrangement, ...]] = Memory(most=2**15)


def arranged(fields: Sequence[StoredField], file: File) -> tuple[ScannedVariable, ...]:
    """Return the variants that some fields of one name make."""
    runs = [stored.run for stored in fields]
    origin = 0 if None in runs else next(iter(runs), 0) or 0
    likeness = tuple((stored.sort, None if stored.run is None else stored.run - origin) for stored in fields)
    arrangements = _arrangements.get(likeness, lambda: _arrange(fields, file, origin), _weight)
    ranges = np.array([*(stored[:3] for stored in fields), (-1, 0, 0)])
    variables = []
    for number, arrangement in enumerate(arrangements):
        counts = arrangement.counts
        grid = grid_of_field(fields[arrangement.first], file, arrangement.header).points
        coords = {
            name: _decoded(name, labels, origin if name in _DATES else 0)
            for name, labels in arrangement.coords.items()
        }
        coords |= grid.coords
        if arrangement.has_holes:
            coords[PRESENT] = xr.Variable(list(counts), arrangement.fields.reshape(*counts.values()) >= 0)
        # Each field is a chunk, which spans the axes of the grid.
        field_shape = list(grid.sizes.values())
        layout = {
            "format": FORMAT_NAME,
            "chunks": [*[1] * len(counts), *field_shape],
            "row_length": field_shape[-1] if len(field_shape) == 2 else 0,
            "is_reordered": grid.is_reordered,
            "variant": number,
        }
        sizes, table = {**counts, **grid.sizes}, ranges[arrangement.fields]
        variables.append(
            ScannedVariable(
                sizes, coords, "float32", arrangement.attrs, layout, table, arrangement.traits, grid.keys
            )
        )
    return tuple(variables)


def _weight(arrangements: Sequence[_Arrangement]) -> int:
    """Estimate their memory, in units of a few kilobytes."""
    return 1 + sum(1 + len(arrangement.fields) // 16 for arrangement in arrangements)


def file_attrs(stored: StoredField, file: File) -> JsonObject:
    """Return the attributes that cfgrib would give a file of this field."""
    index = _index({0: header_of(stored, file).message.header})
    attrs = cfgrib().dataset.build_dataset_attributes(index, {}, {})
    return {key: jsonable(value) for key, value in attrs.items() if key != "history"}


def _arrange(fields: Sequence[StoredField], file: File, origin: int) -> tuple[_Arrangement, ...]:
    headers = [header_of(stored, file) for stored in fields]
    messages = (
        header.message._replace(
            header={
                **header.message.header,
                "time": header.time if stored.run is None else stored.run - origin,
            }
        )
        for stored, header in zip(fields, headers, strict=True)
    )
    return tuple(_arrange_variant(variant, fields, headers, file) for variant in variants_of(messages))


def _arrange_variant(
    variant: Variant, fields: Sequence[StoredField], headers: Sequence[Header], file: File
) -> _Arrangement:
    keys_by_number = {number: message.header for number, message in variant.messages.values()}
    first, keys = next(iter(keys_by_number.items()))
    grid = grid_of_field(fields[first], file, keys)
    # cfgrib takes attributes from the first field. It is shown no points, since those are placed here.
    shown = {"gridType": keys["gridType"], "numberOfPoints": keys["numberOfPoints"]}
    index = _index(keys_by_number, {first: {**shown, **headers[first].attribute_keys, **grid.attribute_keys}})
    _, variable, labels = cfgrib().dataset.build_variable_components(
        index, ("parameter", "time", "vertical"), errors="ignore", cache_geo_coords=False
    )
    coords = {name: _Labels.of(along) for name, along in labels.items()}
    counts = dict(zip(variable.dimensions[:-1], variable.data.shape[:-1], strict=True))
    numbers = grid_of_absent_chunks(tuple(counts.values()))[..., 0]
    for position, (number,) in variable.data.field_id_index.items():
        numbers[position] = number
    attrs = {key: jsonable(value) for key, value in variable.attributes.items() if key != "coordinates"}
    return _Arrangement(
        counts,
        coords,
        numbers.flatten(),
        numbers.size > len(keys_by_number),
        first,
        keys,
        {**attrs, **grid.rotation},
        variant.traits,
    )


def _index(keys_by_number: Mapping[int, JsonObject], shown: Mapping[int, JsonObject] | None = None) -> Any:
    """Make cfgrib's index of some fields. It can look into those that are `shown`."""
    first = next(iter(keys_by_number.values()))
    keys = [key for key in cfgrib().dataset.compute_index_keys() if key in first]
    entries = [(tuple(header[key] for key in keys), [number]) for number, header in keys_by_number.items()]
    return cfgrib().messages.FieldsetIndex(shown or {}, keys, {}, entries)


# The variables of a file have the same times, and all files have the same levels.
@functools.lru_cache(maxsize=256)
def _decoded(name: str, labels: _Labels, origin: int) -> xr.Variable:
    """Turn cfgrib's numbers into a coordinate, with dates and durations in place of seconds and hours."""
    numbers, attrs = np.frombuffer(labels.data, labels.dtype).reshape(labels.shape).copy(), dict(labels.attrs)
    if name not in (*_DATES, _LEADS):
        return xr.Variable(labels.dims, numbers, attrs, fastpath=True)
    # GRIB's shortest unit is the second. cfgrib gives 130 minutes a nanosecond short.
    seconds = np.rint(3600 * numbers if name == _LEADS else numbers + origin).astype(np.int64)
    if abs(seconds).max() < _MOST_SECONDS:
        values = np.asarray(seconds * 10**9).view("m8[ns]" if name == _LEADS else "M8[ns]")
    else:
        stored = xr.Variable(labels.dims, numbers if name == _LEADS else seconds, attrs)
        values = xr.decode_cf(xr.Dataset({"labels": stored}), decode_timedelta=True).labels.values
    kept = {key: value for key, value in attrs.items() if key not in ("units", "calendar", "dtype")}
    return xr.Variable(labels.dims, values, kept, fastpath=True)
