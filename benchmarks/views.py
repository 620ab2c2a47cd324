"""Five time steps into (time, grid_index, feature) order."""

import time
import tracemalloc
from unittest import mock

import numpy as np
import tensorstore
import xarray as xr

from tests.support.tools import watch_reads
from virtual_mdp import load_virtual_dataset_subset
from virtual_mdp._codecs.codec import Codec

from .common import (
    DIM_ORDER,
    SIX_FEATURES,
    base_config,
    judged,
    physical_copy,
    print_table,
    race,
    ratio,
    time_text,
)


def window(number):
    start = 7 * number % 59
    return slice(start, start + 5)


def through_xarray(array):
    return lambda number: np.ascontiguousarray(
        array.isel(time=window(number)).load().transpose(*DIM_ORDER).values
    )


def decoding_share(read):
    """Of the time of a read on one thread."""
    decoding_seconds, decode = [], Codec.decode

    def timed(*arguments):
        start = time.perf_counter()
        decoded = decode(*arguments)
        decoding_seconds.append(time.perf_counter() - start)
        return decoded

    with mock.patch.object(Codec, "decode", timed), mock.patch.dict("os.environ", VMDP_THREADS="1"):
        start = time.perf_counter()
        for number in range(20):
            read(number)
        return sum(decoding_seconds) / (time.perf_counter() - start)


def compare(data_root, label, names, floors):
    path = base_config(data_root).with_suffix(".zarr")
    whole_state = xr.open_zarr(path, chunks=None).state
    names = names or whole_state.state_feature.values.tolist()
    copy = physical_copy(data_root, names).with_suffix(".zarr") if len(names) < 48 else path
    store = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}/state"}, read=True).result()[
        tensorstore.d[DIM_ORDER].transpose[:]
    ]
    store = (
        store[:, :, whole_state.get_index("state_feature").get_indexer(names)] if len(names) < 48 else store
    )
    ours = load_virtual_dataset_subset(path, state_feature=names).state
    contenders = {
        "ours": lambda number: ours.isel(time=window(number)).values,
        # xarray counts at the faster of with and without dask.
        **{
            ("base", str(chunks)): through_xarray(
                xr.open_zarr(path, chunks=chunks).state.sel(state_feature=names)
            )
            for chunks in (None, {})
        },
        ("tensorstore", ""): lambda number: store[window(number)].read(order="C").result(),
        **{
            ("copy", str(chunks)): through_xarray(xr.open_zarr(copy, chunks=chunks).state)
            for chunks in (None, {})
        },
    }
    with watch_reads() as reads:
        tracemalloc.start()
        expected = contenders["ours"](0)
        extra_bytes = tracemalloc.get_traced_memory()[1] - expected.nbytes
        tracemalloc.stop()
    for contender in contenders.values():
        assert contender(0).flags.c_contiguous
        np.testing.assert_array_equal(contender(0), expected)
    share = reads.bytes("/state/") / sum((path / f"state/c/{step}/0/0").stat().st_size for step in range(5))
    seconds = race(contenders)
    peers = [
        min(duration for key, duration in seconds.items() if key[0] == peer)
        for peer in ("base", "tensorstore", "copy")
    ]
    return [
        label,
        time_text(seconds["ours"]),
        *(ratio(peer, seconds["ours"], floor, label) for peer, floor in zip(peers, floors, strict=True)),
        judged(f"{share:.1%}", len(names) > 2 or share <= 0.08, "bytes read"),
        f"{decoding_share(contenders['ours']):.0%}",
        f"{extra_bytes / 1e6:.0f} MB",
    ]


def run(data_root):
    print_table(
        [
            "features",
            "virtual-mdp",
            "against xarray `.sel`",
            "against TensorStore",
            "against xarray on a copy",
            "bytes read",
            "time in Blosc",
            "memory beyond the output",
        ],
        compare(data_root, "2 of 48", ["u10m", "v10m"], (8, 4, 1)),
        compare(data_root, "6 scattered", SIX_FEATURES, (3, 2, 1)),
        compare(data_root, "all 48", None, (1, 0.9, 1)),
    )
