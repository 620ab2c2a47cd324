"""Finding points in the cells of a grid whose rows are parallels and whose columns are meridians."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .sphere import SAME_PLACE, Corners, Places, western_edge

# A step that is this many times both of its neighbours is a hole in the grid, and no cell.
_HOLE = 4.5
# Such a grid may lack points, as a ring does. One that lacks nearly all is better taken as scattered.
_MOST_CELLS_PER_POINT = 64


class _Between(NamedTuple):
    lower: Array  # the number of the line before each point
    share: Array  # the weight of the line after it
    is_inside: Array


def bilinear_corners(grid: Places, targets: Places) -> Corners | None:
    """Return the bilinear weights of each target, or None unless the grid follows parallels and meridians.

    It may wrap round the globe, and be stored in any order.
    """
    west = western_edge(grid.longitudes)
    meridians, columns = np.unique(_east_of(grid.longitudes, west), return_inverse=True)
    parallels, rows = np.unique(grid.latitudes.astype(float), return_inverse=True)
    cell_count = len(meridians) * len(parallels)
    if min(len(meridians), len(parallels)) < 2 or cell_count > _MOST_CELLS_PER_POINT * len(grid):
        return None
    point_at = np.full((len(meridians), len(parallels)), -1)
    point_at[columns, rows] = np.arange(len(grid))
    # A cutout of two such grids has whole cells too, and is no such grid with holes.
    if not (_has_whole_cells(point_at >= 0) if grid.is_stacked else (point_at >= 0).all()):
        return None
    if 360 - meridians[-1] <= 1.5 * np.diff(meridians).max():
        meridians, point_at = np.append(meridians, 360), np.concatenate([point_at, point_at[:1]])
    eastwards = _between(meridians, _east_of(targets.longitudes, west))
    northwards = _between(parallels, targets.latitudes.astype(float))
    steps = [(0, 0), (0, 1), (1, 0), (1, 1)]
    points = np.stack(
        [point_at[eastwards.lower + east, northwards.lower + north] for east, north in steps], -1
    )
    east_shares, north_shares = ((1 - found.share, found.share) for found in (eastwards, northwards))
    weights = np.stack([east_shares[east] * north_shares[north] for east, north in steps], -1)
    lacks_a_corner = ((points < 0) & (weights != 0)).any(1)
    return Corners(
        np.maximum(points, 0), weights, eastwards.is_inside & northwards.is_inside & ~lacks_a_corner
    )


def _east_of(longitudes: Array, west: float) -> Array:
    """Return the degrees east of `west`. A point that rounding has put just west of it is not wrapped."""
    slack = np.degrees(SAME_PLACE)
    offsets: Array = (longitudes.astype(float) - west) % 360
    return np.where(offsets > 360 - slack, offsets - 360, offsets)


def _has_whole_cells(is_present: Array) -> bool:
    """Tell whether many cells have all four corners, as hardly any do in a reduced or a projected grid."""
    is_whole = is_present[1:, 1:] & is_present[1:, :-1] & is_present[:-1, 1:] & is_present[:-1, :-1]
    return bool(5 * is_whole.sum() >= is_present.sum())


def _between(lines: Array, degrees: Array) -> _Between:
    """Find the two neighbouring meridians, or parallels, around each point."""
    steps = np.diff(lines)
    lower = np.clip(np.searchsorted(lines, degrees, "right") - 1, 0, len(steps) - 1)
    share = (degrees - lines[lower]) / steps[lower]
    # A point on a line takes nothing from the next one, which may be NaN or absent.
    slack = np.minimum(np.degrees(SAME_PLACE) / steps[lower], 0.01)
    is_beyond = (share < -slack) | (share > 1 + slack)
    rounding = np.minimum(slack, 1e-9)
    share = np.where(share < rounding, 0, np.where(share > 1 - rounding, 1, share))
    neighbours = np.maximum(np.append(steps[1:], 0), np.insert(steps[:-1], 0, 0))
    is_hole = (steps > _HOLE * neighbours) & (neighbours > 0)
    is_in_hole = is_hole[lower] & (share > slack) & (share < 1 - slack)
    return _Between(lower, share, ~is_beyond & ~is_in_hole)
