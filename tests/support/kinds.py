"""Datasets whose features have units and names, on grids that pyproj makes."""

import json

import numpy as np
import pyproj

from tests.support.data import mdp_like, save, view
from tests.support.grids import noisy
from tests.support.tools import vmdp
from virtual_mdp import open_dataset

SPHERE = "+R=6371000"
EARTH = pyproj.Geod(a=6371000, f=0)
PROJECTIONS = {
    "lambert": f"+proj=lcc +lat_0=56 +lat_1=56 +lon_0=25 +x_0=900000 {SPHERE}",
    "southern lambert": f"+proj=lcc +lat_0=-40 +lat_1=-30 +lat_2=-50 +lon_0=175 +x_0=-300000 {SPHERE}",
    "polar": f"+proj=stere +lat_0=90 +lat_ts=60 +lon_0=-45 +x_0=30000 +y_0=20000 {SPHERE}",
    "rotated pole": f"+proj=ob_tran +o_proj=eqc +o_lat_p=40 +o_lon_p=0 +lon_0=10 +x_0=-1200000 {SPHERE}",
}


def described(dataset, **features):
    """Each feature comes as its units, or as its units and its long name."""
    pairs = [(given, "") if isinstance(given, str) else given for given in features.values()]
    units, long_names = zip(*pairs, strict=True)
    labels = {"": features, "_units": units, "_long_name": long_names}
    return dataset.assign_coords(
        {f"state_feature{key}": ("state_feature", list(texts)) for key, texts in labels.items()}
    )


def holding(dataset, values):
    return dataset.assign(
        state=dataset.state.copy(data=np.broadcast_to(values, dataset.state.shape).astype("f4"))
    )


def projected(projection, nx=12, ny=10, spacing=50_000, features=2, times=2):
    """A grid around the origin of a projection, stacked as [x, y]."""
    dataset = noisy(mdp_like(times, nx, ny, [f"f{number}" for number in range(features)]))
    x, y = (
        (dataset[axis].values / 1000 - (count - 1) / 2) * spacing for axis, count in (("x", nx), ("y", ny))
    )
    longitudes, latitudes = pyproj.Proj(PROJECTIONS[projection])(x, y, inverse=True)
    coords = {"x": x, "y": y, "lon": longitudes, "lat": latitudes}
    return dataset.assign_coords({name: ("grid_index", values) for name, values in coords.items()})


def flow(longitudes, latitudes):
    """East and north of a wind that turns the globe around a point of the equator."""
    east, north = np.radians(longitudes, dtype=float), np.radians(latitudes, dtype=float)
    return 20 * np.stack([-np.sin(north) * np.cos(east), np.sin(east)], -1)


def along_the_grid(projection, longitudes, latitudes, winds):
    """Follow each wind for ten metres, and see which way that leads in the projection."""
    speeds = np.hypot(*winds.T)
    ends = EARTH.fwd(longitudes, latitudes, np.degrees(np.arctan2(*winds.T)), np.full(len(winds), 10.0))[:2]
    project = pyproj.Proj(PROJECTIONS[projection])
    steps = np.subtract(project(*ends), project(longitudes, latitudes)).T
    if projection == "rotated pole":
        # Its labels are angles, and a degree of longitude is shorter away from its equator.
        steps[:, 0] *= np.cos(project(longitudes, latitudes)[1] / 6371000)
    return steps * (speeds / np.hypot(*steps.T))[:, None]


def degrees_between(first, second):
    first, second = (np.asarray(winds, float) @ [1, 1j] for winds in (first, second))
    return np.abs(np.angle(first / second, deg=True)).max()


def opened(directory, dataset, name="base", **keys):
    order = ("analysis_time",) if "analysis_time" in dataset.dims else ("time", "state_feature")
    base = save(dataset, directory / f"{name}.zarr", order, {"time": 64})
    return open_dataset(view(directory / f"{name}.yaml", base, **keys))


def kinds_of(config):
    by_category = json.loads(vmdp("info", config, "--json"))["kinds"]
    return {name: kind for kinds in by_category.values() for name, kind in kinds.items()}
