"""Synthetic weather and an mdp config for it: the data of the demo, the tests and the benchmarks."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from ..._config.yaml_writing import dump_yaml
from ..._core.arrays import Array
from ..._core.warning_filters import quiet_libraries
from .sample_config import METRES_PER_DEGREE, SOUTH, WEST, sample_config

# Each variable has a typical value, a spread and units.
_ON_LEVELS = {
    "u": (6, 11, "m s-1"),
    "v": (1, 9, "m s-1"),
    "t": (262, 7, "K"),
    "r": (58, 18, "%"),
    "z": (48000, 850, "m2 s-2"),
}
_AT_SURFACE = {
    "u10m": (2, 4, "m s-1"),
    "v10m": (1, 4, "m s-1"),
    "t2m": (281, 5, "K"),
    "r2m": (78, 9, "%"),
    "mslp": (101200, 950, "Pa"),
    "sp": (99400, 1800, "Pa"),
    "skt": (282, 6, "K"),
    "lwrad": (310, 35, "W m-2"),
}
_FORCING = {"swrad": (160, 50, "W m-2")}
# These tell which way the winds point.
_LONG_NAMES = {
    "u": "eastward wind",
    "v": "northward wind",
    "u10m": "eastward wind at 10 m",
    "v10m": "northward wind at 10 m",
}
_SPACING_METRES = 2500.0


def _red_noise(
    random: np.random.Generator, shape: tuple[int, int, int], typical: float, spread: float
) -> Array:
    """Draw values that are smooth in space and time, with the shape (time, y, x).

    They are rounded to 16 bits as in GRIB, so that they compress as well as model output does.
    """
    steps, rows, columns = shape
    wavenumber = np.sqrt(np.add.outer(np.fft.fftfreq(rows) ** 2, np.fft.rfftfreq(columns) ** 2))
    white_spectrum = np.fft.rfft2(random.standard_normal(shape, np.float32))
    noise = np.fft.irfft2(white_spectrum / (wavenumber + 2 / max(rows, columns)) ** 2, (rows, columns))
    noise /= noise.std()
    for step in range(1, steps):
        noise[step] = 0.9 * noise[step - 1] + np.sqrt(1 - 0.9**2) * noise[step]
    values: Array = (typical + np.rint(noise * 2**13) * (spread / 2**13)).astype(np.float32)
    return values


def write_sample(
    directory: Path,
    *,
    nx: int,
    ny: int,
    steps: int,
    levels: int,
    chunking: Mapping[str, int] | None = None,
    name: str = "weather",
    seed: int = 0,
) -> Path:
    """Write source files with `5 * levels + 8` state features, and return the path of their mdp config."""
    directory.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    times = np.datetime64("2021-06-01", "ns") + np.timedelta64(3, "h") * np.arange(steps)
    pressures = [1000 - 100 * level for level in range(levels)]
    coords = _coordinates(times, nx, ny)
    _write_source(_level_dataset(coords, pressures, random), directory / "levels.zarr")
    _write_source(_surface_dataset(coords, random), directory / "surface.zarr")

    document = sample_config(
        times=np.datetime_as_string(times, "m").tolist(),
        pressures=pressures,
        level_variables=_ON_LEVELS,
        surface_variables=_AT_SURFACE,
        chunking={"time": 1, **(chunking or {})},
    )
    config = directory / f"{name}.datastore.yaml"
    config.write_text(dump_yaml(document))
    return config


def _coordinates(times: Array, nx: int, ny: int) -> xr.Dataset:
    x, y = _SPACING_METRES * np.arange(nx), _SPACING_METRES * np.arange(ny)
    latitude = np.broadcast_to(SOUTH + y[:, None] / METRES_PER_DEGREE, (ny, nx))
    longitude = WEST + x / (METRES_PER_DEGREE * np.cos(np.deg2rad(latitude)))
    return xr.Dataset(
        coords={"time": times, "y": y, "x": x, "lat": (("y", "x"), latitude), "lon": (("y", "x"), longitude)}
    )


def _level_dataset(coords: xr.Dataset, pressures: list[int], random: np.random.Generator) -> xr.Dataset:
    shape = (coords.sizes["time"], coords.sizes["y"], coords.sizes["x"])
    dataset = coords.assign_coords(level=("level", pressures, {"units": "hPa"}))
    for name, (typical, spread, units) in _ON_LEVELS.items():
        values = np.stack([_red_noise(random, shape, typical, spread) for _ in pressures], axis=1)
        dataset[name] = (("time", "level", "y", "x"), values, _attributes(name, units))
    return dataset


def _surface_dataset(coords: xr.Dataset, random: np.random.Generator) -> xr.Dataset:
    steps, ny, nx = coords.sizes["time"], coords.sizes["y"], coords.sizes["x"]
    dataset = coords.copy()
    for name, (typical, spread, units) in {**_AT_SURFACE, **_FORCING}.items():
        values = _red_noise(random, (steps, ny, nx), typical, spread)
        dataset[name] = (("time", "y", "x"), values, _attributes(name, units))
    height = _red_noise(random, (1, ny, nx), 0, 150)[0]
    height -= np.median(height)  # Half of the domain becomes sea.
    is_land = height > 0
    dataset["orography"] = (("y", "x"), np.maximum(height, 0), {"units": "m", "long_name": "height"})
    dataset["lsm"] = (("y", "x"), is_land.astype(np.float32), {"units": "1", "long_name": "land-sea mask"})
    return dataset


def _attributes(name: str, units: str) -> dict[str, str]:
    return {"units": units, "long_name": _LONG_NAMES.get(name, name)}


def _write_source(dataset: xr.Dataset, path: Path) -> None:
    """Write the dataset with one chunk for each horizontal field."""
    encoding = {
        name: {"chunks": tuple(size if dim in ("y", "x") else 1 for dim, size in variable.sizes.items())}
        for name, variable in dataset.data_vars.items()
    }
    dataset.to_zarr(path, mode="w", encoding=encoding)


def run_mdp(config: Path) -> Path:
    """Have the real mllam-data-prep write its copy beside `config`, and return the path of that copy."""
    import mllam_data_prep
    from loguru import logger

    config = config.absolute()
    logger.disable("mllam_data_prep")
    # mdp looks for its inputs from the working directory.
    with contextlib.chdir(config.parent), quiet_libraries():
        mllam_data_prep.create_dataset_zarr(config)
    return config.with_suffix(".zarr")
