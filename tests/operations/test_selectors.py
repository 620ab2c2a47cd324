"""Ranges in lists, filters on times, labels from files, and `trim_edge`."""

import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import mdp_like, save, view, write_yaml
from tests.support.grids import on_lat_lon
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, build, load_virtual_dataset_subset, open_dataset
from virtual_mdp._datastore.opening import open_datastore

TIMES = pd.date_range("2019-11-29", "2020-03-02", freq="6h", unit="ns")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    dataset = mdp_like(TIMES, 6, 5, "abc", members=3)
    return save(dataset, tmp_path_factory.mktemp("selectors") / "base.zarr", chunks={"time": 100}), dataset


def subset(base, **keys):
    with unwarned():
        return load_virtual_dataset_subset(base[0], **keys)


@pytest.mark.parametrize(
    ("selector", "is_kept", "hours_apart"),
    [
        ({"months": [12, 1]}, TIMES.month.isin([12, 1]), 6),
        (
            {"months": {"start": 12, "end": 2}, "hours": [0, 12]},
            TIMES.month.isin([12, 1, 2]) & (TIMES.hour % 12 == 0),
            12,
        ),
        ({"start": 2020, "hours": 6}, (TIMES.year == 2020) & (TIMES.hour == 6), 24),
        (
            {"step": "PT12H", "drop": ["2019-11-29T00:00", {"start": "2020-01", "end": "2020-02"}]},
            (TIMES.hour % 12 == 0) & (TIMES[0] < TIMES) & ~TIMES.month.isin([1, 2]),
            12,
        ),
        ({"start": 2020, "drop": "2019-12-24"}, TIMES.year == 2020, 6),
        (
            [{"start": "2020-03"}, "2019-12-24", {"end": "2019-11"}],
            TIMES.month.isin([3, 11]) | (TIMES.day_of_year == 358),
            6,
        ),
    ],
)
def test_times(base, tmp_path, selector, is_kept, hours_apart):
    np.testing.assert_array_equal(subset(base, time=selector).state, base[1].state[is_kept])
    plan = open_datastore(view(tmp_path / "view.yaml", base[0], subsetting={"time": selector})).plan
    assert plan.time_step == hours_apart * 3600 * 10**6


def test_months_and_hours_in_another_calendar(tmp_path):
    times = xr.date_range("2095-02-29", periods=12, freq="12h", calendar="360_day", use_cftime=True)
    base = save(mdp_like(times), tmp_path / "base.zarr"), None
    found = subset(base, time={"months": 2, "hours": 12}).time.values
    assert [time.isoformat() for time in found] == ["2095-02-29T12:00:00", "2095-02-30T12:00:00"]


def test_ranges_in_other_lists(base):
    found = subset(
        base,
        ensemble_member=[2, {"end": 1}],
        x={"start": 1000, "drop": [{"start": 2000, "end": 3000}]},
        grid_index=[{"start": 0, "end": 12, "stride": 2}, 29],
    )
    xr.testing.assert_equal(found.state, base[1].state.sel(ensemble_member=[2, 0, 1], grid_index=[6, 8, 29]))


@pytest.mark.parametrize(
    "content",
    [
        b"3\n17\n4",
        b"\xef\xbb\xbf# cells\r\n 3 \r\n\r\n4\r\n17\r\n4\r\n",
        b"3.0e+00\n4.0e+00\n1.7e+01\n",
        None,
    ],
)
def test_points_from_a_file(base, tmp_path, content):
    path = tmp_path / ("points.txt" if content else "points.npy")
    path.write_bytes(content) if content else np.save(path, np.array([[17], [3], [4]], "u2"))
    config = view(tmp_path / "view.yaml", base[0], subsetting={"grid_index": {"file": path.name}})
    with unwarned():
        xr.testing.assert_equal(open_dataset(config).state, base[1].state.sel(grid_index=[3, 4, 17]))


