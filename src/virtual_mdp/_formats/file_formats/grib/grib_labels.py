"""The keys that label a GRIB message in time and height, in full. ecCodes and cfgrib round some of them."""

import datetime
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from .grib_definition import scaled_number
from .grib_library import Handle, value_of, values_of

#: A `cfgrib.messages.ComputedKeysAdapter`, whose `context` is the message with ecCodes' own keys.
_Field: TypeAlias = Any

LEVEL, BOTTOM = "level:float", "bottomLevel:float"
#: The start and the end of the period that a message sums up, as its lead time and its length give them.
START_HOURS, END_HOURS = "startHours", "endHours"
_ISOBARIC = 100
_SIGNIFICANT_DIGITS = 12
# A statistic of this `typeOfTimeIncrement` is over several runs, all at one lead time.
_OVER_RUNS = 1
_PARTS_OF_A_DATE = ("year", "month", "day", "hour", "minute", "second")


def computed_keys(cfgrib: Any) -> dict[str, object]:
    """Return cfgrib's table of computed keys, with more exact times and levels, and with periods added."""
    start_hours = functools.partial(cfgrib.cfmessage.from_grib_step, step_key="startStep:int")

    def length_of_time_range(message: _Field) -> object:
        """GRIB 1 lacks this key."""
        if message["edition"] == 1:
            return message["step"] - start_hours(message)
        return message.context["lengthOfTimeRange"]

    def time(message: _Field) -> object:
        seconds = value_of(message.context.codes_id, "second") or 0
        return cfgrib.cfmessage.from_grib_date_time(message) + seconds

    def step(message: _Field) -> object:
        return _hours_to_stated_end(message.context.codes_id) or cfgrib.cfmessage.from_grib_step(message)

    own: dict[str, Callable[[_Field], object]] = {
        START_HOURS: start_hours,
        END_HOURS: cfgrib.cfmessage.from_grib_step,
        "step": step,
        "lengthOfTimeRange": length_of_time_range,
        "time": time,
        LEVEL: functools.partial(_level, key=LEVEL, surface="FirstFixedSurface"),
        BOTTOM: functools.partial(_level, key=BOTTOM, surface="SecondFixedSurface"),
    }
    return {**cfgrib.cfmessage.COMPUTED_KEYS, **{key: (getter, None) for key, getter in own.items()}}


def _hours_to_stated_end(handle: Handle) -> float | None:
    """Return the hours from the run to the date at which GRIB 2 says that a period ends, if it does.

    That date is ecCodes' valid time. It differs from the last step for months, which ecCodes counts as 30
    days, and in NDFD's forecasts. Some producers leave it unset, so it counts only if it is after the run.
    """
    if values_of(handle, "typeOfTimeIncrement")[:1] in ([], [_OVER_RUNS]):
        return None
    try:
        run, end = (
            datetime.datetime(*(value_of(handle, part + ending) for part in _PARTS_OF_A_DATE))
            for ending in ("", "OfEndOfOverallTimeInterval")
        )
    except (TypeError, ValueError):
        return None
    return (end - run).total_seconds() / 3600 if end > run else None


def _level(message: _Field, key: str, surface: str) -> float:
    """Return a level exactly. ecCodes cuts pressures to whole hPa, and makes 0.9949999999999999 of 0.995."""
    level, handle = message.context[key], message.context.codes_id
    type_key = f"typeOf{surface}:int"
    if message["edition"] == 2 and message[type_key] == _ISOBARIC:
        pascals = scaled_number(handle, surface)
        if pascals is not None:
            level = pascals if message["typeOfLevel"] == "isobaricInPa" else pascals / 100
    return float(f"{level:.{_SIGNIFICANT_DIGITS}g}")
