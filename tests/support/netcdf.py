"""NetCDF files that xarray would not write, and a direct datastore of any one source."""

import contextlib

import netCDF4
import numpy as np

from tests.support.data import an_input, mdp_config, numbered

#: Six records of 4 x 5 points, none of which is zero.
RECORDS = numbered(6, 4, 5, dtype="f8", start=1)


@contextlib.contextmanager
def new_netcdf(path, unlimited=True, times=6, **options):
    """Give an open file with the coordinates of `RECORDS`."""
    with netCDF4.Dataset(path, "w", **options) as file:
        for name, length in {"time": None if unlimited else 6, "y": 4, "x": 5}.items():
            file.createDimension(name, length)
            file.createVariable(name, "f8", [name])
        file["time"].units = "hours since 2020-01-01"
        file["time"][:times], file["y"][:], file["x"][:] = np.arange(times) * 6, np.arange(4), np.arange(5)
        yield file


def config_of(directory, path, variables=("t",), train=None, top=None, name="config.yaml", **keys):
    """The grid is stacked as it is stored, so that `state` is the source's values in their order."""
    inputs = {"one": an_input(path, list(variables), stack=("y", "x"), **keys)}
    return mdp_config(directory / name, inputs, train, **(top or {}))


def assert_holds(dataset, expected, column=0):
    found = dataset.state.values[..., column]
    np.testing.assert_array_equal(found, np.reshape(expected, (len(expected), -1)))
