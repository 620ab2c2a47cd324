"""Write builds of reshaped data: python -m tests.stored_samples.make_reshaped_sample SOURCE.

SOURCE is a directory in which version 0.1 is installed. The result is never written again.
"""

import sys
from pathlib import Path

from tests.support.data import an_input, gridded, mdp_config, save, view
from tests.support.features import derived, window
from tests.support.grids import on_lat_lon
from tests.support.kinds import described
from tests.support.samples import build_with, new_sample

ROOT = Path("/tmp/vmdp-reshaped-sample")


def write():
    base = described(on_lat_lon(range(40, 48), range(50, 56)), t="K", wind=("degrees", "wind direction"))
    save(base, ROOT / "base.zarr")
    save(on_lat_lon([43.25, 44.5], [52.5, 53.25]), ROOT / "inner.zarr")
    hour = derived("hour_of_day", inputs={"time": "coords.time"}, kwargs={"component": "sin"})
    hourly, only_t = {"interpolate": {"step": "PT1H"}}, {"state_feature": "t"}
    views = {
        "direction": {"coarsen": {"longitude": 2}},
        "clock": {"derived_features": {"hour": hour}, "subsetting": {"state_feature": "hour"}, **hourly},
        "hole": {"subsetting": {**only_t, "longitude": {"drop": 43}}, "coarsen": {"longitude": 2}},
        "ring": {
            "domain_cropping": {"interior_dataset_config_path": "inner.zarr", "margin_width_degrees": 1.6}
        },
        "plain": {
            "derived_features": {"mean": window("mean", "PT6H", "t")},
            "subsetting": {"state_feature": ["t", "mean"]},
            "coarsen": {"latitude": 2},
            "regrid": {"to": "inner.zarr", "method": "linear"},
            **hourly,
        },
        "nearest": {"derived_features": {"hour": hour}, "regrid": {"to": "inner.zarr"}},
    }
    for name, keys in views.items():
        yield view(ROOT / f"{name}.yaml", "base.zarr", statistics="recompute", **keys)
    source = gridded(names=["t", "k"])
    source.k.attrs = {"flag_values": [1, 2]}
    source.to_zarr(ROOT / "source.zarr")
    yield mdp_config(ROOT / "direct.yaml", {"one": an_input("source.zarr", ["t", "k"])}, ("2020-01-01",) * 2)


if __name__ == "__main__":
    # The cache stays in the sample, since it holds the moments of the wrong values.
    with new_sample("v2-reshaped", ROOT):
        build_with(sys.argv[1], write())
