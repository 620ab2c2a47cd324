"""The same six fields in the layouts that real archives have, each with an mdp config, and mdp's copy."""

import shutil

import numpy as np
import pandas as pd
import xarray as xr

from tests.support.data import an_input, mdp_config
from virtual_mdp._commands.demo.sample import _red_noise, run_mdp

from .common import fresh_directory

STEPS, ROWS, COLUMNS = 512, 238, 268
LAYOUTS = {
    "fields": "zarr, zstd, a chunk per field",
    "long_blosc": "zarr, float64, Blosc, 256 steps a chunk",
    "long_zstd": "zarr, zstd, 64 steps a chunk",
    "netcdf": "NetCDF4, deflate, a file per day",
    "grib": "GRIB2, CCSDS, a file per step",
}
# By cfgrib's name: the number of the parameter in GRIB, a typical value, a spread and units.
_STATE = {
    "u10": (165, 2, 4, "m s-1"),
    "v10": (166, 1, 4, "m s-1"),
    "t2m": (167, 281, 5, "K"),
    "d2m": (168, 277, 5, "K"),
    "msl": (151, 101200, 950, "Pa"),
    "sp": (134, 99400, 1800, "Pa"),
}
_DIMS = ("time", "latitude", "longitude")
_SPACING = 0.025
_TIMES = pd.date_range("2021-01-01", periods=STEPS, freq="3h")


def layout_config(data_root, name):
    """The mdp config of one of LAYOUTS, or that of `copy`, which has mdp's dataset beside it."""
    directory = data_root / "layouts"
    if not (directory / "done").exists():
        _write_all(fresh_directory(directory))
        (directory / "done").touch()
    return directory / f"{name}.yaml"


def _write_all(directory):
    state, others = _weather()
    others.chunk(time=1).to_zarr(directory / "others.zarr")
    quarter = {"latitude": ROWS // 2, "longitude": COLUMNS // 2}
    state.chunk(time=1).to_zarr(directory / "fields.source.zarr")
    state.chunk(time=64, **quarter).to_zarr(directory / "long_zstd.source.zarr")
    doubles = state.chunk(time=256, **quarter).astype("f8")
    doubles.to_zarr(directory / "long_blosc.source.zarr", zarr_format=2)
    _write_netcdf(state, fresh_directory(directory / "netcdf"))
    _write_grib(state, fresh_directory(directory / "grib"))

    paths = {"netcdf": "netcdf/*.nc", "grib": "grib/*.grib2"}
    for name in LAYOUTS:
        source = paths.get(name, f"{name}.source.zarr")
        _write_config(directory / f"{name}.yaml", source, "others.zarr", _DIMS)
    _write_copy(state.merge(others), directory)


def _write_config(path, state_source, other_source, dims):
    stack = dims[:0:-1]
    inputs = {
        "state": an_input(state_source, list(_STATE), "state", dims, stack),
        "forcing": an_input(other_source, ["swrad"], "forcing", dims, stack),
        "static": an_input(other_source, ["lsm"], "static", stack, stack),
    }
    return mdp_config(path, inputs, [f"{time:%Y-%m-%dT%H:%M}" for time in _TIMES[[0, -1]]])


def _write_copy(weather, directory):
    """neural-lam's own datastore takes only axes that are named x and y."""
    source = directory / "copy.source.zarr"
    weather.rename(latitude="y", longitude="x").chunk(time=1).to_zarr(source)
    run_mdp(_write_config(directory / "copy.yaml", source.name, source.name, ("time", "y", "x")))
    shutil.rmtree(source)


def _weather():
    random, shape = np.random.default_rng(0), (STEPS, ROWS, COLUMNS)
    coords = {
        "time": _TIMES,
        "latitude": np.round(60 - _SPACING * np.arange(ROWS), 3),
        "longitude": np.round(8 + _SPACING * np.arange(COLUMNS), 3),
    }
    state, others = xr.Dataset(coords=coords), xr.Dataset(coords=coords)
    for name, (_, typical, spread, units) in _STATE.items():
        state[name] = (_DIMS, _red_noise(random, shape, typical, spread), {"units": units, "long_name": name})
    daylight = np.cos(np.pi / 4 * np.arange(STEPS, dtype="f4"))[:, None, None]
    others["swrad"] = (_DIMS, np.broadcast_to(200 - 200 * daylight, shape), {"units": "W m-2"})
    others["lsm"] = (_DIMS[1:], (state.t2m.values[0] > 281).astype("f4"), {"units": "1"})
    return state, others


def _write_netcdf(state, directory):
    field = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, ROWS, COLUMNS)}
    for first in range(0, STEPS, 8):
        day = state.isel(time=slice(first, first + 8))
        day.to_netcdf(directory / f"{first // 8:03}.nc", encoding=dict.fromkeys(_STATE, field))


def _write_grib(state, directory):
    import eccodes

    template = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    keys = {"Ni": COLUMNS, "Nj": ROWS}
    for axis, dim in (("i", "longitude"), ("j", "latitude")):
        keys[f"{axis}DirectionIncrementInDegrees"] = _SPACING
        keys[f"{dim}OfFirstGridPointInDegrees"] = float(state[dim][0])
        keys[f"{dim}OfLastGridPointInDegrees"] = float(state[dim][-1])
    for key, value in {**keys, "packingType": "grid_ccsds", "bitsPerValue": 16}.items():
        eccodes.codes_set(template, key, value)
    for step, time in enumerate(state.indexes["time"]):
        with (directory / f"{step:03}.grib2").open("wb") as file:
            for name, (number, *_) in _STATE.items():
                handle = eccodes.codes_clone(template)
                eccodes.codes_set(handle, "paramId", number)
                eccodes.codes_set(handle, "dataDate", int(f"{time:%Y%m%d}"))
                eccodes.codes_set(handle, "dataTime", 100 * time.hour)
                eccodes.codes_set_values(handle, state[name].values[step].astype("f8").ravel())
                eccodes.codes_write(handle, file)
                eccodes.codes_release(handle)
    eccodes.codes_release(template)
