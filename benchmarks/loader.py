"""`FastDataLoader` on views, against `WeatherDataset` in torch's DataLoader on physical copies."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from dask.utils import parse_bytes

from tests.support.data import edit_yaml, view
from tests.support.tools import ROOT
from tests.support.tools import run as run_program
from virtual_mdp import build

from .common import (
    SIX_FEATURES,
    base_config,
    fresh_directory,
    judged,
    physical_copy,
    print_table,
    ratio,
    time_text,
)

STEPS = 640
BLOCKS_HEADING = [
    "blocks of",
    "a sample",
    "speed",
    "against the exact order, and `lam check`'s estimate",
    "buffer (lanes)",
    "memory beyond imports",
    "first batch",
]


def epochs(*arguments):
    output = run_program(sys.executable, "-m", "benchmarks.epochs", *arguments, cwd=ROOT)
    return json.loads(output.split("\n= ")[-1].removeprefix("= ").splitlines()[0])


def best_stock(copy, steps, order):
    by_workers = {workers: epochs("stock", copy, workers, steps, order) for workers in (0, 2, 3)}
    workers = min(by_workers, key=lambda workers: by_workers[workers]["sample"])
    return {**by_workers[workers], "workers": workers}


def blocks_row(label, config, buffer, exact, stock, floor):
    """The buffer is a fraction of the data, as it is of a real archive."""
    ours = epochs("ours", config, 2, 3, buffer)
    memory = ours["memory"] - ours["memory before"]
    # The exact loader has the same batches ahead. The tenth is for what the allocator keeps, which varies.
    most_memory = 1.1 * (parse_bytes(buffer) / 1e6 + exact["memory"] - exact["memory before"])
    return [
        judged(label, exact["hashes"].items() <= ours["hashes"].items(), "other values in blocks"),
        time_text(ours["sample"]),
        ratio(stock["sample"], ours["sample"], floor, f"blocks of {label}"),
        f"{exact['sample'] / ours['sample']:.1f}x, {ours['estimate']:.1f}x",
        f"{buffer} ({ours['lanes']})",
        judged(f"{memory:.0f} MB", memory <= most_memory, label) + f" (ceiling {most_memory:.0f})",
        time_text(ours["first batch"]),
    ]


def lengthened(source, target):
    """The same chunks again and again, as links. An mdp dataset's train split then covers them all."""
    dataset = xr.open_zarr(source)
    length, timed = (
        dataset.sizes["time"],
        [name for name in dataset.data_vars if "time" in dataset[name].dims],
    )
    longer = dataset.isel(time=np.arange(STEPS) % length).chunk(time=1)
    longer = longer.assign_coords(time=pd.date_range("2021-06-01", periods=STEPS, freq="3h"))
    for name in set(longer.variables) - set(timed):
        longer.variables[name].load()
    if "splits" in longer:
        longer.splits.loc["train", "end"] = "2022-01-01T00:00"
    longer.to_zarr(target, compute=False)
    for name in timed:
        axis = dataset[name].dims.index("time")
        for chunk in filter(Path.is_file, (source / name / "c").rglob("*")):
            key = list(chunk.relative_to(source / name / "c").parts)
            for step in range(int(key[axis]), STEPS, length):
                link = Path(target, name, "c", *key[:axis], str(step), *key[axis + 1 :])
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(chunk)


def datastores(data_root):
    """The configs of the base, of a copy of six features, and of a direct datastore, all of 640 steps."""
    directory, short = data_root / "loader", base_config(data_root)
    base, copy, direct = (directory / f"{name}.yaml" for name in ("base", "copy", "direct"))
    if not direct.exists():
        fresh_directory(directory)
        for source, target in ((short, base), (physical_copy(data_root, SIX_FEATURES), copy)):
            shutil.copy(source, target)
            lengthened(source.with_suffix(".zarr"), target.with_suffix(".zarr"))
        for name in ("levels.zarr", "surface.zarr"):
            lengthened(short.with_name(name), directory / name)

        def over_all_steps(config):
            config["output"].pop("coord_ranges", None)
            config["output"]["splitting"]["splits"]["train"]["end"] = "2022-01-01T00:00"

        edit_yaml(short, over_all_steps, direct)
    build(direct)
    return base, copy, direct


def run(data_root):
    base, copy, direct = datastores(data_root)
    six = view(base.with_name("six.yaml"), base, subsetting={"state_feature": SIX_FEATURES})
    stock = {
        "six": best_stock(copy, 3, "shuffled"),
        "all": best_stock(base, 3, "shuffled"),
        "validation": best_stock(copy, 10, "ordered"),
    }
    cases = {
        "6 of 48 features": (epochs("ours", six, 2, 3, "shuffled", "busy"), stock["six"], 4, 1.4),
        "all 48": (epochs("ours", base, 2, 3, "shuffled", "busy"), stock["all"], 4, 1.4),
        "6 features, 10 steps, in order": (
            epochs("ours", six, 2, 10, "ordered"),
            stock["validation"],
            10,
            None,
        ),
        "all 48, direct from zarr sources": (epochs("ours", direct, 2, 3, "shuffled"), stock["all"], 2, None),
    }
    print_table(
        [
            "epochs of",
            "a sample",
            "stock (workers)",
            "speed",
            "against decoding alone",
            "memory, and stock's",
            "first batch",
        ],
        *(row(label, *case) for label, case in cases.items()),
    )
    print_table(
        BLOCKS_HEADING,
        blocks_row("6 of 48 features", six, "500MB", cases["6 of 48 features"][0], stock["six"], 10),
        blocks_row("all 48", base, "2GB", cases["all 48"][0], stock["all"], 10),
    )
    print_table(
        ["beside a thread that holds the GIL", "that thread's speed", "a sample"],
        *(
            [label, f"{ours['busy share']:.0%}", time_text(ours["busy sample"])]
            for label, (ours, *_) in cases.items()
            if "busy share" in ours
        ),
    )


def row(label, ours, theirs, floor, ceiling):
    overhead = ours["sample"] / ours["limit"]
    return [
        judged(label, ours["hashes"] == theirs["hashes"], "other values than the stock loader's"),
        time_text(ours["sample"]),
        f"{time_text(theirs['sample'])} ({theirs['workers']})",
        ratio(theirs["sample"], ours["sample"], floor, label),
        judged(f"{overhead:.2f}", not ceiling or overhead <= ceiling, label)
        + (f" (ceiling {ceiling})" if ceiling else ""),
        judged(
            f"{ours['memory']:.0f} MB, {theirs['memory']:.0f} MB",
            ours["memory"] <= theirs["memory"] / 2,
            label,
        ),
        judged(time_text(ours["first batch"]), ours["first batch"] <= 2, label),
    ]
