"""Reference exports against VirtualiZarr, on bases of one feature per chunk."""

import itertools
import os

import numpy as np
import xarray as xr
import zarr
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import LocalStore
from virtualizarr import open_virtual_dataset
from virtualizarr.parsers import ZarrParser

from tests.support.data import mdp_like
from tests.support.tools import watch_reads
from virtual_mdp import export

from .common import fresh_directory, in_new_process, judged, print_table, race, ratio, time_text


def many_chunks(data_root, steps, features):
    """Every chunk is a file. The steps repeat, as links, to spare the disk."""
    path = data_root / f"chunks-{steps * features}" / "base.zarr"
    if not path.with_name("done").exists():
        fresh_directory(path.parent)
        dataset = mdp_like(steps, features=[f"f{number}" for number in range(features)])
        dataset["state"] = dataset.state.transpose("time", "state_feature", ...).chunk()
        dataset.to_zarr(path, compute=False, encoding={"state": {"chunks": (1, 1, 12)}}, safe_chunks=False)
        zarr.open_array(path / "state", mode="r+")[0] = dataset.state[0].values
        for step, feature in itertools.product(range(1, steps), range(features)):
            os.makedirs(f"{path}/state/c/{step}/{feature}")
            os.link(f"{path}/state/c/0/{feature}/0", f"{path}/state/c/{step}/{feature}/0")
        path.with_name("done").touch()
    return path


def run(data_root):
    path, directory = many_chunks(data_root, 2000, 50), fresh_directory(data_root / "exports")

    def by_virtualizarr(_):
        registry = ObjectStoreRegistry({"file://": LocalStore()})
        dataset = open_virtual_dataset(f"file://{path}", registry=registry, parser=ZarrParser())
        dataset.vz.to_kerchunk(str(directory / "theirs.json"), format="json")

    seconds = race(
        {"ours": lambda _: export(path, directory / "ours.json", overwrite=True), "theirs": by_virtualizarr},
        5,
    )
    with watch_reads() as reads:
        export(path, directory / "ours.json", overwrite=True)
    expected = xr.open_zarr(path, chunks=None).state[1999].values.T
    np.testing.assert_array_equal(
        xr.open_zarr("reference://", storage_options={"fo": str(directory / "ours.json")}, chunks=None).state[
            1999
        ],
        expected,
    )

    million = many_chunks(data_root, 20_000, 50)
    million_seconds, _, peak_megabytes = in_new_process(
        "import virtual_mdp", f"virtual_mdp.export({str(million)!r}, {str(directory / 'million.parquet')!r})"
    )
    options = {"fo": str(directory / "million.parquet"), "remote_protocol": "file"}
    np.testing.assert_array_equal(
        xr.open_zarr("reference://", storage_options=options, chunks=None).state[19_999], expected
    )
    print_table(
        ["measure", "result"],
        ["100,000 references to JSON", time_text(seconds["ours"])],
        [
            "against VirtualiZarr's parse and `to_kerchunk`",
            ratio(seconds["theirs"], seconds["ours"], 3, "references"),
        ],
        ["`state` chunks read", judged(str(len(reads.data_chunks)), not reads.data_chunks, "chunks read")],
        [
            "1,000,000 references to Parquet: time, and the process's peak memory",
            judged(
                f"{time_text(million_seconds)}, {peak_megabytes:.0f} MB", peak_megabytes < 1000, "Parquet"
            ),
        ],
    )
