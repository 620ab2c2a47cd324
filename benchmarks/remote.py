"""2 of 48 features over HTTP on loopback, with 20 ms added to each request."""

import numpy as np
import xarray as xr

from tests.support.server import serve
from virtual_mdp import load_virtual_dataset_subset

from .common import base, judged, ms, race, ratio, table

NAMES = ["u10m", "v10m"]


def measure(data, label, cap):
    with serve(base(data).parent) as server:
        url = f"{server.url}/weather.datastore.zarr"
        ours = load_virtual_dataset_subset(url, state_feature=NAMES).state
        # Each round reads other steps, so no offset table is cached yet.
        theirs = xr.open_zarr(url, chunks=None).state.sel(state_feature=NAMES)
        server.delay, server.bytes_per_second, sent, last = 0.02, cap, {}, {}

        def reader(name, array):
            def read(number):
                before = server.sent()
                last[name] = np.ascontiguousarray(
                    array.isel(time=slice(5 * number, 5 * number + 5)).load().transpose(*ours.dims)
                )
                sent[name] = sent.get(name, 0) + server.sent() - before

            return read

        seconds = race({"ours": reader("ours", ours), "xarray": reader("xarray", theirs)}, 11)
    np.testing.assert_array_equal(last["ours"], last["xarray"])
    share = sent["ours"] / sent["xarray"]
    return [
        label,
        judged(f"{share:.1%}", share <= 0.1, "bytes transferred"),
        ms(seconds["ours"]),
        ratio(seconds["xarray"], seconds["ours"]),
    ]


def run(data):
    table(
        ["link", "bytes, against xarray's `.sel`", "virtual-mdp", "speed, against xarray's `.sel`"],
        measure(data, "no cap", None),
        measure(data, "1 Gbit/s", 125e6),
    )
