"""Datasets in mdp's layout on grids of latitudes and longitudes."""

import numpy as np

from tests.support.data import mdp_like


def on_lat_lon(longitudes, latitudes, times=4, features="ab", **keys):
    """A regular grid, stacked as [longitude, latitude]."""
    dataset = mdp_like(times, len(longitudes), len(latitudes), features, **keys)
    meshes = np.meshgrid(np.array(longitudes, float), np.array(latitudes, float), indexing="ij")
    coords = {
        name: ("grid_index", mesh.ravel())
        for name, mesh in zip(("longitude", "latitude"), meshes, strict=True)
    }
    return dataset.drop_vars(["x", "y", "lat", "lon"]).assign_coords(coords)
