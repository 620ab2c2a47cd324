"""Putting arguments in the form that mdp's time and radiation functions take for granted."""

from collections.abc import Mapping

import xarray as xr

from ..._core import times
from ..._core.errors import ConfigError
from ..._core.function_lookup import MDP_FUNCTIONS
from ..geography import in_degrees


def arguments_for(function: str, arguments: Mapping[str, object]) -> Mapping[str, object]:
    """Return the arguments to call `function` with. Only those of mdp's functions are changed.

    They get latitudes and longitudes in degrees, and the valid time in place of `time` and `lead_time`.
    """
    if not function.startswith(f"{MDP_FUNCTIONS}."):
        return arguments
    changed = dict(arguments)
    for name in ("lat", "lon"):
        if isinstance(given := changed.get(name), xr.DataArray):
            changed[name] = given.copy(data=in_degrees(given.variable))
    if "lead_time" in changed and isinstance(time := changed.get("time"), xr.DataArray):
        changed["time"] = time + _durations(changed.pop("lead_time"), time)
    return changed


def _durations(lead_time: object, time: xr.DataArray) -> xr.DataArray:
    if not isinstance(lead_time, xr.DataArray):
        lead_time = xr.DataArray(
            times.duration(str(lead_time), "lead_time") / times.SECOND, attrs={"units": "s"}
        )
    durations = times.as_durations(lead_time.values, lead_time.attrs.get("units"))
    if durations is None:
        raise ConfigError(
            f"lead_time is {lead_time.dtype} values, which are no durations.",
            "Name the coordinate of the forecast steps. If `time` is the valid time, leave it out.",
        )
    # Dates in other calendars are Python objects, to which only Python's durations can be added.
    return xr.DataArray(
        durations.astype("m8[us]").astype(object) if time.dtype == object else durations, dims=lead_time.dims
    )
