"""Where the grid's points are, for graphs, boundaries and maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from cartopy.crs import LambertAzimuthalEqualArea, PlateCarree, Projection

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._geometry.edges import is_near_edge
from .._geometry.sphere import Places, around, central_longitude
from .._plan.features import GRID
from .._plan.grid import IS_OUTER, Grid

# Within this share of a step, an axis is the same as its mirror image.
_EVENNESS = 1e-2


@dataclass(frozen=True)
class Nodes:
    grid: Grid
    owner: str  # for messages

    @property
    def has_axes(self) -> bool:
        return len(self.grid.axes) == 2

    @cached_property
    def along_axes(self) -> list[Array]:
        """Each point's label on each axis. Longitudes are in one piece, also for a mask across their seam."""
        labels = [self.grid.coords[axis].values for axis in self.grid.axes]
        return [
            around(values, central_longitude(values)) if self.grid.is_longitude(axis) else values
            for axis, values in zip(self.grid.axes, labels, strict=True)
        ]

    @cached_property
    def mirrored_axes(self) -> list[str]:
        """The axes that fall evenly. `MDPDatastore` takes them for rising, which mirrors them exactly."""
        axes = self.grid.axes if self.grid.is_regular else ()
        return [axis for axis in axes if _falls_symmetrically(self.grid.labels(axis)[0])]

    def xy_on_axes(self) -> Array:
        """Return the graph's node positions, shaped (point, 2). Stored graphs rely on them.

        The columns are in the order of stacking, as `MDPDatastore` has them, and so may be y and x.
        """
        columns = [
            self.grid.labels(axis)[0][::-1][self.grid.labels(axis)[1]]
            if axis in self.mirrored_axes
            else values
            for axis, values in zip(self.grid.axes, self.along_axes, strict=True)
        ]
        return np.stack(columns, -1)

    def places(self, projection: Callable[[], Projection]) -> Places:
        """Return the points in degrees: from their latitudes and longitudes, or else by the projection."""
        if self.grid.lat_lon:
            latitudes, longitudes = map(self.grid.degrees, self.grid.lat_lon)
            return Places(longitudes, latitudes)
        names = self.grid.xy_axes if self.has_axes else ("x", "y")
        if not all(name in self.grid.coords for name in names):
            raise ConfigError(
                f"{self.owner} has neither two grid axes nor latitudes and longitudes to place its points.",
                "Give it some with `coords_from`.",
            )
        x, y = (self.grid.coords[name].values for name in names)
        return Places(*PlateCarree().transform_points(projection(), x, y)[:, :2].T)

    def known_places(self, projection: Callable[[], Projection]) -> Places:
        """Return `places`, and raise ConfigError if any is not finite."""
        places = self.places(projection)
        if len(lost := np.flatnonzero(~np.isfinite(places.longitudes + places.latitudes))):
            raise ConfigError(
                f"{len(lost):,} points of {self.owner} have no latitude or longitude, the first at "
                f"grid_index {self.grid.coords[GRID].values[lost[0]]}.",
                "Drop them under subsetting.grid_index.",
            )
        return places

    def projected(self, places: Places, projection: Projection) -> Array:
        """Return x and y in the projection, shaped (point, 2), with a region across its seam in one piece."""
        degrees = (part.astype(float) for part in (places.longitudes, places.latitudes))
        xy: Array = projection.transform_points(PlateCarree(), *degrees)[:, :2]
        if len(lost := np.flatnonzero(~np.isfinite(xy).all(1))):
            raise ConfigError(
                f"extra.projection cannot show {len(lost):,} of the points, "
                f"the first at {places.text(lost[0])}.",
                "Give a projection that covers the whole grid.",
                where=self.owner,
            )
        if np.allclose(projection.x_limits, (-180, 180)):
            xy[:, 0] = around(xy[:, 0], central_longitude(xy[:, 0]))
        return xy

    def is_boundary(self, width: int, projection: Callable[[], Projection]) -> Array:
        """Mark the points that a `cutout` added, or else those within `width` points of the edge."""
        if IS_OUTER in self.grid.coords:
            return np.asarray(self.grid.coords[IS_OUTER].values, bool)
        if not self.has_axes:
            return is_near_edge(self.known_places(projection), width)
        ranked = (np.unique(values, return_inverse=True) for values in self.along_axes)
        return np.asarray(
            np.logical_or(*((ranks < width) | (ranks >= len(labels) - width) for labels, ranks in ranked))
        )


def _falls_symmetrically(labels: Array) -> bool:
    steps = np.diff(labels.astype(float))
    if not (len(steps) and (steps < 0).all()):
        return False
    return bool(np.abs(np.cumsum(steps - steps[::-1])).max() <= _EVENNESS * np.abs(steps).min())


def default_projection(places: Places) -> Projection:
    """Return an equal-area projection around a region's middle, or plate carrée for a global grid."""
    x, y, z = mean = places.vectors.mean(0)
    if (places.vectors @ mean).min() <= 0:
        return PlateCarree()
    # Rounded, it is the same on every machine.
    centre = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).round(2)
    return LambertAzimuthalEqualArea(*centre.tolist())
