"""What version 0.1 may have got wrong about GRIB, found by comparing its Plan with that of a new scan."""

import re
from collections.abc import Iterator

import numpy as np

from .._evidence.outline import all_features
from .._formats.file_series import FileSeries
from .._operations.label_arrays import nearly_same
from .._plan.plan import Plan
from .unwritten_values import file_series_of


def grib_series(plan: Plan) -> list[FileSeries]:
    series = file_series_of(plan)
    return [one for one in series if any(layout["format"] == "grib" for layout in one.layouts())]


def may_be_displaced(series: FileSeries) -> bool:
    """ecCodes reorders the values of just those projected grids that it may misplace."""
    return any(layout.get("is_reordered") for layout in series.layouts())


def grib_faults(built: Plan, rescanned: Plan) -> Iterator[str]:
    """Fields that were merged need no comparison, since the new scan refuses them."""
    if not (earlier := {series.name: series for series in grib_series(built)}):
        return
    if _feature_names(built) != _feature_names(rescanned):
        yield "its GRIB levels were cut to whole hectopascals"
    for dim in filter(None, (built.time_dim, built.lead_dim)):
        then, now = (plan.coords[dim].values for plan in (built, rescanned))
        if not np.array_equal(then, now[: len(then)]):
            yield f"its {dim} labels are not exactly those of its GRIB messages"
    if built.grid.size == rescanned.grid.size:
        for name in set(built.grid.lat_lon or ()) & set(rescanned.grid.lat_lon or ()):
            if not nearly_same(built.coords.variables[name], rescanned.coords.variables[name]):
                yield f"its values lie at the wrong {name}"
    for series in grib_series(rescanned):
        if _repeats_a_variant(series) and series.name in earlier:
            yield "fields of one time were read from the wrong run of a GRIB file"


def _feature_names(plan: Plan) -> list[str]:
    """A level such as 0.9949999999999999 was ugly, but right."""
    names = (feature.name for feature in all_features(plan))
    return [re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.12g}", name) for name in names]


def _repeats_a_variant(series: FileSeries) -> bool:
    """That is so only where the fields of one time come from several runs of a file."""
    names = [array.name for _, array in series.arrays()]
    return len(set(names)) < len(names)
