"""Writing GRIB with ecCodes, and reading it with cfgrib and with ecCodes' point iterator."""

from unittest import mock

import numpy as np
import xarray as xr

from tests.support.data import an_input

LAT_LON = ("longitude", "latitude")
GRID = {
    "Ni": 5,
    "Nj": 4,
    "latitudeOfFirstGridPointInDegrees": 3,
    "latitudeOfLastGridPointInDegrees": 0,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 4,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
}


def message(values=None, sample="regular_ll_sfc_grib2", grid=GRID, bits=24, **keys):
    """The keys are set in their order, after the grid's and the date."""
    import eccodes

    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in [*grid.items(), ("dataDate", 20200101), ("dataTime", 0), *keys.items()]:
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set(handle, "bitsPerValue", bits)
    count = eccodes.codes_get(handle, "Ni") * eccodes.codes_get(handle, "Nj")
    eccodes.codes_set_values(handle, np.arange(count) + 0.0 if values is None else np.ravel(values))
    encoded = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return encoded


def with_key(encoded, key, stored):
    """Overwrite the bytes of a key, and leave all others as they are."""
    import eccodes

    handle = eccodes.codes_new_from_message(encoded)
    start = eccodes.codes_get_offset(handle, key)
    eccodes.codes_release(handle)
    return encoded[:start] + stored + encoded[start + len(stored) :]


def counted_handles():
    import eccodes

    return mock.patch.object(eccodes, "codes_new_from_message", wraps=eccodes.codes_new_from_message)


def write_grib(path, sample, hour, values):
    path.write_bytes(
        b"".join(
            message(field, sample, shortName="t", level=level, dataTime=100 * hour)
            for level, field in values.items()
        )
    )


def grib_input(path, variables, time="valid_time", more_dims=(), **keys):
    return an_input(path, variables, dims=[time, *LAT_LON, *more_dims], stack=LAT_LON, time=time, **keys)


def cfgrib(path, index_path="", **keys):
    return xr.open_dataset(path, engine="cfgrib", indexpath=str(index_path), filter_by_keys=keys)


def sorted_points(latitudes, longitudes, values):
    rows = np.column_stack([np.round(latitudes, 6), np.round(longitudes, 6) % 360, np.float32(values)])
    return rows[np.lexsort(rows.T[:2])]


def iterated_points(encoded):
    import eccodes

    handle = eccodes.codes_new_from_message(encoded)
    points = eccodes.codes_grib_get_data(handle)
    eccodes.codes_release(handle)
    return sorted_points(*([point[key] for point in points] for key in ("lat", "lon", "value")))


def points_of(dataset):
    """The first field of a datastore, in the form that `iterated_points` has."""
    return sorted_points(dataset.latitude.values, dataset.longitude.values, dataset.state.values[0, :, 0])


def scanned_grid(grid_type, westwards, northwards, columns_first, alternates, west=10):
    first = {"latitudeOfFirstGridPointInDegrees": 50 if northwards else 52}
    first["longitudeOfFirstGridPointInDegrees"] = (west + 3 * westwards) % 360
    last = {"latitudeOfLastGridPointInDegrees": 52 if northwards else 50}
    last["longitudeOfLastGridPointInDegrees"] = (west + 3 * (not westwards)) % 360
    degrees = {**last, "iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
    metres = {"DxInMetres": 70_000, "DyInMetres": 111_000, "LaDInDegrees": 50}
    own = {
        "regular_ll": degrees,
        "rotated_ll": {**degrees, "latitudeOfSouthernPoleInDegrees": -40},
        "lambert": {**metres, "LoVInDegrees": 11, "Latin1InDegrees": 50, "Latin2InDegrees": 50},
        "polar_stereographic": {**metres, "orientationOfTheGridInDegrees": 11},
        "mercator": {**last, "DiInMetres": 70_000, "DjInMetres": 111_000, "LaDInDegrees": 50},
    }[grid_type]
    flags = ("iScansNegatively", "jScansPositively", "jPointsAreConsecutive", "alternativeRowScanning")
    scanning = dict(zip(flags, (westwards, northwards, columns_first, alternates), strict=True))
    return {"gridType": grid_type, "Ni": 4, "Nj": 3, **scanning, **first, **own}
