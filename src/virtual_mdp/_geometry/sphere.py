"""Points on the unit sphere."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array

#: In radians, about 6 m. That is what rounding to float32 can do to a longitude, twice over.
SAME_PLACE = 1e-6


@dataclass(frozen=True, eq=False)
class Places:
    """Some points, in degrees."""

    longitudes: Array
    latitudes: Array
    is_stacked: bool = False  # They were stacked from two axes, and some may have been masked out since.

    def __len__(self) -> int:
        return len(self.longitudes)

    def __getitem__(self, which: Array) -> "Places":
        return Places(self.longitudes[which], self.latitudes[which])

    @cached_property
    def vectors(self) -> Array:
        """Shaped (point, 3)."""
        longitudes, latitudes = (np.radians(part, dtype=float) for part in (self.longitudes, self.latitudes))
        radii = np.cos(latitudes)
        return np.stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)], -1)

    def text(self, point: int) -> str:
        return f"latitude {self.latitudes[point]:g}, longitude {self.longitudes[point]:g}"


class Corners(NamedTuple):
    """For each of some points, the points of a grid that surround it, and their linear weights."""

    points: Array  # shaped (point, corner)
    weights: Array
    is_inside: Array  # if not, the others mean nothing


def chord(radians: float) -> float:
    """Return the straight distance between two points that are an angle apart."""
    return float(2 * np.sin(min(radians, np.pi) / 2))


def western_edge(longitudes: Array) -> float:
    """Return the longitude from which a region runs east in one piece: the one after the widest gap."""
    rising = np.unique(longitudes % 360)
    return float(rising[np.diff(rising, prepend=rising[-1] - 360).argmax()])


def central_longitude(longitudes: Array) -> float:
    """Return a centre for `around` that puts a region across 0 or 180 degrees into one piece.

    Any other region keeps its own longitudes.
    """
    rising = np.unique(longitudes)
    steps = np.diff(rising)
    if not len(steps) or steps.max() <= 1.5 * (360 - rising[-1] + rising[0]):
        return float(rising[0] + rising[-1]) / 2
    return (float(rising[steps.argmax()] + rising[steps.argmax() + 1]) / 2 + 270) % 360 - 90


def around(longitudes: Array, centres: Array | float, period: float = 360) -> Array:
    """Shift longitudes by whole turns, to within half a turn of `centres`. The others keep their bits."""
    shifted: Array = longitudes - period * np.round((longitudes - centres) / period)
    return shifted