def test_dates_and_names_from_files_beside_whatever_names_them(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("bad.npy", TIMES[1:].values)
    (tmp_path / "names.txt").write_text("c\na\n")
    keys = {"time": {"drop": {"file": "bad.npy"}}, "state_feature": {"file": "names.txt"}}
    expected = base[1].state[:1].sel(state_feature=["c", "a"])
    xr.testing.assert_equal(subset(base, **keys).state, expected)
    view(tmp_path / "elsewhere/view.yaml", base[0])
    inline = {"kind": "virtual-mdp", "config_path": "elsewhere/view.yaml", "subsetting": keys}
    with unwarned():
        xr.testing.assert_equal(
            open_dataset(write_yaml(tmp_path / "lam.yaml", datastore=inline)).state, expected
        )


def test_a_files_content_is_part_of_the_recipe(base, tmp_path):
    keys = {"subsetting": {"grid_index": {"file": "points.txt"}, "time": {"end": "2019-11"}}}
    config, points = (
        view(tmp_path / "view.yaml", base[0], **keys, statistics="recompute_like_mdp"),
        tmp_path / "points.txt",
    )
    points.write_text("1\n2\n")
    build(config)
    fingerprint = open_datastore(config).fingerprint
    points.write_bytes(b"1\r\n2")
    assert open_datastore(config).fingerprint == fingerprint
    points.write_text("1\n3\n")
    with pytest.raises(VirtualMDPError, match=r"stale: subsetting\.grid_index\.file changed"):
        open_dataset(config)


def test_trim_edge(base, tmp_path):
    found = subset(base, trim_edge=1, x={"end": 3000})
    assert (found.x.values.tolist(), found.y.values.tolist()) == (
        np.repeat([1000, 2000, 3000], 3).tolist(),
        [1000, 2000, 3000] * 3,
    )
    # This area is stored in two pieces, so its edges lie in the middle.
    across = save(on_lat_lon([0, 10, 20, 340, 350], [60, 50, 40]), tmp_path / "across.zarr"), None
    assert subset(across, trim_edge=1).longitude.values.tolist() == [0, 10, 350]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"time": {"months": [13]}}, r"time\.months has 13.\nIt takes .* from 1 to 12"),
        ({"time": {"hours": "noon"}}, r"time\.hours is noon"),
        ({"time": {"months": 6}}, "time selects nothing"),
        (
            {"time": {"drop": [{"start": 1990, "end": 1991}]}},
            "drop: the range from 1990 to 1991 selects nothing",
        ),
        ({"time": [{"begin": 2020}]}, r"time\.begin is an unknown key"),
        ({"x": {"months": 1}}, r"x\.months is an unknown key"),
        ({"state_feature": [{"start": "a"}]}, "has a range, but its labels are names"),
        ({"trim_edge": 3}, r"leaves nothing of .* \(6 x 5\).\nUse at most 2"),
        ({"trim_edge": -1}, "trim_edge is -1"),
        ({"grid_index": {"file": "absent.txt"}}, r"grid_index\.file: .*absent.txt: there is no such file"),
        ({"grid_index": {"file": "header.txt"}}, "header.txt is 'cell', which is not a number"),
        ({"grid_index": {"file": "beyond.npy"}}, "beyond.npy: .* has no grid_index '30'"),
        ({"grid_index": {"file": "mask.npy"}}, "holds a mask"),
        ({"grid_index": {"file": "objects.npy"}}, r"is not a plain \.npy file"),
        ({"grid_index": {"file": "pipe"}}, "is a pipe"),
        ({"grid_index": {"file": "beyond.npy", "start": 1}}, "has both a file and start"),
    ],
)
def test_mistakes_are_named(base, tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "header.txt").write_text("cell\n1\n")
    os.mkfifo("pipe")
    for name, array in {"beyond": [1, 30], "mask": [True] * 30, "objects": [{}]}.items():
        np.save(name, np.array(array))
    with pytest.raises(VirtualMDPError, match=message):
        subset(base, **keys)
