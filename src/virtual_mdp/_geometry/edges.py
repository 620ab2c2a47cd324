"""The edge of an unstructured grid."""

import numpy as np

from .._core.arrays import Array
from .sphere import Places

# A triangle with a side this many times the usual distance to the eighth neighbour lies in a bay or a hole.
_LONGEST_SIDE, _NEIGHBOUR = 2, 8
_SAMPLED_POINTS = 20_000
_LOWEST_HEIGHT = -0.5


def is_near_edge(places: Places, spacings: int) -> Array:
    """Mark the outer `spacings` rows of points. The spacing is the median distance between neighbours.

    The edge follows bays, and not holes. A grid that covers most of the globe has none.
    """
    from scipy.spatial import KDTree, QhullError

    mean = places.vectors.mean(0)
    centre = mean / max(np.linalg.norm(mean), 1e-12)
    heights = places.vectors @ centre
    if not spacings or heights.min() < _LOWEST_HEIGHT or not mean.any():
        return np.zeros(len(places), bool)
    # The stereographic projection keeps shapes.
    plane = places.vectors @ np.linalg.svd(centre[None])[2][1:].T * (2 / (1 + heights))[:, None]
    sample = plane[:: max(1, len(plane) // _SAMPLED_POINTS)]
    tree = KDTree(plane, balanced_tree=False, compact_nodes=False)
    spacing, reach = np.median(tree.query(sample, [2, min(_NEIGHBOUR + 1, len(plane))])[0], 0)
    try:
        sides = _outline(_outer_band(plane, _LONGEST_SIDE * reach), _LONGEST_SIDE * reach)
    except QhullError:
        return np.ones(len(places), bool)
    shares = np.linspace(0, 1, 4 * _LONGEST_SIDE * int(reach / spacing + 1))[:, None, None]
    edge = (sides[:, 0] * (1 - shares) + sides[:, 1] * shares).reshape(-1, 2)
    # Half a spacing less makes it the same rows as on a grid with axes, whatever the rounding.
    distances, _ = KDTree(edge).query(plane, distance_upper_bound=(spacings - 0.5) * spacing)
    is_near: Array = np.isfinite(distances)
    return is_near


def _outer_band(plane: Array, cell: float) -> Array:
    """Leave out the points deep inside, since triangulating millions would take minutes."""
    from scipy import ndimage

    cell = max(cell, np.sqrt(np.ptp(plane, axis=0).prod() / len(plane)))
    cells = tuple(((plane - plane.min(0)) // cell).astype(int).T)
    is_taken = np.zeros([indices.max() + 1 for indices in cells], bool)
    is_taken[cells] = True
    is_deep = ndimage.binary_erosion(ndimage.binary_fill_holes(is_taken), np.ones((3, 3)), iterations=3)
    band: Array = plane[~is_deep[cells]]
    return band


def _outline(points: Array, longest_side: float) -> Array:
    """Peel long triangles off from outside. Return the sides that then lie open, shaped (side, end, 2)."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import Delaunay

    triangulation = Delaunay(points)
    corners, count = points[triangulation.simplices], triangulation.nsimplex
    # All that lies outside counts as one more long triangle.
    is_long = np.append(np.linalg.norm(corners - np.roll(corners, 1, 1), axis=-1).max(1) > longest_side, True)
    neighbours = triangulation.neighbors % (count + 1)
    triangles, sides = np.nonzero(is_long[:-1, None] & is_long[neighbours])
    links = coo_array(
        (np.ones(len(sides)), (triangles, neighbours[triangles, sides])), shape=(count + 1,) * 2
    )
    _, regions = csgraph.connected_components(links, directed=False)
    is_outside = regions == regions[-1]
    # A triangle's neighbour lies opposite the corner of the same number.
    triangles, sides = np.nonzero(~is_outside[:-1, None] & is_outside[neighbours])
    open_sides = corners[triangles[:, None], (sides[:, None] + [1, 2]) % 3]
    # A point that peeling has cut off is at the edge too.
    cut_off = np.setdiff1d(triangulation.simplices, triangulation.simplices[~is_outside[:-1]])
    return np.concatenate([open_sides, points[cut_off, None].repeat(2, 1)])
