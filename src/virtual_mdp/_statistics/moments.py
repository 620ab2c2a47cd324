"""Count, mean, M2, min and max per field, in float64, and how they merge. NaN is skipped."""

from collections import deque
from typing import Any

import numpy as np

from .._core.arrays import Array

COUNT, MEAN, M2, MIN, MAX = range(5)
REDUCTIONS = ("mean", "std", "min", "max")
# Squares are summed in the data's own precision over rows this short, and the rows in float64.
_ROW = 128


class Stream:
    """Takes some fields one time step after another, and gives the moments of them and of their differences.

    This is the inner loop of a pass, so float32 data stays float32 wherever that costs at most 1e-7
    relative. Sums, which may cancel, are float64. All else that is delicate takes `_in_float64`.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], highest_order: int) -> None:
        *leading, self._points = shape
        dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
        self._values: deque[Array] = deque([np.zeros(shape, dtype)] * (highest_order + 1), highest_order + 1)
        self._earlier = [(self._values[0], np.zeros(leading))] * highest_order  # each order's values and sum
        self._rows = (*leading, -(-self._points // _ROW), _ROW)

    def add(self, values: Array, out: Array) -> None:
        """`out` is shaped (order, ..., 5)."""
        current = values.astype(self._values[0].dtype, copy=False)
        self._values.append(current)
        total = np.einsum("...i->...", current, dtype=np.float64)
        for order, moments in enumerate(out):
            # Each field is judged by itself, so that its moments never depend on what was read beside it.
            is_delicate = ~self._quickly(current, total, order, moments)
            if is_delicate.any():
                latest = np.array(
                    [step[is_delicate] for step in list(self._values)[-order - 1 :]], np.float64
                )
                moments[is_delicate] = _in_float64(np.diff(latest, order, 0)[0])
            if order < len(self._earlier):
                (before, total_before), self._earlier[order] = self._earlier[order], (current, total)
                current, total = current - before, total - total_before

    def _quickly(self, fields: Array, total: Array, order: int, out: Array) -> Array:
        """Fill `out` in the data's own precision, and say for each field whether that was good enough."""
        mean = total / self._points
        centre, rows = mean.astype(fields.dtype), np.empty(self._rows, fields.dtype)
        flat = rows.reshape(*mean.shape, -1)
        np.subtract(fields, centre[..., None], out=flat[..., : self._points])
        flat[..., self._points :] = 0
        square = np.vecdot(rows, rows).sum(-1, dtype=np.float64) / self._points
        variance = square - (mean - centre) ** 2
        # No cancellation, underflow or overflow; and a difference's own rounding is far below its spread.
        least_variance = 0.5 * square + 1e-25 + (1e-4 * mean**2 if order else 0)
        out[..., COUNT], out[..., MEAN], out[..., M2] = self._points, mean, variance * self._points
        out[..., MIN], out[..., MAX] = fields.min(-1), fields.max(-1)
        is_sound: Array = np.isfinite(total) & (variance > least_variance) & (square < 1e30)
        return is_sound


def _in_float64(fields: Array) -> Array:
    """Return the moments of some fields, which are overwritten."""
    out = np.empty((len(fields), 5))
    out[..., MIN], out[..., MAX] = np.fmin.reduce(fields, -1), np.fmax.reduce(fields, -1)
    absent = np.isnan(fields)
    count = fields.shape[-1] - np.count_nonzero(absent, -1)
    np.copyto(fields, 0, where=absent)
    mean = fields.sum(-1) / np.maximum(count, 1)
    fields -= mean[..., None]
    np.copyto(fields, 0, where=absent)
    out[..., COUNT], out[..., MEAN], out[..., M2] = count, mean, np.einsum("...i,...i->...", fields, fields)
    return out


def reduce(moments: Array, reduction: str, axes: tuple[int, ...]) -> Array:
    """Merge the moments of the fields along `axes` into one statistic. It is NaN where they have no point."""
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
