"""Datasets in the layout of anemoi-datasets, written and read by plain zarr."""

import json

import numcodecs
import numpy as np
import zarr

DESCRIBED = {
    "t2m": {"units": "K"},
    "cos_latitude": {"computed_forcing": True, "constant_in_time": True},
    "u10": {"mars": {"units": "m s-1"}},
    "insolation": {"computed_forcing": True, "constant_in_time": False},
    "lsm": {},
    "v10": {},
}
CONSTANTS = ("cos_latitude", "lsm")
STATISTICS = {"mean": np.mean, "stdev": np.std, "minimum": np.min, "maximum": np.max}


def random_values(dates=16, members=1, points=12):
    """The variables of DESCRIBED, over (date, variable, member, point)."""
    values = np.random.default_rng(0).normal(5, 2, (dates, len(DESCRIBED), members, points)).astype("f4")
    for number in map(list(DESCRIBED).index, CONSTANTS):
        values[:, number] = values[0, number, 0]
    return values


def dates_of(count, start="2020-01-01"):
    return np.datetime64(start, "s") + np.timedelta64(6, "h") * np.arange(count)


def write_anemoi(
    path,
    values=None,
    *,
    shape=(3, 4),
    start="2020-01-01",
    missing=(),
    train_dates=8,
    tendencies=True,
    skew=0.0,
    fill_value=np.nan,
    chunks=None,
    zarr_format=2,
    **attributes,
):
    """`missing` are positions. With a `skew`, the grid is no product of latitudes and longitudes.

    An attribute that is given as None is left out.
    """
    values = random_values(points=np.prod(shape)) if values is None else values
    dates = dates_of(len(values), start)
    rows, columns = np.indices(shape).reshape(2, -1)
    attributes = {
        "variables": list(DESCRIBED),
        "variables_metadata": DESCRIBED,
        "constant_fields": list(CONSTANTS),
        "field_shape": list(shape),
        "frequency": "6h",
        "missing_dates": [str(dates[position]) for position in missing],
        "statistics_start_date": str(dates[0]),
        "statistics_end_date": str(dates[train_dates - 1]),
        "uuid": "00000000-0000-4000-8000-000000000000",
        **attributes,
    }
    stated = {key: value for key, value in attributes.items() if value is not None}
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format, attributes=stated)
    lz4 = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE) if zarr_format == 2 else "auto"
    options = {"compressors": lz4, "config": {"write_empty_chunks": True}}
    chunks = chunks or (1, values.shape[1], 1, values.shape[3])
    data = group.create_array(
        "data", shape=values.shape, dtype=values.dtype, chunks=chunks, fill_value=fill_value, **options
    )
    is_present = ~np.isin(np.arange(len(dates)), missing)
    for position in np.flatnonzero(is_present):
        data[position] = values[position]

    small = {"dates": dates, "latitudes": 60 - rows / 4 + skew * columns, "longitudes": 5 + columns / 2}
    train, has_date = values[:train_dates].astype("f8"), is_present[:train_dates]
    samples = {"": train[has_date]}
    if tendencies:
        samples["statistics_tendencies_6h_"] = np.diff(train, axis=0)[has_date[1:] & has_date[:-1]]
    for prefix, sample in samples.items():
        small |= {prefix + name: reduce(sample, axis=(0, 2, 3)) for name, reduce in STATISTICS.items()}
    for name, array in small.items():
        group.create_array(name, data=array, chunks=array.shape, **options)
    return path


def stored(path, names):
    """Those variables at the dates that are not missing, over (date, member, point, variable)."""
    group = zarr.open_group(path, mode="r")
    is_present = ~np.isin(group["dates"][:], np.array(group.attrs["missing_dates"], "M8[s]"))
    numbers = [group.attrs["variables"].index(name) for name in names]
    return np.moveaxis(group["data"][:][is_present][:, numbers], 1, -1)


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def as_anemoi(config, query=""):
    """Open a datastore through vmdp://, by the call that anemoi-datasets makes."""
    return zarr.open(f"vmdp://{config}{query}", mode="r")


def in_anemois_order(dataset):
    """All the features of an xarray dataset in mdp's layout, over (time, variable, member, point)."""
    dims = ("time", "ensemble_member", "grid_index")
    sizes = {dim: dataset.sizes.get(dim, 1) for dim in dims}
    parts = [
        dataset[name].variable.set_dims({f"{name}_feature": dataset.sizes[f"{name}_feature"], **sizes}).values
        for name in ("state", "forcing", "static")
        if name in dataset
    ]
    return np.concatenate(parts, dtype="f4").swapaxes(0, 1)
