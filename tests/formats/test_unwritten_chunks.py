"""Values of a NetCDF4 variable that were never written are missing, whatever HDF5 would put there."""

import h5py
import numpy as np
import pytest
import xarray as xr

from tests.support.direct import direct
from tests.support.netcdf import RECORDS, assert_holds, config_of, new_netcdf
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build
from virtual_mdp._formats.file_formats.netcdf.hdf5_chunks import HdfVariable
from virtual_mdp._formats.registry import source_array
from virtual_mdp._formats.source_format import ScannedArray
from virtual_mdp._plan.chunking.stored_arrays import ArrayName, ChunkedArray
from virtual_mdp._storage.files import LocalFile

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*first difference in time")]
FILL = {"missing_chunks": "fill"}
ALL_TIMES = ("2020-01-01T00:00", "2020-01-02T06:00")
FIRST_THREE = np.where(np.arange(6)[:, None, None] < 3, RECORDS, np.nan)


def write(directory, dtype="f4", steps=1, records=3, unlimited=True, attrs=None, **options):
    with new_netcdf(directory / "a.nc", unlimited) as file:
        variable = file.createVariable("t", dtype, ["time", "y", "x"], chunksizes=[steps, 3, 5], **options)
        variable.setncatts(attrs or {})
        variable[:records] = RECORDS[:records]
    return directory / "a.nc"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"fill_value": False}, id="no-fill mode"),
        pytest.param({"unlimited": False}, id="the default fill value"),
        pytest.param({"fill_value": -9.0}, id="a stated fill value"),
        pytest.param({"fill_value": False, "steps": 2, "zlib": True}, id="a chunk beyond the records"),
        pytest.param({"dtype": "i2", "attrs": {"scale_factor": 0.5}, "steps": 6}, id="packed"),
    ],
)
def test_unwritten_records_are_missing(tmp_path, options):
    write(tmp_path, **options)
    strict = direct(config_of(tmp_path, "a.nc"))
    assert_holds(strict.isel(time=slice(3)), RECORDS[:3])
    with pytest.raises(VirtualMDPError, match=r"(?s)t at 2020-01-01T18.*a\.nc has no data.*missing_chunks"):
        strict.state[3].load()
    filled = direct(config_of(tmp_path, "a.nc", train=ALL_TIMES, top=FILL, name="filled.yaml"))
    assert_holds(filled, FIRST_THREE)
    np.testing.assert_allclose(filled.state__train__mean, RECORDS[:3].mean())
    np.testing.assert_allclose(filled.state__train__std, RECORDS[:3].std(), rtol=1e-6)


def test_statistics_name_the_unwritten_records(tmp_path):
    write(tmp_path, fill_value=False)
    assert "a.nc has no data" in vmdp("build", config_of(tmp_path, "a.nc", train=ALL_TIMES), status=2)


def test_a_contiguous_variable_that_was_never_written(tmp_path):
    with new_netcdf(tmp_path / "a.nc", unlimited=False) as file:
        file.createVariable("t", "f4", ["time", "y", "x"])
    assert_holds(direct(config_of(tmp_path, "a.nc", top=FILL)), RECORDS * np.nan)


@pytest.mark.parametrize(("file_format", "dtype"), [("NETCDF4", "f4"), ("NETCDF3_CLASSIC", "i2")])
def test_the_unwritten_end_of_an_unchunked_variable(tmp_path, file_format, dtype):
    with new_netcdf(tmp_path / "a.nc", unlimited=False, format=file_format) as file:
        file.createVariable("t", dtype, ["time", "y", "x"]).scale_factor = 0.5
        file["t"][:3] = RECORDS[:3]
    assert_holds(direct(config_of(tmp_path, "a.nc", top=FILL)), FIRST_THREE)


def test_integers_without_a_missing_value_are_never_filled(tmp_path):
    write(tmp_path, "i4", steps=2)
    with pytest.raises(VirtualMDPError, match=r"a\.nc.*never written, and int32 has no missing value"):
        direct(config_of(tmp_path, "a.nc", top=FILL)).load()
    written = {"output": {"coord_ranges": {"time": {"start": ALL_TIMES[0], "end": "2020-01-01T12:00"}}}}
    assert_holds(direct(config_of(tmp_path, "a.nc", top=written)), RECORDS[:3])


@pytest.mark.parametrize("steps", [1, 2])
def test_an_export_has_nan_for_unwritten_records(tmp_path, steps):
    with new_netcdf(tmp_path / "a.nc") as file:
        variable = file.createVariable("t", "f4", ["time", "y", "x"], chunksizes=[steps, 4, 5])
        variable[:3] = RECORDS[:3]
    build(config := config_of(tmp_path, "a.nc", top=FILL))
    vmdp("export", config, tmp_path / "out.json", *(["--copy-cut-chunks"] if steps > 1 else []))
    exported = xr.open_zarr("reference://", storage_options={"fo": str(tmp_path / "out.json")}, chunks=None)
    assert_holds(exported.transpose("time", "grid_index", ...), FIRST_THREE)


def test_unwritten_times_are_not_taken_for_the_epoch(tmp_path):
    with new_netcdf(tmp_path / "a.nc", times=5) as file:
        file.createVariable("t", "f4", ["time", "y", "x"])[:6] = RECORDS
    with pytest.raises(VirtualMDPError, match="1 of the 6 values of its time were never written"):
        build(config_of(tmp_path, "a.nc"))


def test_unwritten_latitudes_are_not_taken_for_the_equator(tmp_path):
    with new_netcdf(tmp_path / "a.nc") as file:
        file.createVariable("t", "f4", ["time", "y", "x"])[:6] = RECORDS
        file.createVariable("lat", "f4", ["y", "x"], chunksizes=[2, 5], fill_value=False)[:2] = 50
        file.createVariable("crs", "i4")
        file["t"].coordinates = "lat crs"
    np.testing.assert_array_equal(direct(config_of(tmp_path, "a.nc")).lat, [50] * 10 + [np.nan] * 10)


@pytest.mark.parametrize(
    ("options", "is_as_described"),
    [
        ({"records": 6}, True),
        ({"records": 6, "steps": 4, "fill_value": False}, True),
        ({"fill_value": np.nan, "steps": 2}, True),
        ({"fill_value": False}, False),
        ({"dtype": "i2", "attrs": {"scale_factor": 0.5}}, False),
        ({"dtype": "i2"}, False),
    ],
)
def test_only_made_up_values_change_how_a_variable_decodes(tmp_path, options, is_as_described):
    """Builds keep checksums under `decoding`, so it must stay for a file that HDF5 describes rightly."""
    file = LocalFile(str(write(tmp_path, **options)))
    with h5py.File(file.path) as hdf:
        layout, table = HdfVariable("t", hdf["t"], RECORDS.shape, file, 0).locate()
        described = {"format": "netcdf", "chunks": hdf["t"].chunks, "dtype": hdf["t"].dtype.str}
        described |= {"codecs": [], "fill": hdf["t"].fillvalue}
    found, plain = (
        source_array(file, ScannedArray(ArrayName("", "", ""), RECORDS.shape, each, table, ()))
        for each in (layout, described)
    )
    assert ChunkedArray.decoding.func(plain) == plain.decoding
    assert (found.decoding == plain.decoding) == is_as_described
