"""Working out how a feature's values convert to other units, or why they do not."""

from dataclasses import replace
from typing import NamedTuple

from ..._core.errors import ConfigError
from ..._core.text import units_text
from ..._core.units import are_known, factor_and_offset, measures_the_same_as, same_units
from ..._plan.features import Feature
from ..._plan.kinds.kind import AMOUNTS
from ..._plan.kinds.recognition import any_word, words_of
from ..._plan.transforms.arithmetic import Convert

_GRAVITY, _DENSITY_OF_WATER = "9.80665 m s-2", "1000 kg m-3"
_GEOPOTENTIAL = any_word(r"geopotential|gpm|orography|(z|gh|zg)(?!0)\d*")  # z0 is the roughness
_WATER = any_word(
    r"water|precip\w*|prcp|rain\w*|showers?|\w*evapo\w*|run ?off|(soil )?moisture|tp|cp|lsp|pr|a[c]?pcp|tcwv?"
)
# A depth of snow is many times that of the water in it.
_NOT_LIQUID = any_word(r"snow\w*|ice|hail|graupel|solid|frozen|deposition|aerosol|dust|salt")
_DIFFERENCE = any_word(
    "diff(erence)?s?|delta|sum|anomal(y|ies)|change|tendency|increment|perturbation|excess|deficit|"
    "depression|deviation|std|spread|range|error|bias"
)
# Not even a brightness temperature has a lower one.
_LOWEST_MEAN_IN_KELVIN = 40


class WantedUnits(NamedTuple):
    """The value of `units`: `K`, or `{from: degC, to: K}` for a source whose own units will not do."""

    to: str
    given: str | None = None


def with_units(feature: Feature, units: str) -> Feature:
    return replace(feature, attrs={**feature.attrs, "units": units})


def conversion(
    feature: Feature, wanted: WantedUnits, key: str, restate: str, mean: float | None = None
) -> Convert:
    """Return the step that converts a feature with a settled kind. Raises ConfigError if none is right.

    `restate` says where its units can be stated instead, with `%s` in place of `{from: ..., to: ...}`.
    Its `mean`, if that is known, helps to tell a temperature from a difference.
    """
    units, to = feature.units if wanted.given is None else wanted.given, wanted.to

    def refusal(cause: str, advice: str, stated: str = "<its units>") -> ConfigError:
        line = restate.replace("%s", f"{{from: {stated}, to: {units_text(to)}}}")
        return ConfigError(f"{key} cannot give {feature.name} in '{to}': {cause}.", f"{advice} {line}.")

    if units.strip() == to.strip():
        return Convert(to, 1.0, 0.0)
    for text in filter(None, (to, wanted.given)):
        if not are_known(text):
            raise ConfigError(
                f"{key} has the units '{text}' for {feature.name}, which are not known.",
                "Spell them as CF or GRIB do, as in K, degC, hPa, m s-1, kg m-2, % or 1.",
            )
    if not are_known(units):
        found = f"its units '{units}' are not known" if units.strip() else "it has no units"
        raise refusal(found, "Say what it is in,")
    words = words_of(feature.name, feature.attrs.get("long_name", ""), feature.kind.clue, units, to)
    numbers = factor_and_offset(units, to, _constant_for(words))
    if numbers is None:
        advice = f"{_advice(units, to)}If its source gives the wrong units, say what it is in,"
        raise refusal(f"it is in '{units}', which measures something else", advice)
    if feature.kind.name == "code" and numbers != (1, 0):
        raise ConfigError(
            f"{key} cannot give {feature.name} in '{to}': it is a code, whose numbers name classes.",
            "Leave it out. If it is an amount of something, list it under `kinds.plain`.",
        )
    if numbers[1] and "delta" in f"{units} {to}".lower():
        raise refusal(
            f"it is in '{units}', and only one of them is of a difference",
            "For a difference, write K, delta_degC or delta_degF on both sides. Say what it is in,",
        )
    may_be_a_difference = feature.kind.name in AMOUNTS or feature.kind.component or _DIFFERENCE.search(words)
    is_too_cold = mean is not None and mean < _LOWEST_MEAN_IN_KELVIN and same_units(units, "K")
    if numbers[1] and wanted.given is None and (may_be_a_difference or is_too_cold):
        clue = f"by its mean of {mean:.3g} K, " if is_too_cold else ""
        raise refusal(
            f"{clue}it seems to be a difference or a sum, which must not be shifted by {numbers[1]:g}",
            "For a difference, write delta_degC or delta_degF in place of degC or degF, under `from` too. "
            "If it is a temperature, say what it is in,",
            "<its units>" if is_too_cold else units_text(units),
        )
    return Convert(to, *numbers)


def _constant_for(words: str) -> str | None:
    """Return the constant of nature that ties together two ways to measure the quantity with these words."""
    if "water equivalent" in words or (_WATER.search(words) and not _NOT_LIQUID.search(words)):
        return _DENSITY_OF_WATER
    return _GRAVITY if _GEOPOTENTIAL.search(words) else None


def _advice(units: str, to: str) -> str:
    if factor_and_offset(units, to, _DENSITY_OF_WATER):
        return "If it is an amount of water, write the length as in `mm of water equivalent`. "
    if factor_and_offset(units, to, _GRAVITY):
        return "If it is a geopotential, write the length as `gpm`. "
    if measures_the_same_as(units, to) and not same_units(units, to):
        return "Between ratios of different things, give the factor with `scale` under `transform`. "
    return ""
