"""The benchmark dataset, and timing against peers in the same run."""

import contextlib
import io
import shutil
import statistics
import time

import xarray as xr
import zarr

from tests.support.tools import python
from virtual_mdp._commands.demo.sample import run_mdp, write_sample

SIX_FEATURES = ["u1000", "v700", "t400", "z900", "t2m", "lwrad"]
DIM_ORDER = ("time", "grid_index", "state_feature")
missed = []


def base_config(data_root):
    """The real mdp's dataset: 64 steps of 48 features in one chunk, on a grid the size of MEPS."""
    config = data_root / "base" / "weather.datastore.yaml"
    if not config.with_name("done").exists():
        run_mdp(write_sample(config.parent, nx=268, ny=238, steps=64, levels=8))
        config.with_name("done").touch()
    return config


def physical_copy(data_root, names):
    """That subset as mdp writes it. Returns a config beside it."""
    config = data_root / f"copy-{len(names)}" / "copy.datastore.yaml"
    if not config.exists():
        dataset = (
            xr.open_zarr(base_config(data_root).with_suffix(".zarr"))
            .sel(state_feature=names)
            .drop_encoding()
            .chunk(state_feature=-1)
        )
        blosc = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle")
        dataset.to_zarr(
            config.with_suffix(".zarr"),
            mode="w",
            encoding={name: {"compressors": blosc} for name in dataset.data_vars},
        )
        shutil.copy2(base_config(data_root), config)
    return config


def fresh_directory(directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def race(contenders, rounds=21, warm_up=1):
    """Median wall seconds of each. They take turns, so a slow spell of the machine hits all alike."""
    seconds = {name: [] for name in contenders}
    for round_number in range(warm_up + rounds):
        for name, contender in contenders.items():
            with contextlib.redirect_stderr(io.StringIO()):
                start = time.perf_counter()
                contender(round_number)
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(timings[warm_up:]) for name, timings in seconds.items()}


def judged(text, holds, label):
    if not holds:
        missed.append(f"{label}: {text}")
    return text if holds else f"**{text}**"


def ratio(peer_seconds, our_seconds, floor=0, label=""):
    return judged(f"{peer_seconds / our_seconds:.1f}x", peer_seconds / our_seconds >= floor, label) + (
        f" (floor {floor:g}x)" if floor else ""
    )


def time_text(seconds):
    return (
        f"{seconds * 1000:.1f} ms"
        if seconds < 0.1
        else f"{seconds * 1000:.0f} ms"
        if seconds < 1
        else f"{seconds:.1f} s"
    )


def print_table(*rows):
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def in_new_process(imports, code):
    """Seconds that `code` takes, the peak memory before it, and the peak memory after it, in MB."""
    peak = "int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1000"
    script = (
        f"import re, sys, time; {imports}\nbefore, start = {peak}, time.perf_counter()\n"
        f"{code}\nprint('=', time.perf_counter() - start, before, {peak})"
    )
    return [float(number) for number in python(script).split("= ")[-1].split("\n")[0].split()]
