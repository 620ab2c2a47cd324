"""Asking for statistics, and their oracle: numpy in float64."""

import numpy as np

from tests.support.data import (
    OPS,
    view,
)
from virtual_mdp import build, open_dataset

ALL_OPS = [prefix + op for prefix in ("", "diff_") for op in ("mean", "std", "min", "max")]


def splitting(start, end, ops=ALL_OPS, dims=("grid_index", "time"), name="train"):
    return {
        "dim": "time",
        "splits": {
            name: {
                "start": str(start),
                "end": str(end),
                "compute_statistics": {"ops": list(ops), "dims": list(dims)},
            }
        },
    }


def built(path, base, statistics="recompute", **keys):
    build(view(path, base, statistics=statistics, **keys))
    return open_dataset(path)


def expected_statistic(data, op, dims, step):
    values = data.values.astype("f8")
    if op.startswith("diff_"):
        values = np.diff(values, axis=0)[np.diff(data.time.values) == step]
    axes = tuple(data.dims.index(dim) for dim in dims if dim in data.dims)
    if not len(values):
        return np.full(np.delete(values.shape, axes), np.nan)
    return getattr(np, "nan" + op.removeprefix("diff_"))(values, axis=axes)


def assert_exact(
    dataset, split="train", ops=OPS, dims=("grid_index", "time"), hours=3, categories=("state",)
):
    start, end = dataset.splits.sel(split_name=split).values
    for category in categories:
        data = dataset[category].sel(time=slice(start, end)).compute()
        for op in ops:
            expected = expected_statistic(data, op, dims, np.timedelta64(hours, "h"))
            np.testing.assert_allclose(
                dataset[f"{category}__{split}__{op}"],
                expected,
                rtol=1e-6,
                atol=1e-14 * np.nanmax(np.abs(data.values), initial=0),
                err_msg=op,
            )
