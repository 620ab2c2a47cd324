"""What ecCodes and cfgrib say of a field. That takes milliseconds, so it is remembered for each sort."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...._core.errors import require
from ...._core.process import process_lock
from ...._core.text import jsonable
from ...._core.type_aliases import JsonObject
from ...._storage.files import File
from . import grib_variants
from .grib_definition import definition_of
from .grib_fields import StoredField
from .grib_grid import DESCRIBING_KEYS, GribGrid, grid_of, refuse_undescribed_grid
from .grib_labels import computed_keys
from .grib_library import UNDEFINED, library, opened, own_definitions_heed_dates
from .grib_memory import Memory
from .grib_variants import Message

# cfgrib indexes these too, and they differ within a sort.
_OF_THE_DATE = ("dataDate", "dataTime", "time")
_OF_THE_VALID_TIME = ("validityDate", "validityTime", "valid_time")
# A filter may name any key. These are known to be the same for a whole sort, like those that are always read.
_OF_A_SORT = frozenset(
    (
        *("level", "topLevel", "bottomLevel", "levelType", "levtype", "levelist", "startStep", "stepRange"),
        *("indicatorOfTypeOfLevel", "typeOfFirstFixedSurface", "typeOfSecondFixedSurface"),
        *("perturbationNumber", "productDefinitionTemplateNumber", "timeRangeIndicator", *DESCRIBING_KEYS),
    )
)
# cfgrib gives these as attributes for only some types of rotated grid.
_ROTATION_KEYS = (
    "latitudeOfSouthernPoleInDegrees",
    "longitudeOfSouthernPoleInDegrees",
    "angleOfRotationInDegrees",
)


class Header(NamedTuple):
    """What holds for all the fields of a sort."""

    message: Message  # without the keys of the date
    attribute_keys: JsonObject  # what cfgrib makes attributes of, besides those and the keys of the grid
    time: object  # of the example. It counts only where the date is part of the sort.


class Grid(NamedTuple):
    points: GribGrid
    attribute_keys: JsonObject
    rotation: JsonObject  # as attributes


_names: Memory[tuple[str, bool]] = Memory(most=2**18)
# Each takes a few kilobytes.
_headers: Memory[Header] = Memory(most=2**13)
_filtered_keys: Memory[JsonObject] = Memory(most=2**15)
_grids: Memory[Grid] = Memory(most=4)


@functools.cache
def cfgrib() -> Any:
    module = require("cfgrib", "grib", "Reading GRIB")
    library()  # which silences ecCodes before cfgrib calls it
    logging.getLogger("cfgrib").setLevel(logging.ERROR)
    return module


def named(stored: StoredField, file: File) -> tuple[str, StoredField]:
    """Return cfgrib's name for a field, and the field with its date in its sort unless that can be shared."""
    if own_definitions_heed_dates():
        stored = stored.with_date_in_sort()
    name, has_usual_run = _names.get(stored.sort, lambda: _read_name(stored, file))
    return name, stored if has_usual_run else stored.with_date_in_sort()


def _read_name(stored: StoredField, file: File) -> tuple[str, bool]:
    """Also tell whether ecCodes takes the run from the bytes that its sort leaves out."""
    with _opened(stored.stand_in(file)) as message:
        name = message.message_get("cfVarName", default="unknown")
        has_usual_run = stored.run in (None, _values(message, ["time"])["time"])
        return message["shortName"] if name == "unknown" else name, has_usual_run


def header_of(stored: StoredField, file: File) -> Header:
    return _headers.get(stored.sort, lambda: _read_header(stored, file))


def _read_header(stored: StoredField, file: File) -> Header:
    dataset = cfgrib().dataset
    of_attributes = dataset.EXTRA_DATA_ATTRIBUTES_KEYS
    # No key is read twice, since ecCodes searches its tables for a millisecond to give a name or units.
    keys = list(dict.fromkeys([*dataset.compute_index_keys(), *of_attributes, *grib_variants.KEYS]))
    with _opened(stored.stand_in(file)) as message:
        values, definition = _values(message, keys), definition_of(message.codes_id)
    undated = {key: value for key, value in values.items() if key not in _OF_THE_DATE}
    attribute_keys = {key: values[key] for key in of_attributes if values[key] != UNDEFINED}
    return Header(Message.of(undated, definition), attribute_keys, values["time"])


def values_to_filter_by(stored: StoredField, file: File, keys: Sequence[str]) -> JsonObject:
    """Give a field's values of any keys. For one that may depend on its values, all of it is read."""

    def read(some: Sequence[str], message: bytes) -> JsonObject:
        with _opened(message) as field:
            return _values(field, list(some))

    known = header_of(stored, file).message.header
    values = {key: known[key] for key in keys if key in known}
    if shared := tuple(key for key in keys if key not in values and key.partition(":")[0] in _OF_A_SORT):
        values |= _filtered_keys.get((stored.sort, shared), lambda: read(shared, stored.stand_in(file)))
    if own := [key for key in keys if key not in values]:
        is_in_headers = set(own) <= {*_OF_THE_DATE, *_OF_THE_VALID_TIME}
        values |= read(own, stored.stand_in(file) if is_in_headers else stored.whole(file))
    return values


def grid_of_field(stored: StoredField, file: File, keys: JsonObject) -> Grid:
    """`keys` are those of its header."""
    return _grids.get((keys["edition"], keys["md5GridSection"]), lambda: _read_grid(stored, file))


def _read_grid(stored: StoredField, file: File) -> Grid:
    dataset = cfgrib().dataset
    with _opened(stored.stand_in(file)) as message:
        grid, grid_type = grid_of(message.codes_id), message["gridType"]
        rotation = {f"GRIB_{key}": message[key] for key in _ROTATION_KEYS if "rotated" in grid_type}
        attributes = dataset.read_data_var_attrs(message, dataset.GRID_TYPE_MAP.get(grid_type, []))
    keys = {name.removeprefix("GRIB_"): jsonable(value) for name, value in attributes.items()}
    return Grid(grid, keys, rotation)


@contextlib.contextmanager
def _opened(message: bytes) -> Iterator[Any]:
    """Give a `cfgrib.messages.Message`, which releases its own handle."""
    try:
        # Threads would gain nothing here, and not every ecCodes is built for them.
        with process_lock("eccodes"):
            yield cfgrib().messages.Message(library().codes_new_from_message(message), errors="raise")
    except KeyError:
        with opened(message) as handle:
            refuse_undescribed_grid(handle)
        raise


def _values(message: Any, keys: list[str]) -> JsonObject:
    """Read keys as cfgrib's index does."""
    index = cfgrib().messages.FieldsetIndex.from_fieldset([message], keys, computed_keys(cfgrib()))
    ((values, _),) = index.iter_index()
    return dict(zip(keys, values, strict=True))
