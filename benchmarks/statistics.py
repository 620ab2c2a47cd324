"""The first pass against mdp's statistics, later builds, and memory."""

import os

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from mllam_data_prep.config import Statistics
from mllam_data_prep.ops.statistics import calc_stats

from tests.support.data import OPS, mdp_like, view
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import build

from .common import base_config, fresh_directory, in_new_process, judged, print_table, race, ratio, time_text


def first_and_second(data_root):
    config, directory = base_config(data_root), data_root / "statistics"
    dataset = xr.open_zarr(config.with_suffix(".zarr"))

    def by_mdp(split):
        chosen = dataset[["state", "forcing", "static"]].sel(time=slice(*split))
        return dask.compute(calc_stats(chosen, Statistics(OPS, ["grid_index", "time"]), "time"))

    def first_pass(_):
        build(view(fresh_directory(directory) / "first.yaml", config, statistics="recompute_like_mdp"))

    def second(number):
        keys = {
            "subsetting": {"state_feature": "t*", "time": {"start": "2021-06-03"}},
            "splitting": {"splits": {"train": {"start": 2021, "end": 2021}}},
        }
        build(view(directory / f"second-{number}.yaml", config, statistics="recompute", **keys))

    train = dataset.splits.sel(split_name="train").values
    seconds = race(
        {
            "train": lambda _: by_mdp(train),
            "all": lambda _: by_mdp([None, None]),
            "ours": first_pass,
            "second": second,
        },
        3,
        0,
    )
    with watch_reads() as reads:
        second("counted")
    return [
        ["first pass, over all 64 steps", time_text(seconds["ours"])],
        [
            "against mdp's statistics of the same 64 steps",
            ratio(seconds["all"], seconds["ours"], 2, "first pass"),
        ],
        ["against mdp's statistics of just the 38 train steps", ratio(seconds["train"], seconds["ours"])],
        ["a second datastore, with other features, times and splits", time_text(seconds["second"])],
        [
            "`state` and `forcing` chunks that it reads",
            judged(str(len(reads.data_chunks)), not reads.data_chunks, "second build"),
        ],
    ]


def merging(data_root):
    """The grid's size does not matter to cached moments, so a tiny one keeps the pass short."""
    directory = fresh_directory(data_root / "merging")
    values = np.random.default_rng(0).normal(size=(60_857, 4, 55)).astype("f4")
    mdp_like(60_857, 2, 2, [f"f{number}" for number in range(55)], values=values).chunk(time=5000).to_zarr(
        directory / "base.zarr"
    )

    def another(number):
        build(view(directory / f"{number}.yaml", directory / "base.zarr", statistics="recompute"))

    def audit(_):
        vmdp("audit", directory / "base.zarr")

    seconds = race({"build": another, "audit": audit}, 3)
    with watch_reads() as reads:
        audit("counted")
    return [
        ["a whole build from cached moments, 60,857 steps x 55 features", time_text(seconds["build"])],
        ["`vmdp audit` from the same moments", time_text(seconds["audit"])],
        ["chunks that it reads", judged(str(len(reads.data_chunks)), not reads.data_chunks, "audit")],
    ]


def memory(data_root):
    source, peaks = base_config(data_root).with_suffix(".zarr"), []
    for repeats in (1, 10):
        directory = fresh_directory(data_root / "longer")
        dataset = xr.open_zarr(source)[["state"]]
        state = dataset.state.variable
        dataset = (
            dataset.drop_dims("time")
            .load()
            .assign_coords(time=pd.date_range("2021", periods=64 * repeats, freq="3h"))
        )
        dataset["state"] = xr.Variable(
            state.dims, dask.array.concatenate([state.data] * repeats), {}, state.encoding
        )
        dataset.to_zarr(directory / "base.zarr", compute=False)
        # The same chunks again, as links.
        for step in range(64 * repeats):
            (directory / f"base.zarr/state/c/{step}/0").mkdir(parents=True)
            os.link(source / f"state/c/{step % 64}/0/0", directory / f"base.zarr/state/c/{step}/0/0")
        config = view(
            directory / "view.yaml",
            directory / "base.zarr",
            statistics="recompute",
            splitting={"splits": {"train": {"start": 2021, "end": 2021}}},
        )
        peaks.append(in_new_process("import virtual_mdp", f"virtual_mdp.build({str(config)!r})")[2])
    return [
        [
            "peak memory of a pass over 64 steps, and over 640",
            judged(f"{peaks[0]:.0f} MB, {peaks[1]:.0f} MB", peaks[1] < 1.15 * peaks[0], "memory"),
        ]
    ]


def run(data_root):
    print_table(["measure", "result"], *first_and_second(data_root), *merging(data_root), *memory(data_root))
