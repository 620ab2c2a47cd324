"""Finding points among those of any grid: the nearest one, or the triangle around them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .._core.arrays import Array
from .sphere import SAME_PLACE, Corners, Places, around, western_edge

# A point's reach is the distance to this neighbour: 1.4 steps within a square grid.
_NEIGHBOUR_OF_REACH = 8
# A triangle with a longer side, in reaches, spans a hole or a bay.
_LONGEST_SIDE = 3
# The third neighbour is one step away even at an edge, and a cell's corners are 0.71 steps from its centre.
_NEIGHBOUR_OF_CELL, _CELL_RADIUS = 3, 0.75
_SAMPLED_POINTS = 1000
# Of a larger grid, only so many points around each target are triangulated.
_SMALL_GRID, _POINTS_AROUND = 50_000, 32
# Closer to a pole, triangles in longitude and latitude would be too distorted.
_HIGHEST_LATITUDE = 85


class Scattered:
    """A grid as a cloud of points. Distances are chords."""

    def __init__(self, grid: Places) -> None:
        from scipy.spatial import KDTree

        self._grid, self._tree = grid, KDTree(grid.vectors, balanced_tree=False, compact_nodes=False)

    def nearest(self, targets: Places) -> tuple[Array, Array]:
        """Return the nearest point for each target, and whether the target lies in that point's own cell."""
        distances, points = self._query(targets)
        return points, distances <= SAME_PLACE + _CELL_RADIUS * self._spacing(points, _NEIGHBOUR_OF_CELL)

    def triangle_corners(self, targets: Places) -> Corners:
        distances, nearest = self._query(targets)
        reaches = self._spacing(nearest, _NEIGHBOUR_OF_REACH)
        # A target on a point of the grid takes just that, also at the very edge.
        corners = Corners(
            np.repeat(nearest[:, None], 3, 1),
            np.tile([1.0, 0, 0], (len(targets), 1)),
            distances <= np.minimum(SAME_PLACE, reaches / 100),
        )
        open_targets = np.flatnonzero(~corners.is_inside & (distances <= reaches))
        for chosen, pole in self._planes(targets, open_targets):
            found = self._in_triangles(
                targets[chosen], self._around(nearest[chosen], pole), _LONGEST_SIDE * reaches[chosen], pole
            )
            for whole, part in zip(corners, found, strict=True):
                whole[chosen] = part
        return corners

    def _query(self, targets: Places) -> tuple[Array, Array]:
        """Find the nearest points. For targets far from the grid that is slow, and a near one will do."""
        distances, points = self._tree.query(targets.vectors, eps=1)
        close = np.flatnonzero(distances <= 2 * _LONGEST_SIDE * self._spacing(points, _NEIGHBOUR_OF_REACH))
        distances[close], points[close] = self._tree.query(targets.vectors[close])
        return distances, points

    def _spacing(self, points: Array, neighbour: int) -> Array:
        """Give the distance from each point to that neighbour, and at least the grid's usual one."""
        if len(self._grid) < 2:
            return np.zeros(len(points))
        distinct, inverse = np.unique(points, return_inverse=True)
        sample = np.linspace(0, len(self._grid) - 1, min(len(self._grid), _SAMPLED_POINTS)).astype(int)
        ranks = [min(neighbour + 1, len(self._grid))]
        own, usual = (
            self._tree.query(self._grid.vectors[some], ranks)[0][:, 0] for some in (distinct, sample)
        )
        spacing: Array = np.maximum(own, np.median(usual))[inverse]
        return spacing

    @cached_property
    def _central_longitude(self) -> float | None:
        """It is None if the grid cannot be spread out in longitude and latitude."""
        west = western_edge(self._grid.longitudes)
        width = float(((self._grid.longitudes.astype(float) - west + 1e-3) % 360).max())
        is_regional = width < 270 and np.abs(self._grid.latitudes).max() <= _HIGHEST_LATITUDE
        return west + width / 2 if is_regional else None

    def _planes(self, targets: Places, chosen: Array) -> Iterator[tuple[Array, int]]:
        """Deal targets out to planes: 0 is of longitude and latitude, 1 and -1 are around the poles."""
        is_northern = targets.latitudes[chosen] >= 0
        by_pole = (
            {0: chosen}
            if self._central_longitude is not None
            else {1: chosen[is_northern], -1: chosen[~is_northern]}
        )
        return ((some, pole) for pole, some in by_pole.items() if len(some))

    def _projected(self, places: Places, pole: int) -> Array:
        if pole:
            stereographic: Array = places.vectors[:, :2] / (1 + pole * places.vectors[:, 2:])
            return stereographic
        centre = self._central_longitude or 0
        return np.stack([around(places.longitudes.astype(float), centre) - centre, places.latitudes], -1)

    def _around(self, points: Array, pole: int) -> Array:
        """Choose the points to triangulate. Those near the other pole would be too far out."""
        distinct, nearby = np.unique(points), np.arange(len(self._grid))
        if len(self._grid) > max(_SMALL_GRID, _POINTS_AROUND * len(distinct)):
            nearby = np.unique(self._tree.query(self._grid.vectors[distinct], _POINTS_AROUND)[1])
        chosen: Array = nearby[pole * self._grid.vectors[nearby, 2] > -0.8]
        return chosen

    def _in_triangles(self, targets: Places, nearby: Array, longest_sides: Array, pole: int) -> Corners:
        from scipy.spatial import Delaunay, QhullError

        plane, wanted = self._projected(self._grid[nearby], pole), self._projected(targets, pole)
        try:
            triangulation = Delaunay(plane)
        except QhullError:
            # The points lie on one line, so they surround nothing.
            return Corners(
                np.zeros((len(targets), 3), int), np.zeros((len(targets), 3)), np.zeros(len(targets), bool)
            )
        triangles = triangulation.find_simplex(wanted, tol=1e-9)
        vertices = triangulation.simplices[triangles]
        points = nearby[vertices]
        vectors = self._grid.vectors[points]
        sides = np.linalg.norm(vectors - np.roll(vectors, 1, 1), axis=-1).max(1)
        transform = triangulation.transform[triangles]
        shares = np.einsum("pij,pj->pi", transform[:, :2], wanted - transform[:, 2])
        weights = np.column_stack([shares, 1 - shares.sum(1)])
        # A target on a side takes nothing from the opposite corner, which may be NaN.
        weights[weights < 1e-9] = 0
        weights /= weights.sum(1, keepdims=True)
        return Corners(points, weights, (triangles >= 0) & (sides <= longest_sides))
