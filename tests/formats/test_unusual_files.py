"""Sound files that are laid out in rare ways give their values, or the true reason why they cannot."""

import bz2
import gzip
import lzma
import tarfile
import zipfile

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from tests.support.direct import direct
from tests.support.netcdf import RECORDS, assert_holds, config_of, new_netcdf
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build
from virtual_mdp._formats import registry
from virtual_mdp._formats.file_formats.netcdf import netcdf3
from virtual_mdp._storage.files import LocalFile

pytestmark = pytest.mark.slow

DIMS = ["time", "y", "x"]


def write(path, dtype="f8", file_format="NETCDF4", unlimited=True, **options):
    with new_netcdf(path, unlimited, format=file_format) as file:
        file.createVariable("t", dtype, DIMS, **options)[:6] = RECORDS
    return path


def add_coordinates(file, unlimited=False):
    """`file` is h5netcdf's, which passes on HDF5's own settings."""
    file.dimensions = {"time": None if unlimited else 6, "y": 4, "x": 5}
    if unlimited:
        file.resize_dimension("time", 6)
    for name, length in zip(DIMS, RECORDS.shape, strict=True):
        file.create_variable(name, [name], "f8")[:] = np.arange(length)
    file["time"].attrs["units"] = "hours since 2020-01-01"


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_shuffle_and_fletcher32(tmp_path, dtype):
    write(tmp_path / "a.nc", dtype, zlib=True, shuffle=True, fletcher32=True, chunksizes=[1, 4, 5])
    assert_holds(direct(config := config_of(tmp_path, "a.nc")), RECORDS)
    # Stock codecs decode these chunks only if the checksum is as long as an element.
    vmdp("export", config, tmp_path / "out.json", *(["--copy-cut-chunks"] if dtype == "f8" else []))
    exported = xr.open_zarr("reference://", storage_options={"fo": str(tmp_path / "out.json")}, chunks=None)
    assert_holds(exported.transpose("time", "grid_index", ...), RECORDS)


def test_filters_in_any_order(tmp_path):
    orders = ["fs", "sf", "dsf", "dfs", "sdf", "fds"]
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        add_coordinates(file)
    with h5py.File(tmp_path / "a.nc", "a") as file:
        for order in orders:
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_chunk((2, 3, 5))
            for letter in order:
                {"f": settings.set_fletcher32, "s": settings.set_shuffle, "d": settings.set_deflate}[letter]()
            variable = file.create_dataset(order, data=RECORDS / 7, dcpl=settings)
            for axis, dim in enumerate(DIMS):
                variable.dims[axis].attach_scale(file[dim])
    found = direct(config_of(tmp_path, "a.nc", orders))
    for column in range(len(orders)):
        assert_holds(found, RECORDS / 7, column)


@pytest.mark.parametrize(("size", "is_prepended"), [(512, False), (4096, True), (2**21, False)])
def test_a_user_block(tmp_path, size, is_prepended):
    path, text = tmp_path / "a.nc", b"GRIB\0\0\0\x02 is what this was made from"
    with h5netcdf.File(path, "w", userblock_size=0 if is_prepended else size) as file:
        add_coordinates(file)
        file.create_variable("t", DIMS, data=RECORDS, chunks=(2, 4, 5), compression="gzip")
        file.create_variable("u", DIMS, data=-RECORDS)
    path.write_bytes(text.ljust(size) + path.read_bytes()[0 if is_prepended else size :])
    found = direct(config_of(tmp_path, "a.nc", ["t", "u"]))
    assert_holds(found, RECORDS, 0)
    assert_holds(found, -RECORDS, 1)


