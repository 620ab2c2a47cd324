"""Datasets in mdp's layout on grids of latitudes and longitudes."""

import numpy as np
import xarray as xr

from tests.support.data import mdp_like, statistics_of


def on_lat_lon(longitudes, latitudes, times=4, features="ab", **keys):
    """A regular grid, stacked as [longitude, latitude]."""
    dataset = mdp_like(times, len(longitudes), len(latitudes), features, **keys)
    meshes = np.meshgrid(np.array(longitudes, float), np.array(latitudes, float), indexing="ij")
    coords = {
        name: ("grid_index", mesh.ravel())
        for name, mesh in zip(("longitude", "latitude"), meshes, strict=True)
    }
    return dataset.drop_vars(["x", "y", "lat", "lon"]).assign_coords(coords)


def noisy(dataset, seed=0, nan_share=0):
    """Give it random values, and no statistics, so that views of it need no build."""
    random = np.random.default_rng(seed)
    values = random.normal(10, 4, dataset.state.shape).astype("f4")
    values[random.random(values.shape) < nan_share] = np.nan
    return dataset.drop_vars(statistics_of(dataset)).assign(state=dataset.state.copy(data=values))


def on_points(longitudes, latitudes, **keys):
    """An unstructured grid."""
    coords = {
        "longitude": ("grid_index", np.ravel(longitudes)),
        "latitude": ("grid_index", np.ravel(latitudes)),
    }
    return on_lat_lon(np.ravel(longitudes), [0], **keys).assign_coords(coords)


def as_forecasts(dataset, lead_hours):
    """Its times become runs, and its members lead times."""
    leads = np.array(lead_hours, "m8[h]").astype("m8[ns]")
    renamed = dataset.rename(time="analysis_time", ensemble_member="elapsed_forecast_duration")
    return renamed.assign_coords(elapsed_forecast_duration=leads)


def kept_by_mdp(dataset, interior, margin, with_interior=False):
    """The positions of the points that mdp's own cropping keeps."""
    from mllam_data_prep.ops.cropping import crop_with_convex_hull

    def points(of):
        numbers = np.arange(of.sizes["grid_index"])
        coords = {name: ("grid_index", of[name].values) for name in ("longitude", "latitude")}
        return xr.Dataset({"number": ("grid_index", numbers)}, {"grid_index": numbers, **coords})

    cropped = crop_with_convex_hull(
        points(dataset), points(interior), margin_thickness=margin, include_interior_points=with_interior
    )
    return cropped.grid_index.values


def nearest_by_haversine(dataset, target):
    longitudes, latitudes = (
        np.radians(dataset[name].values.astype(float)) for name in ("longitude", "latitude")
    )
    east, north = (np.radians(target[name].values)[:, None] for name in ("longitude", "latitude"))
    across = np.cos(north) * np.cos(latitudes) * np.sin((east - longitudes) / 2) ** 2
    return (np.sin((north - latitudes) / 2) ** 2 + across).argmin(1)
