"""The convex hull of a domain on the sphere, whose sides are great circles, and the distance from it."""

import numpy as np

from .._core.arrays import Array
from .sphere import SAME_PLACE, Places, chord

_SAMPLES_PER_MARGIN, _MOST_SAMPLES = 200, 50_000
_SMALLEST_COSINE = 0.02
_PAIRS_AT_ONCE = 2**20


class NoHullError(ValueError):
    """The points have no hull. The message completes a sentence about them."""


class Hull:
    """The hull of some points. Its edge, and all within `SAME_PLACE` of that, counts as inside."""

    def __init__(self, domain: Places) -> None:
        from scipy.spatial import ConvexHull, QhullError

        mean = domain.vectors.mean(0)
        centre = mean / max(np.linalg.norm(mean), 1e-12)
        heights = domain.vectors @ centre
        if heights.min() < _SMALLEST_COSINE:
            raise NoHullError("do not fit into a hemisphere")
        self._tangents = np.linalg.svd(centre[None])[2][1:].T
        try:
            # In the gnomonic projection, great circles are straight lines.
            corners = domain.vectors[ConvexHull(domain.vectors @ self._tangents / heights[:, None]).vertices]
        except QhullError:
            raise NoHullError("lie on one line") from None
        # Each side runs from a start to an end. Its normal points inwards.
        self._starts = corners[np.argsort(self._azimuths(corners))]
        self._ends = np.roll(self._starts, -1, 0)
        normals = np.cross(self._starts, self._ends - self._starts)
        self._normals = normals * (np.sign(normals @ centre) / np.linalg.norm(normals, axis=1))[:, None]

    def _azimuths(self, vectors: Array) -> Array:
        return np.asarray(np.arctan2(*(vectors @ self._tangents).T))

    def _depths(self, vectors: Array) -> Array:
        """Give how far each point is within the side that it faces from the centre. Outside is negative."""
        sides = np.searchsorted(self._azimuths(self._starts), self._azimuths(vectors)) - 1
        return np.asarray(np.einsum("ij,ij->i", vectors, self._normals[sides]))

    def contains(self, places: Places) -> Array:
        return self._depths(places.vectors) > -SAME_PLACE

    def is_within(self, places: Places, margin: float) -> Array:
        """Tell which points are at most `margin` degrees of arc from the hull's edge."""
        from scipy.spatial import KDTree

        limit = np.radians(margin) + SAME_PLACE
        lengths = _angles(self._starts, self._ends)
        spacing = max(limit / _SAMPLES_PER_MARGIN, lengths.sum() / _MOST_SAMPLES)
        # The edge is no farther than the nearest sample of it, and at most half a spacing nearer.
        tree = KDTree(_along_sides(self._starts, self._ends, lengths, spacing))
        chords, _ = tree.query(places.vectors, distance_upper_bound=chord(limit + spacing) + SAME_PLACE)
        is_within: Array = chords <= chord(limit)
        undecided = np.flatnonzero(np.isfinite(chords) & ~is_within)
        for points in np.array_split(undecided, len(undecided) * len(lengths) // _PAIRS_AT_ONCE + 1):
            is_within[points] = self._distances(places.vectors[points]) <= limit
        return is_within

    def _distances(self, vectors: Array) -> Array:
        """Give the angle from each point to the nearest place on the edge: on a side, or at a corner."""
        onwards = np.cross(self._normals, self._starts)
        turn = np.sign(np.einsum("ij,ij->i", onwards, self._ends))[:, None]
        is_past_start = vectors @ (turn * onwards).T >= 0
        is_before_end = vectors @ (turn * np.cross(self._normals, self._ends)).T <= 0
        sines = np.where(is_past_start & is_before_end, np.abs(vectors @ self._normals.T), np.inf).min(1)
        to_side = np.where(np.isfinite(sines), np.arcsin(np.minimum(sines, 1)), np.inf)
        return np.asarray(
            np.minimum(to_side, _angles(vectors, self._starts[(vectors @ self._starts.T).argmax(1)]))
        )


def _angles(first: Array, second: Array) -> Array:
    """Unlike an arccosine, this stays exact for small angles."""
    sines = np.linalg.norm(np.cross(first, second), axis=1)
    return np.asarray(np.arctan2(sines, np.einsum("ij,ij->i", first, second)))


def _along_sides(starts: Array, ends: Array, lengths: Array, spacing: float) -> Array:
    """Return points at most `spacing` apart on each side, with both its ends."""
    counts = np.ceil(lengths / spacing).astype(int) + 2
    sides = np.repeat(np.arange(len(lengths)), counts)
    shares = np.concatenate([np.linspace(0, 1, count) for count in counts.tolist()])
    # This is sin(share * length) / sin(length), but for a factor, and holds for a length of zero too.
    of_start, of_end = (share * np.sinc(share * lengths[sides] / np.pi) for share in (1 - shares, shares))
    samples = of_start[:, None] * starts[sides] + of_end[:, None] * ends[sides]
    return np.asarray(samples / np.linalg.norm(samples, axis=1, keepdims=True))
