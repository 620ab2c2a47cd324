"""Working out a variable's kind from all its files, which together show whether a sum is a running total."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array
from ..._formats.cf.forecast_names import VALID_TIME
from ..._formats.cf.source_kinds import is_summed_over_time, kind_from_attributes
from ..._plan.kinds.kind import Kind
from ..._plan.kinds.periods import summed_over
from .lining_up import LinedUp


def kind_of_variable(lined_up: LinedUp, is_forecast: bool) -> Kind:
    """Return the kind that its attributes and periods show. A forecast is judged along each run's leads."""
    kind = kind_from_attributes(lined_up.attrs)
    if not is_summed_over_time(lined_up.attrs):
        return kind
    variables = [member.variable for member in lined_up.members]
    if variables[0].traits:
        return _of_grib(kind, lined_up)
    if not all(variable.periods for variable in variables):
        return kind
    starts, ends, labels = np.unique(np.concatenate([variable.periods for variable in variables]), axis=0).T
    kind = summed_over(replace(kind, ends_at_its_time=bool((ends == labels).all())), starts, ends)
    if is_forecast and all(len({start for start, _, _ in variable.periods}) == 1 for variable in variables):
        return replace(kind, resets="never")
    return kind


def _of_grib(kind: Kind, lined_up: LinedUp) -> Kind:
    """Complete the kind of a GRIB sum, whose periods are all of one length or all begin with their run."""
    for member in lined_up.members:
        period = member.variable.traits.get("stepRange", {})
        if period and "startStep" not in period:
            return replace(
                kind, name="total", period=round(period["lengthOfTimeRange"] * 3600) * times.SECOND
            )
    return summed_over(kind, *_from_the_start_of_the_run(lined_up))


def _from_the_start_of_the_run(lined_up: LinedUp) -> tuple[Array, Array]:
    """Return the ticks at which each sum starts and ends, given that it starts with its run."""
    coords = lined_up.coords.variables
    if "step" in coords and coords["step"].dims == ("step",) and coords["step"].dtype.kind == "m":
        leads = np.sort(times.ticks(coords["step"].values))
        return np.zeros_like(leads), leads
    ends, starts = (
        labels.values.ravel() for labels in xr.broadcast(lined_up.coords[VALID_TIME], lined_up.coords["time"])
    )
    return times.ticks(starts), times.ticks(ends)
