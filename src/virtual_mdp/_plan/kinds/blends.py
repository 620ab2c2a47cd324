"""Combining values for which a weighted sum would be wrong: directions, codes and running totals."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import ConfigError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: What the weights make of plain values, with their rule for NaN.
Linear: TypeAlias = Callable[[Array], Array]
# Weights that should be equal differ by this much, as the geometry behind them is rounded.
_TIE = 1e-9


class Blend(Hashable, Protocol):
    @property
    def recipe(self) -> list[object]:
        """List, as JSON, what makes its values differ from those of a weighted sum."""

    def combine(self, values: Array, matrix: "csr_array", linear: Linear) -> Array:
        """Combine `values` along their first axis, from one per column of the matrix into one per row."""


@dataclass(frozen=True)
class UnitVectors:
    """Averages directions as unit vectors. Where those cancel out, the first direction is kept."""

    full_turn: float

    @property
    def recipe(self) -> list[object]:
        return ["unit vectors", self.full_turn]

    def combine(self, values: Array, matrix: "csr_array", linear: Linear) -> Array:
        radians = values.astype(np.float64) * (2 * np.pi / self.full_turn)
        cosines, sines = linear(np.cos(radians)), linear(np.sin(radians))
        angles = np.arctan2(sines, cosines) * (self.full_turn / (2 * np.pi))
        firsts = _ends(values, matrix)[0]
        angles = np.where((np.hypot(cosines, sines) < _TIE) & ~np.isnan(firsts), firsts, angles)
        return _in_the_range_of(values, matrix, angles, self.full_turn)


@dataclass(frozen=True)
class ShorterWay:
    """Interpolates between two directions, along the shorter way round the circle."""

    full_turn: float

    @property
    def recipe(self) -> list[object]:
        return ["shorter way", self.full_turn]

    def combine(self, values: Array, matrix: "csr_array", linear: Linear) -> Array:
        firsts, lasts = _ends(values, matrix)
        shares = matrix.data[matrix.indptr[1:] - 1].reshape(-1, *[1] * (values.ndim - 1))
        angles = firsts + shares * _within_half_a_turn(lasts - firsts, self.full_turn)
        return _in_the_range_of(values, matrix, angles, self.full_turn)


@dataclass(frozen=True)
class SmallestTurn:
    """Takes differences of directions: from 350 to 10 degrees is 20."""

    full_turn: float

    @property
    def recipe(self) -> list[object]:
        return ["smallest turn", self.full_turn]

    def combine(self, values: Array, matrix: "csr_array", linear: Linear) -> Array:
        return _within_half_a_turn(linear(values), self.full_turn)


@dataclass(frozen=True)
class HeaviestCode:
    """Picks the code with the most weight, and on a tie the smallest."""

    @property
    def recipe(self) -> list[object]:
        return ["heaviest code"]

    def combine(self, values: Array, matrix: "csr_array", linear: Linear) -> Array:
        from scipy.sparse import csr_array

        terms = values[matrix.indices].reshape(matrix.nnz, -1)
        row_count, width = matrix.shape[0], terms.shape[1]
        codes, code_of_term = np.unique(terms, return_inverse=True)
        places = np.repeat(np.arange(row_count), np.diff(matrix.indptr))[:, None] * width + np.arange(width)
        weights = np.where(np.isnan(terms), -1, matrix.data[:, None])
        # It has a row for each value of the result, with the sum of the weights of each code.
        votes = csr_array(
            (weights.ravel(), (places.ravel(), code_of_term.ravel())), shape=(row_count * width, len(codes))
        )
        votes.sum_duplicates()
        starts = votes.indptr[:-1]
        most = np.repeat(np.maximum.reduceat(votes.data, starts), np.diff(votes.indptr))
        winners = np.minimum.reduceat(np.where(votes.data >= most - _TIE, votes.indices, len(codes)), starts)
        result = codes[winners].reshape(row_count, *values.shape[1:])
        return np.where(np.isnan(linear(values)), np.nan, result)


@dataclass(frozen=True)
class WithoutReset:
    """Takes a weighted sum of two steps of a running total, and raises if it was reset between them.

    It is for sources that do not say when they reset. A reset shows as a field that loses much of its size at
    once, whereas packing makes only small losses.
    """

    feature: str
    remedy: str

    @property
    def recipe(self) -> list[object]:
        return []

    def combine(self, values: Array, matrix: "csr_array", linear: Linear) -> Array:
        earlier, later = (np.abs(ends.reshape(len(ends), -1)) for ends in _ends(values, matrix))
        is_known = np.isfinite(earlier + later)
        before, after = (sizes.sum(1, where=is_known) for sizes in (earlier, later))
        if ((after < 0.6 * before) & (before - after > 0.01 * before.max())).any():
            raise ConfigError(
                f"the running total {self.feature} starts again between two of the steps that are combined.",
                f"{self.remedy} If it only shrinks, as a net amount may, list it under `kinds.plain`.",
            )
        return linear(values)


def _ends(values: Array, matrix: "csr_array") -> tuple[Array, Array]:
    """Return the values of each row's first term and of its last."""
    firsts, lasts = matrix.indices[matrix.indptr[:-1]], matrix.indices[matrix.indptr[1:] - 1]
    return values[firsts].astype(np.float64), values[lasts].astype(np.float64)


def _within_half_a_turn(angles: Array, full_turn: float) -> Array:
    wrapped: Array = full_turn / 2 - (full_turn / 2 - angles) % full_turn
    return wrapped


def _in_the_range_of(values: Array, matrix: "csr_array", angles: Array, full_turn: float) -> Array:
    """Wrap each angle into -180 to 180 degrees if one of its inputs is negative, and else 0 to 360."""
    from_zero = angles % full_turn
    # What is just short of north would be rounded to 360.
    from_zero[from_zero.astype(np.float32) >= np.float32(full_turn)] = 0
    has_negative = matrix @ (values < 0) > 0
    return np.where(has_negative, _within_half_a_turn(angles, full_turn), from_zero)
