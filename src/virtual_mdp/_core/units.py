"""What the units of a field mean, however they are spelled.

pint does the reading. It takes a while to import, so equal spellings are compared without it.
"""

import functools
import math
import re
from collections import Counter
from typing import Any, TypeAlias

from .warning_filters import quiet_libraries

# Spellings from GRIB's tables and from real files, which pint would refuse or take for something else.
_RESPELLINGS = {
    r"^(\(0 ?- ?1\)|0 ?- ?1|proportion|fraction|numeric|unitless|none|~|-)$": "1",
    r"^mb$": "millibar",
    r"^ppmv?$": "1e-6",
    r"^ppbv?$": "1e-9",
    r"^hpa$": "hPa",
    r"^pa$": "Pa",
    r"^m/s$": "m/s",
    r"^/": "1/",
    r" (of )?water equivalent(?= |$)": "",
    r"^deg(rees?)?[ _.]*(true|(clockwise )?from (true )?north)$": "degree",
    r"^(deg(rees?)?|°)[ _.]*(c|celsius)$": "degC",
    r"^(deg(rees?)?|°)[ _.]*(k|kelvin)$": "K",
    r"^(deg(rees?)?|°)[ _.]*(f|fahrenheit)$": "degF",
    r"^deg(rees?)?\.?$": "degree",
    r"^ms(\*\*|\^)?-1$": "m s-1",
    r"^(W|J|N|kg)m(?=(\*\*|\^)?-[23])": r"\1 m",
    # UDUNITS also multiplies with a dot.
    r"(?<=[a-z\d])\.(?=[a-z])": " ",
}
# pint would work out 9**9**9.
_POWER_OF_A_NUMBER = re.compile(r"[\d)]\s*(\*\*|\^)")
_LONGEST_TEXT = 100
#: Some SI units with their exponents, and what 0 and 1 are in those.
_Scale: TypeAlias = tuple[Any, float, float]


def same_units(first: object, second: object) -> bool:
    """Tell whether a number means the same in both. Absent units are the same as empty ones."""
    texts = [str(units or "").strip() for units in (first, second)]
    if texts[0] == texts[1]:
        return True
    scales = [_scale(text) for text in texts]
    if scales[0] is None or scales[1] is None:
        return False
    (dimension, *numbers), (other_dimension, *other_numbers) = scales[0], scales[1]
    is_alike = dimension == other_dimension and all(map(math.isclose, numbers, other_numbers))
    return is_alike and (bool(dimension) or len({*map(_numerator_of, texts)} - {None}) < 2)


def _numerator_of(ratio: str) -> object:
    """Return the SI units of a ratio's numerator. They tell kg kg-1 from mol mol-1, which pint cancels."""
    numerator = re.match(r"([a-zA-Z]+(?:\*\*|\^)?\d?)[ /.*]", ratio)
    scale = _scale(numerator[1]) if numerator else None
    return scale[0] if scale and scale[0] else None


def measures_the_same_as(units: str, *examples: str) -> bool:
    """Tell whether `units` could be converted to one of the examples, as mm can to m."""
    scale = _scale(units.strip())
    return scale is not None and any(
        (other := _scale(example)) and other[0] == scale[0] for example in examples
    )


def factor_and_offset(units: str, to: str, constant: str | None = None) -> tuple[float, float] | None:
    """Return the numbers for which x in `units` is x * factor + offset in `to`, or None if there are none.

    If that takes it, one of the two is multiplied by a `constant` such as "1000 kg m-3".
    """
    if same_units(units, to):
        return 1.0, 0.0
    source, target = _scale(units.strip()), _scale(to.strip())
    if source is None or target is None:
        return None
    if source[0] != target[0]:
        return _by_way_of(source, target, _scale(constant)) if constant else None
    if not source[0] and (source[1] or target[1] or _are_other_ratios(units.strip(), to.strip())):
        # Units without a dimension whose 0 is not nothing are logarithmic, as dB are.
        return None
    step = target[2] - target[1]
    return _rounded((source[2] - source[1]) / step), _rounded((source[1] - target[1]) / step)


def _by_way_of(source: _Scale, target: _Scale, constant: _Scale | None) -> tuple[float, float] | None:
    assert constant is not None
    for power in (1, -1):
        exponents = Counter(dict(source[0]))
        exponents.update({name: power * exponent for name, exponent in constant[0]})
        if {(name, exponent) for name, exponent in exponents.items() if exponent} == target[0]:
            return _rounded(source[2] * constant[2] ** power / target[2]), 0.0
    return None


def _are_other_ratios(*texts: str) -> bool:
    """Tell whether ratios are of different things. Parts per million are of moles, as is usual for gases."""
    spelled_out = ("mol mol-1" if re.fullmatch("pp[mb]v?", text) else text for text in texts)
    return len({*map(_numerator_of, spelled_out)} - {None}) > 1


def _rounded(number: float) -> float:
    """Drop the digits that only pint's arithmetic has put there."""
    return float(f"{number:.12g}")


def are_known(units: str) -> bool:
    return bool(units.strip()) and _scale(units.strip()) is not None


def full_turn_in(units: str) -> float | None:
    """Return 360 for degrees and 2 pi for radians. Return None for units that are not of an angle."""
    if not measures_the_same_as(units, "radian"):
        return None
    scale = _scale(units.strip())
    return None if scale is None else float(f"{math.tau / scale[2]:.15g}")


@functools.lru_cache(maxsize=1024)
def _scale(text: str) -> _Scale | None:
    """Return the SI units that `text` stands for, and what its 0 and its 1 are in those."""
    if len(text) > _LONGEST_TEXT or _POWER_OF_A_NUMBER.search(text):
        return None
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    # UDUNITS reads names such as Kelvin in any case. In symbols, which are short, the case counts.
    text = re.sub(r"\b[A-Za-z]{5,}\b", lambda name: name[0].lower(), text)
    with quiet_libraries():
        from cf_xarray.units import units as registry

    try:
        one: Any = registry.Quantity(registry.parse_expression(text or "1"))
        zero, unit = (registry.Quantity(number, one.units).to_base_units() for number in (0, one.magnitude))
        numbers = float(zero.magnitude), float(unit.magnitude)
    except Exception:
        # pint's parser raises all sorts of things.
        return None
    return (frozenset(unit.unit_items()), *numbers) if 0 < abs(numbers[1] - numbers[0]) < math.inf else None