@pytest.mark.parametrize("libver", ["latest", "earliest"])
def test_an_unlimited_dimension_that_is_not_first(tmp_path, libver):
    # Each variable has its dimensions, its chunks, and the part of it that is written.
    variables = {
        "a": (["y", "time", "x"], (2, 1, 2), np.s_[:]),
        "b": (["y", "x", "time"], (1, 3, 4), np.s_[:]),
        "c": (["y", "time", "x"], (2, 1, 5), np.s_[:, :3]),
        "d": (["y", "time", "x"], (2, 1, 5), np.s_[:2]),
        "e": (["y", "time", "x"], (4, 1, 2), np.s_[:]),
    }
    with h5netcdf.File(tmp_path / "a.nc", "w", libver=libver) as file:
        add_coordinates(file, unlimited=True)
        for name, (dims, chunks, part) in variables.items():
            values = RECORDS.transpose([DIMS.index(dim) for dim in dims])
            file.create_variable(name, dims, "f8", chunks=chunks, fillvalue=np.nan)[part] = values[part]
    found = direct(config_of(tmp_path, "a.nc", variables, top={"missing_chunks": "fill"}))
    with xr.open_dataset(tmp_path / "a.nc", engine="h5netcdf") as expected:
        for column, name in enumerate(variables):
            assert_holds(found, expected[name].transpose(*DIMS).values, column)


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
def test_a_streamed_file_has_no_count_of_records(tmp_path, file_format):
    path, width = write(tmp_path / "a.nc", "i2", file_format), 8 if file_format.endswith("DATA") else 4
    content = path.read_bytes()
    path.write_bytes(content := content[:4] + b"\xff" * width + content[4 + width :])
    assert_holds(direct(config := config_of(tmp_path, "a.nc")), RECORDS)
    path.write_bytes(content[:-10])
    with pytest.raises(VirtualMDPError, match="cut short"):
        build(config)


@pytest.mark.parametrize("unlimited", [False, True])
def test_a_scan_can_read_any_netcdf3_variable(tmp_path, unlimited):
    with netCDF4.Dataset(write(tmp_path / "a.nc", "i2", "NETCDF3_CLASSIC", unlimited), "a") as file:
        file.createVariable("scalar", "f4")[...] = 2.5
        file.createVariable("Times", "S1", ["time", "x"])[:] = (RECORDS[:, 0] + 1).astype("u1").view("S1")
        file.createVariable("series", "i1", ["time"])[:] = np.arange(6)
    file = LocalFile(str(tmp_path / "a.nc"))
    with open(file.path, "rb") as stream:
        found = netcdf3._raw_dataset(file, netcdf3._Header(stream, file.stamp().size))
    with xr.load_dataset(file.path, decode_cf=False) as expected:
        for selection in ({"time": 4, "x": [3, 0]}, {"time": [5, 1], "y": -1}, {"time": slice(0)}, {}):
            xr.testing.assert_identical(found.isel(selection), expected.isel(selection))


def test_grib_is_recognised_after_a_long_header(tmp_path):
    (tmp_path / "a").write_bytes(bytes(12_000) + b"GRIB\0\0\x40\x01" + bytes(56))
    assert registry._format_of(LocalFile(str(tmp_path / "a")))[0].name == "grib"


@pytest.mark.parametrize(
    ("kind", "path", "cause"),
    [
        (zipfile.ZIP_STORED, "packed.nc", "is a zip archive"),
        (zipfile.ZIP_DEFLATED, "packed.nc", "is a zip archive"),
        (zipfile.ZIP_DEFLATED, "packed.zip", "is a zip archive of a.nc, and holds no zarr dataset"),
        (zipfile.ZIP_STORED, "zip://a.nc::packed.zip", "a.nc is a file within the zip archive"),
        (gzip, "packed.nc", "is compressed with gzip"),
        (bz2, "packed.grib.bz2", "is compressed with bzip2"),
        (lzma, "packed.nc.xz", "is compressed with xz"),
        (tarfile, "packed.tar", "is a tar archive"),
        (tarfile, "packed.zarr", "is a tar archive"),
    ],
)
def test_an_archive_is_called_one(tmp_path, kind, path, cause):
    source, packed = write(tmp_path / "a.nc"), tmp_path / path.rpartition("::")[2]
    if kind is tarfile:
        # This format puts the file at byte 512, as a user block does.
        with tarfile.open(packed, "w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(source, "a.nc")
    elif isinstance(kind, int):
        with zipfile.ZipFile(packed, "w", kind) as archive:
            archive.write(source, "a.nc")
    else:
        packed.write_bytes(kind.compress(source.read_bytes()))
    message = vmdp("build", config_of(tmp_path, path), status=2)
    assert cause in message and str(packed) in message and "Unpack it" in message and "damaged" not in message
