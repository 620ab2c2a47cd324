"""mdp's radiation at the top of the atmosphere, to the same bits and several times faster.

As a forcing, it is computed on every read. All its trigonometry over the grid is the same for each day, so
that is kept. The order of the arithmetic is mdp's, since another would round differently.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from ..._core.arrays import Array
from ..._core.function_lookup import MDP_FUNCTIONS
from ..._integrity.checksums import values_checksum

_SOLAR_CONSTANT, _TILT_DEGREES = 1366, 23.45
# With the cosines of all 24 hours, a larger grid would keep over 200 MB.
_FEWEST_POINTS, _MOST_POINTS = 1000, 1_000_000


@dataclass(frozen=True)
class _Grid:
    """A key for the caches below. Two are equal if their points are."""

    latitudes: Array = field(compare=False)
    longitudes: Array = field(compare=False)
    checksums: tuple[int, int]


@functools.lru_cache(maxsize=2)
def _of_latitudes(grid: _Grid) -> tuple[Array, Array]:
    radians = grid.latitudes * np.pi / 180
    return np.sin(radians).astype(np.float64), np.cos(radians).astype(np.float64)


@functools.lru_cache(maxsize=24)
def _of_hour(grid: _Grid, hour: int) -> Array:
    solar_time = np.int64(hour) + grid.longitudes / 15
    return np.asarray(np.cos(15 * (solar_time - 12) * np.pi / 180))


def is_radiation(function: str) -> bool:
    is_mdps = function.startswith(f"{MDP_FUNCTIONS}.") and function.endswith(".calculate_toa_radiation")
    return is_mdps or function == "virtual_mdp.functions.toa_radiation"


def quick_radiation(arguments: Mapping[str, object]) -> xr.DataArray | None:
    """Compute the radiation, or return None to leave it to mdp's function.

    That is so unless the arguments are a grid of medium size, and times that are the same all over it.
    """
    latitude, longitude, time = (arguments.get(name) for name in ("lat", "lon", "time"))
    if not (
        isinstance(latitude, xr.DataArray)
        and isinstance(longitude, xr.DataArray)
        and isinstance(time, xr.DataArray)
    ):
        return None
    is_a_grid = latitude.ndim == 1 and latitude.dims == longitude.dims and latitude.dims[0] not in time.dims
    if len(arguments) > 3 or not is_a_grid or not _FEWEST_POINTS <= latitude.size <= _MOST_POINTS:
        return None
    grid = _Grid(
        latitude.values,
        longitude.values,
        (values_checksum(latitude.values), values_checksum(longitude.values)),
    )
    sines, cosines = _of_latitudes(grid)
    days, hours = time.dt.dayofyear.values.ravel(), time.dt.hour.values.ravel()
    declinations = np.pi / 180 * _TILT_DEGREES * np.sin(2 * np.pi * (284 + days) / 365)
    fields = np.empty((time.size, latitude.size))
    for values, hour, sine, cosine in zip(
        fields, hours.tolist(), np.sin(declinations), np.cos(declinations), strict=True
    ):
        np.multiply(cosines, cosine, out=values)
        values *= _of_hour(grid, hour)
        values += sines * sine
        values *= _SOLAR_CONSTANT
        np.copyto(values, 0, where=values < 0)
    return xr.DataArray(fields.reshape(*time.shape, -1), dims=(*time.dims, *latitude.dims))
