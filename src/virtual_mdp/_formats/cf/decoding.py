"""Decoding variables by the CF conventions, and by those of WRF and ICON for times."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from ..._codecs.packing import MISSING_ATTRIBUTES, Packing
from ..._core import times
from ..._core.arrays import Array
from ..._core.warning_filters import quiet_libraries

#: The attribute for the units of times that do not decode.
UNDECODED_UNITS = "undecoded_units"
_ICON_UNITS = "day as %Y%m%d.%f"
_TEXT_OF_A_DATE = re.compile(r"\d{4}-\d\d-\d\d([_T ]\d\d[:_]\d\d([:_]\d\d)?)?Z?")
_ROUND_SECONDS = (86400, 3600, 1800, 900, 600, 300, 60, 1)
# Times that were computed in float32 are rounded more than once. More slack would confuse whole minutes.
_SECONDS_LOST_IN_ARITHMETIC = 15
_STANDARD_CALENDARS = (None, "standard", "gregorian", "proleptic_gregorian")


def decode(raw: xr.Dataset) -> xr.Dataset:
    with quiet_libraries():
        return xr.decode_cf(raw)


def _with_plain_sign(stored: xr.Variable) -> xr.Variable:
    """Put the attribute `_Unsigned` in lower case, since xarray follows no other spelling."""
    stored = stored.to_base_variable().copy(deep=False)
    if "_Unsigned" in stored.attrs:
        stored.attrs["_Unsigned"] = str(stored.attrs["_Unsigned"]).strip().lower()
    return stored


def as_numbers(stored: xr.Variable) -> xr.Variable:
    """Unpack a variable lazily. Whatever its units, it does not turn into dates or durations."""
    dataset = xr.Dataset({"the values": _with_plain_sign(stored)})
    with quiet_libraries():
        return xr.decode_cf(dataset, decode_times=False, decode_timedelta=False).variables["the values"]


def packing_of(stored: xr.Variable) -> Packing | None:
    """Say how to get from a variable's stored numbers to its values. None if they are the same."""
    return Packing.from_attributes(_with_plain_sign(stored).attrs, stored.dtype, as_numbers(stored).dtype)


def has_date_units(stored: xr.Variable) -> bool:
    units = str(stored.attrs.get("units")).strip()
    return " since " in units or units == _ICON_UNITS


def with_round_times(stored: xr.Variable) -> xr.Variable:
    """Round float32 times or durations to the roundest whole seconds that they can stand for.

    In days since 1900, a float32 is off by up to three minutes.
    """
    unit, since, reference = str(stored.attrs.get("units")).strip().partition(" since ")
    length = times.as_durations(np.ones(1), unit.strip()) if stored.dtype.str[1:] == "f4" else None
    if length is None or {"scale_factor", "add_offset"} & stored.attrs.keys():
        return stored
    values, seconds_in_unit = stored.values, length[0] / np.timedelta64(1, "s")
    missing = [stored.attrs[key] for key in MISSING_ATTRIBUTES if key in stored.attrs]
    if not np.isfinite(values).all() or any(np.isin(values, numbers).any() for numbers in missing):
        return stored
    seconds, spacings = (part.astype(float) * seconds_in_unit for part in (values, abs(np.spacing(values))))
    errors = spacings / 2 + np.minimum(spacings, _SECONDS_LOST_IN_ARITHMETIC)
    for step in _ROUND_SECONDS:
        rounded = np.rint(seconds / step) * step
        if (np.abs(rounded - seconds) <= errors).all():
            if np.array_equal(rounded, seconds) or np.unique(rounded).size < np.unique(seconds).size:
                break
            attrs = {key: value for key, value in stored.attrs.items() if key not in MISSING_ATTRIBUTES}
            if not since:
                return xr.Variable(stored.dims, rounded / seconds_in_unit, attrs)
            attrs["units"] = f"seconds since {reference}"
            return xr.Variable(stored.dims, rounded.astype(np.int64), attrs)
    return stored


def as_labels(stored: xr.Variable, is_time: bool) -> xr.Variable:
    """Load a coordinate. If it `is_time`, text becomes dates too. Times that do not decode stay numbers."""
    stored = with_round_times(stored)
    try:
        labels = decode(xr.Dataset({"the labels": _with_plain_sign(stored)})).variables["the labels"].load()
    except (ValueError, OverflowError):
        labels = as_numbers(stored).load()
        # xarray would fail on them again, in opening the dataset.
        labels.attrs[UNDECODED_UNITS] = labels.attrs.pop("units", "")
    dates = None
    if str(labels.attrs.get("units")).strip() == _ICON_UNITS:
        dates = _icon_dates(labels.values) if labels.attrs.get("calendar") in _STANDARD_CALENDARS else None
    elif is_time and labels.dtype.kind in "SUOT":
        dates = _written_dates(labels.values)
    if dates is None:
        return labels
    attrs = {key: value for key, value in labels.attrs.items() if key not in ("units", "calendar")}
    return xr.Variable(labels.dims, dates.astype("M8[ns]").reshape(labels.shape), attrs)


def as_text(characters: Array) -> Array:
    """Turn bytes into strings. NetCDF3 has text only as bytes, which Fortran pads with blanks."""
    try:
        text = np.char.decode(characters, "utf-8")
    except UnicodeDecodeError:
        text = np.char.decode(characters, "latin-1")
    return np.asarray(np.char.rstrip(text))


def _icon_dates(numbers: Array) -> Array | None:
    """Read ICON's dates, such as 20200131.25 for 06:00. Return None if any is not valid."""
    if numbers.dtype.kind == "f" and (numbers.dtype.itemsize < 8 or not np.isfinite(numbers).all()):
        return None
    days, fractions = np.divmod(numbers.ravel().astype(np.float64), 1)
    midnights = pd.to_datetime(days.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce")
    dates: Array = midnights.values + np.rint(fractions * 86400).astype("m8[s]")
    return dates if _fit_nanoseconds(dates) else None


def _written_dates(values: Array) -> Array | None:
    """Read dates such as WRF's 2005-08-28_06:00:00."""
    items = values.ravel().tolist()
    texts = [
        (item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip() for item in items
    ]
    if not all(map(_TEXT_OF_A_DATE.fullmatch, texts)) or not all(
        isinstance(item, str | bytes) for item in items
    ):
        return None
    spelled = [f"{text[:10]}T{text[11:].rstrip('Z').replace('_', ':') or '00:00'}" for text in texts]
    dates: Array = pd.to_datetime(spelled, format="ISO8601", errors="coerce").values
    return dates if _fit_nanoseconds(dates) else None


def _fit_nanoseconds(dates: Array) -> bool:
    years = dates.astype("M8[Y]")
    return bool(((years > np.datetime64("1678")) & (years < np.datetime64("2262"))).all())
