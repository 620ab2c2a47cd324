"""The convex hull of a domain and a margin around it, as mdp 0.7 draws them, but for all points at once.

mdp measures the margin with latitude and longitude swapped, between the corners that its own scan finds, and
leaves a point on the very edge to rounding. A view has to keep the same points as mdp's copy. So the clear
cases are settled here, and the close ones are put to the functions that mdp uses.
"""

from functools import cached_property
from typing import Any

import numpy as np

from .._core.arrays import Array
from .sphere import SAME_PLACE, Places, chord

# The scan takes a point at a time, so it gets only the rim, and this many of those that it would meet last.
_LAST_POINTS = 2000
_SAMPLES_PER_MARGIN, _MOST_SAMPLES = 50, 20_000
_SMALLEST_COSINE = 0.02


class NoHullError(ValueError):
    """Its text completes a sentence about the points."""


class Hull:
    def __init__(self, domain: Places) -> None:
        from scipy.spatial import ConvexHull, QhullError

        self._domain = domain
        mean = domain.vectors.mean(0)
        self._centre = mean / max(np.linalg.norm(mean), 1e-12)
        heights = domain.vectors @ self._centre
        if heights.min() < _SMALLEST_COSINE:
            raise NoHullError("do not fit into a hemisphere")
        self._tangents = np.linalg.svd(self._centre[None])[2][1:].T
        try:
            # In the gnomonic projection, great circles are straight lines.
            corners = ConvexHull(domain.vectors @ self._tangents / heights[:, None]).vertices
        except QhullError:
            raise NoHullError("lie on one line") from None
        self._corners = corners[np.argsort(self._azimuths(domain.vectors[corners]))]

    def _azimuths(self, vectors: Array) -> Array:
        return np.asarray(np.arctan2(*(vectors @ self._tangents).T))

    def _depths(self, vectors: Array) -> Array:
        """Give how far each point is within the side that it faces from the centre. Outside is negative."""
        corners = self._domain.vectors[self._corners]
        normals = np.cross(corners, np.roll(corners, -1, 0))
        normals *= (np.sign(normals @ self._centre) / np.linalg.norm(normals, axis=1))[:, None]
        sides = np.searchsorted(self._azimuths(corners), self._azimuths(vectors)) - 1
        return np.asarray(np.einsum("ij,ij->i", vectors, normals[sides]))

    @cached_property
    def _polygon(self) -> Any:
        """mdp's polygon. Its scan starts in the west, so it fails across 180 degrees and around a pole."""
        from spherical_geometry.polygon import SingleSphericalPolygon

        vectors = self._domain.vectors
        longitudes = np.arctan2(vectors[:, 1], vectors[:, 0])
        if np.ptp(longitudes) >= np.pi:
            return SingleSphericalPolygon(vectors[self._corners], self._centre)
        start = vectors[longitudes.argmin()]
        east = np.cross([0, 0, 1], start)
        by_bearing = np.argsort(np.arctan2(vectors @ east, vectors @ np.cross(start, east)) % (2 * np.pi))
        is_scanned = self._depths(vectors) < SAME_PLACE
        is_scanned[by_bearing[-_LAST_POINTS:]] = True
        return SingleSphericalPolygon.convex_hull(_as_mdp_has_them(self._domain[is_scanned]))

    def contains(self, places: Places) -> Array:
        depths = self._depths(places.vectors)
        is_inside: Array = depths > -SAME_PLACE
        on_edge = np.flatnonzero(np.abs(depths) < SAME_PLACE)
        for point in on_edge.tolist():
            longitude, latitude = float(places.longitudes[point]), float(places.latitudes[point])
            is_inside[point] = self._polygon.contains_lonlat(longitude, latitude)
        return is_inside

    def is_within(self, places: Places, margin: float) -> Array:
        """Tell which points are less than `margin` degrees from the edge, by mdp's measure."""
        from scipy.spatial import KDTree

        corners = _swapped(Places(*self._polygon.to_lonlat()))
        vectors, limit = corners.vectors, margin * np.pi / 180
        lengths = np.arccos(np.clip(np.einsum("ij,ij->i", vectors[:-1], vectors[1:]), -1, 1))
        spacing = max(limit / _SAMPLES_PER_MARGIN, lengths.sum() / _MOST_SAMPLES)
        samples, side_of_sample = _along_sides(vectors, lengths, spacing)
        # The edge is no farther than the nearest sample, and not much nearer.
        surely_in = chord(limit - SAME_PLACE)
        surely_out = chord(np.arccos(np.cos(min(limit, 3)) * np.cos(spacing / 2)) + SAME_PLACE)
        tree, points = KDTree(samples), _swapped(places)
        distances, _ = tree.query(points.vectors, distance_upper_bound=surely_out)
        is_within: Array = distances < surely_in
        if len(close := np.flatnonzero(np.isfinite(distances) & ~is_within)):
            nearby = np.concatenate(tree.query_ball_point(points.vectors[close], surely_out)).astype(int)
            is_within[close] = _distances(points[close], corners, np.unique(side_of_sample[nearby])) < limit
        return is_within


def _swapped(places: Places) -> Places:
    return Places(places.latitudes, places.longitudes)


def _as_mdp_has_them(places: Places) -> Array:
    from spherical_geometry.vector import lonlat_to_vector

    return np.array(lonlat_to_vector(places.longitudes, places.latitudes)).T


def _along_sides(corners: Array, lengths: Array, spacing: float) -> tuple[Array, Array]:
    """Return points at most `spacing` apart on each side, with both its ends, and the side of each."""
    counts = np.ceil(lengths / spacing).astype(int) + 2
    sides = np.repeat(np.arange(len(lengths)), counts)
    shares = np.concatenate([np.linspace(0, 1, count) for count in counts.tolist()])
    # This is sin(share * length) / sin(length), but for a factor, and holds for a length of zero too.
    of_start, of_end = (share * np.sinc(share * lengths[sides] / np.pi) for share in (1 - shares, shares))
    samples = of_start[:, None] * corners[sides] + of_end[:, None] * corners[sides + 1]
    return samples / np.linalg.norm(samples, axis=1, keepdims=True), sides


def _distances(points: Places, corners: Places, sides: Array) -> Array:
    from mllam_data_prep.ops.cropping import shortest_distance_to_arc

    # BLAS rounds the last few rows of a product in another way, so those must not be the ones that count.
    padded = points[np.resize(np.arange(len(points)), len(points) + 64)]
    vectors, ends = _as_mdp_has_them(padded), _as_mdp_has_them(corners)
    with np.errstate(all="ignore"):
        by_side = [shortest_distance_to_arc(vectors, ends[side], ends[side + 1]) for side in sides.tolist()]
    return np.asarray(np.min(by_side, axis=0))[: len(points)]
