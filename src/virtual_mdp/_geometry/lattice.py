"""A grid with two axes: which way they point, and where its cells end.

Datasets seldom say which projection they are in, so it is fitted: each point's place in space, as polynomials
of its two labels. That needs no neighbours, so it works on a ring or a mask, and it evens out the rounding
of coordinates, which would turn the line between two neighbours by degrees.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from .._core.arrays import Array
from .sphere import SAME_PLACE, Places

_FITTED_POINTS, _HIGHEST_DEGREE = 4000, 24
# In radians: what float64 leaves of a perfect fit, and what rounding to a thousandth of a degree does.
_EXACT, _ROUNDED = 1e-11, 1.5e-5
_SKEW_OF_AN_ELLIPSOID, _SKEW_OF_A_POOR_FIT = 0.007, 0.003
_TOO_FEW = "are too few, or in too thin a line, to show their two axes"


class NoProjectionError(Exception):
    """The points fit no map projection. The message completes a sentence about them."""


class _Fit(NamedTuple):
    coefficients: Array  # by the degrees in x and in y
    error: float  # typically, in radians
    cost: float  # the Bayesian information criterion, which weighs the error against the number of terms


@dataclass(frozen=True, eq=False)
class Lattice:
    places: Places
    #: The labels of the columns and of the rows. They rise.
    x: Array
    y: Array
    #: For each point.
    columns: Array
    rows: Array
    #: Whether the names or attributes of the axes say which is x. If not, it is a guess.
    is_named: bool = True

    @cached_property
    def on_meridians(self) -> "Lattice | None":
        """If its lines are meridians and parallels, return it with their degrees as its labels."""
        if len(self.places) <= max(len(self.x), len(self.y)):
            return None
        for columns, rows in ((self.columns, self.rows), (self.rows, self.columns)):
            longitudes = _value_of_each_line(self.places.longitudes, columns)
            latitudes = _value_of_each_line(self.places.latitudes, rows)
            if longitudes is not None and latitudes is not None:
                return Lattice(self.places, np.unwrap(longitudes, period=360), latitudes, columns, rows)
        return None

    def turn(self) -> Array:
        """Give for each point the angle from north to the y axis, clockwise and in radians."""
        if self.on_meridians:
            return np.zeros(len(self.places))
        along_x, along_y = (self._derivative(axis) for axis in (0, 1))
        angles = bearings(self.places, along_y)
        corners = np.angle(np.exp(1j * (bearings(self.places, along_x) - angles)))
        is_right_handed = np.median(corners) > 0
        skews = corners - (np.pi / 2 if is_right_handed else -np.pi / 2)
        # A right angle on an ellipsoid is slightly off on our sphere, and half of that in each axis.
        if np.median(np.abs(skews)) < _SKEW_OF_AN_ELLIPSOID:
            angles += skews / 2
        if len(self.places) < len(self.x) * len(self.y) and np.abs(skews).max() > _SKEW_OF_A_POOR_FIT:
            raise NoProjectionError(_TOO_FEW)
        # Labels that only count run against the y axis where rows are stored from the top.
        angles = np.angle(np.exp(1j * (angles if is_right_handed else angles + np.pi)))
        is_upright = np.abs(angles) < np.pi / 4
        if not ((is_right_handed or is_upright.any()) if self.is_named else is_upright.all()):
            raise NoProjectionError("do not show which of their two axes is x, and which way it runs")
        return np.asarray(angles)

    def vectors_at(self, x: Array, y: Array) -> Array:
        """Give the unit vector for each of the labels `x` with each of `y`, shaped (x, y, 3)."""
        vectors = self._evaluated(self._coefficients, x, y)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))

    def _derivative(self, axis: int) -> Array:
        derivative = legendre.legder(self._coefficients, axis=axis)
        return np.asarray(self._evaluated(derivative, self.x, self.y)[self.columns, self.rows])

    def _evaluated(self, coefficients: Array, x: Array, y: Array) -> Array:
        of_x = legendre.legvander(_within_one(x, self.x), coefficients.shape[0] - 1)
        of_y = legendre.legvander(_within_one(y, self.y), coefficients.shape[1] - 1)
        return np.asarray(np.einsum("xi,ijk,yj->xyk", of_x, coefficients, of_y, optimize=True))

    @cached_property
    def _coefficients(self) -> Array:
        """Fit Legendre polynomials. Their degree rises until a closer fit would only follow the rounding."""
        if len(self.places) <= max(len(self.x), len(self.y)):
            raise NoProjectionError(_TOO_FEW)
        count = min(len(self.places), _FITTED_POINTS)
        # Multiples of the golden ratio spread evenly, whatever the length of the rows.
        spread = (np.arange(count) * 0.6180339887498949 % 1 * len(self.places)).astype(int)
        sample = spread if count < len(self.places) else np.arange(count)
        best = self._fitted(sample, 2)
        if best.cost == np.inf:
            raise NoProjectionError(_TOO_FEW)
        for degree in range(4, _HIGHEST_DEGREE + 1, 2):
            if best.error < _EXACT or (closer := self._fitted(sample, degree)).cost >= best.cost:
                break
            best = closer
        vectors = self.places.vectors
        misses = np.linalg.norm(
            self._evaluated(best.coefficients, self.x, self.y)[self.columns, self.rows] - vectors, axis=1
        )
        spacing = np.linalg.norm(np.ptp(vectors, axis=0)) / np.hypot(len(self.x), len(self.y))
        if misses.max() > max(_ROUNDED, spacing / 10):
            raise NoProjectionError("do not follow their axes smoothly, as in a map projection")
        return best.coefficients

    def _fitted(self, sample: Array, degree: int) -> _Fit:
        degrees = [min(degree, len(labels) - 1) for labels in (self.x, self.y)]
        x, y = (
            _within_one(self.x, self.x)[self.columns[sample]],
            _within_one(self.y, self.y)[self.rows[sample]],
        )
        is_used = np.add.outer(np.arange(degrees[0] + 1), np.arange(degrees[1] + 1)) <= degree
        terms, vectors = legendre.legvander2d(x, y, degrees)[:, is_used.ravel()], self.places.vectors[sample]
        coefficients = np.zeros((*is_used.shape, 3))
        coefficients[is_used], _, rank, _ = np.linalg.lstsq(terms, vectors, rcond=1e-6)
        error = max(float(np.sqrt(np.mean((terms @ coefficients[is_used] - vectors) ** 2))), _EXACT / 2)
        cost = 2 * len(sample) * np.log(error) + is_used.sum() * np.log(len(sample))
        # Points that leave a term open, as a thin ring does, say nothing of the slopes across them.
        return _Fit(coefficients, error, cost if rank == is_used.sum() else np.inf)


def bearings(places: Places, directions: Array) -> Array:
    """Give the angle from north to a direction in space at each place, clockwise and in radians."""
    longitudes = np.radians(places.longitudes, dtype=float)
    east = np.stack([-np.sin(longitudes), np.cos(longitudes), np.zeros_like(longitudes)], -1)
    north = np.cross(places.vectors, east)
    return np.asarray(np.arctan2(*(np.einsum("pk,pk->p", directions, axis) for axis in (east, north))))


def turn_of_rows(places: Places) -> float:
    """Return the largest angle in radians between the compass and the rows of a grid without axes.

    It is 0 unless the points are stored in straight rows.
    """
    steps = np.diff(places.vectors, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    is_straight = np.linalg.norm(np.diff(steps, axis=0), axis=1) < 0.1 * lengths[1:]
    if len(places) < 3 or is_straight.mean() < 0.5:
        return 0
    middles = np.flatnonzero(is_straight) + 1
    angles = bearings(places[middles], steps[middles - 1] + steps[middles])
    return float(np.abs((angles + np.pi / 4) % (np.pi / 2) - np.pi / 4).max())


def _within_one(labels: Array, axis: Array) -> Array:
    """Scale labels so that the axis runs from -1 to 1."""
    return np.asarray(2 * (labels - axis[0]) / (axis[-1] - axis[0]) - 1)


def _value_of_each_line(degrees: Array, lines: Array) -> Array | None:
    """Return None unless all the points of each line have the same value."""
    values = np.empty(lines.max() + 1)
    values[lines] = degrees
    tolerance = min(np.degrees(SAME_PLACE), 1e-4 * np.ptp(values))
    return values if np.abs(values[lines] - degrees).max() < tolerance else None
