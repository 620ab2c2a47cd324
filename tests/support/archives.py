"""A forecast archive with a file per run, lead time and member, and what it holds when read file by file."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr

from tests.support.grib import LAT_LON, cfgrib, grib_input, message

FORECAST = {
    "analysis_time": {"method": "rename", "dim": "time"},
    "elapsed_forecast_duration": {"method": "rename", "dim": "step"},
}
MEMBERS = {"ensemble_member": {"method": "rename", "dim": "number"}}


def write_field(path, run, lead, member, values):
    if path.suffix == ".grib":
        keys = {"productDefinitionTemplateNumber": 1, "number": member, "step": lead}
        kind = {"typeOfProcessedData": "pf" if member else "cf"}
        path.write_bytes(
            message(values, dataDate=int(f"{run:%Y%m%d}"), dataTime=100 * run.hour, **keys, **kind)
        )
        return
    coords = {"time": run, "step": pd.Timedelta(hours=lead), "number": member}
    coords |= {"latitude": [3.0, 2, 1, 0], "longitude": np.arange(5.0)}
    field = xr.DataArray(values.astype("f4"), coords, LAT_LON[::-1], attrs={"units": "K"})
    field.to_dataset(name="t").to_netcdf(path, engine="scipy" if member % 2 else "h5netcdf")


def write_archive(directory, suffix, runs=3, leads=(0, 3, 6, 9), members=2):
    """The files' names are in no useful order."""
    directory.mkdir(parents=True, exist_ok=True)
    random, paths = np.random.default_rng(0), {}
    cells = list(itertools.product(pd.date_range("2020", periods=runs, freq="6h"), leads, range(members)))
    for number, cell in zip(random.permutation(len(cells)), cells, strict=True):
        paths[cell] = directory / f"{number}{suffix}"
        write_field(paths[cell], *cell, random.normal(280, 5, (4, 5)))
    return paths


def read_file_by_file(paths):
    """Return `t` over (time, step, number, grid_index)."""
    fields = []
    for path in paths:
        with cfgrib(path) if path.suffix == ".grib" else xr.open_dataset(path) as dataset:
            fields.append(
                dataset[["t"]].expand_dims(["time", "step", "number"]).reset_coords(drop=True).load()
            )
    whole = xr.combine_by_coords(fields, combine_attrs="drop").t
    return whole.stack(grid_index=LAT_LON).transpose("time", "step", "number", ...)


def forecast_input(path, **keys):
    source = grib_input(path, ["t"], "time", ["step", "number"], **keys)
    del source["dim_mapping"]["time"]
    source["dim_mapping"] = {**FORECAST, **MEMBERS, **source["dim_mapping"]}
    return source


def forecast_output(end="2030"):
    statistics = {"ops": ["mean", "std"], "dims": ["grid_index", *FORECAST, *MEMBERS]}
    train = {"start": "2020", "end": end, "compute_statistics": statistics}
    return {"splitting": {"dim": "analysis_time", "splits": {"train": train}}, "chunking": {}}
