"""What `to_gridded` reads for a window, in bytes and decodes. The values' oracle is numpy."""

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import numbered, save
from tests.support.grids import on_lat_lon
from tests.support.tools import unwarned, watch_reads
from virtual_mdp import build, open_dataset, to_gridded

NX, NY = 60, 50
WINDOW = {"latitude": slice(40, 44), "longitude": slice(50, 54)}
FIELDS = numbered(4, NX * NY, 3, start=1).reshape(4, NX, NY, 3).transpose(3, 0, 2, 1)
IS_KEPT = np.arange(NX * NY) % 7 != 0


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    directory = tmp_path_factory.mktemp("windows")
    base = on_lat_lon(10 + np.arange(NX) / 10, 50 + np.arange(NY) / 10, features="abc")
    base["state"] = base.state.copy(data=FIELDS.transpose(1, 3, 2, 0).reshape(4, -1, 3))
    by_rows = base.isel(grid_index=np.arange(NX * NY).reshape(NX, NY).T.ravel())
    save(base, directory / "xy.zarr", compressors=None)
    save(by_rows.assign_coords(grid_index=base.grid_index.values), directory / "yx.zarr", compressors=None)
    save(base, directory / "zstd.zarr", compressors=zarr.codecs.ZstdCodec())
    save(on_lat_lon(np.arange(5, 21.0), np.arange(45, 60.0), features="abc"), directory / "outer.zarr")
    return directory


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("xy", {}),
        ("yx", {}),
        ("xy", {"subsetting": {"grid_index": np.flatnonzero(IS_KEPT)}}),
        ("xy", {"cutout": "outer.zarr"}),
        ("xy", {"transform": {"b": {"scale": {"by": 2}}}}),
    ],
)
def test_a_window_reads_only_its_own_rows(bases, name, keys, monkeypatch):
    monkeypatch.chdir(bases)
    config, expected = {"base_dataset_path": f"{name}.zarr", **keys}, FIELDS[1]
    with unwarned():
        if "transform" in keys:
            build(config)
        found = to_gridded(open_dataset(config), physical="transform" in keys).b
    if "subsetting" in keys:
        expected = np.where(IS_KEPT.reshape(NX, NY).T, expected, np.nan)
    np.testing.assert_array_equal(found, expected)
    with watch_reads() as reads:
        np.testing.assert_array_equal(found.isel(time=2, **WINDOW), expected[2, 40:44, 50:54])
    assert 0 < reads.bytes("/state/") <= 4 * max(NX, NY) * 4
    with watch_reads() as reads:
        np.testing.assert_array_equal(found[:, 41, 52], expected[:, 41, 52])
        np.testing.assert_array_equal(found[:, 0, 7], expected[:, 0, 7])  # This one is masked.
    assert reads.bytes("/state/") == 4 * 4 * (1 if "subsetting" in keys else 2)


@pytest.mark.parametrize(
    "selection",
    [
        {"time": 2, **WINDOW},
        {"time": [3, 0], "latitude": slice(None, None, -3), "longitude": [5, 5, 2]},
        {"time": 1, "latitude": 3, "longitude": 4},
        {"time": slice(2), "latitude": slice(0)},
    ],
)
def test_the_features_of_a_dataset_are_loaded_together(bases, selection):
    gridded = to_gridded(open_dataset(bases / "zstd.zarr"))
    # One variable is another selection, and must not get the others' values.
    chosen = (
        gridded[["c", "a"]].isel(selection).assign(other=(("row", "column"), gridded.b.variable[3]._data))
    )
    with watch_reads() as reads:
        found = chosen.compute()
    assert max(reads.decoded("/state/c/").values()) <= 1 + (selection["time"] == [3, 0])
    for name, fields in (("c", FIELDS[2]), ("a", FIELDS[0])):
        np.testing.assert_array_equal(found[name], xr.Variable(gridded.a.dims, fields).isel(selection))
        assert not chosen[name].variable._in_memory
    np.testing.assert_array_equal(found.other, FIELDS[1, 3])
