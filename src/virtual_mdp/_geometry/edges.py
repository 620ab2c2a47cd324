"""Finding the points near the edge of an unstructured grid. Distances are chords of the unit sphere."""

from typing import Any

import numpy as np

from .._core.arrays import Array
from .sphere import SAME_PLACE, Places

# A point's reach is the distance to its eighth neighbour. A side of two reaches spans a bay or a hole.
_NEIGHBOUR, _LONGEST_SIDE = 8, 2
_SAMPLED_POINTS, _SAMPLED_NEIGHBOURS, _SAMPLES_ON_A_SIDE = 20_000, 33, 33


def is_near_edge(places: Places, spacings: int) -> Array:
    """Mark the points within `spacings` of the edge. A spacing is the median distance between neighbours.

    The edge follows bays, but not holes. On a grid that is larger than a hemisphere, holes have edges too.
    """
    from scipy.spatial import KDTree, QhullError

    vectors = places.vectors
    if not spacings or len(vectors) <= _NEIGHBOUR:
        return np.full(len(vectors), bool(spacings))
    tree = KDTree(vectors, balanced_tree=False, compact_nodes=False)
    sampled = _neighbour_distances(tree, vectors[:: max(1, len(vectors) // _SAMPLED_POINTS)])
    spacing, usual_reach = np.median(sampled, 0)
    try:
        sides = _open_sides(tree, vectors, usual_reach, sampled[:, 1].max())
    except (QhullError, ValueError):
        # The points lie on one line.
        return np.ones(len(vectors), bool)
    shares = np.linspace(0, 1, _SAMPLES_ON_A_SIDE)[:, None, None]
    edge = (sides[:, 0] * (1 - shares) + sides[:, 1] * shares).reshape(-1, 3)
    # With half a spacing less, a square mesh gets the same rows as a grid with axes, whatever the rounding.
    distances, _ = KDTree(edge).query(vectors, distance_upper_bound=(spacings - 0.5) * spacing)
    is_near: Array = np.isfinite(distances)
    return is_near


def _neighbour_distances(tree: Any, vectors: Array) -> Array:
    """Give each point's spacing and reach. Points that are listed twice are no neighbours."""
    distances, _ = tree.query(vectors, min(_SAMPLED_NEIGHBOURS, tree.n))
    twins = np.count_nonzero(distances <= SAME_PLACE / 10, axis=1)[:, None]
    ranks = np.minimum(twins + np.array([0, _NEIGHBOUR - 1]), distances.shape[1] - 1)
    return np.asarray(np.take_along_axis(distances, ranks, 1).clip(SAME_PLACE / 10))


def _open_sides(tree: Any, vectors: Array, usual_reach: float, widest_reach: float) -> Array:
    """Return the edge as sides of triangles, shaped (side, end, 3).

    The points are triangulated, and triangles with a long side are peeled off from the outside.
    """
    from scipy.spatial import ConvexHull, Delaunay

    mean = vectors.mean(0)
    centre = mean / np.linalg.norm(mean) if mean.any() else -vectors[0]
    heights = vectors @ centre
    if goes_round := heights.min() < 0:
        if np.isfinite(tree.query(_all_over_the_globe(), distance_upper_bound=widest_reach)[0]).all():
            return np.empty((0, 2, 3))
        points, mesh = vectors, ConvexHull(vectors)
    else:
        # The stereographic projection keeps shapes.
        plane = vectors @ np.linalg.svd(centre[None])[2][1:].T * (2 / (1 + heights))[:, None]
        in_band = _is_in_outer_band(plane, _LONGEST_SIDE * widest_reach * 2 / (1 + heights.min()))
        points, mesh = vectors[in_band], Delaunay(plane[in_band])
    corners = points[mesh.simplices]
    reaches = np.maximum(_neighbour_distances(tree, points)[:, 1], usual_reach)[mesh.simplices].max(1)
    # All that lies beyond the mesh counts as one more long triangle.
    longest = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=-1).max(1)
    is_long = np.append(longest > _LONGEST_SIDE * reaches, True)
    neighbours = mesh.neighbors % len(is_long)
    is_outside = is_long if goes_round else _joined_to_the_last(is_long, neighbours)
    # A triangle's neighbour lies opposite the corner of the same number.
    triangles, sides = np.nonzero(~is_outside[:-1, None] & is_outside[neighbours])
    open_sides = corners[triangles[:, None], (sides[:, None] + [1, 2]) % 3]
    # A point that peeling has cut off is at the edge too.
    cut_off = np.setdiff1d(mesh.simplices, mesh.simplices[~is_outside[:-1]])
    return np.concatenate([open_sides, points[cut_off, None].repeat(2, 1)])


def _all_over_the_globe() -> Array:
    return Places(np.arange(2000) * 137.508, np.degrees(np.arcsin(np.linspace(-1, 1, 2000)))).vectors


def _is_in_outer_band(plane: Array, cell: float) -> Array:
    """Mark the points that are not deep inside, since triangulating millions would take minutes."""
    from scipy import ndimage

    cell = max(cell, np.ptp(plane, axis=0).max() / np.sqrt(len(plane)))
    cells = tuple(((plane - plane.min(0)) // cell).astype(int).T)
    is_taken = np.zeros([indices.max() + 1 for indices in cells], bool)
    is_taken[cells] = True
    is_deep: Array = ndimage.binary_erosion(
        ndimage.binary_fill_holes(is_taken), np.ones((3, 3)), iterations=3
    )
    return np.asarray(~is_deep[cells])


def _joined_to_the_last(is_long: Array, neighbours: Array) -> Array:
    """Mark the long triangles that other long ones connect to the last, which stands for the outside."""
    from scipy.sparse import coo_array, csgraph

    triangles, sides = np.nonzero(is_long[:-1, None] & is_long[neighbours])
    links = coo_array(
        (np.ones(len(sides)), (triangles, neighbours[triangles, sides])), shape=(len(is_long),) * 2
    )
    _, regions = csgraph.connected_components(links, directed=False)
    return np.asarray(regions == regions[-1])
