"""Count, mean, M2, min and max per field, in float64, and how they merge. NaN is skipped."""

import numpy as np

from .._core.arrays import Array

COUNT, MEAN, M2, MIN, MAX = range(5)
REDUCTIONS = ("mean", "std", "min", "max")


def of_fields(fields: Array) -> Array:
    """From float64 `(..., points)` to `(..., 5)`."""
    count: Array | int = fields.shape[-1]
    # Sums about the mean, as sums of squares would cancel for a pressure near 1e5.
    mean = fields.sum(-1) / count
    if np.isnan(mean).any():
        present = ~np.isnan(fields)
        count = present.sum(-1)
        mean = fields.sum(-1, where=present) / np.maximum(count, 1)
        deviations = np.where(present, fields - mean[..., None], 0)
        low, high = np.fmin.reduce(fields, -1), np.fmax.reduce(fields, -1)
    else:
        deviations = fields - mean[..., None]
        low, high = fields.min(-1), fields.max(-1)
    moments = np.empty((*fields.shape[:-1], 5))
    for column, values in enumerate(
        (count, mean, np.einsum("...i,...i->...", deviations, deviations), low, high)
    ):
        moments[..., column] = values
    return moments


def reduce(moments: Array, reduction: str, axes: tuple[int, ...]) -> Array:
    """One statistic of all the points of the fields along `axes`; NaN where there are none."""
    count, means = moments[..., COUNT], moments[..., MEAN]
    with np.errstate(all="ignore"):
        if reduction in ("min", "max"):
            function, column = (np.fmin, MIN) if reduction == "min" else (np.fmax, MAX)
            return np.asarray(function.reduce(moments[..., column], axes, initial=np.nan))
        total = count.sum(axes, keepdims=True)
        result = (count * means).sum(axes, keepdims=True) / total
        if reduction == "std":
            result = np.sqrt(
                (moments[..., M2] + count * (means - result) ** 2).sum(axes, keepdims=True) / total
            )
    return np.asarray(result.squeeze(axes))
