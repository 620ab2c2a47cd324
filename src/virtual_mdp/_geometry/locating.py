"""Where some target points lie in a grid."""

import numpy as np

from .._core.arrays import Array
from .lat_lon_cells import bilinear_corners
from .scattered import Scattered
from .sphere import Corners, Places


def corners(grid: Places, targets: Places) -> Corners:
    """A target is inside if it lies in a cell or triangle of the grid, so not in a hole or a bay."""
    return bilinear_corners(grid, targets) or Scattered(grid).triangle_corners(targets)


def nearest(grid: Places, targets: Places) -> tuple[Array, Array]:
    """Return the nearest points, and which targets are inside. That takes in the cells around the edge."""
    scattered = Scattered(grid)
    is_inside = scattered.is_in_a_cell(targets)
    if len(doubtful := np.flatnonzero(~is_inside)):
        is_inside[doubtful] = corners(grid, targets[doubtful]).is_inside
    points = np.zeros(len(targets), int)
    points[is_inside] = scattered.nearest(targets[is_inside])
    return points, is_inside
