"""Source files that are many, or are added, changed, moved or damaged."""

import os
import shutil
import sys
from unittest import mock

import h5py
import numpy as np
import pytest
import xarray as xr

from tests.support.data import (
    an_input,
    assert_same,
    edit_yaml,
    gridded,
    mdp_config,
    stacked,
    view,
)
from tests.support.direct import direct
from tests.support.features import HOUR
from tests.support.statistics import assert_exact
from tests.support.tools import WATCH_OPENED, python, snapshot, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, open_dataset
from virtual_mdp._direct.sources import scanning

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.fixture
def daily(tmp_path):
    """A config over a file per day."""
    (tmp_path / "tree/data").mkdir(parents=True)
    for day in (1, 2, 3):
        add_day(tmp_path / "tree", day)
    inputs = {
        "state": an_input("data/*.nc", ["t"]),
        "clock": an_input("data/*.nc", None, "forcing", derived_variables={"hour": HOUR}),
    }
    return mdp_config(tmp_path / "tree/config.yaml", inputs, ("2020-01-01", "2020-12-31"))


def add_day(tree, day, name=None, **keys):
    path = tree / "data" / (name or f"{day}.nc")
    gridded(start=f"2020-01-{day:02}", seed=day, **keys).to_netcdf(path, encoding={"t": {"zlib": True}})
    return path


@pytest.mark.slow
def test_only_added_files_are_scanned_and_measured(daily):
    build(daily)
    assert "up to date" in vmdp("build", daily)
    for day in (4, 5):
        add_day(daily.parent, day)
    assert open_dataset(daily).sizes["time"] == 12
    with watch_reads() as reads:
        build(daily)
    # The last old file is read for the differences that reach back into it, but not scanned.
    assert {os.path.basename(name) for name in reads.files(".nc")} == {"3.nc", "4.nc", "5.nc"}
    assert len([name for name, _ in reads.events if name.endswith("3.nc")]) == 1
    assert_exact(open_dataset(daily), hours=6, categories=["state", "forcing"])


@pytest.mark.slow
def test_many_files_scan_in_processes_and_open_without_any(tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "2")
    for name in ("_SECONDS_OF_TRIAL", "_SECONDS_WORTH_PROCESSES"):
        monkeypatch.setattr(scanning, name, 0)
    source = gridded(80).drop_vars(["lat", "lon"])
    for step in range(80):
        source.isel(time=[step]).to_netcdf(tmp_path / f"{step}.nc", engine="scipy")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("*.nc", ["t"])})
    with mock.patch.object(scanning, "scan_source", wraps=scanning.scan_source) as scans_here:
        build(config)
    assert 0 < scans_here.call_count < 40
    count = "print(sum(name.endswith('.nc') for name in set(opened)), 'mllam_data_prep' in sys.modules);"
    assert python(
        f"{WATCH_OPENED} import virtual_mdp; data = virtual_mdp.open_dataset({str(config)!r}); "
        f"{count} data.state[7:9].load(); {count}"
    ).split() == ["0", "False", "2", "False"]
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(source.t))


@pytest.mark.slow
def test_a_changed_or_vanished_source_is_named(daily):
    found = direct(daily)
    gridded(start="2020-01-02", seed=99).to_netcdf(daily.parent / "data/2.nc", encoding={"t": {"zlib": True}})
    (daily.parent / "data/3.nc").unlink()
    assert found.state[0].notnull().all()
    with pytest.raises(VirtualMDPError, match=r"(?s)2\.nc has changed.*vmdp build"):
        found.state[5].load()
    with pytest.raises(VirtualMDPError, match=r"3\.nc is gone"):
        found.state[9].load()
    report = vmdp("verify", daily, status=1)
    assert all(
        part in report
        for part in ("state t at 2020-01-02T00:00 to 2020-01-03T18:00", "2.nc has changed", "3.nc is gone")
    )
    with pytest.warns(VirtualMDPWarning) as caught:
        assert_exact(direct(daily), hours=6)
    assert any("left out: data/3.nc" in str(warning.message) for warning in caught)


