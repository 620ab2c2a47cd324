"""Dates and durations in any calendar, as ticks: microseconds since 1970."""

import datetime
import re
from typing import Any

import cftime
import numpy as np
from numpy.typing import NDArray

from .errors import ConfigError

SECOND = 1_000_000
_MINUTE, _HOUR, _DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
_EPOCH = "microseconds since 1970-01-01"
_GREGORIAN = "proleptic_gregorian"

_CLOCK = r"(\d{1,2})(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)? ?(?:Z|UTC|([+-]\d{1,2})(?::?(\d\d))?)?"
_DATES = [
    re.compile(rf"(\d{{4}})(?:[-/](\d{{1,2}})(?:[-/](\d{{1,2}})(?:Z|(?:T| +){_CLOCK})?)?)?", re.IGNORECASE),
    re.compile(rf"(\d{{4}})(\d\d)(\d\d)(?:[T ]{_CLOCK})?", re.IGNORECASE),
]
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)"
_ISO_DURATION = re.compile(
    rf"P(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
_PLAIN_DURATION = re.compile(
    rf"(?:{_AMOUNT}W(?:EEKS?)?)?(?:{_AMOUNT}D(?:AYS?)?)?(?:{_AMOUNT}H(?:OURS?|RS?)?)?"
    rf"(?:{_AMOUNT}MIN(?:UTES?|S)?)?(?:{_AMOUNT}S(?:ECONDS?|ECS?)?)?"
)


def is_dates(values: NDArray[Any]) -> bool:
    kind = values.dtype.kind
    return kind == "M" or (kind == "O" and values.size > 0 and isinstance(values.flat[0], cftime.datetime))


def is_temporal(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "m" or is_dates(values)


def calendar_of(values: NDArray[Any]) -> str:
    return str(values.flat[0].calendar) if values.dtype.kind == "O" else _GREGORIAN


def ticks(values: NDArray[Any]) -> NDArray[np.int64]:
    if values.dtype.kind == "O":
        return np.asarray(cftime.date2num(values, _EPOCH, calendar_of(values)), np.int64)
    return values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)


def from_ticks(values: Any, calendar: str) -> Any:
    return cftime.num2date(values, _EPOCH, calendar)


def period(text: str, calendar: str, key: str) -> tuple[int, int]:
    """The first and last tick that a date covers: `2018` is that whole year."""
    match = next(filter(None, (pattern.fullmatch(text.strip()) for pattern in _DATES)), None)
    if match is None:
        day_first = re.match(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}", text)
        cause = "is ambiguous: day and month could be either way round" if day_first else "is not a date"
        raise ConfigError(
            f"{key} is '{text}', which {cause}.", "Write it as in 2018-12-31 or 2018-12-31T21:00."
        )
    *parts, fraction, zone_hours, zone_minutes = match.groups()
    given = [int(part) for part in parts if part is not None]

    def tick(*fields: int) -> int:
        date = cftime.datetime(*fields, *(1, 1)[len(fields) - 1 :], calendar=calendar)
        return int(cftime.date2num(date, _EPOCH, calendar))

    try:
        first = tick(*given)
    except ValueError:
        raise ConfigError(
            f"{key} is '{text}', which does not exist in the dataset's calendar ({calendar}).",
            "Correct it. A year or a month alone, such as 2018-02, covers all of its days.",
        ) from None
    if zone_hours:
        offset = abs(int(zone_hours)) * _HOUR + int(zone_minutes or 0) * _MINUTE
        first += offset if zone_hours[0] == "-" else -offset
    if fraction:
        first += int(fraction[:6].ljust(6, "0"))
        return first, first + 10 ** max(0, 6 - len(fraction)) - 1
    if len(given) > 2:
        return first, first + (_DAY, _HOUR, _MINUTE, SECOND)[len(given) - 3] - 1
    year, month = given[0], given[1] if len(given) == 2 else 12
    return first, tick(year + month // 12, month % 12 + 1) - 1


def duration(text: str, key: str) -> int:
    squeezed = text.upper().replace(" ", "")
    match = _ISO_DURATION.fullmatch(squeezed) or _PLAIN_DURATION.fullmatch(squeezed)
    if match is None or not any(match.groups()):
        raise ConfigError(
            f"{key} is '{text}', which is not a duration of a fixed length.",
            "Write it as in PT6H, P1D, 6h or 10min.",
        )
    units = (7 * _DAY, _DAY, _HOUR, _MINUTE, SECOND)
    return round(sum(float(amount or 0) * unit for amount, unit in zip(match.groups(), units, strict=True)))


def duration_text(length: int) -> str:
    days, rest = divmod(int(length), _DAY)
    amounts = {"H": rest // _HOUR, "M": rest % _HOUR // _MINUTE, "S": rest % _MINUTE / SECOND}
    clock = "".join(f"{amount:g}{unit}" for unit, amount in amounts.items() if amount)
    return f"P{f'{days}D' if days else ''}{f'T{clock}' if clock else ''}" if length else "PT0H"


def label_text(values: NDArray[Any], position: int) -> str:
    """One label of a coordinate, spelled so that a config or xarray selects it and no other."""
    one = values[position:][:1]
    if values.dtype.kind == "m":
        return duration_text(ticks(one)[0])
    if not is_dates(values):
        return str(one[0])
    tick = int(ticks(one)[0])
    text: str = from_ticks(tick, calendar_of(values)).strftime("%Y-%m-%dT%H:%M:%S")
    # Without seconds it covers a whole minute, which must then hold no other label.
    crowded = any(0 < other - tick < _MINUTE for other in ticks(values[position:][:2]).tolist())
    return text if crowded or tick % _MINUTE >= SECOND else text[:-3]


def whole_seconds(lengths: Any) -> Any:
    """Round away the microseconds that float time units leave behind."""
    return (lengths + SECOND // 2) // SECOND * SECOND


def usual_step(moments: NDArray[np.int64]) -> int | None:
    steps, counts = np.unique(whole_seconds(np.diff(moments)), return_counts=True)
    return int(steps[counts.argmax()]) or None if len(steps) else None


def gaps(moments: NDArray[np.int64], step: int | None) -> NDArray[np.intp]:
    """Positions whose successor does not follow after one `step`."""
    if step is None:
        return np.empty(0, np.intp)
    # Months and years differ in length.
    slack = 3 * _DAY if step >= 28 * _DAY else 0
    return np.flatnonzero(np.abs(whole_seconds(np.diff(moments)) - step) > slack)


def as_timedelta(length: int) -> datetime.timedelta:
    return datetime.timedelta(microseconds=length)
