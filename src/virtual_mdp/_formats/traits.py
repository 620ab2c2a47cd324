"""Telling whether two GRIB variables of one name are the same field, by their *traits*.

Traits map each *aspect*, such as "stepRange", to the GRIB keys and values that would select the variable,
such as {"startStep": 0, "lengthOfTimeRange": 6}. Two variables are the same field if they share a key and its
value in every aspect that both have.
"""

from collections.abc import Mapping
from typing import TypeAlias

from .._core.type_aliases import JsonObject

Traits: TypeAlias = Mapping[str, JsonObject]


def differing_aspect(first: Traits, second: Traits) -> str | None:
    """Name an aspect in which the two share no key and value. One that only either has does not count."""
    for aspect, keys in first.items():
        if aspect in second and keys.items().isdisjoint(second[aspect].items()):
            return aspect
    return None


def shared_traits(first: Traits, second: Traits) -> Traits | None:
    """Return what describes both, or None if they are different fields."""
    if first == second:
        return first
    if differing_aspect(first, second):
        return None
    return {
        aspect: {key: value for key, value in keys.items() if second.get(aspect, keys).get(key) == value}
        for aspect, keys in {**second, **first}.items()
    }
