"""Times, signs and fill values as WRF, ICON and others write them."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.support.data import an_input, gridded, mdp_config, stacked
from tests.support.direct import DAY, direct
from tests.support.tools import vmdp

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
TIMES = pd.date_range("2020", periods=4, freq="6h", unit="ns")


def as_wrf(step):
    text = np.array([f"{step.time.to_index()[0]:%Y-%m-%d_%H:%M:%S}"], "S19")
    return step.drop_vars("time").rename_dims(time="Time").assign(Times=("Time", text))


def as_scalar(step):
    return step.squeeze("time").reset_coords("time").rename(time="date")


def as_icon(step):
    day = 20200101 + step.time.dt.hour.values / 24
    return step.assign_coords(
        time=("time", day, {"units": "day as %Y%m%d.%f", "calendar": "proleptic_gregorian"})
    )


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
@pytest.mark.parametrize(
    ("write", "time"), [(as_wrf, "Time"), (as_wrf, "Times"), (as_scalar, "date"), (as_icon, "time")]
)
def test_times_become_dates(tmp_path, engine, write, time):
    source = gridded()
    for step in range(4):
        write(source.isel(time=[step])).to_netcdf(tmp_path / f"{9 - step}.nc", engine=engine)
    one = an_input("*.nc", ["t"], dims=[time, "x", "y"], time=time)
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": one}, DAY))
    np.testing.assert_array_equal(found.time, TIMES)
    np.testing.assert_array_equal(found.state[..., 0], stacked(source.t))


def test_only_what_is_asked_for_is_decoded(tmp_path):
    odd = ("time", np.arange(4.0), {"units": "hours since analysis"})
    gridded().assign(unused=odd).assign_coords(age=odd).to_netcdf(tmp_path / "source.nc")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}, DAY)
    np.testing.assert_array_equal(direct(config).state[..., 0], stacked(gridded().t))
    mdp_config(config, {"one": an_input("source.nc", ["t"], time="age")}, DAY)
    assert "no dates, but numbers in 'hours since analysis'" in vmdp("build", config, status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "attrs", "expected"),
    [
        ("u1", {"_Unsigned": "True", "scale_factor": 0.5}, [64, 3.5]),
        ("i1", {"_Unsigned": "TRUE", "scale_factor": 0.5}, [64, 3.5]),
        ("u1", {"_Unsigned": "False"}, [-128, 7]),
        ("i4", {"units": "seconds", "_FillValue": 128}, [np.nan, 7]),
        ("i4", {"units": "days since 2000-01-01", "missing_value": np.int32(128)}, [np.nan, 7]),
    ],
)
def test_signs_and_fill_values(tmp_path, dtype, attrs, expected):
    xr.Dataset(coords=gridded(1, nx=2, ny=1).coords).to_netcdf(tmp_path / "source.nc")
    with netCDF4.Dataset(tmp_path / "source.nc", "a") as file:
        variable = file.createVariable("t", dtype, ("time", "y", "x"), fill_value=attrs.get("_FillValue"))
        variable[:] = np.array([128, 7]).astype(dtype)
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])}))
    np.testing.assert_array_equal(found.state[0, :, 0], expected)


def test_a_zarr_array_without_dimension_names(tmp_path):
    zarr.open_group(tmp_path / "source.zarr", zarr_format=2).create_array("t", data=np.zeros((2, 3, 4)))
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("source.zarr", ["t"])})
    assert "source.zarr/t does not name its dimensions" in vmdp("build", config, status=2)


def test_levels_without_labels_go_by_position(tmp_path):
    source = gridded(levels=[1, 2, 3]).drop_vars("level")
    source.to_netcdf(tmp_path / "source.nc")
    one = an_input(
        "source.nc", {"t": {"level": {"values": [2, 0]}}}, dims=["time", "level", "x", "y"], level="level"
    )
    found = direct(mdp_config(tmp_path / "config.yaml", {"one": one}))
    assert found.state_feature.values.tolist() == ["t2", "t0"]
    np.testing.assert_array_equal(found.state[..., 0], stacked(source.t[:, 2]))
