"""A datastore's points in rows and columns, whichever way they are stacked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._gridding.grid_mappings import find_grid_mapping
from .._gridding.gridded import cells_of
from .._plan.features import GRID
from .._plan.grid import Grid
from .crops import Crop


@dataclass(frozen=True, eq=False)
class Raster:
    grid: Grid
    #: The labels of y and of x, or of `grid_index` on an unstructured grid.
    axes: dict[str, xr.Variable]
    #: Over those axes, the stored position of the point in each cell, or -1 where a mask has left it out.
    stored: Array

    @classmethod
    def of(cls, grid: Grid) -> "Raster":
        if len(grid.axes) == 2:
            return cls(grid, *cells_of(grid))
        return cls(grid, {GRID: grid.coords[GRID].variable.to_base_variable()}, np.arange(grid.size))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def is_masked(self) -> bool:
        return self.stored.size > self.grid.size

    @property
    def order(self) -> Array:
        """The stored positions of the points, row by row. The loader reads them in this order."""
        return np.asarray(self.stored[self.stored >= 0])

    @cached_property
    def physical_axes(self) -> dict[str, xr.Variable]:
        """The axes as `to_gridded(physical=True)` labels the whole grid, so that patches fit together."""
        if len(self.axes) == 2 and (mapping := find_grid_mapping(self.grid, self.axes, self.stored, True)):
            return {name: mapping.axes[name] for name in self.axes}
        return self.axes

    def reversed(self, numbers: tuple[int, ...]) -> "Raster":
        """Return it with the axes of these numbers in the other direction."""
        axes = {
            name: axis[::-1] if number in numbers else axis
            for number, (name, axis) in enumerate(self.axes.items())
        }
        return Raster(self.grid, axes, np.flip(self.stored, numbers))

    @cached_property
    def _in_order(self) -> Array:
        is_point = self.stored >= 0
        return np.where(is_point, np.cumsum(is_point).reshape(self.shape) - 1, -1)

    def crop(self, window: tuple[slice, slice] | None) -> Crop | None:
        """Say how to get these rows and columns, or all. Return None if that is just all the points."""
        if window is None and not self.is_masked:
            return None
        return Crop(self._in_order, self.is_masked, *(window or (slice(None), slice(None))))

    def spread(self, values: Array) -> Array:
        """Put a value for each stored point into its cell. Holes get NaN."""
        return (
            np.where(self.stored < 0, np.nan, values[self.stored]) if self.is_masked else values[self.stored]
        )

    def coordinates(self) -> xr.Dataset:
        """Return the axes, with the latitudes and longitudes in degrees."""
        names = [name for name in self.grid.lat_lon or () if name not in self.axes]
        places = {name: (list(self.axes), self.spread(self.grid.degrees(name))) for name in names}
        return xr.Dataset(coords={**self.axes, **places}).copy(deep=True)
