"""What a source's attributes say about the kind of a variable: those of CF, of GRIB and of WRF."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array
from ..._core.type_aliases import JsonObject
from ..._plan.kinds.kind import Component, Kind
from ..._plan.kinds.recognition import NOT_SUMMED, component_in, is_a_measure, with_stated_period, words_of
from .decoding import with_round_times

_SUM_OVER_TIME = re.compile(
    r"(?:\w*(?:time|step|period|lead)\w*|t): +(?:\w+: +)*(?:sum|accumulat\w+)\b", re.I
)
_AT_AN_INSTANT = re.compile(r"time: *(?:\w+: *)*point", re.I)
_CLASSES = ("flag_values", "flag_masks", "flag_meanings")
_NOT_SUMMED_IN_GRIB = ("instant", "avg", "max", "min")


def is_summed_over_time(attrs: JsonObject) -> bool:
    return attrs.get("GRIB_stepType") == "accum" or bool(
        _SUM_OVER_TIME.search(str(attrs.get("cell_methods")))
    )


def kind_from_attributes(attrs: JsonObject) -> Kind:
    """Return what the attributes say of a variable's kind. Its `name` is empty unless they decide it."""
    said = [
        str(attrs[key])
        for key in ("standard_name", "description", "GRIB_name")
        if attrs.get(key) not in (None, "unknown")
    ]
    if attrs.get("GRIB_stepType") in _NOT_SUMMED_IN_GRIB or re.search(
        "time: +(point|mean)", str(attrs.get("cell_methods"))
    ):
        said.append(NOT_SUMMED)
    kind = Kind(clue=" ".join(said), component=_component(attrs))
    words = words_of(*said, str(attrs.get("long_name", "")))
    if any(key in attrs for key in _CLASSES) and not (is_a_measure(words) or _has_units(attrs)):
        return Kind("code")
    if is_summed_over_time(attrs):
        # A file that was converted from GRIB no longer says what its sums begin with.
        return with_stated_period(
            words, replace(kind, name="amount" if "GRIB_stepType" in attrs else "total")
        )
    if _is_of_wrf(attrs) and str(attrs.get("description")).lower().startswith("accumulated"):
        return replace(kind, name="running_total")
    return kind


def stated_periods(
    raw: xr.Dataset, variable: xr.Variable, labels: Mapping[str, xr.Variable]
) -> list[list[int]]:
    """Return the periods that the CF bounds of a variable's times state. A variable of instants has none.

    Each is the ticks of its start, of its end, and of the label that stands for it. `labels` are the
    variable's decoded coordinates.
    """
    attrs = variable.attrs
    is_of_instants = attrs.get("GRIB_stepType") == "instant" or _AT_AN_INSTANT.search(
        str(attrs.get("cell_methods"))
    )
    if is_of_instants and not is_summed_over_time(attrs):
        return []
    for name, decoded in labels.items():
        stored = raw.variables.get(name)
        bounds = None if stored is None else raw.variables.get(stored.attrs.get("bounds"))
        if stored is None or bounds is None or bounds.shape != (*stored.shape, 2):
            continue
        if not times.is_duration(f"1{(unit := _unit_of(stored))}"):
            continue
        ends = xr.Variable(bounds.dims, np.sort(bounds.values), {"units": stored.attrs.get("units")})
        offsets = times.as_durations(_seconds(ends) - _seconds(stored)[..., None], "seconds")
        moments = (
            decoded.values if times.is_dates(decoded.values) else times.as_durations(decoded.values, unit)
        )
        if offsets is not None and moments is not None:
            own = times.ticks(moments).reshape(-1, 1)
            periods: list[list[int]] = times.whole_seconds(
                np.hstack([own + times.ticks(offsets).reshape(-1, 2), own])
            ).tolist()
            return periods
    return []


def _seconds(stored: xr.Variable) -> Array:
    """Return times as seconds since their reference time, which may lie too far back for a timedelta."""
    exact = with_round_times(stored)
    return np.asarray(exact.values.astype(float) * times.duration(f"1{_unit_of(exact)}", "") / times.SECOND)


def _unit_of(stored: xr.Variable) -> str:
    return str(stored.attrs.get("units")).partition(" since ")[0].strip()


def _has_units(attrs: JsonObject) -> bool:
    """Tell whether it has physical units. It is then no code, even with flags for land or missing data."""
    units = str(attrs.get("units", "")).strip().lower()
    return not re.search(r"^(|1|-|none|unknown)$|code|flag|class|categ|unitless|dimensionless", units)


def _is_of_wrf(attrs: JsonObject) -> bool:
    return "MemoryOrder" in attrs and "stagger" in attrs


def _component(attrs: JsonObject) -> Component | None:
    """Say which half of a vector the variable is, if any, and whether it follows the grid or the earth."""
    names = (attrs.get(key) for key in ("standard_name", "long_name", "description", "GRIB_name"))
    component = next(filter(None, (component_in(words_of(str(name))) for name in names)), None)
    if component is None:
        return None
    if _is_of_wrf(attrs):
        return replace(component, frame="grid")
    if "GRIB_paramId" not in attrs and "GRIB_uvRelativeToGrid" not in attrs:
        return component
    # ecCodes gives every u the standard name of an eastward wind, so only the flag counts.
    flag = attrs.get("GRIB_uvRelativeToGrid")
    if flag == 0 or str(attrs.get("GRIB_gridType")).startswith(("reduced", "unstructured")):
        return replace(component, frame="earth")
    return replace(component, frame="grid" if flag == 1 else None)
