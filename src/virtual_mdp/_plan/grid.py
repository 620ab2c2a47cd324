"""The grid behind `grid_index`: its axes, its latitudes and longitudes, and its digest."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from .._core.arrays import Array
from .._core.digests import digest
from .._core.errors import ConfigError
from .._integrity.checksums import values_checksum
from .features import GRID
from .geography import USUAL_NAMES, find_lat_lon, in_degrees, is_in_radians
from .xy_axes import USUAL_AXES, Attributes, xy_order

#: The coordinate that marks the points which a `cutout` has added.
IS_OUTER = "is_outer"


@dataclass(frozen=True, eq=False)
class Grid:
    """`axes` names the coordinates that were stacked, slowest first. An unstructured grid has none."""

    coords: xr.Dataset
    axes: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.coords.sizes.get(GRID, 0)

    def labels(self, axis: str) -> tuple[Array, Array]:
        """Return an axis's distinct labels in stored order, and each point's position among them."""
        return self._factors[axis]

    def ranks(self, axis: str) -> Array:
        """Return the place of each of an axis's labels, counted from one edge of the grid to the other.

        That is their stored order, unless an area across the seam of the longitudes lies at both ends.
        """
        labels = self.labels(axis)[0]
        ranks = np.arange(len(labels))
        if not self.is_longitude(axis) or len(labels) < 3:
            return ranks
        steps = np.abs((np.diff(labels, append=labels[0]) + 180) % 360 - 180)
        if steps[:-1].max() > 1.5 * steps[-1] > 0:
            return np.roll(ranks, int(steps.argmax()) + 1)
        return ranks

    def require_axes(self, key: str, owner: str, remedy: str) -> None:
        if len(self.axes) != 2:
            raise ConfigError(
                f"{key} cannot be used: {owner} has an unstructured grid, with no two axes.", remedy
            )

    @cached_property
    def _factors(self) -> dict[str, tuple[Array, Array]]:
        return {axis: self._factorize(axis) for axis in self.axes}

    def _factorize(self, axis: str) -> tuple[Array, Array]:
        positions, labels = pd.factorize(self.coords[axis].values)
        if self.size <= len(labels) or self._is_product:
            return labels, positions
        # With points masked out, labels may first appear in another order than they were stored in.
        if axis == self.axes[0]:
            is_falling = labels[0] > labels[-1]
        else:
            steps = np.diff(self.coords[axis].values)
            is_falling = np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0)
        order = np.argsort(labels)[::-1] if is_falling else np.argsort(labels)
        return labels[order], np.argsort(order)[positions]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pd.unique(self.coords[axis].values)) for axis in self.axes)

    @property
    def _is_product(self) -> bool:
        return int(np.prod(self.shape)) == self.size

    @property
    def is_regular(self) -> bool:
        """Whether it has two axes, and a point for every pair of their labels."""
        return len(self.axes) == 2 and self._is_product

    @property
    def text(self) -> str:
        if not self.is_regular:
            return f"{self.size:,} points"
        return f"{self.size:,} points, {self.shape[0]} x {self.shape[1]} ({', '.join(self.axes)})"

    def is_longitude(self, name: str) -> bool:
        attrs = self.coords[name].attrs
        return not is_in_radians(self.coords[name]) and (
            name in USUAL_NAMES["longitude"]
            or attrs.get("standard_name") in ("longitude", "grid_longitude")
            or name == (self.lat_lon or ("", ""))[1]
            or attrs.get("units") == "degrees_east"
        )

    @cached_property
    def lat_lon(self) -> tuple[str, str] | None:
        """The names of its latitudes and longitudes, if any. mdp's copy of WRF output has them over time."""
        variables = self.coords.variables
        on_grid = {name: variable for name, variable in variables.items() if variable.dims == (GRID,)}
        return find_lat_lon(on_grid) or find_lat_lon(
            {name: variable for name, variable in variables.items() if GRID in variable.dims}
        )

    @property
    def follows_meridians(self) -> bool:
        """Whether its two axes are its latitudes and longitudes."""
        return self.lat_lon is not None and set(self.axes) == set(self.lat_lon)

    @property
    def axis_attrs(self) -> dict[str, Attributes]:
        return {axis: self.coords[axis].attrs for axis in self.axes}

    @property
    def xy_axes(self) -> tuple[str, str]:
        """Its two axes with x first. If nothing tells them apart, x is the slower one, as is usual in mdp."""
        return self.lat_lon[::-1] if self.lat_lon and self.follows_meridians else xy_order(self.axis_attrs)

    def degrees(self, name: str) -> Array:
        """Give one of `lat_lon` for each point, in degrees."""
        variable = self.coords.variables[name].to_base_variable()
        first, last = (variable.isel({dim: end for dim in variable.dims if dim != GRID}) for end in (0, -1))
        if variable.ndim > 1 and not first.equals(last):
            raise ConfigError(
                f"{name} changes over time, as in a moving nest, so a point has no one place.",
                "Select by the grid's axes, or give it fixed places with `coords_from`.",
            )
        return in_degrees(first)

    @property
    def identifying(self) -> list[str]:
        """The coordinates that tell one point from another; `grid_index` only counts them."""
        lat_lon = [name for name in self.lat_lon or () if self.coords[name].ndim == 1]
        return list(dict.fromkeys((*self.axes, *lat_lon))) or [GRID]

    @cached_property
    def digest(self) -> str:
        """A hash of the points' coordinates. Graphs are stored under it, so it must not change.

        That is why it leaves out latitudes and longitudes that have no usual or standard name.
        """
        return digest(*self._named_labels) if self.size else ""

    @cached_property
    def checksum(self) -> str:
        """A hash that tells grids apart as `digest` does. It is many times faster, and is never stored."""
        return digest(*map(values_checksum, self._named_labels)) if self.size else ""

    @property
    def _named_labels(self) -> list[Array]:
        names = [name for name in self.identifying if name in (*self.axes, GRID) or self._is_named(name)]
        return [self.coords[name].values for name in names or [GRID]]

    def _is_named(self, name: str) -> bool:
        is_usual = any(name in names for names in USUAL_NAMES.values())
        return is_usual or self.coords[name].attrs.get("standard_name") in USUAL_NAMES


def find_axes(coords: xr.Dataset, stated: tuple[str, ...] | None) -> tuple[str, ...]:
    """Name the stacked coordinates: as the config states them or, without one, as the points show."""

    def on_grid(names: tuple[str, ...]) -> bool:
        return all(name in coords.variables and coords[name].dims == (GRID,) for name in names)

    if stated is not None:
        return stated if on_grid(stated) else ()
    for pair in filter(on_grid, USUAL_AXES):
        if _are_stacked(coords, pair):
            return tuple(sorted(pair, key=lambda name: np.count_nonzero(np.diff(coords[name].values))))
    return ()


def _are_stacked(coords: xr.Dataset, pair: tuple[str, ...]) -> bool:
    """Tell whether two coordinates are axes: many points share each label, as no unstructured cells do."""
    size = coords.sizes[GRID]
    # The first few of a million cells already have too many labels, and are quicker to count.
    for count in (8 * math.isqrt(size), size):
        shape = [len(pd.unique(coords[name].values[:count])) for name in pair]
        if math.prod(shape) > 16 * size:
            return False
    return min(shape) < size
