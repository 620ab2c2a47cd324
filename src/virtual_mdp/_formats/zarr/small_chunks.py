"""Judging an absent chunk of a coordinate or a statistic, which zarr would read as its fill value."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ..._core.errors import DataError
from ..._plan.chunking.absent_chunks import is_likely_among
from ..._plan.statistic_origins import StatisticKey

_SAMPLED_STEPS = 8


def lost_chunk_error(finding: str) -> DataError:
    return DataError(
        f"{finding}: it was deleted, or the dataset is still being written.",
        "Restore or rebuild the dataset. If those values are all its fill value, set `missing_chunks: fill`.",
    )


def labels_may_be_fill(name: str, raw: xr.Variable, chunks: tuple[int, ...], absent: int) -> bool:
    """Tell whether a coordinate can have `absent` chunks that are all one finite value.

    One label can be zero, as the first member's is. Many cannot be, on an axis or as latitudes. Text and
    integers that only describe something, such as units or an analysis's lead time, may well be.
    """
    if raw.dims != (name,) and raw.dtype.kind != "f":
        return True
    return absent == 1 and (raw.size == 1 or set(chunks) == {1})


def statistic_may_be_fill(
    key: StatisticKey, fill: float, feature: xr.Variable, steps: Mapping[str, range]
) -> bool:
    """Tell whether a statistic of a feature can be exactly `fill`, judging by a few of its time steps.

    `steps` maps the time dimension to the steps of the split. It is empty for a feature without time.
    """
    sample = feature
    for dim, within in steps.items():
        chosen = np.unique(np.linspace(within.start, within.stop - 1, _SAMPLED_STEPS).astype(int))
        sample = feature.isel({dim: chosen}).transpose(dim, ...)
    values = sample.values.astype(np.float64).reshape(sample.shape[0] if steps else 1, -1)
    if key.is_of_differences:
        values = np.diff(values, axis=0)
    known, reduction = values[np.isfinite(values)], key.op.removeprefix("diff_")
    if not known.size:
        return key.is_of_differences
    if reduction in ("std", "var"):
        return bool(fill == 0 and np.ptp(known) == 0)
    # Weather never cancels exactly in a mean. A function of the clock, which is the same at all points, can.
    if reduction == "mean" and (np.fmax.reduce(values, 1) > np.fmin.reduce(values, 1)).any():
        return bool(known.mean() == fill)
    return is_likely_among(fill, known)
