"""A grid's points in rows and columns, and a rectangle of those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.arrays import Array


@dataclass(frozen=True, eq=False)
class Crop:
    """Some rows and columns of a field whose points come row by row."""

    #: The point in each cell of the whole grid, or -1 where a mask has left it out.
    grid: Array
    is_masked: bool
    rows: slice
    columns: slice

    @property
    def cells(self) -> Array:
        return self.grid[self.rows, self.columns]

    @cached_property
    def points(self) -> Array:
        """The point to read for each cell. A hole repeats one of the others, so it costs no further chunk."""
        points = self.cells.ravel()
        return np.where(points < 0, max(0, points.max()), points) if self.is_masked else points

    def copy(self, fields: Array, out: Array) -> None:
        """Copy it from whole `fields` to `out`. Both are contiguous, and over (feature, point)."""
        if self.is_masked:
            # The points lie within the fields, and without a check numpy needs no buffer.
            fields.take(self.points, axis=1, out=out, mode="clip")
        else:
            whole = fields.reshape(-1, *self.grid.shape)
            out.reshape(-1, *self.cells.shape)[...] = whole[:, self.rows, self.columns]

    def mark_holes(self, out: Array) -> None:
        """Put NaN into `out`, which is over (..., cell), wherever there is no point."""
        if self.is_masked:
            np.copyto(out, np.nan, where=self.cells.ravel() < 0)
