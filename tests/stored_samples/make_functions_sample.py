"""Write builds of 0.1 with a user's functions: python -m tests.stored_samples.make_functions_sample SOURCE.

SOURCE is the `src` directory of that release. As with the other samples, the result is never written again.
"""

import os
import sys

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, view
from tests.support.features import derived
from tests.support.samples import ROOT, build_with, new_sample

PHYSICS = """import numpy as np
import user_helper
SCALE, LIMITS = np.log10(100.0), (-1e9, 1e9)
def scale(x):
    return (SCALE * x + user_helper.OFFSETS["x"]).clip(*LIMITS)
"""


def write():
    (ROOT / "user_physics.py").write_text(PHYSICS)
    (ROOT / "user_helper.py").write_text('OFFSETS = {"x": 0}\n')
    save(mdp_like(times=4), ROOT / "base.zarr")
    features = {"new": derived("user_physics.scale", inputs={"x": "state.a"})}
    yield view(ROOT / "derived.yaml", "base.zarr", derived_features=features)

    gridded().to_netcdf(ROOT / "source.nc")
    attrs = {"units": "K", "long_name": "new"}
    new = {"function": "user_physics.scale", "kwargs": {"x": "ds_input.t"}, "attrs": attrs}
    yield mdp_config(
        ROOT / "direct.yaml", {"one": an_input("source.nc", ["t"], derived_variables={"new": new})}
    )


if __name__ == "__main__":
    os.environ |= {"VMDP_ALLOW_MODULES": "user_physics", "VMDP_CACHE_DIR": f"{ROOT}-cache"}
    with new_sample("v2-functions"):
        build_with(f"{sys.argv[1]}{os.pathsep}{ROOT}", list(write()))