@pytest.mark.slow
def test_a_build_does_not_delete_the_stored_values_of_a_vanished_source(daily):
    edit_yaml(daily, lambda document: next(iter(document["inputs"].values())).update(virtual=False))
    expected = direct(daily).load()
    (daily.parent / "data/3.nc").unlink()
    with pytest.raises(VirtualMDPError, match=r"would delete the values.*data/3\.nc"):
        build(daily)
    xr.testing.assert_equal(open_dataset(daily), expected)


@pytest.mark.slow
def test_a_moved_tree_keeps_working_and_serves_as_a_base(daily, tmp_path):
    expected = direct(daily).load()
    view(daily.with_name("view.yaml"), "config.yaml", subsetting={"x": {"end": 20}}, statistics="recompute")
    build(daily.with_name("view.yaml"))
    moved = daily.parent.rename(tmp_path / "moved [à part]")
    assert_same(open_dataset(moved / "config.yaml"), expected)
    assert "up to date" in vmdp("build", moved / "config.yaml")
    assert_exact(open_dataset(moved / "view.yaml"), hours=6)
    edit_yaml(
        moved / "config.yaml",
        lambda config: config["output"]["splitting"]["splits"]["train"].update(end="2020-01-02"),
    )
    with pytest.raises(VirtualMDPError, match=r"stale: output\.splitting\.splits\.train\.end changed"):
        open_dataset(moved / "view.yaml")
    with watch_reads() as reads:
        build(moved / "config.yaml")
    assert not reads.files(".nc")


def test_relative_paths_are_tried_in_both_places(daily, tmp_path, monkeypatch):
    elsewhere = shutil.copy(daily, tmp_path / "config.yaml")
    monkeypatch.chdir(daily.parent)
    assert direct(elsewhere).sizes["time"] == 12
    monkeypatch.chdir("/")
    assert open_dataset(elsewhere).state.notnull().all()
    monkeypatch.chdir(daily.parent)
    shutil.copytree(daily.parent / "data", tmp_path / "data")
    assert "beside the config, or" in vmdp("build", elsewhere, status=2)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def with_filter(tree):
    with h5py.File(add_day(tree, 4), "a") as file:
        values = file["t"][...]
        del file["t"]
        made = file.create_dataset("t", data=values, compression="lzf")
        made.attrs["units"] = "K"
        for axis, name in enumerate(["time", "y", "x"]):
            made.dims[axis].attach_scale(file[name])


def classic_cut_short(tree):
    gridded(start="2020-01-04").to_netcdf(tree / "data/4.nc", format="NETCDF3_CLASSIC")
    cut_short(tree / "data/4.nc")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tree: (tree / "data/4.nc").write_text("<html>"), "it is not NetCDF, GRIB"),
        (lambda tree: cut_short(add_day(tree, 4)), "cut short"),
        (classic_cut_short, "cut short"),
        (lambda tree: add_day(tree, 4, nx=6), "does not match"),
        (
            lambda tree: (
                gridded(start="2020-01-04").assign_coords(x=np.arange(5.0)).to_netcdf(tree / "data/4.nc")
            ),
            "other x values",
        ),
        (lambda tree: add_day(tree, 2, "4.nc"), "duplicate time 2020-01-02T00:00"),
        (with_filter, "unsupported HDF5 filter lzf"),
    ],
)
def test_a_bad_file_is_named_and_the_build_survives(daily, spoil, cause):
    expected = direct(daily).load()
    before = snapshot(daily.with_suffix(".vmdp"))
    spoil(daily.parent)
    message = vmdp("build", daily, status=2)
    assert cause in message
    assert "4.nc" in message
    assert {
        name: value for name, value in snapshot(daily.with_suffix(".vmdp")).items() if "lock" not in name
    } == {name: value for name, value in before.items() if "lock" not in name}
    assert_same(open_dataset(daily), expected)


def test_a_missing_extra_is_named(daily, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5netcdf", None)
    message = vmdp("build", daily, status=2)
    assert all(part in message for part in (".nc needs h5netcdf", '".[netcdf]"'))
