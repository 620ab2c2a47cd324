"""Writing forecasts as CF zarr or NetCDF, a field at a time. The file appears only once it is whole."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from .._core.arrays import Array
from .._core.errors import ConfigError, listing, require
from .._core.warning_filters import quiet_libraries
from .._gridding.grid_mappings import CRS
from .._plan.features import GRID
from .._storage.disk.atomic import refuse_existing, writing_to
from .._storage.safety.replaceable import dataset_at, root_attributes
from .._writing.skeleton import write_small
from .placement import clear_abandoned, put_in_place, staging_for
from .writers.writer import Written

#: It says what a file was made from, and marks it as one that `--overwrite` may replace.
_ORIGIN_ATTRIBUTE = "virtual_mdp_forecast"
#: The dimensions that come first.
START, STEP = "forecast_reference_time", "step"
VALID_TIME = "valid_time"
_ZARR, _NETCDF = ".zarr", ".nc"
#: Takes a position along the leading dimensions, and a field for each variable.
Write: TypeAlias = Callable[[tuple[int, ...], Iterable[Array]], None]


def check_target(target: Path, overwrite: bool) -> None:
    """Raise unless the name is free, or `overwrite` is set and it holds only earlier forecasts."""
    if target.suffix.lower() not in (_ZARR, _NETCDF):
        raise ConfigError(f"{target} does not name a format.", f"End it in {_ZARR} or {_NETCDF}.")
    if target.suffix.lower() == _NETCDF:
        for module in ("h5py", "h5netcdf"):
            require(module, "netcdf", "Writing NetCDF")
    with writing_to(target):
        clear_abandoned(target)
        refuse_existing(target, overwrite)
        if os.path.lexists(target) and not _holds_only_forecasts(target):
            raise ConfigError(
                f"{target} is not replaced, even with --overwrite: it is not just earlier forecasts.",
                "Choose another name, or delete it yourself.",
            )


def _holds_only_forecasts(path: Path) -> bool:
    if path.is_dir():
        found = dataset_at(path)
        return found is not None and not found.foreign and is_forecast_file(path)
    return is_forecast_file(path)


def is_forecast_file(path: Path) -> bool:
    if path.suffix.lower() == _ZARR:
        return path.is_dir() and _ORIGIN_ATTRIBUTE in root_attributes(path)
    if path.suffix.lower() != _NETCDF or not path.is_file():
        return False
    h5py = require("h5py", "netcdf", "Reading NetCDF")
    with contextlib.suppress(OSError), h5py.File(path, locking=False) as file:
        return _ORIGIN_ATTRIBUTE in file.attrs
    return False


def open_forecasts(path: Path) -> xr.Dataset:
    engine = "zarr" if path.suffix.lower() == _ZARR else "h5netcdf"
    return xr.open_dataset(path, engine=engine, decode_coords="all", decode_timedelta=True)


@contextlib.contextmanager
def writing_forecasts(
    target: Path, template: xr.Dataset, origin: Mapping[str, str], overwrite: bool
) -> Iterator[Write]:
    """Provide a function that writes the variables of `template`, whose own values are not read."""
    # Written as variables, the coordinates are named by each array, and not by a global attribute.
    coords = template.coords.to_dataset().reset_coords().load()
    coords.attrs = {"Conventions": "CF-1.10", _ORIGIN_ATTRIBUTE: json.dumps(origin)}
    auxiliary = " ".join(str(name) for name in coords.data_vars if name != CRS)
    variables = {
        name: variable.copy(deep=False) for name, variable in _storable(template.data_vars.variables).items()
    }
    for variable in variables.values():
        variable.attrs["coordinates"] = auxiliary
    create = _zarr_arrays if target.suffix.lower() == _ZARR else _netcdf_arrays
    with writing_to(target), staging_for(target) as staging:
        path = staging.directory / target.name
        with create(path, coords, variables) as arrays:

            def write(position: tuple[int, ...], fields: Iterable[Array]) -> None:
                for array, field in zip(arrays, fields, strict=True):
                    array[position] = field

            yield write
        # Others may have put something there meanwhile.
        check_target(target, overwrite)
        put_in_place(Written(path, code=""), target, staging)


def _storable(variables: Mapping[Any, xr.Variable]) -> dict[str, xr.Variable]:
    """Respell the names that would be paths, or that the formats keep for themselves."""
    renamed = {re.sub(r"^[._]+|[/\\]|\.(?=json$)", "_", name): one for name, one in variables.items()}
    if len(renamed) < len(variables):
        raise ConfigError(
            f"Two of the features {listing(variables)} would have one name in the file.",
            "Train with names that differ in more than a slash.",
        )
    return renamed


def _one_field(variable: xr.Variable) -> tuple[int, ...]:
    count = 1 if GRID in variable.dims else 2
    return (1,) * (variable.ndim - count) + variable.shape[-count:]


@contextlib.contextmanager
def _zarr_arrays(path: Path, coords: xr.Dataset, variables: Mapping[str, xr.Variable]) -> Iterator[list[Any]]:
    write_small(coords, path, consolidate=False)
    yield [
        zarr.create_array(
            path / name,
            shape=variable.shape,
            dtype=np.float32,
            chunks=_one_field(variable),
            compressors=BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"),
            fill_value=np.nan,
            dimension_names=list(map(str, variable.dims)),
            attributes=variable.attrs,
        )
        for name, variable in variables.items()
    ]
    with quiet_libraries():
        zarr.consolidate_metadata(zarr.storage.LocalStore(path))


@contextlib.contextmanager
def _netcdf_arrays(
    path: Path, coords: xr.Dataset, variables: Mapping[str, xr.Variable]
) -> Iterator[list[Any]]:
    import h5netcdf

    # CF allows no missing values in an axis.
    coords.to_netcdf(path, engine="h5netcdf", encoding={dim: {"_FillValue": None} for dim in coords.xindexes})
    storage = {"fillvalue": np.float32("nan"), "compression": "gzip", "compression_opts": 1, "shuffle": True}
    with h5netcdf.File(path, "a") as file:
        for name, variable in variables.items():
            array = file.create_variable(
                name, variable.dims, np.float32, chunks=_one_field(variable), **storage
            )
            array.attrs.update(variable.attrs)
        yield [file[name] for name in variables]
