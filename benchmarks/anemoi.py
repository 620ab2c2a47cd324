"""Five dates of an anemoi dataset into (time, grid_index, feature) order."""

import numpy as np
import xarray as xr
import zarr

from tests.support.anemoi import write_anemoi
from tests.support.tools import watch_reads
from virtual_mdp import load_virtual_dataset_subset

from .common import SIX_FEATURES, base_config, print_table, race, ratio, time_text

DATES = 32
FIELD_SHAPE = (238, 268)


def anemoi_dataset(data_root):
    """The state of the other benchmarks' dataset, with a Blosc lz4 chunk for each date."""
    path = data_root / "anemoi" / "weather.zarr"
    if not path.with_name("done").exists():
        state = xr.open_zarr(base_config(data_root).with_suffix(".zarr"), chunks=None).state
        values = state.isel(time=slice(DATES)).load().transpose("time", "state_feature", "grid_index").values
        # mdp stacks columns, and anemoi rows.
        by_rows = values.reshape(DATES, -1, *FIELD_SHAPE[::-1]).swapaxes(-1, -2)
        write_anemoi(
            path,
            by_rows.reshape(DATES, len(state.state_feature), 1, -1),
            shape=FIELD_SHAPE,
            variables=state.state_feature.values.tolist(),
            variables_metadata=None,
            constant_fields=None,
        )
        path.with_name("done").touch()
    return path


def window(number):
    start = 7 * number % (DATES - 5)
    return slice(start, start + 5)


def compare(path, label, names, floor):
    group = zarr.open_group(path, mode="r")
    data, variables = group["data"], group.attrs["variables"]
    numbers = [variables.index(name) for name in names] if names else slice(None)
    ours = load_virtual_dataset_subset(path, state_feature=names or variables).state
    contenders = {
        "ours": lambda number: ours.isel(time=window(number)).values,
        "zarr": lambda number: np.ascontiguousarray(data[window(number)][:, numbers, 0].swapaxes(1, 2)),
    }
    with watch_reads() as reads:
        found = contenders["ours"](0)
    assert found.flags.c_contiguous
    np.testing.assert_array_equal(found, contenders["zarr"](0))
    share = reads.bytes("/data/") / sum((path / f"data/{date}.0.0.0").stat().st_size for date in range(5))
    seconds = race(contenders)
    return [
        label,
        time_text(seconds["ours"]),
        time_text(seconds["zarr"]),
        ratio(seconds["zarr"], seconds["ours"], floor, f"anemoi, {label}"),
        f"{share:.1%}",
    ]


def run(data_root):
    path = anemoi_dataset(data_root)
    print_table(
        ["features", "virtual-mdp", "zarr's whole chunks and a selection", "against that", "bytes read"],
        compare(path, "2 of 48", ["u10m", "v10m"], 5),
        compare(path, "6 scattered", SIX_FEATURES, 0),
        compare(path, "all 48", None, 1.2),
    )
