"""Dates and durations in any calendar, as ticks: microseconds since 1970."""

import datetime
import re
from typing import Any

import cftime
import numpy as np
from numpy.typing import NDArray

from .errors import ConfigError

SECOND = 1_000_000
_MINUTE, _HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
#: A date of three fields covers a day, one of four covers an hour, and so on.
_LENGTH_BY_FIELD_COUNT = {3: DAY, 4: _HOUR, 5: _MINUTE, 6: SECOND}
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


def from_ticks(values: int | NDArray[Any], calendar: str) -> Any:
    """Return a cftime date for a single tick, or an array of them for an array."""
    return cftime.num2date(values, _EPOCH, calendar)


def months_of(dates: NDArray[Any]) -> NDArray[Any]:
    """Return the month of each date, where January is 1."""
    if dates.dtype.kind == "O":
        return np.array([date.month for date in dates])
    months: NDArray[Any] = (dates + np.timedelta64(SECOND // 2, "us")).astype("M8[M]").astype(int) % 12 + 1
    return months


def hours_of(moments: NDArray[np.int64]) -> NDArray[Any]:
    """Return the hour of the day for each tick."""
    hours: NDArray[Any] = whole_seconds(moments) % DAY // _HOUR
    return hours


def like(moments: NDArray[np.int64], model: NDArray[Any]) -> NDArray[Any]:
    """Turn ticks into dates or durations of the same kind as those of `model`."""
    if model.dtype.kind == "O":
        return np.asarray(from_ticks(moments, calendar_of(model)), object)
    kind = model.dtype.kind
    return moments.astype(f"{kind}8[us]").astype(np.promote_types(model.dtype, f"{kind}8[s]"))


def period(text: str, calendar: str, key: str) -> tuple[int, int]:
    """Return the first and last tick that a date covers. For example, `2018` covers that whole year.

    `key` is where the date stands in the config, for messages.
    """
    *field_texts, fraction, zone_hours, zone_minutes = _match_date(text, key).groups()
    # These are the year, month, day, hour, minute and second, as far as they are given.
    fields = [int(field) for field in field_texts if field is not None]
    try:
        first = _first_tick(fields, calendar)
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
    if len(fields) in _LENGTH_BY_FIELD_COUNT:
        return first, first + _LENGTH_BY_FIELD_COUNT[len(fields)] - 1
    # Years and months differ in length, so they end where the next one starts.
    year = fields[0]
    last_month = fields[1] if len(fields) == 2 else 12
    following = [year + 1, 1] if last_month == 12 else [year, last_month + 1]
    return first, _first_tick(following, calendar) - 1


def _match_date(text: str, key: str) -> re.Match[str]:
    for pattern in _DATES:
        if match := pattern.fullmatch(text.strip()):
            return match
    has_year_last = re.match(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}", text)
    cause = "is ambiguous: day and month could be either way round" if has_year_last else "is not a date"
    raise ConfigError(f"{key} is '{text}', which {cause}.", "Write it as in 2018-12-31 or 2018-12-31T21:00.")


def _first_tick(fields: list[int], calendar: str) -> int:
    """Turn a year, month, day and so on into a tick. A month or day that is left out is the first."""
    padded = fields + [1] * max(0, 3 - len(fields))
    if calendar == _GREGORIAN and datetime.MINYEAR <= padded[0] <= datetime.MAXYEAR:
        # This is many times faster than cftime, which counts in a file of dates.
        year, month, day, hour, minute, second = padded + [0] * (6 - len(padded))
        moment = datetime.datetime(year, month, day, hour, minute, second)
        return (moment - datetime.datetime(1970, 1, 1)) // datetime.timedelta(microseconds=1)
    return int(cftime.date2num(cftime.datetime(*padded, calendar=calendar), _EPOCH, calendar))


def is_duration(text: str) -> bool:
    try:
        duration(text, "")
    except ConfigError:
        return False
    return True


def as_durations(values: NDArray[Any], units: object) -> NDArray[Any] | None:
    """Turn numbers in `units` such as hours into durations. Return None if they are no such thing."""
    if values.dtype.kind == "m":
        return values
    if values.dtype.kind not in "iuf" or not is_duration(f"1{units}"):
        return None
    microseconds: NDArray[Any] = np.rint(values * np.float64(duration(f"1{units}", "")))
    return microseconds.astype("m8[us]").astype("m8[ns]")


def duration(text: str, key: str) -> int:
    """Parse a duration such as `PT6H` or `6h` into ticks. `key` is its place in the config, for messages."""
    squeezed = text.upper().replace(" ", "")
    match = _ISO_DURATION.fullmatch(squeezed) or _PLAIN_DURATION.fullmatch(squeezed)
    if match is None or not any(match.groups()):
        raise ConfigError(
            f"{key} is '{text}', which is not a duration of a fixed length.",
            "Write it as in PT6H, P1D, 6h or 10min.",
        )
    units = (7 * DAY, DAY, _HOUR, _MINUTE, SECOND)
    return round(sum(float(amount or 0) * unit for amount, unit in zip(match.groups(), units, strict=True)))


def duration_text(length: int) -> str:
    """Write a number of ticks as an ISO 8601 duration, such as `P1DT6H`."""
    if not length:
        return "PT0H"
    days, rest = divmod(int(length), DAY)
    amounts = {"H": rest // _HOUR, "M": rest % _HOUR // _MINUTE, "S": rest % _MINUTE / SECOND}
    clock = "".join(f"{amount:g}{unit}" for unit, amount in amounts.items() if amount)
    day_part = f"{days}D" if days else ""
    clock_part = f"T{clock}" if clock else ""
    return f"P{day_part}{clock_part}"


def label_text(values: NDArray[Any], position: int) -> str:
    """Spell one label of a coordinate so that a config or xarray selects it and no other."""
    label = values[position:][:1]
    if values.dtype.kind == "m":
        return duration_text(ticks(label)[0])
    if not is_dates(values):
        return str(label[0])
    tick = int(ticks(label)[0])
    text: str = from_ticks(tick, calendar_of(values)).strftime("%Y-%m-%dT%H:%M:%S")
    # Without seconds it covers a whole minute, which must then hold no other label.
    shares_its_minute = any(0 < other - tick < _MINUTE for other in ticks(values[position:][:2]).tolist())
    return text if shares_its_minute or tick % _MINUTE >= SECOND else text[:-3]


def whole_seconds(lengths: NDArray[Any]) -> NDArray[Any]:
    """Round away the microseconds that float time units leave behind."""
    rounded: NDArray[Any] = (lengths + SECOND // 2) // SECOND * SECOND
    return rounded


def usual_step(moments: NDArray[np.int64]) -> int | None:
    """Return the most common step, in ticks. Return None if there is no step, or if it is zero."""
    steps, counts = np.unique(whole_seconds(np.diff(moments)), return_counts=True)
    if not len(steps):
        return None
    return int(steps[counts.argmax()]) or None


def gaps(moments: NDArray[np.int64], step: int | None) -> NDArray[np.intp]:
    """Return the positions whose successor does not follow after one `step`."""
    if step is None:
        return np.empty(0, np.intp)
    # Months and years differ in length.
    slack = 3 * DAY if step >= 28 * DAY else 0
    return np.flatnonzero(np.abs(whole_seconds(np.diff(moments)) - step) > slack)


def unbroken_starts(gaps: NDArray[np.intp], count: int, window: int) -> NDArray[np.intp]:
    """Return those of `count` positions from which `window` steps follow with none of the `gaps` between."""
    starts = np.arange(count - window + 1)
    # A window holds no gap if as many gaps lie before its last step as before its first.
    return np.compress(np.searchsorted(gaps, starts) == np.searchsorted(gaps, starts + window - 1), starts)
