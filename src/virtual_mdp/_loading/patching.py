"""Where patches lie. Rows and columns are those of the finest grid, and the others' follow by their ratio."""

import hashlib
import itertools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, suggest
from .nested_grids import finest_of, has_block_centres
from .rasters import Raster

#: A number for y, and one for x.
Pair: TypeAlias = tuple[int, int]
_SAME_GRID = (
    "Put it on that grid with `regrid`, or on whole blocks of it with `coarsen`. Or leave out `patch`."
)


@dataclass(frozen=True, eq=False)
class Patching:
    size: Pair
    #: By datastore, how many cells of the finest grid make one of its own.
    ratios: Mapping[str, Pair]
    #: Whether any datastore has a point in each cell.
    is_filled: Array

    @cached_property
    def _units(self) -> list[int]:
        """A patch starts at multiples of these, so that it cuts no grid's cells."""
        return [math.lcm(*along) for along in zip(*self.ratios.values(), strict=True)]

    @cached_property
    def _all_tiles(self) -> list[Pair]:
        rows, columns = (
            [*range(0, length - size, size), length - size]
            for length, size in zip(self.is_filled.shape, self.size, strict=True)
        )
        return list(itertools.product(rows, columns))

    @cached_property
    def tiles(self) -> list[Pair]:
        """The corners of patches that cover every point. The last ones move back to end at the edge."""
        return list(filter(self._has_a_point, self._all_tiles))

    @property
    def random_count(self) -> int:
        """So many random patches have about as many points as the grid."""
        return max(
            1, round(self.is_filled.size / math.prod(self.size) * len(self.tiles) / len(self._all_tiles))
        )

    def random_corner(self, key: tuple[int, ...]) -> Pair:
        """Draw evenly from all patches that have a point. The same `key` gives the same one."""
        counts = [
            (length - size) // unit + 1
            for length, size, unit in zip(self.is_filled.shape, self.size, self._units, strict=True)
        ]
        for attempt in itertools.count():
            # A hash takes a fiftieth of the time that seeding one of numpy's generators does.
            number = int.from_bytes(hashlib.blake2b(repr((*key, attempt)).encode(), digest_size=8).digest())
            row, column = divmod(number % math.prod(counts), counts[1])
            if self._has_a_point(corner := (row * self._units[0], column * self._units[1])):
                break
        return corner

    def _has_a_point(self, corner: Pair) -> bool:
        return bool(self.is_filled[corner] or self.is_filled[_window(corner, self.size, (1, 1))].any())

    def window(self, name: str, corner: Pair) -> tuple[slice, slice]:
        """Return a patch's rows and columns in the grid of one datastore."""
        return _window(corner, self.size, self.ratios[name])

    def is_corner(self, corner: Pair) -> bool:
        limits = zip(corner, self.is_filled.shape, self.size, self._units, strict=True)
        return all(first in range(0, length - size + 1, unit) for first, length, size, unit in limits)


def _window(corner: Pair, size: Pair, ratios: Pair) -> tuple[slice, slice]:
    (row, column), (height, width), (down, across) = corner, size, ratios
    return slice(row // down, (row + height) // down), slice(column // across, (column + width) // across)


def patching_of(patch: object, rasters: Mapping[str, Raster]) -> Patching:
    """Read the argument `patch`. The rasters come by the names that messages give their datastores."""
    for name, raster in rasters.items():
        raster.grid.require_axes(
            "patch", name, "Put it on a regular grid with `regrid`, or leave out `patch`."
        )
    finest = finest_of(rasters)
    size = _size(patch, finest, rasters[finest])
    ratios = {name: _ratios(name, raster, finest, rasters[finest]) for name, raster in rasters.items()}
    is_filled = np.zeros(rasters[finest].shape, bool)
    for name, (down, across) in ratios.items():
        if size[0] % down or size[1] % across:
            raise ConfigError(
                f"A patch of {_text(size)} points of {finest} would cut the cells of {name}, "
                f"which are {_text(ratios[name])} of those.",
                f"Give a multiple of {down} for y, and of {across} for x.",
            )
        is_filled |= (rasters[name].stored >= 0).repeat(down, 0).repeat(across, 1)
    return Patching(size, ratios, is_filled)


def _text(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def _size(patch: object, name: str, raster: Raster) -> Pair:
    if not isinstance(patch, Mapping) or not patch:
        raise ConfigError(
            f"patch is {patch!r}.", 'Give its points along each axis, as in {"y": 64, "x": 64}.'
        )
    axes = {"y": 0, "x": 1} | {axis: number for number, axis in enumerate(raster.axes)}
    given: dict[int, int] = {}
    for key, count in patch.items():
        if key not in axes:
            raise ConfigError(f"patch has {key!r}, which is no axis of {name}.", suggest(key, axes))
        if axes[key] in given:
            raise ConfigError(f"patch names the axis {key!r} twice.", "Give it under one of its names.")
        length = raster.shape[axes[key]]
        if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
            raise ConfigError(
                f"patch has {count!r} for {key}.", f"Give a number of points from 1 to {length}."
            )
        if int(count) > length:
            raise ConfigError(
                f"patch has {count} points along {key}, but the grid of {name} has only {length}.",
                f"Give at most {length}, or leave out {key} to get all of them.",
            )
        given[axes[key]] = int(count)
    return given.get(0, raster.shape[0]), given.get(1, raster.shape[1])


def _ratios(name: str, coarse: Raster, finest: str, fine: Raster) -> Pair:
    if coarse is fine:
        return 1, 1
    (down, rows_left), (across, columns_left) = map(divmod, fine.shape, coarse.shape)
    cause = f"A patch cannot cover the same area in {name}, with {_text(coarse.shape)} points (y x x), as in "
    cause += f"{finest}, with {_text(fine.shape)}"
    if not has_block_centres(coarse, fine):
        raise ConfigError(f"{cause}: its points lie elsewhere.", _SAME_GRID)
    if rows_left or columns_left:
        raise ConfigError(
            f"{cause}: it lacks the last {rows_left} rows and {columns_left} columns.",
            f"Crop the finer grid to its first {fine.shape[0] - rows_left} rows and "
            f"{fine.shape[1] - columns_left} columns, under `subsetting`.",
        )
    return down, across
