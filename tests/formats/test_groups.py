"""A variable in a group of a NetCDF4 file or a zarr dataset."""

import json
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from kerchunk.hdf import SingleHdf5ToZarr

from tests.support.data import an_input, gridded, mdp_config
from tests.support.direct import DAY, direct
from tests.support.netcdf import RECORDS, assert_holds, config_of, new_netcdf
from tests.support.server import serve
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._formats.registry import scan_source
from virtual_mdp._formats.scan import ScanRequest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*first difference in time")]
FIRST, SECOND = gridded(seed=1), gridded(seed=2)
# The grid lies in the root and the times one level down. Every group has a `t`.
TREE = {
    "": gridded().isel(time=0, drop=True),
    "run": xr.Dataset({"t": FIRST.t.variable}, {"time": FIRST.time}),
    "run/deep": xr.Dataset({"t": SECOND.t.variable}),
}


def write_zarr(path, **options):
    for group, dataset in TREE.items():
        dataset.to_zarr(path, group=group or None, mode="a", **options)
    return path


def write(directory, kind):
    if kind.endswith("zarr"):
        options = {"zarr_format": 2 if "2" in kind else 3, "consolidated": "consolidated" in kind}
        path = write_zarr(directory / "a.zarr", **options)
        return shutil.make_archive(path, "zip", path) if "zipped" in kind else path
    xr.DataTree.from_dict(TREE).to_netcdf(path := directory / "a.nc")
    if kind == "kerchunk":
        (directory / "a.json").write_text(json.dumps(SingleHdf5ToZarr(str(path)).translate()))
        return directory / "a.json"
    return path


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["netcdf", "kerchunk", "zipped consolidated 2 zarr", "zipped 3 zarr"])
def test_two_groups_with_a_variable_of_the_same_name(tmp_path, kind):
    path = write(tmp_path, kind)
    inputs = {
        target: an_input(path, ["t"], target, stack=("y", "x"), group=group)
        for target, group in {"state": "run", "forcing": "/run/deep/"}.items()
    }
    found = direct(config := mdp_config(tmp_path / "config.yaml", inputs, DAY))
    assert_holds(found, FIRST.t.values)
    assert_holds(found.forcing.to_dataset(name="state"), SECOND.t.values)
    np.testing.assert_array_equal(found.time, FIRST.time)
    np.testing.assert_array_equal(found.lat, FIRST.lat.transpose("y", "x").values.ravel())
    np.testing.assert_allclose(found.forcing__train__mean, SECOND.t.astype("f8").mean())
    vmdp("verify", config, "--deep")


def test_consolidated_groups_on_a_server(tmp_path):
    write_zarr(tmp_path / "a.zarr", consolidated=True)
    with serve(tmp_path) as server:
        assert_holds(direct(config_of(tmp_path, f"{server.url}/a.zarr", group="run/deep")), SECOND.t.values)


@pytest.mark.parametrize("kind", ["netcdf", "2 zarr"])
def test_the_groups_are_listed(tmp_path, kind):
    path = write(tmp_path, kind)
    scan, _ = scan_source(str(path), kind != "netcdf", {}, ScanRequest(variables=("u",)))
    assert scan.groups == ("run", "run/deep")
    for group in ("run/depe", "run/t"):
        with pytest.raises(VirtualMDPError, match=rf"(?s)no group '{group}'.*Choose from: run, run/deep\."):
            build(config_of(tmp_path, path, group=group))


def test_netcdf3_has_no_groups(tmp_path):
    FIRST.to_netcdf(tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    with pytest.raises(VirtualMDPError, match=r"(?s)a\.nc has no group 'run'.*no groups at all"):
        build(config_of(tmp_path, "a.nc", group="run"))


def test_coordinates_are_taken_only_for_the_same_points(tmp_path):
    with new_netcdf(tmp_path / "a.nc") as file:
        file.createVariable("lat", "f4", ["y", "x"])[:] = 50
        file.coordinates = "lat"
        file.createGroup("places").createVariable("lon", "f4", ["y", "x"])[:] = 7
        shifted = file.createGroup("shifted")
        shifted.createDimension("x", 5)
        shifted.createVariable("x", "f8", ["x"])[:] = np.arange(5) + 0.5
        for group in (shifted, file.createGroup("same")):
            group.createVariable("t", "f4", ["time", "y", "x"])[:] = RECORDS
        file["same/t"].coordinates = "../places/lon"
    same = direct(config_of(tmp_path, "a.nc", group="same"))
    assert set(same.lat.values) == {50} and set(same.lon.values) == {7}
    shifted = direct(config_of(tmp_path, "a.nc", group="shifted"))
    assert "lat" not in shifted.coords and shifted.x.values[:2].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(("zarr_format", "consolidated"), [(2, False), (3, True)])
def test_a_zarr_group_may_grow_but_not_change(tmp_path, zarr_format, consolidated):
    options = {"zarr_format": zarr_format, "consolidated": consolidated}
    path = write_zarr(tmp_path / "a.zarr", **options)
    opened = direct(config := config_of(tmp_path, path, group="run"))
    later = gridded(2, "2020-01-02", seed=3)
    appended = xr.Dataset({"t": later.t.variable}, {"time": later.time})
    appended.to_zarr(path, group="run", append_dim="time", **options)
    assert_holds(opened, FIRST.t.values)
    values = np.concatenate([FIRST.t, later.t])
    assert_holds(opened := direct(config), values)
    # This leaves any consolidated metadata as it was.
    zarr.open_array(path / "run/t", mode="a").attrs["add_offset"] = 100.0
    for dataset in (opened, open_dataset(config)):
        with pytest.raises(VirtualMDPError, match="has changed"):
            dataset.state.compute()
    np.testing.assert_allclose(direct(config).state.values.ravel(), values.ravel() + 100, rtol=1e-6)


@pytest.mark.parametrize("kind", ["netcdf", "3 zarr"])
def test_a_change_to_an_inherited_coordinate_is_noticed(tmp_path, kind):
    path = write(tmp_path, kind)
    build(config := config_of(tmp_path, path, group="run/deep"))
    if kind == "netcdf":
        with netCDF4.Dataset(path, "a") as file:
            file["x"][:] = np.arange(5)
    else:
        zarr.open_array(path / "x", mode="a")[:] = np.arange(5)
    with pytest.raises(VirtualMDPError, match="has changed"):
        open_dataset(config).state.compute()
    assert direct(config).x.values[:2].tolist() == [0, 1]
