"""Whether variables of one name are the same field. `ScannedVariable.traits` says what traits are."""

from collections.abc import Mapping
from typing import TypeAlias

from .._core.type_aliases import JsonObject

Traits: TypeAlias = Mapping[str, JsonObject]


def differing_aspect(first: Traits, second: Traits) -> str | None:
    """Name an aspect in which the two share nothing. One that only either has is no difference."""
    return next(
        (
            aspect
            for aspect in first
            if aspect in second and first[aspect].items().isdisjoint(second[aspect].items())
        ),
        None,
    )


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
