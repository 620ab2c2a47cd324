"""Write builds over GRIB files: python -m tests.stored_samples.make_grib_sample SOURCE.

SOURCE is the `src` directory of version 0.1. As with the other samples, the result is never written again.
"""

import sys
from pathlib import Path

from tests.support.data import an_input, mdp_config
from tests.support.grib import grib_input, message, scanned_grid
from tests.support.samples import build_with, new_sample

ROOT = Path("/tmp/vmdp-grib-sample")


def on_levels(name, level_type, factor, scaled_values):
    keys = {"typeOfLevel": level_type, "scaleFactorOfFirstFixedSurface": factor}
    source = grib_input(f"{name}.grib", ["t"], more_dims=[level_type], level=level_type)
    return [message(**keys, scaledValueOfFirstFixedSurface=scaled) for scaled in scaled_values], source


def write():
    channel = {"productDefinitionTemplateNumber": 32, "NB": 1, "scaleFactorOfCentralWaveNumber": 0}
    cases = {
        "channels": (
            [message(**channel, scaledValueOfCentralWaveNumber=hour, dataTime=100 * hour) for hour in (1, 2)],
            grib_input("channels.grib", ["t"]),
        ),
        "pressures": on_levels("pressures", "isobaricInhPa", 0, (150, 300)),
        "depths": on_levels("depths", "depthBelowLand", 2, (7, 28)),
    }
    for name, flags in {"southwards": (0, 0, 0, 0), "alternating": (0, 1, 0, 1)}.items():
        source = an_input(f"{name}.grib", ["t"], dims=["time", "x", "y"])
        cases[name] = [message(grid=scanned_grid("lambert", *flags))], source
    for name, (messages, source) in cases.items():
        (ROOT / f"{name}.grib").write_bytes(b"".join(messages))
        yield mdp_config(ROOT / f"{name}.yaml", {"grib": source})


if __name__ == "__main__":
    with new_sample("v2-grib", ROOT):
        build_with(sys.argv[1], write())
