"""Damaged and missing data ends in right values or a clear error."""

import os
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.damage import SPOILERS
from tests.support.data import (
    assert_same,
    mdp_like,
    save,
    view,
    zarr_of,
)
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
BLOSC = zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle", blocksize=8192)


@pytest.mark.slow
@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize(
    "layout",
    [
        {"compressors": BLOSC},
        {"compressors": None},
        {},
        {"shards": {"state_feature": 5}, "chunks": {"state_feature": 1}},
    ],
    ids=["blosc", "raw", "zstd", "sharded"],
)
def test_a_damaged_chunk_names_file_feature_and_time(tmp_path, spoil, layout):
    base = mdp_like(4, 100, 60)
    path = save(base, tmp_path / "base.zarr", **layout)
    config = view(tmp_path / "view.yaml", path, subsetting={"state_feature": "b"})
    state = open_dataset(config).state
    assert "all 4 chunks" in vmdp("verify", config)
    for step in (1, 2):
        SPOILERS[spoil](path / f"state/c/{step}/0/0")
    with pytest.raises(VirtualMDPError, match=r"state b at 2020-01-01T06:00: .*base\.zarr/state/c/2/0/0"):
        state[2:].load()
    np.testing.assert_array_equal(state[3], base.state[3, :, 1:2])
    needs_decoding = not layout and spoil in ("truncated", "overwritten")
    assert "state b at 2020-01-01T03:00 to 2020-01-01T06:00" in vmdp(
        "verify", config, *["--deep"] * needs_decoding, status=1
    )


def test_missing_chunks_fill(tmp_path):
    base = mdp_like()
    path = save(base, tmp_path / "base.zarr")
    (path / "state/c/2/0/0").unlink()
    found = open_dataset(view(tmp_path / "view.yaml", path, missing_chunks="fill"))
    xr.testing.assert_equal(found.state, base.state.where(base.time != base.time[2]))


@pytest.mark.parametrize("key", ["state__train__std/c/0", "lat/c/0"])
def test_a_lost_statistic_or_coordinate_is_not_nan(writable_weather, key):
    (writable_weather.with_suffix(".zarr") / key).unlink()
    assert f"{key} is missing" in vmdp("info", writable_weather, status=2)
    assert f"{key} is missing" in vmdp("verify", writable_weather, status=1)


@pytest.mark.slow
def test_an_open_reader_notices_what_happens_to_its_base(writable_weather, rebuild_weather):
    root, expected = writable_weather.with_suffix(".zarr"), zarr_of(writable_weather).state[0].load()
    state = open_dataset(writable_weather).state
    for path in root.rglob("*"):
        os.utime(path, ns=(1, 1))
    xr.testing.assert_equal(state[0], expected.transpose(*state[0].dims))
    root.rename(root.with_name("renamed"))
    with pytest.raises(VirtualMDPError, match=r"weather\.datastore\.zarr is gone"):
        state[0].load()
    assert str(root) in vmdp("verify", writable_weather, status=1)
    rebuild_weather()
    with pytest.raises(VirtualMDPError, match=r"weather\.datastore\.zarr has changed"):
        state[0].load()


def test_a_base_that_is_still_being_written(tmp_path):
    base = mdp_like().chunk(time=1)
    rest = base.to_zarr(tmp_path / "base.zarr", compute=False)
    with pytest.raises(VirtualMDPError, match="still being written"):
        open_dataset(tmp_path / "base.zarr").load()
    rest.compute()
    assert_same(open_dataset(tmp_path / "base.zarr"), base)


def test_verify_sees_a_chunk_replaced_by_a_valid_one(writable_weather):
    config = view(writable_weather.with_name("view.yaml"), writable_weather, statistics="recompute")
    build(config)
    chunks = writable_weather.with_suffix(".zarr") / "state/c"
    shutil.copyfile(chunks / "0/0/0", chunks / "1/0/0")
    assert "state/c/1/0/0 has changed since" in vmdp("verify", config, status=1)
