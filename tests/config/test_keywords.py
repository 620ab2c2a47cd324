"""In `load_virtual_dataset_subset`, numpy's values select what Python's do."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import mdp_like, save
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, load_virtual_dataset_subset

BASE = mdp_like(nx=4, ny=6)
BASE["y"] = BASE.y / 10000 + 55


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save(BASE, tmp_path_factory.mktemp("keywords") / "base.zarr")


@pytest.mark.parametrize(
    ("dim", "selector", "labels"),
    [
        ("x", slice(None, None, np.int64(2)), [0, 2000]),
        ("x", slice(np.array(1000), None, np.array(2, "u1")), [1000, 3000]),
        ("x", slice(None, None, xr.DataArray(3)), [0, 3000]),
        ("x", {np.str_("stride"): np.array(2)}, [0, 2000]),
        ("y", slice(np.float32(55.2), np.float32(55.3)), [55.2, 55.3]),
        ("y", pd.Series([55.1, 55.4], dtype="f4"), [55.1, 55.4]),
        ("time", slice(None, None, np.int32(4)), BASE.time[::4]),
        ("time", slice(np.array(BASE.time[1]), None, np.array(6, "m8[h]")), BASE.time[1::2]),
        ("state_feature", np.array("b"), ["b"]),
    ],
)
def test_numpy_values(base, dim, selector, labels):
    with unwarned():
        found = load_virtual_dataset_subset(base, **{dim: selector})
    expected = BASE.state.isel({BASE[dim].dims[0]: BASE[dim].isin(np.asarray(labels)).values})
    np.testing.assert_array_equal(found.state, expected)


@pytest.mark.parametrize("step", [np.timedelta64(1, "M"), np.timedelta64(1, "Y"), np.timedelta64("NaT", "h")])
def test_a_step_of_no_fixed_length_is_refused(base, step):
    with pytest.raises(VirtualMDPError, match="no fixed length"):
        load_virtual_dataset_subset(base, time=slice(None, None, step))
