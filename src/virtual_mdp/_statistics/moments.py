"""The moments of a field, and merging those of many fields into a statistic. NaN is skipped.

They are five float64 numbers: count, mean, M2 (the sum of squared deviations), min and max.
"""

import math
from collections import deque
from typing import Any

import numpy as np

from .._core.arrays import Array

COUNT, MEAN, M2, MIN, MAX = range(5)
REDUCTIONS = ("mean", "std", "min", "max")
# Squares are summed in the data's own precision over rows this short, and the rows in float64.
_ROW = 128
_CACHED_POINTS = 1 << 17


class Stream:
    """Takes some fields one time step after another, and gives the moments of them and of their differences.

    This is the inner loop of a pass, so float32 data stays float32 wherever that costs at most 1e-7
    relative. Sums, which may cancel, are float64. All else that is delicate takes `_in_float64`.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], highest_order: int) -> None:
        """`shape` is (feature, other leading dimensions..., point)."""
        *leading, self._points = shape
        self._dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
        orders, row_count = highest_order + 1, -(-self._points // _ROW)
        nothing = np.broadcast_to(np.zeros((), self._dtype), shape)
        self._values: deque[Array] = deque([nothing] * orders, orders)
        # A few fields at a time, so that the arithmetic on them happens in the processor's cache.
        width = min(shape[0], max(1, _CACHED_POINTS // math.prod(shape[1:])))
        self._groups = [slice(first, first + width) for first in range(0, shape[0], width)]
        # By group and order: the values of the step before.
        self._earlier = [[nothing[group]] * highest_order for group in self._groups]
        self._rows = np.zeros((width, *leading[1:], row_count, _ROW), self._dtype)
        self._totals = np.zeros((orders, *leading))
        self._squares = np.empty((orders, *leading, row_count), self._dtype)

    def add(self, values: Array, out: Array) -> None:
        """Take the next step's fields, and put their moments in `out`: (order, feature, others..., 5)."""
        self._values.append(values.astype(self._dtype, copy=False))
        earlier_totals = self._totals.copy()
        for group, earlier in zip(self._groups, self._earlier, strict=True):
            self._sum_up(group, earlier, earlier_totals[:, group], out[:, group])
        # Each field is judged by itself, so that its moments never depend on what was read beside it.
        for order, is_delicate in enumerate(~self._complete(out)):
            if is_delicate.any():
                latest = np.array(
                    [step[is_delicate] for step in list(self._values)[-order - 1 :]], np.float64
                )
                out[order][is_delicate] = _in_float64(np.diff(latest, order, 0)[0])

    def _sum_up(self, group: slice, earlier: list[Array], earlier_totals: Array, out: Array) -> None:
        """Take a group's sums and extremes, and keep its values in `earlier` for the next step."""
        fields, totals = self._values[-1][group], self._totals[:, group]
        np.einsum("...i->...", fields, dtype=np.float64, out=totals[0])
        for order in range(len(earlier)):
            totals[order + 1] = totals[order] - earlier_totals[order]
        rows = self._rows[: len(fields)]
        centred = rows.reshape(*fields.shape[:-1], -1)[..., : self._points]
        for order, centre in enumerate((totals / self._points).astype(self._dtype)):
            np.subtract(fields, centre[..., None], out=centred)
            np.vecdot(rows, rows, out=self._squares[order, group])
            out[order, ..., MIN], out[order, ..., MAX] = fields.min(-1), fields.max(-1)
            if order < len(earlier):
                fields, earlier[order] = fields - earlier[order], fields

    def _complete(self, out: Array) -> Array:
        """Fill `out` from the sums, and say for each field whether the data's precision was good enough."""
        mean = self._totals / self._points
        square = self._squares.sum(-1, dtype=np.float64) / self._points
        variance = square - (mean - mean.astype(self._dtype)) ** 2
        out[..., COUNT], out[..., MEAN], out[..., M2] = self._points, mean, variance * self._points
        # No cancellation, underflow or overflow; and a difference's own rounding is far below its spread.
        least_variance = 0.5 * square + 1e-25
        least_variance[1:] += 1e-4 * mean[1:] ** 2
        is_sound: Array = np.isfinite(mean) & (variance > least_variance) & (square < 1e30)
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
