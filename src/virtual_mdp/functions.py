"""Functions for `derived_features`. Each works point by point on `xarray.DataArray`s."""

import numpy as np
import xarray as xr

__all__ = ["day_of_year", "hour_of_day", "rescale", "toa_radiation", "wind_speed"]


def wind_speed(u: xr.DataArray, v: xr.DataArray) -> xr.DataArray:
    """Return the length of the vector (u, v), in the units of `u`."""
    speed: xr.DataArray = xr.apply_ufunc(np.hypot, u, v, dask="allowed", keep_attrs=False)
    return speed.assign_attrs(units=u.attrs.get("units", ""), long_name="wind speed")


def rescale(x: xr.DataArray, scale: float = 1.0, offset: float = 0.0) -> xr.DataArray:
    """Return `x * scale + offset`. Give the new units under `attrs` in the config."""
    # An mdp config passes its literals as text.
    result = (x * float(scale) + float(offset)).drop_attrs()
    return result.assign_attrs(units="", long_name=x.attrs.get("long_name", ""))


def hour_of_day(time: xr.DataArray, component: str) -> xr.DataArray:
    """Return mdp's cyclic encoding of the hour. `component` is `sin` or `cos`."""
    from mllam_data_prep.ops.derive_variable import calculate_hour_of_day

    result: xr.DataArray = calculate_hour_of_day(time, component)
    return result


def day_of_year(time: xr.DataArray, component: str) -> xr.DataArray:
    """Return mdp's cyclic encoding of the day of the year. `component` is `sin` or `cos`."""
    from mllam_data_prep.ops.derive_variable import calculate_day_of_year

    result: xr.DataArray = calculate_day_of_year(time, component)
    return result


def toa_radiation(lat: xr.DataArray, lon: xr.DataArray, time: xr.DataArray) -> xr.DataArray:
    """Return mdp's incoming radiation at the top of the atmosphere."""
    from mllam_data_prep.ops.derive_variable import calculate_toa_radiation

    result: xr.DataArray = calculate_toa_radiation(lat, lon, time)
    return result
