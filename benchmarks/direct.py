"""Direct datastores: building against mdp, and reading from zarr, NetCDF4 and GRIB."""

import shutil
import sys

import eccodes
import netCDF4
import numpy as np
import xarray as xr

from tests.support.data import an_input, mdp_config
from tests.support.tools import VMDP
from tests.support.tools import run as run_command
from virtual_mdp import build, load_virtual_dataset_subset, open_dataset
from virtual_mdp._storage.disk.atomic import disk_bytes

from .common import (
    SIX_FEATURES,
    base_config,
    fresh_directory,
    judged,
    physical_copy,
    print_table,
    race,
    ratio,
    time_text,
)
from .views import through_xarray, window


def building(data_root):
    """Both as commands, from the start of Python."""
    directory = fresh_directory(data_root / "direct")
    for name in ("levels.zarr", "surface.zarr"):
        (directory / name).symlink_to(base_config(data_root).with_name(name))
    our_config, mdp_config_path = (
        shutil.copy(base_config(data_root), directory / name) for name in ("direct.yaml", "copy.yaml")
    )

    def by_us(_):
        for name in ("direct.vmdp", ".vmdp-cache"):
            shutil.rmtree(directory / name, ignore_errors=True)
        run_command(VMDP, "build", our_config)

    def by_mdp(_):
        shutil.rmtree(directory / "copy.zarr", ignore_errors=True)
        run_command(sys.executable, "-m", "mllam_data_prep", mdp_config_path, cwd=directory)

    seconds = race({"ours": by_us, "mdp": by_mdp}, 3, 0)
    share = (disk_bytes(directory / "direct.vmdp") + disk_bytes(directory / ".vmdp-cache")) / disk_bytes(
        directory / "copy.zarr"
    )
    return our_config, [
        ["`vmdp build`, statistics included", time_text(seconds["ours"])],
        ["against mdp", ratio(seconds["mdp"], seconds["ours"], 3, "build")],
        [
            "bytes stored, cache included, against mdp's copy",
            judged(f"{share:.2%}", share < 0.01, "bytes stored"),
        ],
    ]


def write_grib(dataset, path):
    grid = {"Ni": 268, "Nj": 238, "iDirectionIncrementInDegrees": 0.1, "jDirectionIncrementInDegrees": 0.1}
    corners = {"latitudeOfFirst": 60, "latitudeOfLast": 36.3, "longitudeOfFirst": 0, "longitudeOfLast": 26.7}
    grid |= {f"{name}GridPointInDegrees": value for name, value in corners.items()}
    with path.open("wb") as file:
        for time in dataset.indexes["time"]:
            for name, level in ((name, int(level)) for name in dataset.data_vars for level in dataset.level):
                handle = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
                time_keys = {"dataDate": int(time.strftime("%Y%m%d")), "dataTime": 100 * time.hour}
                for key, value in {
                    **grid,
                    **time_keys,
                    "shortName": name,
                    "level": level,
                    "bitsPerValue": 16,
                }.items():
                    eccodes.codes_set(handle, key, value)
                eccodes.codes_set_values(
                    handle, dataset[name].sel(time=time, level=level).values.ravel().astype("f8")
                )
                eccodes.codes_write(handle, file)
                eccodes.codes_release(handle)


def against_xarray(label, config, source, stack):
    """Three variables on two levels, which xarray also has to stack."""
    build(config)
    ours = open_dataset(config).state

    def by_xarray(number):
        values = np.stack(
            [
                source[name].isel(time=window(number)).load().transpose("time", *stack, ...).values
                for name in "uvt"
            ],
            -2,
        )
        return values.reshape(5, -1, 6)

    np.testing.assert_array_equal(by_xarray(1), ours.isel(time=window(1)))
    seconds = race({"ours": lambda number: ours.isel(time=window(number)).values, "xarray": by_xarray})
    return [
        label,
        time_text(seconds["ours"]),
        f"{ratio(seconds['xarray'], seconds['ours'])} xarray on the same file",
    ]


def reading(data_root, config):
    ours = load_virtual_dataset_subset(config, state_feature=SIX_FEATURES).state
    copy = physical_copy(data_root, SIX_FEATURES).with_suffix(".zarr")
    peers = {str(chunks): through_xarray(xr.open_zarr(copy, chunks=chunks).state) for chunks in (None, {})}
    np.testing.assert_array_equal(peers["None"](1), ours.isel(time=window(1)))
    seconds = race({"ours": lambda number: ours.isel(time=window(number)).values, **peers})
    rows = [
        [
            "zarr",
            time_text(seconds["ours"]),
            f"{ratio(seconds[chunks], seconds['ours'], 1, 'zarr sources')} xarray on mdp's copy, {manner}",
        ]
        for chunks, manner in (("{}", "opened as neural-lam does, with dask"), ("None", "without dask"))
    ]

    directory = config.parent
    source = xr.open_zarr(directory / "levels.zarr")[list("uvt")].isel(level=[0, 3]).drop_encoding().load()
    source.to_netcdf(
        directory / "levels.nc",
        encoding={name: {"zlib": True, "complevel": 1, "chunksizes": (1, 1, 238, 268)} for name in "uvt"},
    )
    write_grib(source, directory / "levels.grib")
    for label, name, stack, level, options in (
        ("NetCDF4, deflated", "levels.nc", ["x", "y"], "level", {}),
        (
            "GRIB2",
            "levels.grib",
            ["longitude", "latitude"],
            "isobaricInhPa",
            {"engine": "cfgrib", "indexpath": ""},
        ),
    ):
        source_input = an_input(name, list("uvt"), dims=["time", *stack, level], stack=stack, level=level)
        # Without this, HDF5 would serve later rounds from its cache of decoded chunks.
        netCDF4.set_chunk_cache(0)
        rows.append(
            against_xarray(
                label,
                mdp_config(directory / f"{name}.yaml", {"one": source_input}),
                xr.open_dataset(directory / name, **options),
                stack,
            )
        )
    return rows


def run(data_root):
    config, rows = building(data_root)
    print_table(["measure", "result"], *rows)
    print_table(["source of 6 features x 5 steps", "virtual-mdp", "speed"], *reading(data_root, config))
