"""Finding the points of a grid that surround each of some targets, or the one that is nearest to it."""

import numpy as np

from .._core.arrays import Array
from .lat_lon_cells import bilinear_corners
from .scattered import Scattered
from .sphere import Corners, Places


def corners(grid: Places, targets: Places) -> Corners:
    """Return the weights of linear interpolation. A target in a hole or a bay of the grid is not inside."""
    return bilinear_corners(grid, targets) or Scattered(grid).triangle_corners(targets)


def nearest(grid: Places, targets: Places) -> tuple[Array, Array]:
    """Return the nearest points, and which targets are inside, as those in the edge's cells still are."""
    scattered = Scattered(grid)
    is_inside = scattered.is_in_a_cell(targets)
    if len(doubtful := np.flatnonzero(~is_inside)):
        is_inside[doubtful] = corners(grid, targets[doubtful]).is_inside
    points = np.zeros(len(targets), int)
    points[is_inside] = scattered.nearest(targets[is_inside])
    return points, is_inside
