"""Datasets in mdp's layout on grids of latitudes and longitudes."""

import itertools

import numpy as np
import pyproj
import xarray as xr

from tests.support.data import mdp_like, statistics_of

LAMBERT_TEXT = "+proj=lcc +lat_1=63.3 +lat_2=63.3 +lat_0=63.3 +lon_0=15 +R=6371229"
#: The same as an `extra.projection`.
LAMBERT = {
    "class_name": "LambertConformal",
    "kwargs": {
        "central_longitude": 15,
        "central_latitude": 63.3,
        "standard_parallels": [63.3, 63.3],
        "globe": {"ellipse": None, "semimajor_axis": 6371229, "semiminor_axis": 6371229},
    },
}


def projected(text, x, y, times=4, features="ab", **keys):
    """A regular grid in the projection that PROJ's `text` describes."""
    x, y, sizes = np.repeat(x, len(y)), np.tile(y, len(x)), (len(x), len(y))
    crs = pyproj.CRS(text)
    lon, lat = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True).transform(x, y)
    coords = {
        name: ("grid_index", values) for name, values in {"x": x, "y": y, "lat": lat, "lon": lon}.items()
    }
    return mdp_like(times, *sizes, features, **keys).assign_coords(coords)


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


def degrees_from_hull(dataset, interior):
    """Each point's distance from the interior's convex hull, by pyproj and shapely. It is 0 inside."""
    import pyproj
    import shapely

    # On a sphere of this radius, a length is an angle in degrees.
    sphere = pyproj.Geod(a=180 / np.pi, f=0)
    inner, points = ((of.longitude.values.astype(float), of.latitude.values) for of in (interior, dataset))
    middle = inner[0][len(inner[0]) // 2], inner[1][len(inner[1]) // 2]
    gnomonic = pyproj.Proj(proj="gnom", lon_0=middle[0], lat_0=middle[1], R=1e6)
    hull = shapely.MultiPoint(np.transpose(gnomonic(*inner))).convex_hull
    corners = np.transpose(gnomonic(*hull.exterior.xy, inverse=True))
    count, distances = len(points[0]), np.inf
    for start, end in itertools.pairwise(corners):
        bearing, _, length = sphere.inv(*start, *end)
        towards, _, away = sphere.inv(*(np.full(count, part) for part in start), *points)
        # The foot of the perpendicular, by Napier's rules, or else the end that is nearer to it.
        across = np.sin(np.radians(away)) * np.cos(np.radians(towards - bearing))
        along = np.clip(np.degrees(np.arctan2(across, np.cos(np.radians(away)))), 0, length)
        feet = sphere.fwd(*(np.full(count, part) for part in (*start, bearing)), along)[:2]
        distances = np.minimum(distances, sphere.inv(*feet, *points)[2])
    return np.where(shapely.contains_xy(hull, *gnomonic(*points)), 0, distances)


def kept_by_pyproj(dataset, interior, margin, with_interior=False):
    """The positions of the points of a ring. An edge belongs to what it encloses."""
    distances = degrees_from_hull(dataset, interior).round(6)
    return np.flatnonzero((distances <= margin) & ((distances > 0) | with_interior))


def nearest_by_haversine(dataset, target):
    longitudes, latitudes = (
        np.radians(dataset[name].values.astype(float)) for name in ("longitude", "latitude")
    )
    east, north = (np.radians(target[name].values)[:, None] for name in ("longitude", "latitude"))
    across = np.cos(north) * np.cos(latitudes) * np.sin((east - longitudes) / 2) ** 2
    return (np.sin((north - latitudes) / 2) ** 2 + across).argmin(1)
