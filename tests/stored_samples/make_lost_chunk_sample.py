"""Write builds over absent chunks: python -m tests.stored_samples.make_lost_chunk_sample SOURCE.

SOURCE is the `src` directory of version 0.1. As with the other samples, the result is never written again.
"""

import sys
from pathlib import Path

import numpy as np

from tests.support.anemoi import DESCRIBED, random_values, write_anemoi
from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, view
from tests.support.samples import build_with, new_sample

ROOT = Path("/tmp/vmdp-lost-chunks-sample")


def write():
    values = np.random.default_rng(0).normal([280, 1], [9, 1], (8, 12, 2)).astype("f4")
    values[2, :, 1] = 0
    options = {"chunks": {"state_feature": 1}, "fill_value": 0.0, "write_empty_chunks": False}
    save(mdp_like(features=("t2m", "rain"), values=values), ROOT / "base.zarr", **options)
    (ROOT / "base.zarr/state/c/5/0/0").unlink()
    gridded().to_zarr(ROOT / "source.zarr", encoding={"t": {"chunks": (1, 4, 5), "fill_value": 0.0}})
    (ROOT / "source.zarr/t/c/1/0/0").unlink()
    revised = random_values()
    revised[12:, list(DESCRIBED).index("lsm")] += 1
    write_anemoi(ROOT / "revised.zarr", revised)
    write_anemoi(ROOT / "constant.zarr")
    views = {
        "lost": ("base.zarr", {}),
        "dry": ("base.zarr", {"subsetting": {"state_feature": "rain"}}),
        "accepted": ("base.zarr", {"missing_chunks": "fill"}),
        "of_revised": ("revised.zarr", {}),
        "of_constant": ("constant.zarr", {}),
    }
    yield mdp_config(ROOT / "direct.yaml", {"one": an_input("source.zarr", ["t"])}, ("2020-01-01",) * 2)
    for name, (base, keys) in views.items():
        yield view(ROOT / f"{name}.yaml", base, statistics="recompute", **keys)


if __name__ == "__main__":
    # The cache stays in the sample, since it holds the moments of the fill value.
    with new_sample("v2-lost-chunks", ROOT):
        build_with(sys.argv[1], write())
