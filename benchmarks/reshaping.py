"""Coarsening, regridding and interpolating 6 of 48 features, against the same lazy expression in xarray."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from tests.support.data import mdp_like, save, view
from virtual_mdp import open_dataset

from .common import SIX_FEATURES, base_config, fresh_directory, judged, print_table, race, ratio, time_text


def on_axes(state):
    """The grid's two axes as dimensions. It is stacked as [x, y]."""
    x, y = (pd.unique(state[axis].values) for axis in "xy")
    bare = state.drop_vars([name for name in state.coords if "grid_index" in state[name].dims])
    return bare.coarsen(grid_index=len(y)).construct(grid_index=("x", "y")).assign_coords(x=x, y=y)


def run(data_root):
    directory, config = fresh_directory(data_root / "reshaping"), base_config(data_root)
    base = xr.open_zarr(config.with_suffix(".zarr"), chunks=None)
    # xarray interpolates along axes, so the regridded views adopt a regular grid of latitudes and longitudes.
    x, y = (pd.unique(base[axis].values) for axis in "xy")
    longitudes, latitudes = 8 + x / 6e4, 54.5 + y / 1e5
    xr.Dataset(coords={"lon": ("x", longitudes), "lat": ("y", latitudes)}).to_netcdf(directory / "regular.nc")
    east, north = (np.linspace(lines[1], lines[-2] - 1e-4, 200) for lines in (longitudes, latitudes))
    target = mdp_like(2, 200, 200, "a")
    target = target.assign_coords(
        lon=("grid_index", east.repeat(200)), lat=("grid_index", np.tile(north, 200))
    )
    save(target, directory / "target.zarr")
    hours = pd.date_range(*base.time.values[[0, -1]], freq="h")

    def coarsened(state, steps):
        return on_axes(state.isel(time=steps)).coarsen(x=2, y=2, boundary="trim").mean()

    def regridded(state, steps, method="linear"):
        gridded = on_axes(state.isel(time=steps)).assign_coords(x=longitudes, y=latitudes)
        return gridded.interp(x=east, y=north, method=method)

    def interpolated(state, steps):
        wanted = hours[steps]
        return state.sel(time=slice(wanted[0].floor("3h"), wanted[-1].ceil("3h"))).interp(time=wanted)

    cases = {
        "`coarsen`, 2 x 2": ({"coarsen": {"x": 2, "y": 2}}, coarsened),
        "`regrid`, linear, to 200 x 200": (
            {"coords_from": "regular.nc", "regrid": {"to": "target.zarr", "method": "linear"}},
            regridded,
        ),
        "`regrid`, nearest": (
            {"coords_from": "regular.nc", "regrid": {"to": "target.zarr"}},
            partial(regridded, method="nearest"),
        ),
        "`interpolate`, 3 h to 1 h": ({"interpolate": {"step": "PT1H"}}, interpolated),
    }
    print_table(
        ["five steps of", "virtual-mdp", "against xarray", "as a share of a plain view's time"],
        *(compare(directory, config, label, *case) for label, case in cases.items()),
    )


def compare(directory, config, label, keys, expression):
    def steps(number):
        return slice(7 * number % 59, 7 * number % 59 + 5)

    def ours(**keys):
        path = view(directory / "view.yaml", config, subsetting={"state_feature": SIX_FEATURES}, **keys)
        state = open_dataset(path).state
        return lambda number: state.isel(time=steps(number)).values

    def theirs(chunks):
        state = xr.open_zarr(config.with_suffix(".zarr"), chunks=chunks).state.sel(state_feature=SIX_FEATURES)

        def read(number):
            result = expression(state, steps(number)).load().transpose("time", ..., "state_feature")
            return np.ascontiguousarray(result.values, "f4").reshape(5, -1, 6)

        return read

    # xarray counts at the faster of with and without dask.
    contenders = {"ours": ours(**keys), "plain": ours(), "eager": theirs(None), "dask": theirs({})}
    for peer in ("eager", "dask"):
        np.testing.assert_allclose(contenders["ours"](1), contenders[peer](1), rtol=1e-5, atol=1e-4)
    seconds = race(contenders)
    share = seconds["ours"] / seconds["plain"]
    return [
        label,
        time_text(seconds["ours"]),
        ratio(min(seconds["eager"], seconds["dask"]), seconds["ours"], 4, label),
        judged(f"{share:.2f}", "coarsen" not in keys or share <= 1.5, label),
    ]
