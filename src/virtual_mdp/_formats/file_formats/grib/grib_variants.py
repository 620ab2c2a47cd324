"""Sorting the GRIB messages of one name into *variants*, each of which is one field on one grid."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...._core.type_aliases import JsonObject
from ...traits import Traits, shared_traits
from .grib_definition import Definition
from .grib_labels import BOTTOM, END_HOURS, LEVEL, START_HOURS
from .grib_library import UNDEFINED

# Both editions have these, or lack them alike. A message's `Definition` has all the others.
_FIELD_KEYS = ("typeOfLevel", "paramId", "stepType", "uuidOfHGrid")
# These tell apart the parameters that ecCodes has no name for.
_CODE_KEYS = ("discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter")
# Analyses, forecasts and the members of an ensemble are one field. Their means, errors and so on are others.
_ORDINARY = {
    "dataType": ("an", "fc", "af", "cf", "pf", "cp", "fg", "ia", "oi", "3v", "4v", "missing", UNDEFINED),
    "typeOfGeneratingProcess": (0, 1, 2, 4, 14, 15, 19, 255, UNDEFINED),
}
# These tell apart the types of level that ecCodes has no name for.
_SURFACE_KEYS = ("typeOfFirstFixedSurface:int", "typeOfSecondFixedSurface:int")
_POSITION_KEYS = ("number", "time", "step", LEVEL, "directionNumber", "frequencyNumber")
# cfgrib arranges only messages that agree in these. Variants that differ in them may still line up.
_ARRANGING_KEYS = (
    *("md5GridSection", "dataType", "uvRelativeToGrid", "edition", "centre", "subCentre"),
    "isNegativelyPerturbed",
)
# The values of `typeOfEnsembleForecast` for the two members of a pair, which JMA gives the same number.
_NEGATIVE, _POSITIVE = 2, 3
_OF_A_VECTOR = re.compile("component|direction|eastward|northward|zonal|meridional", re.IGNORECASE)

#: The keys that a header needs besides cfgrib's own.
KEYS = (
    *(*_FIELD_KEYS, *_CODE_KEYS, *_SURFACE_KEYS, *_ORDINARY, BOTTOM, START_HOURS, END_HOURS),
    *("typeOfEnsembleForecast:int", "name", "NV", "lengthOfTimeRange"),
)


class Message(NamedTuple):
    header: JsonObject
    definition: Definition

    @classmethod
    def of(cls, header: JsonObject, definition: Definition) -> "Message":
        """Add to the header every key that a trait may name, so that `filter_by_keys` can select by it."""
        own = {
            "isOrdinary": int(all(header[key] in values for key, values in _ORDINARY.items())),
            "definingKeys": " ".join(sorted(definition.product)) or "none",
            "layer": f"{header[LEVEL]} to {header[BOTTOM]}",
            "periodInHours": _period_in_hours(header),
            "isNegativelyPerturbed": int(header["typeOfEnsembleForecast:int"] == _NEGATIVE),
        }
        return cls({**header, **definition.optional, **definition.product, **own}, definition)


@dataclass
class Variant:
    traits: Traits
    #: By member, time and level. Each has its number among those that were sorted.
    messages: dict[Hashable, tuple[int, Message]] = field(default_factory=dict)


def variants_of(messages: Iterable[Message]) -> list[Variant]:
    """Put each message in the first variant that it fits. One that repeats another goes to a later one."""
    alike: dict[Hashable, list[Variant]] = {}
    for number, message in enumerate(messages):
        header, traits = message.header, _traits(message)
        position = tuple(header[key] for key in _POSITION_KEYS)
        kind = (*(header[key] for key in _ARRANGING_KEYS), *(value == UNDEFINED for value in position))
        candidates = alike.setdefault(kind, [])
        for variant in candidates:
            if position not in variant.messages and (shared := shared_traits(variant.traits, traits)):
                variant.traits, variant.messages[position] = shared, (number, message)
                break
        else:
            candidates.append(Variant(traits, {position: (number, message)}))
    return [variant for candidates in alike.values() for variant in candidates]


def _traits(message: Message) -> Traits:
    """Return what tells a message's field from others. In each aspect, the key to filter by comes first."""
    header, definition = message.header, message.definition
    level_type = str(header["typeOfLevel"])
    keys = [*_FIELD_KEYS, *definition.product, *definition.optional]
    if not header["paramId"]:
        keys += _CODE_KEYS
    if level_type == "unknown":
        keys += _SURFACE_KEYS
    # Level 60 of a model with 91 levels is not that of one with 137.
    if level_type.startswith("hybrid") and header["NV"] not in (0, UNDEFINED):
        keys.append("NV")
    if _OF_A_VECTOR.search(str(header["name"])):
        keys.append("uvRelativeToGrid")
    traits: dict[str, JsonObject] = {key: {key: header[key]} for key in keys}
    for key in _ORDINARY:
        traits[key] = {key: header[key], **({"isOrdinary": 1} if header["isOrdinary"] else {})}
    if "Layer" in level_type or level_type == "unknown":
        traits[f"bottomLevel at level {header[LEVEL]}"] = {key: header[key] for key in (BOTTOM, "layer")}
    if header["typeOfEnsembleForecast:int"] in (_NEGATIVE, _POSITIVE):
        sign = {"isNegativelyPerturbed": header["isNegativelyPerturbed"]}
        traits[f"the perturbation of member {header['number']}"] = sign
    if period := _period(header):
        traits["stepRange"] = period
    # A key that only one of two products has is a difference too.
    traits["the keys that define them"] = {"definingKeys": header["definingKeys"]}
    return traits


def _period_in_hours(header: JsonObject) -> float:
    start, end = header[START_HOURS], header[END_HOURS]
    hours: float = 0 if UNDEFINED in (start, end) else round(end - start, 6)
    return int(hours) if hours == int(hours) else hours


def _period(header: JsonObject) -> Mapping[str, float]:
    """Return the trait of a sum's period. Sums match if they are of one length, or all start with the run."""
    if not (hours := header["periodInHours"]):
        return {}
    length = {"lengthOfTimeRange": hours}
    if header["lengthOfTimeRange"] != hours:
        # The message counts in minutes or days, so that key would not select it.
        length = {"periodInHours": hours, **length}
    return {"startStep": 0, **length} if header[START_HOURS] == 0 else length
