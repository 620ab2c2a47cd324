"""The benchmark dataset, and timing against peers in the same run."""

import contextlib
import io
import shutil
import statistics
import time

import xarray as xr
import zarr

from tests.support.tools import python
from virtual_mdp._commands.sample import run_mdp, write_sample

SIX = ["u1000", "v700", "t400", "z900", "t2m", "lwrad"]
ORDER = ("time", "grid_index", "state_feature")
missed = []


def base(data):
    """The real mdp's dataset: 64 steps of 48 features in one chunk, on a grid the size of MEPS."""
    config = data / "base" / "weather.datastore.yaml"
    if not config.with_name("done").exists():
        run_mdp(write_sample(config.parent, nx=268, ny=238, steps=64, levels=8))
        config.with_name("done").touch()
    return config


def physical_copy(data, names):
    """That subset as mdp writes it. Returns a config beside it."""
    config = data / f"copy-{len(names)}" / "copy.datastore.yaml"
    if not config.exists():
        dataset = (
            xr.open_zarr(base(data).with_suffix(".zarr"))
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
        shutil.copy2(base(data), config)
    return config


def fresh(directory):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def race(contenders, rounds=21, warm_up=1):
    """Median wall seconds of each. They take turns, so a slow spell of the machine hits all alike."""
    seconds = {name: [] for name in contenders}
    for number in range(warm_up + rounds):
        for name, contender in contenders.items():
            with contextlib.redirect_stderr(io.StringIO()):
                start = time.perf_counter()
                contender(number)
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(own[warm_up:]) for name, own in seconds.items()}


def judged(text, holds, what):
    if not holds:
        missed.append(f"{what}: {text}")
    return text if holds else f"**{text}**"


def ratio(peer, ours, floor=0, what=""):
    return judged(f"{peer / ours:.1f}x", peer / ours >= floor, what) + (
        f" (floor {floor:g}x)" if floor else ""
    )


def ms(seconds):
    return (
        f"{seconds * 1000:.1f} ms"
        if seconds < 0.1
        else f"{seconds * 1000:.0f} ms"
        if seconds < 1
        else f"{seconds:.1f} s"
    )


def table(*rows):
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
