"""A sparse linear map along one dimension, from the positions of some operands to those of a result.

It has a row for each position of the result. Its columns run through the operands, one after the other:

                     operand 0        operand 1
                     0    1    2      0    1
    position 0     [ 1    .    .      .    . ]    a copy, bit for bit
    position 1     [ .5   .5   .      .    . ]    a mean, or an interpolation
    position 2     [ .    .    .     -1    1 ]    a difference
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from ..._core.arrays import Array, Indices, as_indexer, compact
from ..._integrity.checksums import combined_checksum, values_checksum
from ..kinds.blends import Blend

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: How a row's terms are combined. `mean` is a `sum` that skips NaN and scales up the other weights.
Reduction: TypeAlias = Literal["sum", "mean", "min", "max"]
# From this many points on, a field is multiplied by itself, which spares transposing it.
_LARGE_FIELD = 2048


class Narrowed(NamedTuple):
    """Some rows, with only the columns that they use."""

    weights: "Weights"
    kept: Mapping[int, Indices]  # by operand, if any of its positions is in use


@dataclass(frozen=True, eq=False)
class Weights:
    """A matrix, and how to combine the terms of each of its rows.

    No row is empty, and no stored weight is zero, so a NaN spoils only what is really made from it.
    """

    #: None if the result has lost the dimension. There is then one row, and one column for each operand.
    dim: str | None
    matrix: "csr_array"
    widths: tuple[int, ...]  # the number of each operand's columns
    reduction: Reduction
    #: For a kind of field whose values cannot just be added up.
    blend: Blend | None = None

    @classmethod
    def of(
        cls,
        dim: str,
        columns: Array,
        weights: Array | float,
        widths: Sequence[int],
        reduction: Reduction = "sum",
    ) -> "Weights":
        """Make weights with equally long rows. `columns` is (row, term), and `weights` broadcasts to that."""
        values = np.broadcast_to(np.asarray(weights, np.float64), columns.shape)
        is_used = values != 0
        starts = np.concatenate([[0], np.cumsum(is_used.sum(1))])
        return cls(
            dim, _matrix(values[is_used], columns[is_used], starts, sum(widths)), tuple(widths), reduction
        )

    @classmethod
    def of_means(cls, dim: str, starts: Array, columns: Array, shares: Array, width: int) -> "Weights":
        """Make means with rows of any length. A row begins at its `starts`, and its `shares` add up to 1."""
        return cls(dim, _matrix(shares, columns, starts, width), (width,), "mean")

    @property
    def length(self) -> int:
        return int(self.matrix.shape[0])

    def blended(self, blend: Blend | None) -> "Weights":
        """Return these weights with a blend.

        Equal blends give the same object, so that features of one kind are cut and read together.
        """
        return self._by_blend.setdefault(blend, replace(self, blend=blend)) if blend else self

    @cached_property
    def _by_blend(self) -> "dict[Blend, Weights]":
        return {}

    @cached_property
    def checksum(self) -> int:
        parts = (self.matrix.indptr.astype(np.int64), self.matrix.indices.astype(np.int64), self.matrix.data)
        return combined_checksum([*self.widths, *map(values_checksum, parts)])

    @property
    def row_of_term(self) -> Array:
        return np.repeat(np.arange(self.length), np.diff(self.matrix.indptr))

    def terms_of(self, operand: int) -> tuple[Array | slice, Array]:
        """Return which terms are of an operand, and their positions in it."""
        columns, first = self.matrix.indices, sum(self.widths[:operand])
        if len(self.widths) == 1:
            return slice(None), columns
        terms = np.flatnonzero((columns >= first) & (columns < first + self.widths[operand]))
        return terms, columns[terms] - first

    def narrowed(self, rows: Indices) -> Narrowed:
        """Do as `renumbered`, with a cache for evenly spaced rows."""
        rows = compact(rows)
        return _remembered(self, rows) if isinstance(rows, range) else self.renumbered(rows)

    def renumbered(self, rows: Indices, locate: Callable[[Array, Array], Array] | None = None) -> Narrowed:
        """Keep some rows, and only the columns that those use.

        `locate` first moves the terms: it takes their new rows and old positions, and gives new positions.
        """
        is_all = isinstance(rows, range) and rows == range(self.length)
        chosen = self if is_all else replace(self, matrix=self.matrix[as_indexer(rows)])
        columns, kept = np.empty(chosen.matrix.nnz, np.int64), dict[int, Indices]()
        for operand in range(len(self.widths)):
            terms, positions = chosen.terms_of(operand)
            if len(positions):
                used, ranks = _ranked(locate(chosen.row_of_term[terms], positions) if locate else positions)
                columns[terms] = ranks + sum(map(len, kept.values()))
                kept[operand] = compact(used)
        widths = tuple(map(len, kept.values()))
        if widths == self.widths and not locate:
            return Narrowed(chosen, kept)
        matrix = _matrix(chosen.matrix.data, columns, chosen.matrix.indptr, sum(widths))
        return Narrowed(replace(self, matrix=matrix, widths=widths), kept)

    def apply(self, values: Array, axis: int, dtype: np.dtype[np.generic]) -> Array:
        """Map `values`, which has the columns along `axis`. The arithmetic is in float64."""
        copies, originals = self._copies
        if len(originals) == self.length:
            return values[(slice(None),) * axis + (as_indexer(originals),)].astype(dtype, copy=False)
        with np.errstate(all="ignore"):
            if axis == values.ndim - 1 and values.shape[-1] >= _LARGE_FIELD:
                result = np.empty((*values.shape[:-1], self.length), dtype)
                for field in np.ndindex(values.shape[:-1]):
                    result[field] = self._reduce(values[field])
            else:
                by_column = np.moveaxis(values, axis, 0)
                by_row = self._reduce(by_column.reshape(len(by_column), -1)).astype(dtype)
                result = np.moveaxis(by_row.reshape(-1, *by_column.shape[1:]), 0, axis)
        # A sum would turn -0.0 into 0.0.
        np.moveaxis(result, axis, 0)[copies] = np.moveaxis(values, axis, 0)[originals]
        return result

    @cached_property
    def _copies(self) -> tuple[Array, Array]:
        """The rows that only copy a column, and those columns."""
        starts = self.matrix.indptr
        rows = np.flatnonzero((np.diff(starts) == 1) & (self.matrix.data[starts[:-1]] == 1))
        return rows, self.matrix.indices[starts[rows]]

    def _reduce(self, values: Array) -> Array:
        return self.blend.combine(values, self.matrix, self._linear) if self.blend else self._linear(values)

    def _linear(self, values: Array) -> Array:
        if self.reduction in ("min", "max"):
            return self._extremes(values, np.minimum if self.reduction == "min" else np.maximum)
        sums: Array = self.matrix @ values
        if self.reduction == "mean" and (is_spoiled := np.isnan(sums)).any():
            is_present = ~np.isnan(values)
            means = (self.matrix @ np.where(is_present, values, 0)) / (self.matrix @ is_present)
            np.copyto(sums, means, where=is_spoiled)
        return sums

    def _extremes(self, values: Array, choose: np.ufunc) -> Array:
        columns, firsts, lasts = self.matrix.indices, self.matrix.indptr[:-1], self.matrix.indptr[1:] - 1
        extremes: Array = values[columns[firsts]]
        for term in range(1, int((lasts - firsts).max()) + 1):
            choose(extremes, values[columns[np.minimum(firsts + term, lasts)]], out=extremes)
        return extremes


@functools.lru_cache(maxsize=16)
def _remembered(weights: Weights, rows: range) -> Narrowed:
    """Cache the result: the features of a read share their weights, and most reads want the same points."""
    return weights.renumbered(rows)


def _matrix(values: Array, columns: Array, starts: Array, width: int) -> "csr_array":
    from scipy.sparse import csr_array

    dtype = np.int32 if max(width, len(values)) < 2**31 else np.int64
    return csr_array((values, columns.astype(dtype), starts.astype(dtype)), shape=(len(starts) - 1, width))


def _ranked(positions: Array) -> tuple[Array, Array]:
    """Return the distinct positions, and the rank of each among those. Dense ones need no sorting."""
    lowest, highest = int(positions.min()), int(positions.max())
    if highest - lowest > 8 * len(positions):
        used, ranks = np.unique(positions, return_inverse=True)
        return used.astype(np.int64), ranks
    offsets, is_used = positions - lowest, np.zeros(highest - lowest + 1, bool)
    is_used[offsets] = True
    return lowest + np.flatnonzero(is_used), offsets if is_used.all() else (np.cumsum(is_used) - 1)[offsets]
