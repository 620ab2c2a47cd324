"""Forecast archives of a file per run, lead time and member, and GRIB statistics on all cores."""

import os
import shutil
from unittest import mock

import numpy as np
import xarray as xr

from tests.support.archives import forecast_input, forecast_output, read_file_by_file, write_archive
from tests.support.data import mdp_config
from tests.support.grib import GRID, grib_input, message
from tests.support.tools import WATCH_OPENED, python
from virtual_mdp import build, open_dataset

from .common import base_config, fresh_directory, judged, print_table, race, ratio, time_text


def built_archive(data_root, suffix, count):
    """Each run has ten leads and ten members. Return the config, and the seconds that its build took."""
    files = data_root / f"archive-{count}{suffix}"
    if not (files / "done").exists():
        write_archive(fresh_directory(files), suffix, runs=count // 100, leads=range(10), members=10)
        (files / "done").touch()
    config = fresh_directory(data_root / "archive-build") / "config.yaml"
    mdp_config(config, {"one": forecast_input(files / f"*{suffix}")}, output=forecast_output())
    seconds = race({"build": lambda _: build(config)}, 1, 0)["build"]
    state = open_dataset(config).state
    for number in (0, count // 2, count - 1):
        expected = read_file_by_file([files / f"{number}{suffix}"])
        labels = dict(
            zip(state.dims, (expected[dim].values for dim in ("time", "step", "number")), strict=False)
        )
        np.testing.assert_array_equal(state.sel(labels)[..., 0], expected)
    return config, seconds


def growth(data_root, label, suffix):
    _, few_seconds = built_archive(data_root, suffix, 1_000)
    config, seconds = built_archive(data_root, suffix, 10_000)
    opened = int(
        python(
            f"{WATCH_OPENED} import virtual_mdp; virtual_mdp.open_dataset({str(config)!r}); "
            f"print(sum(name.endswith({suffix!r}) for name in opened))"
        )
    )
    opening = race({"open": lambda _: open_dataset(config)}, 5)["open"]
    return [
        label,
        time_text(few_seconds),
        time_text(seconds),
        judged(f"{seconds / few_seconds:.1f}x", seconds / few_seconds <= 12, f"growth of {label}"),
        time_text(opening),
        judged(str(opened), not opened, "opening"),
    ]


def grib_statistics(data_root):
    """128 fields of a million points, packed by CCSDS as ECMWF's are."""
    directory = fresh_directory(data_root / "grib-statistics")
    field = xr.open_zarr(base_config(data_root).with_name("surface.zarr")).t2m[0].values.astype("f8")
    corner = {"latitudeOfFirstGridPointInDegrees": 9.51, "longitudeOfLastGridPointInDegrees": 10.71}
    spacing = {"iDirectionIncrementInDegrees": 0.01, "jDirectionIncrementInDegrees": 0.01}
    grid = {**GRID, "Ni": 1072, "Nj": 952, **corner, **spacing}
    with (directory / "t.grib").open("wb") as file:
        for step in range(128):
            file.write(message(np.tile(field + step, (4, 4)), grid=grid, step=step, packingType="grid_ccsds"))
    config = mdp_config(directory / "config.yaml", {"one": grib_input("t.grib", ["t"])}, ("2020", "2020"))

    def on_threads(count):
        def first_pass(_):
            shutil.rmtree(directory / "config.vmdp", ignore_errors=True)
            for moments in directory.glob(".vmdp-cache/*/moments"):
                shutil.rmtree(moments)
            with mock.patch.dict(os.environ, VMDP_THREADS=str(count)):
                build(config)

        return first_pass

    seconds = race({count: on_threads(count) for count in (1, 2)}, 3)
    return [
        time_text(seconds[1]),
        time_text(seconds[2]),
        ratio(seconds[1], seconds[2], 1.4, "GRIB on two threads"),
    ]


def run(data_root):
    print_table(["GRIB statistics, one thread", "two threads", "speed"], grib_statistics(data_root))
    print_table(
        ["format", "building 1,000 files", "10,000 files", "growth", "opening", "source files opened"],
        growth(data_root, "GRIB", ".grib"),
        growth(data_root, "NetCDF", ".nc"),
    )
