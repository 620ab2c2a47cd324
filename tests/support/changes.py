"""Data that changes after a build, and the checks that a datastore has followed it."""

import os
import time

import numpy as np
import xarray as xr
import zarr

from tests.support.data import (
    an_input,
    gridded,
    mdp_config,
    mdp_like,
    stacked,
)
from tests.support.statistics import assert_exact
from virtual_mdp import open_dataset

PERIOD = ("2020-01-01", "2021-01-01")
BLOSC = zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")


def noise(seed=0, steps=8, nx=4, ny=3):
    values = np.random.default_rng(seed).normal(280, 9, (steps, nx * ny, 3)).astype("f4")
    return mdp_like(steps, nx, ny, "abc", values=values)


def three_hourly(*arguments, **keys):
    return gridded(*arguments, step="3h", **keys)


def backdate(directory):
    """An hour old, like any data that was not written moments ago."""
    for path in directory.rglob("*"):
        os.utime(path, (time.time() - 3600,) * 2)


def repair(dataset, name, step, values):
    part = xr.open_zarr(dataset, chunks=None, consolidated=False)[[name]].isel(time=[step])
    part = part.drop_vars(part.coords).copy(data={name: np.broadcast_to(values, part[name].shape)})
    part.to_zarr(dataset, region={"time": slice(step, step + 1)}, consolidated=False)


def direct_config(directory, source="source.zarr", **keys):
    return mdp_config(directory / "direct.yaml", {"one": an_input(source, ["t"], **keys)}, PERIOD)


def assert_serves(config, source):
    found = open_dataset(config)
    np.testing.assert_array_equal(found.state[..., 0], stacked(source.t))
    assert_exact(found)


def steps_decoded(reads, array):
    return sorted(
        {int(name.partition(f"{array}/c/")[2].split("/")[0]) for name, _ in reads.decoded(array + "/c/")}
    )
