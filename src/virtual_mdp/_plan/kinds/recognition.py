"""Telling a feature's kind from its units and its names, where its source says no more.

Only clear signs decide. What may or may not be a total or a direction stays undecided, so that a step whose
numbers depend on it asks.
"""

import re
from dataclasses import replace

from ..._core import times
from ..._core import units as unit_library
from ..._core.function_lookup import MDP_FUNCTIONS
from .kind import Component, Formula, Frame, Kind, KindName

#: A clue that the source does not sum the field up over time. It is wrong for ECMWF's totals in GRIB 1.
NOT_SUMMED = "instantaneous"
_HOUR = 3600 * times.SECOND


def any_word(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({alternatives})(?![a-z])")


_STATE_OF_THE_AIR = any_word("temp(erature)?|pressure|humidity")
_CLASS = any_word(
    "(soil|veg)?(type|typ|class|category)|categorical|classification|code|flag|land ?(use|cover)|slt|tv[lh]"
)
_MEASURE = any_word(
    "frac(tion)?|probability|frequency|number|percent(age)?|concentration|ratio|area index|humidity|albedo"
)
_DIRECTION = any_word("directions?|w(ind|ave)?dir|dir|mwd|azimuth|bearing|heading|aspect|longitude")
_ANGLE_OFF_A_CIRCLE = any_word("lat(itude)?|zenith|elevation|declination|slope")
_SCATTER = any_word("spread|width|deviation")
_DIRECTION_IN_CF = any_word("(from|to) direction")
_FOLLOWS_THE_CLOCK = any_word(
    "(toa|top of (the )?atmosphere) (incoming|incident)|(?<!surface )insolation|solar (zenith|elevation)|"
    "hour of (the )?day|day of (the )?year|julian day|local (solar )?time"
)
_FLOW_OF_WATER = any_word(
    r"precip\w*|prcp|rain\w*|snow ?fall|\w*melt|\w*evapo\w*|run ?off|accumulat\w+|divergence|"
    "tp|cp|lsp|sf|a[c]?pcp"
)
_FLOW_OF_ENERGY = any_word(r"radiation|flux|stress|sunshine|duration|wrt time|[st][st]rd?|tisr|s[sl]hf")
_STOCK = any_word(
    "column|precipitable|content|path|storage|reservoir|load|burden|diameter|pwat|tcwv?|swe|"
    "surface snow amount"
)
_STOCK_UNLESS_IT_FLOWS = any_word("depth|moisture|vertical(ly)?")
_SINCE_THE_START = re.compile(r"(since|from) (the )?(\w+ )?(start|beginning|init)")
_HOURS_OF_A_TOTAL = re.compile(r"(?:last|past|previous|preceding) (?:(\d+) ?)?h(?:ours?|rs?)?\b")

_SPEED = any_word("speed|magnitude|friction")
# Models give these at the staggered points of u and of v.
_OF_A_GRID = any_word("scale factor|mask")
_LETTER_AS_A_WORD = any_word("[uv]")
_WORDS_FOR_COMPONENTS: dict[tuple[str, str], Frame | None] = {
    ("grid eastward", "grid northward"): "grid",
    ("x wind", "y wind"): "grid",
    ("x velocity", "y velocity"): "grid",
    ("x stress", "y stress"): "grid",
    ("eastward", "northward"): "earth",
    # Limited-area models use all of these for components along their own axes too.
    ("zonal", "meridional"): None,
    ("x component", "y component"): None,
    ("u component", "v component"): None,
    ("u wind", "v wind"): None,
    ("u at", "v at"): None,
    ("u direction", "v direction"): None,
    ("(wind|wind speed|velocity) in (the )?x", "(wind|wind speed|velocity) in (the )?y"): None,
}
_LETTER_OF_A_COMPONENT = re.compile(
    r"(?:(?<![a-z])|(?<=wind)|(?<=\dm))([uv])(?=(a|as|o|wnd|wind|grd|gust|vel|comp|geo|10m?|)(?![a-z]))", re.I
)
_USUAL_NAME_OF_A_COMPONENT = re.compile(r"(?<![a-z])(?:(u)u|(v)v|([xy])wind|(?:wind|tau) ?([xy]))(?![a-z])")

_MDP_CYCLE = re.compile(r"(Sin|Cos) component of cyclically encoded (hour of day|day of year)")
_MDP_RADIATION = ("top-of-atmosphere incoming radiation", "W*m**-2")


def words_of(*names: str) -> str:
    return re.sub(r"[\s_-]+", " ", " ".join(names)).lower()


def named(words: str, units: str, kind: Kind) -> Kind:
    """Return `kind` with the name that a feature's words and units point to."""
    if _is_code(words, units):
        return replace(kind, name="code")
    if name := _name_of_an_angle(words, units):
        return replace(kind, name=name)
    if _may_add_up(words, units):
        return with_stated_period(words, replace(kind, name="amount"))
    if _FOLLOWS_THE_CLOCK.search(words) and not _STATE_OF_THE_AIR.search(words):
        return replace(kind, name="clock", is_of_valid_time=True)
    return replace(kind, name="plain")


def with_stated_period(words: str, amount: Kind) -> Kind:
    """Make an amount a total or a running total, if its words say over what time it is summed.

    An example is ECMWF's "Total precipitation in the last 6 hours".
    """
    if _SINCE_THE_START.search(words):
        return replace(amount, name="running_total")
    if hours := _HOURS_OF_A_TOTAL.search(words):
        return replace(amount, name="total", period=int(hours[1] or 1) * _HOUR)
    return amount


def _name_of_an_angle(words: str, units: str) -> KindName | None:
    is_direction = bool(_DIRECTION.search(words)) and not _SCATTER.search(words)
    if not unit_library.full_turn_in(units):
        is_open = is_direction and not unit_library.are_known(units) and not re.search("sin|cos", words)
        return "angle" if is_open and not component_in(words) else None
    is_off_a_circle = _ANGLE_OFF_A_CIRCLE.search(words) or units.lower().endswith(("_north", "_n"))
    if is_direction:
        return "angle" if is_off_a_circle and not _DIRECTION_IN_CF.search(words) else "direction"
    return None if is_off_a_circle or _SCATTER.search(words) or _STATE_OF_THE_AIR.search(words) else "angle"


def _is_code(words: str, units: str) -> bool:
    if re.search("(code|flag) ?table|categor|class", units.lower()):
        return True
    is_a_number = not unit_library.are_known(units) or unit_library.same_units(units, "1")
    return is_a_number and bool(_CLASS.search(words)) and not _MEASURE.search(words)


def is_a_measure(words: str) -> bool:
    return bool(_MEASURE.search(words)) and not _CLASS.search(words)


def _may_add_up(words: str, units: str) -> bool:
    """Tell whether a feature may be summed over time, as rain is, and is not a stock, as snow depth is."""
    is_water, is_energy = bool(_FLOW_OF_WATER.search(words)), bool(_FLOW_OF_ENERGY.search(words))
    is_stock = bool(_STOCK.search(words)) and not re.search("accumulat|precipitation|fall", words)
    is_no_flow = _STOCK_UNLESS_IT_FLOWS.search(words) or _STATE_OF_THE_AIR.search(words)
    if is_stock or (is_no_flow and not is_water):
        return False
    if not unit_library.are_known(units):
        return (is_water or is_energy) and "rate" not in words
    if unit_library.measures_the_same_as(units, "kg m-2", "J m-2", "N m-2 s") or units == "mm":
        return is_water or is_energy or NOT_SUMMED not in words
    if unit_library.measures_the_same_as(units, "m"):
        return "water" in units or (is_water and not re.search("height|altitude", words))
    return is_energy and unit_library.measures_the_same_as(units, "s")


def component_in(words: str) -> Component | None:
    """Find a sign of a vector's component in a long name or a standard name."""
    for spellings, frame in _WORDS_FOR_COMPONENTS.items():
        for component, spelling in zip(
            (Component("x", frame), Component("y", frame)), spellings, strict=True
        ):
            if any_word(spelling).search(words):
                return component
    return None


def recognised_component(name: str, words: str, units: str) -> Component | None:
    """Return the component of a vector that a feature's names show it to be, if any.

    A short name such as u10m or 10v counts only if the feature may be a velocity or a stress.
    """
    if stated := component_in(words):
        return stated
    found = _LETTER_OF_A_COMPONENT.search(name) or _USUAL_NAME_OF_A_COMPONENT.search(words_of(name))
    is_a_speed = _SPEED.search(words) and not _LETTER_AS_A_WORD.search(words.removesuffix(words_of(name)))
    is_a_scalar = _STATE_OF_THE_AIR.search(words.replace("pressure level", "")) or _OF_A_GRID.search(words)
    if found is None or is_a_speed or is_a_scalar:
        return None
    if unit_library.are_known(units) and not unit_library.measures_the_same_as(units, "m s-1", "N m-2"):
        return None
    return Component("x" if next(filter(None, found.groups())).lower() in "ux" else "y")


def formula_of_mdp(long_name: str, units: str) -> Formula | None:
    """Return the formula of one of mdp's time or radiation features, which their long names give away."""
    if (long_name, units) == _MDP_RADIATION:
        function = f"{MDP_FUNCTIONS}.calculate_toa_radiation"
        return Formula(function, {"lat": "latitude", "lon": "longitude", "time": "time"})
    if (cycle := _MDP_CYCLE.fullmatch(long_name)) and units == "1":
        function = f"{MDP_FUNCTIONS}.calculate_{cycle[2].replace(' ', '_')}"
        return Formula(function, {"time": "time"}, {"component": cycle[1].lower()})
    return None
