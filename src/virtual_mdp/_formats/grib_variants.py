"""Sorting the GRIB messages of one name into *variants*, each of which is one field on one grid."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .._core.type_aliases import JsonObject
from .traits import Traits, shared_traits

#: Where cfgrib finds a field: its message's offset, with the field's number if it is not the first.
Place: TypeAlias = int | tuple[int, int]

#: The start of the period that a message sums up, in hours. cfgrib's `step` is its end.
START_HOURS = "startHours"
_UNDEFINED = "undef"
# ecCodes rounds the bounds of a layer unless it is asked for floats, and hectopascals even then.
_BOTTOM, _PASCALS = "bottomLevel:float", "scaledValueOfFirstFixedSurface"
_HIGH_LEVELS = 20
_FIELD_KEYS = (
    "typeOfLevel",
    "paramId",
    "stepType",
    "derivedForecast",
    "percentileValue",
    "probabilityType",
    "lowerLimit",
    "upperLimit",
    "constituentType",
    "aerosolType",
    "tileIndex",
    "uuidOfHGrid",
)
# These tell apart the parameters that ecCodes has no name for.
_CODE_KEYS = ("discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter")
# Analyses, forecasts and the members of an ensemble are one field, while its mean and spread are others.
_PRODUCTS_OF_ENSEMBLES = ("em", "es", "ep", "efi", "sot", "cm", "cs")
_POSITION_KEYS = ("number", "time", "step", "level:float", "directionNumber", "frequencyNumber")
# cfgrib arranges only messages that agree in these. Variants that differ in them may still line up.
_ARRANGING_KEYS = ("md5GridSection", "dataType", "uvRelativeToGrid", "edition", "centre", "subCentre")

#: The keys that a header needs besides cfgrib's own.
KEYS = (*_FIELD_KEYS, *_CODE_KEYS, "typeOfFirstFixedSurface", _BOTTOM, _PASCALS, "name", START_HOURS)


class Message(NamedTuple):
    header: JsonObject
    place: Place


@dataclass
class Variant:
    traits: Traits
    messages: dict[Hashable, Message] = field(default_factory=dict)  # by member, time and level


def variants_of(messages: Iterable[Message]) -> list[Variant]:
    """Put each message in the first variant that it fits. One that repeats another goes to a later one."""
    alike: dict[Hashable, list[Variant]] = {}
    for message in messages:
        header, traits = message.header, _traits(message.header)
        position = tuple(header[key] for key in _POSITION_KEYS)
        kind = (*(header[key] for key in _ARRANGING_KEYS), *(value == _UNDEFINED for value in position))
        candidates = alike.setdefault(kind, [])
        for variant in candidates:
            if position not in variant.messages and (shared := shared_traits(variant.traits, traits)):
                variant.traits, variant.messages[position] = shared, message
                break
        else:
            candidates.append(Variant(traits, {position: message}))
    return [variant for candidates in alike.values() for variant in candidates]


def _traits(header: JsonObject) -> Traits:
    keys = list(_FIELD_KEYS)
    if not header["paramId"]:
        keys += _CODE_KEYS
    if header["typeOfLevel"] == "unknown":
        keys.append("typeOfFirstFixedSurface")
    if "component of" in str(header["name"]).lower() or "wind component" in str(header["name"]).lower():
        keys.append("uvRelativeToGrid")
    traits: dict[str, JsonObject] = {key: {key: header[key]} for key in keys}
    traits["dataType"] = {"dataType": header["dataType"]}
    if header["dataType"] not in _PRODUCTS_OF_ENSEMBLES:
        traits["dataType"] = {**traits["dataType"], "derivedForecast": _UNDEFINED}
    level, level_type = header["level:float"], str(header["typeOfLevel"])
    if "Layer" in level_type or level_type == "unknown":
        traits[f"bottomLevel at level {level}"] = {_BOTTOM: header[_BOTTOM]}
    if level_type == "isobaricInhPa" and level < _HIGH_LEVELS and header[_PASCALS] != _UNDEFINED:
        scaled = header[_PASCALS]
        # Producers scale one pressure by different powers of ten.
        traits[f"the pressure at level {level}"] = {_PASCALS: scaled, "digits": str(scaled).rstrip("0")}
    if period := _period(header):
        traits["stepRange"] = period
    return traits


def _period(header: JsonObject) -> Mapping[str, float]:
    """Sums are one field if their periods are of one length, or all begin with their run."""
    start, end = header[START_HOURS], header["step"]
    if _UNDEFINED in (start, end) or start == end:
        return {}
    hours = round(end - start, 6)
    length = {"lengthOfTimeRange": int(hours) if hours == int(hours) else hours}
    return {"startStep": 0, **length} if start == 0 else length
