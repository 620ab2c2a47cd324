"""Two small archives of NetCDF files, as raw as real ones: a limited-area model, and the model around it.

Both show the same synthetic weather, on other grids, over other days, and with other names and units.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ..._core.arrays import Array

_PROJECTION = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": 56.0,
    "longitude_of_central_meridian": 8.0,
    "latitude_of_projection_origin": 56.0,
    "earth_radius": 6_371_229.0,
}
_SPACING_METRES = 10_000.0
_ZERO_CELSIUS = 273.15
_WAVE_COUNT = 12


def write_raw_archives(directory: Path) -> None:
    """Write a file for each day to `lam/` and to `global/`."""
    for name, dataset in (("lam", _limited_area_model()), ("global", _global_model())):
        (directory / name).mkdir(exist_ok=True)
        for day, fields in dataset.groupby("time.date"):
            # scipy writes NetCDF3, which can be read without any extra.
            fields.to_netcdf(directory / name / f"{day}.nc", engine="scipy")


def _limited_area_model() -> xr.Dataset:
    import pyproj

    x, y = (_SPACING_METRES * (np.arange(count) - count // 2) for count in (24, 20))
    projection = pyproj.Proj(pyproj.CRS.from_cf(_PROJECTION))
    eastings, northings = np.meshgrid(x, y)
    longitude, latitude = projection(eastings, northings, inverse=True)
    dataset = _weather("2021-06-01", "2021-06-06", latitude, longitude)
    # Archives pack their values, so the difference of two running totals may be just below zero.
    dataset["tp"].values[:, ::5, ::7] -= 0.002
    for variable in dataset.data_vars.values():
        variable.attrs["grid_mapping"] = "crs"
    return dataset.assign(crs=((), np.int32(0), _PROJECTION)).assign_coords(
        x=("x", x, {"units": "m"}),
        y=("y", y, {"units": "m"}),
        lat=(("y", "x"), latitude, {"units": "degrees_north"}),
        lon=(("y", "x"), longitude, {"units": "degrees_east"}),
    )


def _global_model() -> xr.Dataset:
    """Return the part of it that one would download."""
    latitude, longitude = np.arange(58.5, 53.4, -0.25), np.arange(3.0, 13.1, 0.5)
    dataset = _weather("2021-06-02", "2021-06-07", *np.meshgrid(latitude, longitude, indexing="ij"))
    dataset["tp"] = (dataset["tp"] / 1000).assign_attrs(dataset["tp"].attrs, units="m")
    for name in ("t2m", "sst"):
        dataset[name] = (dataset[name] + _ZERO_CELSIUS).assign_attrs(dataset[name].attrs, units="K")
    return dataset.rename(t2m="2t", y="latitude", x="longitude").assign_coords(
        latitude=("latitude", latitude, {"units": "degrees_north"}),
        longitude=("longitude", longitude, {"units": "degrees_east"}),
    )


def _weather(first_day: str, last_day: str, latitude: Array, longitude: Array) -> xr.Dataset:
    """Return the fields of every third hour at some points, which are shaped (y, x)."""
    times = pd.date_range(first_day, f"{last_day}T21", freq="3h")
    hours = np.asarray((times - pd.Timestamp("2021-06-01")) / pd.Timedelta(hours=1))[:, None, None]
    # The air drifts east by a degree in twelve hours, and the sea hardly moves.
    warmth, wetness = (_waves(seed, latitude, longitude - hours / 12) for seed in (1, 2))
    sea_warmth = _waves(3, latitude, longitude - hours / 200)
    is_land = longitude + 0.25 * _waves(4, latitude, longitude) > 8.4
    sunshine = -np.cos(2 * np.pi * (hours - 2) / 24)
    fields = {
        "t2m": (15 + 2 * warmth + 4 * is_land * sunshine, "degC", "2 m temperature"),
        "sst": (np.where(is_land, np.nan, 13 + sea_warmth), "degC", "sea surface temperature"),
        "tp": (2 * np.maximum(wetness, 0) ** 2, "kg m-2", "precipitation in the last 3 hours"),
        "lsm": (is_land, "1", "land-sea mask"),
    }
    variables = {
        name: (("time", "y", "x")[-values.ndim :], values.astype("f4"), {"units": units, "long_name": words})
        for name, (values, units, words) in fields.items()
    }
    return xr.Dataset(variables, {"time": times})


def _waves(seed: int, latitude: Array, longitude: Array) -> Array:
    """Return a smooth pattern with a deviation of about 1, which depends only on the seed and the place."""
    waves = np.random.default_rng(seed).normal(size=(_WAVE_COUNT, 3)) * (3, 1.7, np.pi)
    total = sum(np.sin(north * latitude + east * longitude + phase) for north, east, phase in waves)
    return np.asarray(total * np.sqrt(2 / _WAVE_COUNT))
