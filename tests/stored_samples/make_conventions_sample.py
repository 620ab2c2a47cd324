"""Write builds of 0.1 over CF files: python -m tests.stored_samples.make_conventions_sample SOURCE.

SOURCE is the `src` directory of that release. As with the other samples, the result is never written again.
"""

import sys

import numpy as np

from tests.support.data import an_input, gridded, mdp_config
from tests.support.samples import ROOT, build_with, new_sample


def write():
    ranged = gridded()
    ranged.t.attrs["valid_range"] = np.array([150, 350], ranged.t.dtype)
    ranged.to_netcdf(ROOT / "valid.nc")
    ranged.t[3, 1, 1] = -320
    ranged.to_netcdf(ROOT / "invalid.nc")

    for steps, method in ((slice(0, 2), "mean"), (slice(2, 4), "maximum")):
        part = gridded().isel(time=steps)
        part.t.attrs["cell_methods"] = f"time: {method}"
        part.to_netcdf(ROOT / f"meanings_{steps.start}.nc")

    days = np.float32(1000 + np.arange(4) / 24)
    gridded().assign_coords(time=("time", days, {"units": "days since 2017-04-06"})).to_netcdf(
        ROOT / "times.nc"
    )
    for name in ("valid", "invalid", "meanings", "times"):
        yield mdp_config(ROOT / f"{name}.yaml", {"one": an_input(f"{name}*.nc", ["t"])})


if __name__ == "__main__":
    with new_sample("v2-conventions"):
        build_with(sys.argv[1], list(write()))
