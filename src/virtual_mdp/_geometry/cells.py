"""The cells of a grid with two axes, as polygons in an equal-area projection."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .._core.arrays import Array
from .axes import cell_bounds, latitude_bounds
from .lattice import Lattice
from .sphere import SAME_PLACE, Places

#: An array of shapely's polygons.
Polygons: TypeAlias = Any
# A side is drawn in straight pieces: of 0.01 radians at most, and along a parallel of one degree at most.
_MOST_PIECES, _LONGEST_PIECE = 32, 0.01


@dataclass(frozen=True, eq=False)
class Cells:
    lattice: Lattice
    #: The grid whose fit says where labels lie. It is None if they are longitudes and latitudes.
    projection: Lattice | None

    @classmethod
    def of(cls, lattice: Lattice, other: Lattice) -> "Cells":
        """Return the cells of `lattice`. If `other` has the same projection and more points, use its fit."""
        if lattice.on_meridians:
            return cls(lattice, None)
        if len(other.places) > len(lattice.places) and not other.on_meridians:
            found = other.vectors_at(lattice.x, lattice.y)[lattice.columns, lattice.rows]
            if np.abs(found - lattice.places.vectors).max() < SAME_PLACE:
                return cls(lattice, other)
        return cls(lattice, lattice)

    def _vectors_at(self, x: Array, y: Array) -> Array:
        if self.projection:
            return self.projection.vectors_at(x, y)
        longitudes, latitudes = np.meshgrid(x, np.clip(y, -90, 90), indexing="ij")
        return Places(longitudes, latitudes).vectors

    @cached_property
    def sides(self) -> list[float]:
        """The longest side of a cell along x and along y, in radians, among a few rows and columns."""
        x, y = self.lattice.x, self.lattice.y
        some_x, some_y = (labels[[0, len(labels) // 2, -1]] for labels in (x, y))
        along_x = self._vectors_at(cell_bounds(x).ravel(), some_y)
        along_y = self._vectors_at(some_x, cell_bounds(y).ravel()).swapaxes(0, 1)
        return [float(np.linalg.norm(ends[1::2] - ends[::2], axis=-1).max()) for ends in (along_x, along_y)]

    def polygons(self, points: Array, piece: float, middle: Array) -> Polygons:
        """Draw the cells of some points around `middle`, with sides in pieces of about that many radians."""
        import shapely

        lattice, counts = self.lattice, np.array(self.sides) / min(piece, _LONGEST_PIECE)
        if self.projection is None:
            counts[0] = max(counts[0], np.abs(np.diff(lattice.x)).min())
        across, up = np.clip(counts.round(), 1, _MOST_PIECES).astype(int)
        x, columns = _marks(cell_bounds(lattice.x), lattice.columns[points], across)
        y_bounds = cell_bounds(lattice.y) if self.projection else latitude_bounds(lattice.y)
        y, rows = _marks(y_bounds, lattice.rows[points], up)
        # From a corner along the bottom, the right side, the top and the left side.
        x_steps = np.r_[:across, [across] * up, across:0:-1, [0] * up]
        y_steps = np.r_[[0] * across, :up, [up] * across, up:0:-1]
        plane = in_the_plane(self._vectors_at(x, y), middle)
        polygons = shapely.polygons(plane[columns[:, None] + x_steps, rows[:, None] + y_steps])
        # At a pole, one side shrinks to a point, which rounding may turn into a loop.
        is_spoiled = ~shapely.is_valid(polygons)
        polygons[is_spoiled] = shapely.make_valid(polygons[is_spoiled])
        return polygons


def _marks(bounds: Array, lines: Array, pieces: int) -> tuple[Array, Array]:
    """Return the labels at which the cells of some lines are cut into pieces, and where each line's begin."""
    used, ranks = np.unique(lines, return_inverse=True)
    return np.linspace(bounds[used, 0], bounds[used, 1], pieces + 1, axis=1).ravel(), ranks * (pieces + 1)


def in_the_plane(vectors: Array, middle: Array) -> Array:
    """Project unit vectors by Lambert's equal-area projection around the unit vector `middle`."""
    first = np.cross(np.eye(3)[np.abs(middle).argmin()], middle)
    first /= np.linalg.norm(first)
    in_plane = vectors @ np.stack([first, np.cross(middle, first)], -1)
    return np.asarray(in_plane * np.sqrt(2 / np.maximum(1 + vectors @ middle, 1e-9))[..., None])
