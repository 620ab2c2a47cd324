"""A first build of GRIB against ecCodes, its statistics on all cores, and archives of many small files."""

import os
import shutil
import statistics
from unittest import mock

import numpy as np
import xarray as xr
import yaml

from tests.support.archives import forecast_input, forecast_output, read_file_by_file, write_archive
from tests.support.data import mdp_config
from tests.support.grib import GRID, grib_input, message
from tests.support.tools import WATCH_OPENED, python
from virtual_mdp import build, open_dataset

from .common import base_config, fresh_directory, in_new_process, judged, print_table, race, ratio, time_text
from .layout_data import layout_config


def built_archive(data_root, suffix, count):
    """Each run has ten leads and ten members. Return the config, and the seconds that its build took."""
    files = data_root / f"archive-{count}{suffix}"
    if not (files / "done").exists():
        write_archive(fresh_directory(files), suffix, runs=count // 100, leads=range(10), members=10)
        (files / "done").touch()
    config = fresh_directory(data_root / "archive-build") / "config.yaml"
    mdp_config(config, {"one": forecast_input(files / f"*{suffix}")}, output=forecast_output())
    seconds = race({"build": lambda _: build(config)}, 1, 0)["build"]
    state = open_dataset(config).state
    for number in (0, count // 2, count - 1):
        expected = read_file_by_file([files / f"{number}{suffix}"])
        labels = dict(
            zip(state.dims, (expected[dim].values for dim in ("time", "step", "number")), strict=False)
        )
        np.testing.assert_array_equal(state.sel(labels)[..., 0], expected)
    return config, seconds


def growth(data_root, label, suffix):
    _, few_seconds = built_archive(data_root, suffix, 1_000)
    config, seconds = built_archive(data_root, suffix, 10_000)
    opened = int(
        python(
            f"{WATCH_OPENED} import virtual_mdp; virtual_mdp.open_dataset({str(config)!r}); "
            f"print(sum(name.endswith({suffix!r}) for name in opened))"
        )
    )
    opening = race({"open": lambda _: open_dataset(config)}, 5)["open"]
    return [
        label,
        time_text(few_seconds),
        time_text(seconds),
        judged(f"{seconds / few_seconds:.1f}x", seconds / few_seconds <= 12, f"growth of {label}"),
        time_text(opening),
        judged(str(opened), not opened, "opening"),
    ]


def grib_statistics(data_root):
    """128 fields of a million points, packed by CCSDS as ECMWF's are."""
    directory = fresh_directory(data_root / "grib-statistics")
    field = xr.open_zarr(base_config(data_root).with_name("surface.zarr")).t2m[0].values.astype("f8")
    corner = {"latitudeOfFirstGridPointInDegrees": 9.51, "longitudeOfLastGridPointInDegrees": 10.71}
    spacing = {"iDirectionIncrementInDegrees": 0.01, "jDirectionIncrementInDegrees": 0.01}
    grid = {**GRID, "Ni": 1072, "Nj": 952, **corner, **spacing}
    with (directory / "t.grib").open("wb") as file:
        for step in range(128):
            file.write(message(np.tile(field + step, (4, 4)), grid=grid, step=step, packingType="grid_ccsds"))
    config = mdp_config(directory / "config.yaml", {"one": grib_input("t.grib", ["t"])}, ("2020", "2020"))

    def on_threads(count):
        def first_pass(_):
            shutil.rmtree(directory / "config.vmdp", ignore_errors=True)
            for moments in directory.glob(".vmdp-cache/*/moments"):
                shutil.rmtree(moments)
            with mock.patch.dict(os.environ, VMDP_THREADS=str(count)):
                build(config)

        return first_pass

    seconds = race({count: on_threads(count) for count in (1, 2)}, 3)
    return [
        time_text(seconds[1]),
        time_text(seconds[2]),
        ratio(seconds[1], seconds[2], 1.4, "GRIB on two threads"),
    ]


DECODE_ALL = """
def decode_all(paths):
    for path in paths:
        with open(path, "rb") as file:
            while handle := eccodes.codes_grib_new_from_file(file):
                eccodes.codes_get_values(handle)
                eccodes.codes_release(handle)
"""


def grib_build(data_root, rounds=3):
    """A whole first build of the GRIB layout, against one thread of ecCodes that decodes its messages.

    Each runs in a new process. The first row leaves out imports on both sides, by running each on four tiny
    messages beforehand. Those share no header with the layout. The second row is all that a command takes.
    """
    layout, directory = layout_config(data_root, "grib"), data_root / "grib-build"
    document = yaml.safe_load(layout.read_text())
    for source in document["inputs"].values():
        source["path"] = str(layout.parent.resolve() / source["path"])
    paths = f"sorted(glob.glob({document['inputs']['state']['path']!r}))"
    config, tiny = directory / "config.yaml", directory / "tiny" / "t.grib"
    # For each: its imports, its work on the tiny messages, and its work on the layout.
    contenders = {
        "ecCodes": (
            f"import eccodes, glob{DECODE_ALL}",
            f"decode_all([{str(tiny)!r}])",
            f"decode_all({paths})",
        ),
        "build": (
            "from virtual_mdp import build",
            f"build({str(tiny.with_suffix('.yaml'))!r})",
            f"build({str(config)!r})",
        ),
    }

    def seconds_of(name, counts_imports):
        fresh_directory(directory)
        config.write_text(yaml.safe_dump(document, sort_keys=False))
        tiny.parent.mkdir()
        tiny.write_bytes(b"".join(message(step=step, packingType="grid_ccsds") for step in range(4)))
        mdp_config(tiny.with_suffix(".yaml"), {"one": grib_input("t.grib", ["t"])}, ("2020", "2020"))
        imports, warm_up, work = contenders[name]
        if counts_imports:
            return race({name: lambda _: python(f"{imports}\n{work}")}, 1, 0)[name]
        return in_new_process(f"{imports}\n{warm_up}", work)[0]

    # This brings the files into memory.
    seconds_of("ecCodes", True)
    for label, counts_imports, floor in (("without imports", False, 1.5), ("with imports", True, None)):
        timings = [[seconds_of(name, counts_imports) for name in contenders] for _ in range(rounds)]
        theirs, ours = map(statistics.median, zip(*timings, strict=True))
        times = f"{ours / theirs:.2f} times"
        if floor:
            times = f"{judged(times, ours / theirs <= floor, 'a GRIB build')} (at most {floor})"
        yield [label, time_text(theirs), time_text(ours), times]


def run(data_root):
    print_table(["a first GRIB build", "ecCodes decodes it", "the build", "takes"], *grib_build(data_root))
    print_table(["GRIB statistics, one thread", "two threads", "speed"], grib_statistics(data_root))
    print_table(
        ["format", "building 1,000 files", "10,000 files", "growth", "opening", "source files opened"],
        growth(data_root, "GRIB", ".grib"),
        growth(data_root, "NetCDF", ".nc"),
    )
