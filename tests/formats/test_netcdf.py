"""NetCDF files as sources, against xarray."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from tests.support.data import (
    an_input,
    gridded,
    mdp_config,
    stacked,
)
from tests.support.direct import DAY, direct
from tests.support.statistics import assert_exact

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def test_files_with_their_own_packing_chunking_length_and_order(tmp_path):
    parts = {
        "b.nc": (gridded(3, seed=1), 0.1, (2, 2, 3)),
        "a.nc": (gridded(5, "2020-01-01T18:00", seed=2).transpose("x", "time", "y"), 0.01, (5, 1, 4)),
    }
    for name, (part, scale, chunks) in parts.items():
        part.to_netcdf(
            tmp_path / name,
            encoding={
                "t": {
                    "dtype": "i2",
                    "scale_factor": scale,
                    "add_offset": 270.0,
                    "_FillValue": -1,
                    "chunksizes": chunks,
                    "zlib": True,
                }
            },
        )
    gridded(1, "2020-01-03", seed=3).isel(time=0).to_netcdf(tmp_path / "c.nc", format="NETCDF3_CLASSIC")
    expected = xr.concat(
        [xr.open_dataset(tmp_path / name).t for name in ("b.nc", "a.nc", "c.nc")],
        "time",
        coords="different",
        compat="equals",
    )
    for path in ("*.nc", ["c.nc", "a.nc", "b.nc"]):
        found = direct(
            mdp_config(tmp_path / "config.yaml", {"one": an_input(path, ["t"])}, (DAY[0], "2020-01-03T00:00"))
        )
        np.testing.assert_array_equal(found.state[..., 0], stacked(expected), strict=True)
        assert_exact(found, hours=6)


@pytest.mark.parametrize(
    "attrs",
    [
        {"_Unsigned": "true", "_FillValue": np.int8(-1)},
        {"missing_value": np.int8(7), "scale_factor": np.float32(0.1)},
        {"add_offset": 1e5},
        {},
    ],
)
def test_packing_is_undone_as_by_xarray(tmp_path, attrs):
    source = gridded()
    source["t"] = source.t.dims, (np.arange(80) * 4 - 1).astype("i1").reshape(4, 4, 5), attrs
    source.to_netcdf(tmp_path / "source.nc")
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}))
    np.testing.assert_array_equal(
        found.state[..., 0], stacked(xr.open_dataset(tmp_path / "source.nc").t), strict=True
    )


@pytest.mark.parametrize("compression", ["zstd", "bzip2", "blosc_lz4", None])
def test_other_netcdf_filters_and_cdf5(tmp_path, compression):
    source = gridded(nx=40, ny=30).round(-1)
    if compression:
        with netCDF4.Dataset(tmp_path / "probe.nc", "w") as probe:
            if not getattr(probe, f"has_{compression.partition('_')[0]}_filter")():
                pytest.skip(f"this netCDF4 cannot write {compression}")
    options = (
        {"encoding": {"t": {"compression": compression}}} if compression else {"format": "NETCDF3_64BIT_DATA"}
    )
    source.to_netcdf(tmp_path / "source.nc", engine="netcdf4", **options)
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}))
    np.testing.assert_array_equal(found.state[..., 0], stacked(source.t), strict=True)
