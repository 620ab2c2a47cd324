"""The moments of a field, and merging those of many fields into a statistic. NaN is skipped.

They are five float64 numbers: count, mean, M2 (the sum of squared deviations), min and max.
"""

import itertools
import math
from typing import Any

import numpy as np

from .._core.arrays import Array

COUNT, MEAN, M2, MIN, MAX = range(5)
REDUCTIONS = ("mean", "std", "min", "max")
# Squares are summed in the data's own precision over rows this short, and the rows in float64.
_ROW = 128
# With fewer points at a time, threads spend more on passing the GIL around than on the arithmetic.
_CACHED_POINTS = 1 << 18


class Stream:
    """Takes some fields, one stretch of time after another, and gives their and their differences' moments.

    This is the inner loop of a pass, so float32 data stays float32 wherever that costs at most 1e-7
    relative. Sums, which may cancel, are float64. All else that is delicate takes `_in_float64`.

    A field's moments depend on it and on those that its differences are taken with, and never on how many
    others are taken beside it.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], highest_order: int) -> None:
        """`shape` is that of a time step: (any leading dimensions..., point)."""
        *leading, self._points = shape
        self._dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
        self._highest_order, self._row_count = highest_order, -(-self._points // _ROW)
        # The latest steps. Before the first, they are zeros, and the differences with them are void.
        self._latest = [
            np.broadcast_to(self._dtype.type(0), (math.prod(leading), self._points))
        ] * highest_order
        self._latest_moments = np.zeros((highest_order + 1, 1, math.prod(leading), 5))
        self._latest_totals = np.zeros(self._latest_moments.shape[:-1])
        self._latest_is_flat = np.zeros(self._latest_moments.shape[:-1], bool)

    def add(self, values: Array) -> Array:
        """Take the next time steps, and return their moments as (order, time, leading dimensions..., 5)."""
        fields = values.reshape(len(values), -1, self._points).astype(self._dtype, copy=False)
        out = np.empty((self._highest_order + 1, *fields.shape[:-1], 5))
        totals, squares = np.empty((2, *out.shape[:-1]))
        with np.errstate(all="ignore"):
            self._sum_up(fields, out, totals, squares)
            is_sound = self._complete(out, totals, squares)
            is_sound |= self._complete_flat(out)
            for order in range(len(out)):
                for step in np.flatnonzero(~is_sound[order].all(1)).tolist():
                    is_delicate = ~is_sound[order, step]
                    used = [self._step(fields, step - lag)[is_delicate] for lag in range(order, -1, -1)]
                    out[order, step, is_delicate] = _in_float64(np.diff(np.array(used, float), order, 0)[0])
        # A view would keep all of a long stretch in memory, and copying most of a short one takes time.
        kept = (
            fields
            if len(fields) <= 2 * self._highest_order
            else fields[len(fields) - self._highest_order :].copy()
        )
        self._latest = [*self._latest, *kept][len(kept) :]
        self._latest_moments, self._latest_totals = out[:, -1:].copy(), totals[:, -1:]
        return out.reshape(len(out), *values.shape[:-1], 5)

    def _step(self, fields: Array, step: int) -> Array:
        """Return a step of `fields` or, if its number is negative, one of those before them."""
        return np.asarray(fields[step] if step >= 0 else self._latest[step])

    def _sum_up(self, fields: Array, out: Array, totals: Array, squares: Array) -> None:
        """Take the fields' extremes, their sums, and the sums of their squares about their rounded means."""
        # A few fields at a time, so that the arithmetic on them happens in the processor's cache.
        length = min(len(fields), max(1, _CACHED_POINTS // self._points))
        width = min(fields.shape[1], max(1, _CACHED_POINTS // (length * self._points)))
        padded = np.zeros((length, width, self._row_count, _ROW), self._dtype)
        for first in range(0, fields.shape[1], width):
            group = slice(first, first + width)
            # By order: the values of the step before, and their sums.
            before = _last_differences([step[None, group] for step in self._latest])
            totals_before = self._latest_totals[:, 0, group].copy()
            for start in range(0, len(fields), length):
                place = slice(start, start + length), group
                block = fields[place]
                rows = padded[: len(block), : block.shape[1]]
                centred = rows.reshape(*block.shape[:-1], -1)[..., : self._points]
                # The order of `einsum`'s sums, or of those that convert, depends on the block's shape.
                sums = block.astype(np.float64, copy=False).sum(-1)
                for order in range(len(out)):
                    totals[order][place] = sums
                    np.subtract(block, (sums / self._points).astype(self._dtype)[..., None], out=centred)
                    squares[order][place] = np.vecdot(rows, rows).astype(np.float64).sum(-1)
                    out[order, ..., MIN][place], out[order, ..., MAX][place] = block.min(-1), block.max(-1)
                    if order < len(before):
                        block, before[order] = _differences(block, before[order]), block[-1:]
                        sums, totals_before[order] = _differences(sums, totals_before[order]), sums[-1]

    def _complete(self, out: Array, totals: Array, squares: Array) -> Array:
        """Fill `out` from the sums, and say for each field whether the data's precision was good enough."""
        mean, square = totals / self._points, squares / self._points
        variance = square - (mean - mean.astype(self._dtype)) ** 2
        out[..., COUNT], out[..., MEAN], out[..., M2] = self._points, mean, variance * self._points
        # No cancellation, underflow or overflow; and a difference's own rounding is far below its spread.
        least_variance = 0.5 * square + 1e-25
        least_variance[1:] += 1e-4 * mean[1:] ** 2
        is_sound: Array = np.isfinite(mean) & (variance > least_variance) & (square < 1e30)
        return is_sound

    def _complete_flat(self, out: Array) -> Array:
        """Give their exact moments to the fields with one value at all points, such as the hour of the day.

        Returns which those are. A difference that was rounded may only seem so, and does not count.
        """
        is_flat = np.empty(out.shape[:-1], bool)
        is_flat[0], value = out[0, ..., MIN] == out[0, ..., MAX], out[0, ..., MIN].copy()
        for order, moments in enumerate(out):
            if order:
                was_flat = np.concatenate([self._latest_is_flat[order - 1], is_flat[order - 1, :-1]])
                is_flat[order] = is_flat[order - 1] & was_flat
                value = _differences(value, self._latest_moments[order - 1, ..., MIN])
            if order == 1:
                is_unchanged = (moments[..., MIN] == 0) & (moments[..., MAX] == 0)
                is_flat[order] |= is_unchanged
                value[is_unchanged] = 0
            is_flat[order] &= np.isfinite(value)
            for column, number in ((MEAN, value), (M2, 0), (MIN, value), (MAX, value)):
                np.copyto(moments[..., column], number, where=is_flat[order])
        self._latest_is_flat = is_flat[:, -1:]
        return is_flat


def _last_differences(steps: list[Array]) -> list[Array]:
    """Return the last of some steps, and the last of each order of their differences."""
    lasts = []
    while steps:
        lasts.append(steps[-1])
        steps = [after - before for before, after in itertools.pairwise(steps)]
    return lasts


def _differences(values: Array, before: Array) -> Array:
    """Return each step of `values` less the one before it, which for the first is `before`."""
    changes = np.empty(values.shape, values.dtype)
    np.subtract(values[:1], before, out=changes[:1])
    if len(values) > 1:
        np.subtract(values[1:], values[:-1], out=changes[1:])
    return changes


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
    out[..., COUNT], out[..., MEAN], out[..., M2] = count, mean, np.square(fields, out=fields).sum(-1)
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
