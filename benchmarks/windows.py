"""A window of 32 x 32 cells through `to_gridded`, against reading the whole stacked field and cropping it."""

import numpy as np
import zarr

from tests.support.data import save
from tests.support.grids import noisy, on_lat_lon
from tests.support.tools import watch_reads
from virtual_mdp import open_dataset, to_gridded

from .common import base_config, print_table, race, ratio, time_text

SIDE = 32


def large_grid(data_root):
    """Four steps of 20 features in one chunk, on a grid the size of DANRA."""
    path = data_root / "windows" / "large.zarr"
    if not path.with_name("done").exists():
        names = [f"f{number}" for number in range(20)]
        dataset = noisy(on_lat_lon(np.arange(789) / 50, 50 + np.arange(589) / 50, features=names))
        save(dataset, path, compressors=zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle"))
        path.with_name("done").touch()
    return path


def compare(grid, path, count, floor):
    stacked = open_dataset(path)[["state"]].isel(state_feature=slice(count))
    gridded = to_gridded(stacked).reset_coords(drop=True)
    (_, y, x), (_, rows, columns) = zip(*next(iter(gridded.values())).sizes.items(), strict=True)

    def place(number):
        row, column = 37 * number % (rows - SIDE), 53 * number % (columns - SIDE)
        return number % 4, slice(row, row + SIDE), slice(column, column + SIDE)

    def window(number):
        patch = gridded.isel(dict(zip(("time", y, x), place(number), strict=True))).load()
        return np.stack([variable.values for variable in patch.data_vars.values()])

    def cropped(number):
        step, of_y, of_x = place(number)
        return stacked.state.isel(time=step).values.reshape(columns, rows, count)[of_x, of_y].T.copy()

    read_bytes = []
    for contender in (window, cropped):
        with watch_reads() as reads:
            for number in range(8):
                contender(number)
        read_bytes.append(reads.bytes("/state/"))
    np.testing.assert_array_equal(window(5), cropped(5))
    seconds = race({"window": window, "cropped": cropped}, rounds=41, warm_up=4)
    speed = ratio(seconds["cropped"], seconds["window"], floor, f"a window of {count} on {grid}")
    return [grid, count, time_text(seconds["window"]), speed, f"{read_bytes[0] / read_bytes[1]:.0%}"]


def run(data_root):
    large, small = large_grid(data_root), base_config(data_root)
    print_table(
        ["grid", "features", "window", "against the whole field, cropped", "its share of the bytes"],
        compare("789 x 589", large, 20, 3),
        compare("789 x 589", large, 1, 0),
        compare("268 x 238", small, 48, 0),
        compare("268 x 238", small, 1, 0),
    )
