"""Write what virtual-mdp 0.1 made of statistics that do not fit, and a checkpoint with a record of version 1.

It was run once, with 0.1 installed: python -m tests.stored_samples.make_sample_of_0_1_statistics
"""

import shutil

import numpy as np

from tests.support.data import mdp_like, save, view
from tests.support.lam import lam_config, train
from tests.support.samples import ROOT, new_sample
from tests.support.tools import vmdp

SPEED = {
    "category": "state",
    "function": "virtual_mdp.functions.wind_speed",
    "inputs": {"u": "state.a", "v": "state.b"},
}
HALVES = {"val": {"start": "2020-01-01", "end": "2020-01-01"}, "train": {"start": "2020-01-02", "end": 2020}}


def write():
    values = np.random.default_rng(0).integers(-3, 5, (12, 81, 2)).cumsum(0).astype("f4")
    base = mdp_like(12, 9, 9, "ab", values=values)
    base.splits.loc["val", "start"] = "2020-01-01T18:00"
    save(base, ROOT / "base.zarr", zarr_format=2)
    slow = {"subsetting": {"time": {"step": "PT6H"}}}
    built = {
        "slow": slow,
        "kept": {**slow, "statistics": "inherit"},
        "area": {"subsetting": {"x": {"end": 2000}}},
    }
    for name, keys in built.items():
        vmdp("build", view(ROOT / f"{name}.yaml", "base.zarr", derived_features={"speed": SPEED}, **keys))
    for name, keys in {"slow": slow, "leaky": {"splitting": {"splits": HALVES}}}.items():
        config = view(ROOT / "exported.yaml", "base.zarr", **keys)
        vmdp("export", config, ROOT / f"{name}-export.zarr", "--format", "copy")

    config = lam_config(ROOT / "config.yaml", view(ROOT / "view.yaml", "base.zarr", n_boundary_points=1).name)
    vmdp("lam", "create_graph", "--config_path", config, "--name", "g", "--levels", "1")
    train(config, "run")
    (ROOT / "runs/run/checkpoints/last.ckpt").rename(ROOT / "last.ckpt")
    for name in ("runs", ".vmdp-cache"):
        shutil.rmtree(ROOT / name)


if __name__ == "__main__":
    with new_sample("0.1-statistics"):
        write()
