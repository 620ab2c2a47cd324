"""The CF grid mapping of a grid with two axes.

What a dataset says of its projection may be stale, or only good enough to draw maps in. So a projection
counts only if it takes the points' latitudes and longitudes to their places on the axes.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._core.units import same_units
from .._core.warning_filters import quiet_libraries
from .._formats.bases.mdp_dataset import stated_grid
from .._formats.cf.meanings import projection_text
from .._geometry.sphere import around
from .._plan.grid import Grid
from .projections import Crs, cartopy_projection, crs_of, crs_of_cartopy

#: The name of the coordinate that holds the mapping.
CRS = "crs"
# A point may lie this share of a cell from where its latitude and longitude put it.
_TOLERANCE = 0.1
_SMALLEST_CELL = 50  # in metres
_METRES_IN = {"m": 1, "km": 1000}


class GridMapping(NamedTuple):
    attrs: dict[str, Any]
    axes: dict[str, xr.Variable]  # x and y, with CF's attributes


def is_grid_mapping(variable: xr.Variable) -> bool:
    return not variable.dims and bool(
        "grid_mapping_name" in variable.attrs or projection_text(variable.attrs)
    )


def find_grid_mapping(
    grid: Grid, axes: Mapping[str, xr.Variable], points: Array, may_relabel: bool
) -> GridMapping | None:
    """Return the first stated projection that fits the grid, if CF can express it.

    `axes` are y and x, and `points` has the grid's point in each of their cells, or -1. With `may_relabel`,
    axes that only count the cells get the projection's coordinates in place of their labels.
    """
    if any(axis.dtype.kind not in "iuf" for axis in axes.values()):
        return None
    for read in _statements(grid.coords):
        # pyproj's own errors are RuntimeErrors.
        with (
            contextlib.suppress(ConfigError, KeyError, TypeError, ValueError, RuntimeError),
            quiet_libraries(),
        ):
            attrs = _cf_attributes(read())
            # Readers go by either the parameters or the WKT, and only the parameters can lose something.
            crs = crs_of({key: value for key, value in attrs.items() if key != "crs_wkt"})
            if fitting := _fitting_axes(crs, grid, axes, points, may_relabel):
                return GridMapping(attrs, fitting)
    return None


def _cf_attributes(crs: Crs) -> dict[str, Any]:
    attrs = {key: value for key, value in crs.to_cf().items() if value not in ("unknown", "undefined")}
    if attrs["grid_mapping_name"] == "polar_stereographic" and "standard_parallel" in attrs:
        # CF asks for it, and pyproj leaves it out.
        attrs["latitude_of_projection_origin"] = math.copysign(90, attrs["standard_parallel"])
    return attrs


def _statements(coords: xr.Dataset) -> Iterator[Callable[[], Crs]]:
    """Yield a way to read each projection that the dataset states."""
    if projection := stated_grid(coords)[1]:
        yield lambda: crs_of_cartopy(cartopy_projection(projection))
    for variable in filter(is_grid_mapping, coords.variables.values()):
        yield partial(crs_of, variable.attrs)
    if text := coords.attrs.get("proj_string"):
        yield partial(crs_of, {"proj4": text})


def _fitting_axes(
    crs: Crs, grid: Grid, axes: Mapping[str, xr.Variable], points: Array, may_relabel: bool
) -> dict[str, xr.Variable] | None:
    """Describe the axes as those of `crs`, or return None if they are not."""
    projected = _projected(crs, grid, points)
    fitting = {}
    for number, ((name, axis), attrs) in enumerate(zip(axes.items(), _axis_attrs(crs), strict=True)):
        units = axis.attrs.get("units", attrs["units"])
        labels = axis.values.astype(np.float64) * _size_of(units, crs)
        fitting[name] = xr.Variable(name, axis.values, {**axis.attrs, **attrs, "units": units})
        if projected is None:
            if not np.isfinite(labels).all() or _only_counts(axis, crs):
                return None
            continue
        # Each row of this is a line of the grid, along which the axis's coordinate has to stay the same.
        lines = np.moveaxis(projected[number], number, 0)
        is_longitude = crs.is_geographic and attrs["axis"] == "X"
        if may_relabel and _only_counts(axis, crs) and name not in (grid.lat_lon or ()):
            labels = _mean_longitudes(lines) if is_longitude else np.nanmean(lines, axis=1)
            fitting[name] = xr.Variable(name, labels, attrs)
        if is_longitude:
            lines = around(lines, labels[:, None])
        spacing = (
            np.abs(np.diff(labels)).min() if len(labels) > 1 else _spacing(projected[1 - number], number)
        )
        if not np.nanmax(np.abs(lines - labels[:, None])) <= _TOLERANCE * spacing:
            return None
    return fitting


def _mean_longitudes(lines: Array) -> Array:
    """Average each row. The means run on across the seam."""
    means = np.nanmean(around(lines, np.nanmax(lines, axis=1, keepdims=True)), axis=1)
    return np.asarray(np.unwrap(means, period=360))


def _projected(crs: Crs, grid: Grid, points: Array) -> tuple[Array, Array] | None:
    """Return y and x of each cell, as its latitude and longitude give them. A hole has NaN."""
    import pyproj

    if grid.lat_lon is None:
        return None
    latitudes, longitudes = (grid.degrees(name).astype(np.float64) for name in grid.lat_lon)
    x, y = pyproj.Transformer.from_crs(_degrees_of(crs), crs, always_xy=True).transform(longitudes, latitudes)
    return np.where(points < 0, np.nan, y[points]), np.where(points < 0, np.nan, x[points])


def _degrees_of(crs: Crs) -> Crs:
    """Return the latitudes and longitudes that a projection, or a rotated pole, starts from."""
    return crs.source_crs if crs.is_derived else crs


def _spacing(across: Array, number: int) -> float:
    """For an axis with one label, take the spacing of the other axis, whose coordinates are `across`."""
    return float(np.nanmin(np.abs(np.diff(across, axis=1 - number))))


def _axis_attrs(crs: Crs) -> list[dict[str, str]]:
    """Return CF's attributes of y and of x."""
    if not crs.is_geographic:
        names, units = ("projection_y_coordinate", "projection_x_coordinate"), ("m", "m")
    elif crs.is_derived:
        names, units = ("grid_latitude", "grid_longitude"), ("degrees", "degrees")
    else:
        names, units = ("latitude", "longitude"), ("degrees_north", "degrees_east")
    return [
        {"standard_name": name, "units": unit, "axis": axis}
        for name, unit, axis in zip(names, units, "YX", strict=True)
    ]


