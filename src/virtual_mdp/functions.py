"""Functions for `derived_features`. Each works point by point on `xarray.DataArray`s."""

import numpy as np
import xarray as xr

__all__ = [
    "day_of_year",
    "hour_of_day",
    "insolation",
    "julian_day",
    "local_time",
    "rescale",
    "toa_radiation",
    "wind_speed",
]

# Fourier series over the year, in degrees: a constant, and then the cosine and the sine of each harmonic.
_DECLINATION = (0.396372, -22.91327, 4.025430, -0.387205, 0.051967, -0.154527, 0.084798)
_EQUATION_OF_TIME = (0.004297, 0.107029, -1.837877, -0.837378, -2.340475)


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


def julian_day(time: xr.DataArray, component: str) -> xr.DataArray:
    """Return anemoi's `sin_julian_day` or `cos_julian_day`."""
    return _cyclic(_angle_of_the_year(time), component, "the time of the year")


def local_time(lon: xr.DataArray, time: xr.DataArray, component: str) -> xr.DataArray:
    """Return anemoi's `sin_local_time` or `cos_local_time`."""
    return _cyclic(_angle_of_the_day(lon, time), component, "the local time")


def insolation(lat: xr.DataArray, lon: xr.DataArray, time: xr.DataArray) -> xr.DataArray:
    """Return anemoi's `insolation`: the cosine of the sun's zenith angle, and 0 at night."""
    year, latitude = _angle_of_the_year(time), lat.astype(float) * np.pi / 180
    declination = _series(_DECLINATION, year)
    from_noon = _angle_of_the_day(lon, time) - np.pi + _series(_EQUATION_OF_TIME, year)
    cosine = _sin(declination) * _sin(latitude) + _cos(declination) * _cos(latitude) * _cos(from_noon)
    return cosine.clip(0).drop_attrs().assign_attrs(units="1", long_name="cosine of the solar zenith angle")


def _share_of_the_day(time: xr.DataArray) -> xr.DataArray:
    share: xr.DataArray = (time.dt.hour + time.dt.minute / 60 + time.dt.second / 3600) / 24
    return share


def _angle_of_the_day(lon: xr.DataArray, time: xr.DataArray) -> xr.DataArray:
    return 2 * np.pi * (_share_of_the_day(time) + lon.astype(float) / 360)


def _angle_of_the_year(time: xr.DataArray) -> xr.DataArray:
    days: xr.DataArray = time.dt.dayofyear - 1 + _share_of_the_day(time)
    return 2 * np.pi * days / 365.25


def _series(coefficients: tuple[float, ...], angle: xr.DataArray) -> xr.DataArray:
    """Sum up one of the series above, in radians."""
    degrees = xr.full_like(angle, coefficients[0])
    for order, (of_cosine, of_sine) in enumerate(zip(coefficients[1::2], coefficients[2::2], strict=True), 1):
        degrees = degrees + of_cosine * _cos(order * angle) + of_sine * _sin(order * angle)
    return degrees * np.pi / 180


def _cyclic(angle: xr.DataArray, component: str, meaning: str) -> xr.DataArray:
    if component not in ("sin", "cos"):
        raise ValueError(f"component is '{component}', and has to be sin or cos")
    values = _sin(angle) if component == "sin" else _cos(angle)
    return values.drop_attrs().assign_attrs(units="1", long_name=f"{component} of {meaning}")


def _sin(angle: xr.DataArray) -> xr.DataArray:
    return angle.copy(data=np.sin(angle.data))


def _cos(angle: xr.DataArray) -> xr.DataArray:
    return angle.copy(data=np.cos(angle.data))
