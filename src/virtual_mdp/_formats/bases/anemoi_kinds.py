"""What an anemoi dataset's `variables_metadata` says about the kind of a variable."""

import re

from ..._core import times
from ..._core.type_aliases import JsonObject
from ..._plan.kinds.kind import Formula, Kind

_FUNCTIONS = "virtual_mdp.functions"
_CYCLE = re.compile(r"(sin|cos)_(julian_day|local_time)")


def anemoi_kind(name: str, described: JsonObject) -> Kind:
    if described.get("computed_forcing") is True and described.get("constant_in_time") is not True:
        return Kind("clock", formula=_formula(name))
    if described.get("process") == "accumulation":
        return Kind("total", period=_length(described.get("period")))
    request = described.get("mars")
    parameter = request.get("param") if isinstance(request, dict) else None
    return Kind(clue=parameter if isinstance(parameter, str) and parameter != name else "")


def _formula(name: str) -> Formula | None:
    """Return the function that gives one of anemoi's computed forcings, which are known by their names."""
    if name in ("insolation", "cos_solar_zenith_angle"):
        return Formula(f"{_FUNCTIONS}.insolation", {"lat": "latitude", "lon": "longitude", "time": "time"})
    cycle = _CYCLE.fullmatch(name)
    if cycle is None:
        return None
    if cycle[2] == "julian_day":
        return Formula(f"{_FUNCTIONS}.julian_day", {"time": "time"}, {"component": cycle[1]})
    return Formula(f"{_FUNCTIONS}.local_time", {"lon": "longitude", "time": "time"}, {"component": cycle[1]})


def _length(period: object) -> int | None:
    """Return the ticks between the two ends of a period. Each is in hours, or is text such as 30m."""
    if not isinstance(period, list) or len(period) != 2:
        return None
    texts = [f"{end}h" if str(end).isdigit() else re.sub("m$", "min", str(end)) for end in period]
    if not all(map(times.is_duration, texts)):
        return None
    return max(times.duration(texts[1], "") - times.duration(texts[0], ""), 0) or None
