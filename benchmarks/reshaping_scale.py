"""What the operations in space and time cost at DANRA's shape, and long selections and concatenations."""

import shutil
import statistics

import dask.array
import numpy as np
import pandas as pd
import pyproj
import xarray as xr

from tests.support.data import mdp_like, save, view
from tests.support.features import window
from tests.support.grids import noisy, on_lat_lon, on_points
from tests.support.large import STORED_STEPS, danra_shaped
from virtual_mdp import build, open_dataset

from .common import fresh_directory, in_new_process, judged, print_table, race, time_text

FEATURES = [f"f{number}" for number in range(0, 55, 10)]
LENGTHS = (100, 60_857)
IMPORTS = "import xarray, zarr, dask.array, scipy.sparse, virtual_mdp._datastore.opening"


def opening_text(config, label):
    runs = [in_new_process(IMPORTS, f"virtual_mdp.open_dataset({str(config)!r})")[0] for _ in range(3)]
    return judged(time_text(statistics.median(runs)), statistics.median(runs) <= 1, f"opening {label}")


def lambert_base(path, steps):
    """It has DANRA's grid of 2.5 km."""
    danra_shaped(path, steps, noise=True)
    x, y = np.meshgrid(np.arange(789) * 2500.0 - 1e6, np.arange(589) * 2500.0 - 7e5, indexing="ij")
    projection = pyproj.Proj(proj="lcc", lat_0=56.7, lat_1=56.7, lat_2=56.7, lon_0=25)
    places = dict(zip(("lon", "lat"), projection(x.ravel(), y.ravel(), inverse=True), strict=True))
    xr.Dataset(coords={name: ("grid_index", values) for name, values in places.items()}).to_zarr(
        path, mode="a"
    )
    return path


def outer_base(path, steps):
    """It has the same features and times, at half a degree around DANRA."""
    frame = noisy(on_lat_lon(np.arange(-10, 60, 0.5), np.arange(75, 38, -0.5), 2, FEATURES))
    stored = frame.state.isel(time=[0] * len(STORED_STEPS)).drop_vars(list(frame.state.coords)).to_dataset()
    frame = frame.drop_dims("time").drop_vars("state_feature_units")
    frame["time"] = pd.date_range("2020", periods=steps, freq="3h")
    shape = (steps, *stored.state.shape[1:])
    frame["state"] = (stored.state.dims, dask.array.empty(shape, dtype="f4", chunks=-1))
    frame.to_zarr(path, compute=False, encoding={"state": {"chunks": (1, *shape[1:])}}, safe_chunks=False)
    stored.to_zarr(path, region={"time": slice(STORED_STEPS.start, STORED_STEPS.stop)})
    return str(path)


def operations(directory):
    bases = {steps: lambert_base(directory / f"{steps}.zarr", steps) for steps in LENGTHS}
    inner = str(view(directory / "inner.yaml", bases[100], subsetting={"trim_edge": 100}))
    target = on_lat_lon(np.linspace(12, 38, 789), np.linspace(51, 61, 589), 2, "a")
    target = str(save(target, directory / "target.zarr"))
    quarters = on_lat_lon(np.arange(12, 38.1, 0.25), np.arange(51, 61.1, 0.25), 2, "a")
    quarters = str(save(quarters, directory / "quarters.zarr"))
    outers = {steps: outer_base(directory / f"outer-{steps}.zarr", steps) for steps in LENGTHS}
    cases = {
        "`domain_cropping`": lambda _: {
            "domain_cropping": {"interior_dataset_config_path": inner, "margin_width_degrees": 1}
        },
        "`coarsen`": lambda _: {"coarsen": {"x": 2, "y": 2}},
        "`regrid`, nearest": lambda _: {"regrid": {"to": target}},
        "`regrid`, by triangles": lambda _: {"regrid": {"to": target, "method": "linear"}},
        "`regrid`, conservative": lambda _: {"regrid": {"to": quarters, "method": "conservative"}},
        "`turn_vectors`": lambda _: {"kinds": {"grid_vector": FEATURES[:2]}, "turn_vectors": "earth"},
        "`cutout`": lambda steps: {"cutout": outers[steps]},
        "`window`": lambda _: {"derived_features": {"f0": window("sum", "PT9H", "f0", replace=True)}},
        "`interpolate`": lambda _: {"interpolate": {"step": "PT1H"}},
    }
    for number, (label, keys) in enumerate(cases.items()):
        subsetting, states, building = {"state_feature": FEATURES}, {}, []
        for steps, base in bases.items():
            # Both have the same geometry, so they share its file.
            config = view(
                directory / f"{number}-{steps}.yaml",
                base,
                subsetting=subsetting,
                build_path=f"{number}.vmdp",
                **keys(steps),
            )
            seconds = race({"build": lambda _, config=config: build(config)}, 1, 0)["build"]
            building.append(seconds)
            states[steps] = open_dataset(config).state
        period = slice(*states[100].time.values[0:1].astype("M8[D]") + np.array([156, 162], "m8[h]"))
        seconds = race(
            {
                steps: lambda _, state=state, period=period: state.sel(time=period).values
                for steps, state in states.items()
            },
            31,
        )
        short, long = (seconds[steps] for steps in LENGTHS)
        yield [
            label,
            judged(time_text(building[0]), building[0] <= 60, f"building {label}"),
            opening_text(config, label),
            judged(f"{time_text(long)}, {time_text(short)}", long <= 1.1 * short, label),
        ]


def selections(directory):
    random = np.random.default_rng(0)
    cells = on_points(random.uniform(0, 20, 10**6), random.uniform(40, 60, 10**6), times=2, features="a")
    base, chosen = (
        save(cells, directory / "cells.zarr"),
        np.sort(random.choice(10**6, 500_000, replace=False)),
    )
    np.save(directory / "cells.npy", chosen)
    np.savetxt(directory / "cells.txt", chosen, "%d")
    selectors = {
        "8 ranges": [{"start": start, "end": start + 62_499} for start in range(0, 10**6, 125_000)],
        "a .npy file": {"file": "cells.npy"},
        "a text file": {"file": "cells.txt"},
    }
    for label, selector in selectors.items():
        config = view(directory / "cells.yaml", base, subsetting={"grid_index": selector})
        assert open_dataset(config).sizes["grid_index"] == 500_000
        yield [f"opening 500,000 of a million cells, by {label}", opening_text(config, label)]


def concatenations(directory):
    starts, paths = pd.date_range("2020", periods=300, freq="D"), []
    first = save(noisy(mdp_like(8, 40, 30, FEATURES)), directory / "day.zarr")
    for start in starts:
        paths.append(str(shutil.copytree(first, directory / f"{start:%Y%m%d}.zarr")))
        xr.Dataset(coords={"time": pd.date_range(start, periods=8, freq="3h")}).to_zarr(paths[-1], mode="a")
    states = {
        count: open_dataset(view(directory / "days.yaml", paths[0], concat=paths[1:count])).state
        for count in (30, 300)
    }
    seconds = race(
        {
            count: lambda number, state=state: state[number : number + 5].values
            for count, state in states.items()
        },
        201,
    )
    text = f"{time_text(seconds[300])}, {time_text(seconds[30])}"
    return [
        "a read from 300 concatenated bases, and from 30",
        judged(text, seconds[300] <= 1.1 * seconds[30], "concat"),
    ]


def run(data_root):
    directory = fresh_directory(data_root / "reshaping_scale")
    print_table(
        ["view", "first build", "opening", "6 hours of 6 features, of 60,857 steps and of 100"],
        *operations(directory),
    )
    print_table(["measure", "result"], *selections(directory), concatenations(directory))
