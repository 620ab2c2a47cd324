"""Finding points among those of any grid: the nearest one, or the triangle around them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .._core.arrays import Array
from .sphere import SAME_PLACE, Corners, Places, around, western_edge

# A point's reach is the distance to this neighbour: 1.4 steps within a square grid.
_NEIGHBOUR_OF_REACH = 8
# A triangle with a longer side, in reaches of its corners, spans a hole or a bay.
_LONGEST_SIDE = 3
# The third neighbour is one step away even at an edge, and a cell's corners are 0.71 steps from its centre.
_NEIGHBOUR_OF_CELL, _CELL_RADIUS = 3, 0.75
_SAMPLED_POINTS, _SAMPLED_NEIGHBOURS = 1000, 128
# Closer to a pole, triangles in longitude and latitude would be too distorted.
_HIGHEST_LATITUDE = 85


class Scattered:
    """A grid as a cloud of points, which may be finer in some parts than in others. Distances are chords."""

    def __init__(self, grid: Places) -> None:
        from scipy.spatial import KDTree

        self._grid, self._tree = grid, KDTree(grid.vectors, balanced_tree=False, compact_nodes=False)
        sample = grid.vectors[np.linspace(0, len(grid) - 1, min(len(grid), _SAMPLED_POINTS)).astype(int)]
        ranks = list(range(min(2, len(grid)), min(_SAMPLED_NEIGHBOURS, len(grid)) + 1))
        self._sampled_distances, neighbours = self._tree.query(sample, ranks)
        # Where cells are long and narrow, all the nearest neighbours lie in one row.
        offsets = grid.vectors[neighbours] - sample[:, None]
        along_row = np.abs(np.einsum("pnk,pk->pn", offsets, offsets[:, 0]))
        is_across = along_row < 0.8 * self._sampled_distances * self._sampled_distances[:, :1]
        self._row_distance = float(
            np.median(self._sampled_distances[np.arange(len(sample)), is_across.argmax(1)])
        )
        self._widest_reach = max(self._row_distance, float(self._sampled(_NEIGHBOUR_OF_REACH).max()))

    def _sampled(self, neighbour: int) -> Array:
        distances: Array = self._sampled_distances[:, :neighbour][:, -1]
        return distances

    def _spacing(self, points: Array, neighbour: int) -> Array:
        """Give the distance from each point to that neighbour, and at least the grid's usual one."""
        distinct, inverse = np.unique(points, return_inverse=True)
        own = self._tree.query(self._grid.vectors[distinct], [min(neighbour + 1, len(self._grid))])[0][:, 0]
        usual = max(self._row_distance, float(np.median(self._sampled(neighbour))))
        spacing: Array = np.maximum(own, usual)[inverse].reshape(points.shape)
        return spacing

    def _query(self, targets: Places) -> tuple[Array, Array]:
        """Return the distances to the nearest points, and those. Far from the grid, the distance is inf.

        Searching that far would be slow.
        """
        bound = SAME_PLACE + 2 * self._widest_reach
        distances, points = self._tree.query(targets.vectors, distance_upper_bound=bound)
        return distances, np.where(np.isfinite(distances), points, 0)

    def is_in_a_cell(self, targets: Places) -> Array:
        """Tell whether each target lies in the cell that its nearest point is the centre of."""
        distances, points = self._query(targets)
        return distances <= SAME_PLACE + _CELL_RADIUS * self._spacing(points, _NEIGHBOUR_OF_CELL)

    def nearest(self, targets: Places) -> Array:
        return np.asarray(self._tree.query(targets.vectors)[1])

    def triangle_corners(self, targets: Places) -> Corners:
        distances, nearest = self._query(targets)
        # A target on a point of the grid takes just that, also at the very edge.
        is_on_a_point = distances <= min(SAME_PLACE, self._row_distance / 100)
        corners = Corners(
            np.repeat(nearest[:, None], 3, 1), np.tile([1.0, 0, 0], (len(targets), 1)), is_on_a_point
        )
        for chosen, pole in self._planes(targets, np.flatnonzero(np.isfinite(distances) & ~is_on_a_point)):
            found = self._in_triangles(targets[chosen], distances[chosen], pole)
            for whole, part in zip(corners, found, strict=True):
                whole[chosen] = part
        return corners

    @cached_property
    def _central_longitude(self) -> float | None:
        """The middle of a regional grid, or None if it is too wide or too near a pole for a lat-lon plane."""
        west = western_edge(self._grid.longitudes)
        width = float(((self._grid.longitudes.astype(float) - west + 1e-3) % 360).max())
        is_regional = width < 270 and np.abs(self._grid.latitudes).max() <= _HIGHEST_LATITUDE
        return west + width / 2 if is_regional else None

    def _planes(self, targets: Places, chosen: Array) -> Iterator[tuple[Array, int]]:
        """Group targets by the plane to triangulate in: 0 for lat-lon, and 1 and -1 around the poles."""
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

    def _around(self, targets: Places, pole: int) -> Array:
        """Choose the points to triangulate. Those near the other pole would be too far out."""
        from scipy.spatial import KDTree

        vectors, bound = self._grid.vectors, _LONGEST_SIDE * self._widest_reach
        distances, _ = KDTree(targets.vectors).query(vectors, distance_upper_bound=bound)
        return np.flatnonzero(np.isfinite(distances) & (pole * vectors[:, 2] > -0.8))

    def _in_triangles(self, targets: Places, distances: Array, pole: int) -> Corners:
        """Find the triangle around each target. `distances` are from each to its nearest point."""
        from scipy.spatial import Delaunay, QhullError

        nearby = self._around(targets, pole)
        plane, wanted = self._projected(self._grid[nearby], pole), self._projected(targets, pole)
        try:
            triangulation = Delaunay(plane)
        except (QhullError, ValueError):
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
        # Next to a fine part, even a coarse point has only close neighbours. So the widest cell counts too.
        widest_cell = self._sampled(_NEIGHBOUR_OF_CELL).max()
        reaches = np.maximum(self._spacing(points, _NEIGHBOUR_OF_REACH).max(1), widest_cell)
        is_inside = (triangles >= 0) & (sides <= _LONGEST_SIDE * reaches) & (distances <= reaches)
        return Corners(points, weights, is_inside)