def _size_of(units: str, crs: Crs) -> float:
    """Return the size of an axis's unit in that of `crs`, or NaN if it is of another sort."""
    if crs.is_geographic:
        return 1 if str(units).lower().startswith("deg") else np.nan
    if crs.axis_info[0].unit_conversion_factor != 1:
        return np.nan
    return next((size for name, size in _METRES_IN.items() if same_units(units, name)), np.nan)


def _only_counts(axis: xr.Variable, crs: Crs) -> bool:
    """Tell whether labels without units number the cells, as GRIB's do, and are no degrees or metres."""
    if "units" in axis.attrs:
        return False
    if crs.is_geographic:
        return axis.dtype.kind in "iu"
    return bool((np.abs(np.diff(axis.values.astype(np.float64))) < _SMALLEST_CELL).all())


def places_in(mapping: Mapping[str, Any], y: xr.Variable, x: xr.Variable) -> tuple[Array, Array]:
    """Return the latitude and the longitude of each cell, over y and x."""
    import pyproj

    crs = crs_of(mapping)
    meshes = np.meshgrid(*(axis.values * _size_of(axis.attrs["units"], crs) for axis in (x, y)))
    longitudes, latitudes = pyproj.Transformer.from_crs(crs, _degrees_of(crs), always_xy=True).transform(
        *meshes
    )
    return latitudes, longitudes
