"""Writing GRIB with ecCodes, and reading it with cfgrib."""

import xarray as xr


def write_grib(path, sample, hour, values):
    import eccodes

    with path.open("wb") as file:
        for level, field in values.items():
            handle = eccodes.codes_grib_new_from_samples(sample)
            grid = {
                "Ni": 5,
                "Nj": 4,
                "latitudeOfFirstGridPointInDegrees": 3,
                "latitudeOfLastGridPointInDegrees": 0,
                "longitudeOfFirstGridPointInDegrees": 0,
                "longitudeOfLastGridPointInDegrees": 4,
                "iDirectionIncrementInDegrees": 1,
                "jDirectionIncrementInDegrees": 1,
            }
            for key, value in {
                **grid,
                "shortName": "t",
                "level": level,
                "dataDate": 20200101,
                "dataTime": 100 * hour,
                "bitsPerValue": 16,
            }.items():
                eccodes.codes_set(handle, key, value)
            eccodes.codes_set_values(handle, field)
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)


def cfgrib(path, **keys):
    return xr.open_dataset(path, engine="cfgrib", indexpath="", filter_by_keys=keys)
