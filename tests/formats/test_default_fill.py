"""A NetCDF variable without `_FillValue` is missing wherever the netCDF4 library masks it."""

import json

import netCDF4
import numpy as np
import pytest
import xarray as xr
from kerchunk.hdf import SingleHdf5ToZarr

from tests.support.direct import direct
from tests.support.netcdf import RECORDS, assert_holds, config_of, new_netcdf
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build

pytestmark = pytest.mark.slow
ALL_TIMES = ("2020-01-01T00:00", "2020-01-02T06:00")
LAYOUTS = {
    "chunked": ("NETCDF4", {"chunksizes": [4, 3, 5], "zlib": True}),
    "contiguous": ("NETCDF4", {"contiguous": True}),
    "version 3": ("NETCDF3_64BIT_DATA", {}),
}
VARIABLES = {
    "f4": ("f4", {}),
    "f8": ("f8", {"missing_value": 7.0}),
    "packed": ("i2", {"scale_factor": np.float32(0.5), "add_offset": np.float32(3)}),
    "unsigned": ("i2", {"_Unsigned": "true"}),
    "i2": ("i2", {}),
    "u4": ("u4", {}),
    "i8": ("i8", {}),
    "i1": ("i1", {}),
    "u1": ("u1", {}),
}


def write_partly(variable):
    variable[0], variable[2:] = RECORDS[0], RECORDS[2:]
    variable[1, :2] = RECORDS[1, :2]


def read_by_netcdf4(path, name):
    with netCDF4.Dataset(path) as file:
        return file[name][:].astype(float).filled(np.nan)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_that_were_never_written_are_nan(tmp_path, layout):
    file_format, options = LAYOUTS[layout]
    with new_netcdf(tmp_path / "a.nc", unlimited=layout != "contiguous", format=file_format) as file:
        for name, (dtype, attrs) in VARIABLES.items():
            variable = file.createVariable(name, dtype, ["time", "y", "x"], **options)
            variable.setncatts(attrs)
            write_partly(variable)
        # With a `_FillValue`, the default one is an ordinary number.
        file.createVariable("stated", "i2", ["time", "y", "x"], fill_value=1, **options)[:] = -32767
    found = direct(config_of(tmp_path, "a.nc", names := [*VARIABLES, "stated"], train=ALL_TIMES))
    for column, name in enumerate(names):
        expected = read_by_netcdf4(tmp_path / "a.nc", name)
        assert np.isnan(expected).any() == (name not in ("i1", "u1", "stated"))
        assert_holds(found, expected, column)
        np.testing.assert_allclose(found.state__train__mean[column], np.nanmean(expected))


def test_no_fill_mode_a_derived_variable_and_a_build_without_statistics(tmp_path):
    with new_netcdf(tmp_path / "a.nc") as file:
        variable = file.createVariable("t", "f4", ["time", "y", "x"], fill_value=False)
        variable[:] = np.ma.masked_equal(RECORDS, 30)
    speed = {"function": "virtual_mdp.functions.wind_speed", "kwargs": {"u": "ds_input.t", "v": "ds_input.t"}}
    speed["attrs"] = {"units": "m s-1", "long_name": "speed"}
    found = direct(config_of(tmp_path, "a.nc", [], derived_variables={"speed": speed}))
    expected = 2**0.5 * read_by_netcdf4(tmp_path / "a.nc", "t")
    assert np.isnan(expected).sum() == 1
    np.testing.assert_allclose(found.state[..., 0], expected.reshape(6, -1), rtol=1e-6)


def test_whole_variables_keep_their_dtype_and_are_decoded_once(tmp_path):
    with new_netcdf(tmp_path / "a.nc") as file:
        # The chunks at the edges are padded with the default fill value.
        file.createVariable("t", "i2", ["time", "y", "x"], chunksizes=[6, 3, 5], zlib=True)[:] = RECORDS
    with watch_reads() as reads:
        found = direct(config := config_of(tmp_path, "a.nc", train=ALL_TIMES))
    assert found.state.dtype == "i2"
    assert len(reads.decoded("a.nc")) == 2
    with new_netcdf(tmp_path / "a.nc") as file:
        write_partly(file.createVariable("t", "i2", ["time", "y", "x"], chunksizes=[6, 3, 5], zlib=True))
    assert_holds(direct(config), read_by_netcdf4(tmp_path / "a.nc", "t"))


def test_an_export_does_not_refer_to_chunks_with_unwritten_values(tmp_path):
    with new_netcdf(tmp_path / "a.nc") as file:
        write_partly(file.createVariable("t", "f4", ["time", "y", "x"]))
    build(config := config_of(tmp_path, "a.nc"))
    assert "masked" in vmdp("export", config, tmp_path / "out.json", status=2)


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_coordinates(tmp_path, file_format):
    with new_netcdf(tmp_path / "a.nc", unlimited=False, format=file_format) as file:
        file.createVariable("t", "f4", ["time", "y", "x"])[:] = RECORDS
        file.createVariable("lat", "f4", ["y", "x"])[:2] = 50
        file.createVariable("crs", "i4")
        file["t"].coordinates = "lat crs"
    np.testing.assert_array_equal(direct(config_of(tmp_path, "a.nc")).lat, [50] * 10 + [np.nan] * 10)
    with new_netcdf(tmp_path / "b.nc", unlimited=False, times=5, format=file_format) as file:
        file.createVariable("t", "f4", ["time", "y", "x"])[:] = RECORDS
    with pytest.raises(VirtualMDPError, match="1 of the 6 values of its time were never written"):
        build(config_of(tmp_path, "b.nc"))


@pytest.mark.parametrize("source", ["references.json", "2.zarr", "3.zarr"])
def test_floats_that_come_through_references_or_a_conversion(tmp_path, source):
    with new_netcdf(tmp_path / "a.nc") as file:
        write_partly(file.createVariable("t", "f4", ["time", "y", "x"]))
    if source.endswith(".json"):
        (tmp_path / source).write_text(json.dumps(SingleHdf5ToZarr(str(tmp_path / "a.nc")).translate()))
    else:
        xr.load_dataset(tmp_path / "a.nc").to_zarr(tmp_path / source, zarr_format=int(source[0]))
    found = direct(config_of(tmp_path, source, train=ALL_TIMES))
    expected = read_by_netcdf4(tmp_path / "a.nc", "t")
    assert_holds(found, expected)
    np.testing.assert_allclose(found.state__train__mean, np.nanmean(expected))
