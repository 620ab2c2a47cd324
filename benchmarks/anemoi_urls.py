"""A training sample through `anemoi.datasets.open_dataset`: from `vmdp://`, and from anemoi's own copy.

It needs the environment that `make .venv-anemoi/.installed` makes, or another that ANEMOI_ENV names.
"""

import contextlib
import json
import os
import statistics
import subprocess
from pathlib import Path

import zarr

from tests.support.data import view

from .anemoi import DATES, anemoi_dataset
from .common import SIX_FEATURES, base_config, fresh_directory, print_table, ratio, time_text

ENVIRONMENT = Path(os.environ.get("ANEMOI_ENV", ".venv-anemoi")).absolute()
ROUNDS = 31


@contextlib.contextmanager
def worker(zarr_version):
    """Yield a function that has a process read a sample. zarr 2 lies beside the environment's own."""
    command = [ENVIRONMENT / "bin/python", "-P", "-W", "ignore", Path(__file__).with_name("anemoi_worker.py")]
    env = {**os.environ, **({"PYTHONPATH": str(ENVIRONMENT / "zarr2")} if zarr_version == 2 else {})}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as process:

        def read(arguments, first):
            print(json.dumps([arguments, first]), file=process.stdin, flush=True)
            seconds, version, *summary = json.loads(process.stdout.readline())
            assert version.startswith(str(zarr_version))
            return seconds, summary

        yield read


def race(contenders):
    """Median seconds of each, as its process measured them. They take turns, in alternating order."""
    seconds = {name: [] for name in contenders}
    for number in range(-DATES // 3, ROUNDS):
        # The rounds before 0 warm every file.
        first, summaries = 3 * number % (DATES - 2), []
        for name, (read, arguments) in list(contenders.items())[:: 1 if number % 2 else -1]:
            taken, summary = read(arguments, first)
            seconds[name] += [taken] if number >= 0 else []
            summaries.append(summary)
        assert all(summary == summaries[0] for summary in summaries)
    return {name: statistics.median(timings) for name, timings in seconds.items()}


def rows(data_root, readers, label, names, floor):
    copy, directory = anemoi_dataset(data_root), fresh_directory(data_root / "anemoi" / "views")
    peer = {"dataset": str(copy), **({"select": names} if names else {})}
    state = {"state_feature": names or zarr.open_group(copy, mode="r").attrs["variables"]}
    bases = {
        "anemoi's copy, Blosc lz4": (copy, state),
        "mdp's, Blosc zstd": (base_config(data_root), {**state, "forcing_feature": [], "static_feature": []}),
    }
    contenders = {version: (read, peer) for version, read in readers.items()}
    for number, (name, (base, subsetting)) in enumerate(bases.items()):
        config = view(directory / f"{len(state['state_feature'])}-{number}.yaml", base, subsetting=subsetting)
        contenders[name] = readers[3], {"dataset": f"vmdp://{config}"}
    seconds = race(contenders)
    for name in bases:
        against = [
            f"{time_text(seconds[version])}: "
            + ratio(
                seconds[version], seconds[name], floor, f"vmdp://, {label}, {name}, against zarr {version}"
            )
            for version in readers
        ]
        yield [label, name, time_text(seconds[name]), *against]


def run(data_root):
    with worker(2) as with_zarr_2, worker(3) as with_zarr_3:
        readers = {2: with_zarr_2, 3: with_zarr_3}
        print_table(
            ["variables", "the view's base", "vmdp://", "anemoi's copy with zarr 2", "with zarr 3"],
            *rows(data_root, readers, "6 of 48", SIX_FEATURES, 2),
            *rows(data_root, readers, "all 48", None, 0.8),
        )
