"""A dataset of DANRA's shape, with only a few of its chunks."""

import dask.array
import numpy as np
import pandas as pd
import zarr

from tests.support.data import mdp_like

STORED_STEPS = range(50, 55)


def danra_shaped(path, steps, noise=False):
    frame = mdp_like(2, 789, 589, ["f0"]).drop_dims(["time", "state_feature"])
    names = [f"f{number}" for number in range(55)]
    shape = (steps, 55, 789 * 589)
    dataset = frame.assign_coords(time=pd.date_range("2020", periods=steps, freq="3h"), state_feature=names)
    dataset["state"] = (
        ("time", "state_feature", "grid_index"),
        dask.array.empty(shape, dtype="f4", chunks=-1),
    )
    compressor = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle")
    encoding = {"state": {"chunks": (1, 20, shape[2]), "compressors": compressor}}
    dataset.to_zarr(path, compute=False, encoding=encoding, safe_chunks=False)
    array = zarr.open_array(path / "state", mode="r+")
    texture = np.random.default_rng(0).integers(0, 4096, shape[2]) if noise else np.zeros(shape[2])
    for step in STORED_STEPS if noise else STORED_STEPS[:2]:
        array[step] = (1000 * step + np.arange(55)[:, None] + texture).astype("f4")
    return path
