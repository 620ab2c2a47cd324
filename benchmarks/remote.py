"""2 of 48 features over HTTP on loopback, with 20 ms added to each request."""

import numpy as np
import xarray as xr

from tests.support.server import serve
from virtual_mdp import load_virtual_dataset_subset

from .common import base_config, judged, print_table, race, ratio, time_text

FEATURES = ["u10m", "v10m"]


def measure(data_root, label, bytes_per_second):
    with serve(base_config(data_root).parent) as server:
        url = f"{server.url}/weather.datastore.zarr"
        ours = load_virtual_dataset_subset(url, state_feature=FEATURES).state
        # Each round reads other steps, so no offset table is cached yet.
        theirs = xr.open_zarr(url, chunks=None).state.sel(state_feature=FEATURES)
        server.delay, server.bytes_per_second, bytes_sent, last_values = 0.02, bytes_per_second, {}, {}

        def reader(name, array):
            def read(number):
                before = server.sent()
                last_values[name] = np.ascontiguousarray(
                    array.isel(time=slice(5 * number, 5 * number + 5)).load().transpose(*ours.dims)
                )
                bytes_sent[name] = bytes_sent.get(name, 0) + server.sent() - before

            return read

        seconds = race({"ours": reader("ours", ours), "xarray": reader("xarray", theirs)}, 11)
    np.testing.assert_array_equal(last_values["ours"], last_values["xarray"])
    share = bytes_sent["ours"] / bytes_sent["xarray"]
    return [
        label,
        judged(f"{share:.1%}", share <= 0.1, "bytes transferred"),
        time_text(seconds["ours"]),
        ratio(seconds["xarray"], seconds["ours"]),
    ]


def run(data_root):
    print_table(
        ["link", "bytes, against xarray's `.sel`", "virtual-mdp", "speed, against xarray's `.sel`"],
        measure(data_root, "no cap", None),
        measure(data_root, "1 Gbit/s", 125e6),
    )
