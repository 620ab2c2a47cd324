"""`FastDataLoader` on direct datastores of five layouts, against neural-lam's loader on mdp's copy."""

import numpy as np
import xarray as xr

from virtual_mdp import build, open_dataset

from .common import judged, print_table, ratio, time_text
from .layout_data import LAYOUTS, layout_config
from .loader import BLOCKS_HEADING, best_stock, blocks_row, epochs

# A third of the decoded data.
BUFFER = "300MB"
# These have a chunk per field, so an exact shuffle decodes nothing but what it needs.
CEILINGS = {"fields": 1.3, "netcdf": 1.3, "grib": 1.3}


def has_the_copys_values(name, config, ours, stock):
    if name != "grib":
        return ours["hashes"] == stock["hashes"]
    # GRIB's packing has rounded them to 16 bits.
    found = open_dataset(config).state[::97]
    expected = xr.open_zarr(config.with_name("copy.zarr")).state.transpose(*found.dims)[::97].values
    return (abs(found.values - expected) <= np.ptp(expected, axis=1, keepdims=True) / 2**15).all()


def run(data_root):
    stock = best_stock(layout_config(data_root, "copy"), 3, "shuffled")
    print(f"The stock loader takes {time_text(stock['sample'])} a sample, with {stock['workers']} workers.\n")
    exact_rows, block_rows = [], []
    for name, label in LAYOUTS.items():
        build(config := layout_config(data_root, name))
        ours, ceiling = epochs("ours", config, 2, 3, "shuffled"), CEILINGS.get(name)
        overhead = ours["sample"] / ours["limit"]
        exact_rows.append(
            [
                judged(
                    label, has_the_copys_values(name, config, ours, stock), "other values than the copy's"
                ),
                time_text(ours["sample"]),
                ratio(stock["sample"], ours["sample"]),
                judged(f"{overhead:.2f}", not ceiling or overhead <= ceiling, label)
                + (f" (ceiling {ceiling})" if ceiling else ""),
                f"{ours['transposed'] / ours['limit']:.2f}" if "transposed" in ours else "",
            ]
        )
        block_rows.append(blocks_row(label, config, BUFFER, ours, stock, 5))
    print_table(
        ["exact order of", "a sample", "speed", "against decoding alone", "decoding and transposing alone"],
        *exact_rows,
    )
    print_table(BLOCKS_HEADING, *block_rows)
