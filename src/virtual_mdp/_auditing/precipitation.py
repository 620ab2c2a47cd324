"""Precipitation is never negative, but the difference of two packed totals can be, by a trace.

Moments cannot tell such traces from weather, so this is the one thing that an audit goes by names for.
"""

import re

import numpy as np

from .._core.arrays import Array
from .._plan.features import Feature
from .._plan.kinds.recognition import words_of
from .._statistics.moments import COUNT, MAX, MIN

_WORDS = re.compile(r"(?<![a-z])(precipitation|precip|prcp|rain(fall)?|snow ?fall|tp|apcp)(?![a-z])")
_OF_EITHER_SIGN = re.compile("anomal|differen|tendenc|change|minus|bias|error|evapor|log")
# Packing errs by far less than this share of a wet field's maximum.
_TRACE = 0.01


def largest_trace(feature: Feature, highest: Array) -> float:
    """Return the size up to which values may be noise, given each field's maximum. 0 for other features."""
    words = words_of(feature.name, feature.attrs.get("long_name", ""), feature.kind.clue)
    highest = highest[np.isfinite(highest)]
    if feature.transform or not len(highest) or not _WORDS.search(words) or _OF_EITHER_SIGN.search(words):
        return 0
    return float(_TRACE * np.quantile(highest, 0.9))


def with_dry_fields_at_zero(feature: Feature, moments: Array) -> Array:
    """Give the fields that hold only noise the moments of zero. Beside them, any rain would be a spike."""
    lowest, highest = moments[..., MIN], moments[..., MAX]
    is_dry = (lowest < 0) & (np.maximum(-lowest, highest) <= largest_trace(feature, highest))
    return np.where(is_dry[..., None] & (np.arange(5) != COUNT), 0, moments)
