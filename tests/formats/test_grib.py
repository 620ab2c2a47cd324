"""GRIB files as sources, against cfgrib."""

import numpy as np
import pytest
import xarray as xr

from tests.support.data import (
    an_input,
    mdp_config,
    stacked,
)
from tests.support.direct import direct
from tests.support.grib import cfgrib, write_grib
from tests.support.tools import vmdp

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alternate-scanning", "lambert_grid", "fields_with_missing_values"])
def test_real_grib_files_equal_cfgrib(real_files, name):
    (expected,) = cfgrib(real_files / f"{name}.grib").data_vars.values()
    stack = expected.dims[:-3:-1]
    found = direct(
        mdp_config(
            real_files / "config.yaml",
            {"grib": an_input(f"{name}.grib", [expected.name], dims=["time", *stack], stack=stack)},
        )
    )
    np.testing.assert_array_equal(found.state[..., 0], np.atleast_2d(stacked(expected, stack)), strict=True)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_grib_file_per_time(tmp_path, edition):
    random, names = np.random.default_rng(0), {0: "z.grib", 6: "a.grib", 12: "m.grib"}
    for hour, name in names.items():
        write_grib(
            tmp_path / name,
            f"regular_ll_pl_grib{edition}",
            hour,
            {level: random.normal(280, 5, 20) for level in (500, 850)},
        )
    stack, level = ["longitude", "latitude"], "isobaricInhPa"
    config = mdp_config(
        tmp_path / "config.yaml",
        {"grib": an_input("*.grib", ["t"], dims=["time", *stack, level], stack=stack, level=level)},
    )
    expected = xr.concat(
        [cfgrib(tmp_path / name).t for name in names.values()], "time", coords="different", compat="equals"
    )
    found = direct(config)
    np.testing.assert_array_equal(
        found.state.transpose("time", "state_feature", ...), stacked(expected, stack), strict=True
    )
    np.testing.assert_array_equal(found.valid_time, expected.valid_time)

    (tmp_path / "m.grib").write_bytes((tmp_path / "m.grib").read_bytes()[:-30])
    assert "m.grib cannot be used as a source" in vmdp("build", config, status=2)
