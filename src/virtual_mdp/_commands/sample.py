"""Synthetic weather and an mdp config for it: the data of the demo, the tests and the benchmarks."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._config.yaml_writing import dump_yaml
from .._core.arrays import Array
from .._core.errors import quiet_libraries

# Each with its typical value, its spread and its units.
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
_SPACING = 2500.0
_FUNCTIONS = "mllam_data_prep.ops.derive_variable"


def _weather(
    random: np.random.Generator, shape: tuple[int, int, int], typical: float, spread: float
) -> Array:
    """Red noise in space and time, rounded to 16 bits like GRIB, to compress as model output does."""
    steps, rows, columns = shape
    wavenumber = np.sqrt(np.add.outer(np.fft.fftfreq(rows) ** 2, np.fft.rfftfreq(columns) ** 2))
    noise = np.fft.irfft2(
        np.fft.rfft2(random.standard_normal(shape, np.float32)) / (wavenumber + 2 / max(rows, columns)) ** 2,
        shape[1:],
    )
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
    """Write source files and their mdp config, with `5 * levels + 8` state features. Returns the config."""
    directory.mkdir(parents=True, exist_ok=True)
    random, shape = np.random.default_rng(seed), (steps, ny, nx)
    x, y = _SPACING * np.arange(nx), _SPACING * np.arange(ny)
    latitude = np.broadcast_to(54.5 + y[:, None] / 111_200, (ny, nx))
    longitude = 8 + x / (111_200 * np.cos(np.deg2rad(latitude)))
    times = np.datetime64("2021-06-01", "ns") + np.timedelta64(3, "h") * np.arange(steps)
    grid = xr.Dataset(
        coords={"time": times, "y": y, "x": x, "lat": (("y", "x"), latitude), "lon": (("y", "x"), longitude)}
    )
    pressures = [1000 - 100 * level for level in range(levels)]

    upper = grid.assign_coords(level=("level", pressures, {"units": "hPa"}))
    for variable, (typical, spread, units) in _ON_LEVELS.items():
        values = np.stack([_weather(random, shape, typical, spread) for _ in pressures], 1)
        upper[variable] = (("time", "level", "y", "x"), values, {"units": units, "long_name": variable})
    surface = grid.copy()
    for variable, (typical, spread, units) in {**_AT_SURFACE, "swrad": (160, 50, "W m-2")}.items():
        surface[variable] = (
            ("time", "y", "x"),
            _weather(random, shape, typical, spread),
            {"units": units, "long_name": variable},
        )
    height = _weather(random, (1, ny, nx), 0, 150)[0]
    height -= np.median(height)
    surface["orography"] = (("y", "x"), np.maximum(height, 0), {"units": "m", "long_name": "height"})
    surface["lsm"] = (
        ("y", "x"),
        (height > 0).astype(np.float32),
        {"units": "1", "long_name": "land-sea mask"},
    )
    for stem, dataset in (("levels", upper), ("surface", surface)):
        encoding = {
            key: {"chunks": (*[1] * (one.ndim - 2), ny, nx)} for key, one in dataset.data_vars.items()
        }
        dataset.to_zarr(directory / f"{stem}.zarr", mode="w", encoding=encoding)

    path = directory / f"{name}.datastore.yaml"
    path.write_text(
        dump_yaml(
            _config(np.datetime_as_string(times, "m").tolist(), pressures, {"time": 1, **(chunking or {})})
        )
    )
    return path


def _config(times: list[str], pressures: list[int], chunking: Mapping[str, int]) -> dict[str, Any]:
    def source(file: str, target: str, variables: Any, **more: Any) -> dict[str, Any]:
        has_levels, has_time = file == "levels", target != "static"
        naming = (
            {"dims": ["level"], "name_format": "{var_name}{level}"}
            if has_levels
            else {"name_format": "{var_name}"}
        )
        mapping = {
            **({"time": {"method": "rename", "dim": "time"}} if has_time else {}),
            "grid_index": {"method": "stack", "dims": ["x", "y"]},
            f"{target}_feature": {"method": "stack_variables_by_var_name", **naming},
        }
        dims = ["time"] * has_time + ["x", "y"] + ["level"] * has_levels
        return {
            "path": f"{file}.zarr",
            "dims": dims,
            "variables": variables,
            **more,
            "dim_mapping": mapping,
            "target_output_variable": target,
        }

    clock = {"time": "ds_input.time"}
    derived = {
        "toa_radiation": {
            "function": f"{_FUNCTIONS}.calculate_toa_radiation",
            "kwargs": {**clock, "lat": "ds_input.lat", "lon": "ds_input.lon"},
        },
        "hour_sin": {
            "function": f"{_FUNCTIONS}.calculate_hour_of_day",
            "kwargs": {**clock, "component": "sin"},
        },
        "hour_cos": {
            "function": f"{_FUNCTIONS}.calculate_hour_of_day",
            "kwargs": {**clock, "component": "cos"},
        },
    }
    val, test = round(0.6 * len(times)), round(0.8 * len(times))
    statistics = {"ops": ["mean", "std", "diff_mean", "diff_std"], "dims": ["grid_index", "time"]}
    splits = {
        "train": {"start": times[0], "end": times[val - 1], "compute_statistics": statistics},
        "val": {"start": times[val], "end": times[test - 1]},
        "test": {"start": times[test], "end": times[-1]},
    }
    variables = {
        name: ["time"] * (name != "static") + ["grid_index", f"{name}_feature"]
        for name in ("state", "forcing", "static")
    }
    on_levels = {variable: {"level": {"values": pressures, "units": "hPa"}} for variable in _ON_LEVELS}
    return {
        "schema_version": "v0.6.0",
        "dataset_version": "v0.1.0",
        "output": {
            "variables": variables,
            "chunking": dict(chunking),
            "splitting": {"dim": "time", "splits": splits},
        },
        "inputs": {
            "levels": source("levels", "state", on_levels),
            "surface": source("surface", "state", list(_AT_SURFACE)),
            "forcing": source("surface", "forcing", ["swrad"], derived_variables=derived),
            "static": source("surface", "static", ["lsm", "orography"]),
        },
        "extra": {
            "projection": {
                "class_name": "LambertConformal",
                "kwargs": {"central_longitude": 8.0, "central_latitude": 54.5},
            }
        },
    }


def run_mdp(config: Path) -> Path:
    """Have the real mllam-data-prep write its copy, which it does from the working directory."""
    import mllam_data_prep
    from loguru import logger

    config = config.absolute()
    logger.disable("mllam_data_prep")
    with contextlib.chdir(config.parent), quiet_libraries():
        mllam_data_prep.create_dataset_zarr(config)
    return config.with_suffix(".zarr")
