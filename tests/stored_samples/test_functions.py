"""Builds of 0.1 that use a user's function, and have no sample of its results."""

import sys

import numpy as np
import pytest

from tests.support.samples import unpack
from tests.support.tools import vmdp
from tests.support.user_modules import forget_modules, user_modules
from virtual_mdp import VirtualMDPError, open_dataset


@pytest.mark.slow
@pytest.mark.parametrize("name", ["derived", "direct"])
@pytest.mark.usefixtures("as_if_not_upgraded")
def test_they_are_fresh_until_the_function_gives_other_results(tmp_path, monkeypatch, name):
    config = unpack("v2-functions", tmp_path) / f"{name}.yaml"

    def assert_stale_after_a_change():
        sys.modules["user_helper"].OFFSETS["x"] = 1
        with pytest.raises(VirtualMDPError, match=r"the code of user_physics\.scale, or something"):
            open_dataset(config)
        forget_modules()

    with user_modules(tmp_path, monkeypatch):
        state = open_dataset(config).state.values
        np.testing.assert_array_equal(state[..., -1], 2 * state[..., 0])
        assert_stale_after_a_change()
        assert "up to date" in vmdp("build", config)
        assert '"samples"' in next(tmp_path.glob(f"{name}.vmdp/build-*/manifest.json")).read_text()
        assert_stale_after_a_change()
