"""Pairing the two components of a vector by their names, such as u10m with v10m."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..features import Feature
from .kind import Component

_SWAPS = (("u", "v"), ("x", "y"), ("east", "north"), ("zonal", "meridional"))


def paired(features: Sequence[Feature], further: Sequence[Feature] = ()) -> Iterator[Feature]:
    """Yield `features`, each component with its partner's name. It is sought in them, then in `further`."""
    halves = [(one, one.kind.component) for one in dict.fromkeys((*features, *further)) if one.kind.component]
    for feature in features:
        half = feature.kind.component
        if half and half.partner is None:
            candidates = [
                other
                for other, other_half in halves
                if other_half.axis != half.axis and other_half.partner in (None, feature.name)
            ]
            feature = replace(feature, kind=feature.kind.with_partner(_partner(feature, half, candidates)))
        yield feature


def _partner(feature: Feature, half: Component, candidates: Sequence[Feature]) -> str | None:
    names = set(_swapped(feature.name, half))
    if found := [other.name for other in candidates if other.name in names]:
        return found[0]
    # The features of several levels share a long name, but not the digits in their names.
    long_names = set(_swapped(feature.attrs.get("long_name", ""), half))
    found = [
        other.name
        for other in candidates
        if other.attrs.get("long_name") in long_names and _digits(other.name) == _digits(feature.name)
    ]
    return found[0] if len(found) == 1 else None


def _swapped(name: str, half: Component) -> Iterator[str]:
    """Yield the names that a partner may have: with u for v or the like, at any one place or at all."""
    for pair in _SWAPS:
        for case in (str.lower, str.upper, str.capitalize):
            own, other = map(case, pair if half.axis == "x" else pair[::-1])
            yield name.replace(own, other)
            for found in re.finditer(own, name):
                yield name[: found.start()] + other + name[found.end() :]


def _digits(name: str) -> list[str]:
    return list(filter(str.isdigit, name))
