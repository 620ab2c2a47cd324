"""Grids that are the same as the finest one, or whole blocks of it, as `coarsen` makes them."""

from collections.abc import Mapping

import numpy as np

from .._core.arrays import Array
from .._geometry.sphere import around
from .rasters import Raster

# A coarse point may lie this share of a fine cell from the middle of its block.
_TOLERANCE = 0.1


def finest_of(rasters: Mapping[str, Raster]) -> str:
    return max(rasters, key=lambda name: rasters[name].stored.size)


def turned_alike(rasters: Mapping[str, Raster]) -> dict[str, Raster]:
    """Reverse any axis of such a grid that runs against the finest grid's, so that their cells pair up."""
    fine = rasters[finest_of(rasters)]

    def turned(raster: Raster) -> Raster:
        if raster is fine or {len(raster.axes), len(fine.axes)} != {2}:
            return raster
        ways = (raster.reversed(numbers) for numbers in ((), (0,), (1,), (0, 1)))
        return next((way for way in ways if has_block_centres(way, fine)), raster)

    return {name: turned(raster) for name, raster in rasters.items()}


def has_block_centres(coarse: Raster, fine: Raster) -> bool:
    """Tell whether each coarse point lies in the middle of its block of fine points."""
    (rows, down), (columns, across) = (
        (own, finer // own) for own, finer in zip(coarse.shape, fine.shape, strict=True)
    )
    if not (down and across):
        return False
    # Labels may only count the cells, or be those of another projection.
    by_degrees = bool(coarse.grid.lat_lon and fine.grid.lat_lon)
    own, others = _places(coarse, by_degrees), _places(fine, by_degrees)
    if own.dtype.kind != "f" or others.dtype.kind != "f":
        return np.array_equal(own, others)

    def offsets(places: Array, centres: Array) -> Array:
        difference = places - centres
        return np.stack([difference[0], around(difference[1], 0)]) if by_degrees else difference

    steps = [offsets(others[:, 1:], others[:, :-1]), offsets(others[:, :, 1:], others[:, :, :-1])]
    lengths = [np.hypot(*step)[np.isfinite(step[0])] for step in steps]
    slack = _TOLERANCE * min((np.median(each) for each in lengths if len(each)), default=0)
    blocks = others[:, : rows * down, : columns * across].reshape(2, rows, down, columns, across)
    firsts = blocks[:, :, :1, :, :1]
    misses = offsets(offsets(blocks, firsts).mean((2, 4)) + firsts[:, :, 0, :, 0], own)
    # A hole on either side gives NaN, which tells nothing.
    distances = np.hypot(*misses)[~np.isnan(misses[0])]
    return len(distances) > 0 and bool((distances <= slack).all())


def _places(raster: Raster, by_degrees: bool) -> Array:
    """Give each cell's two coordinates, over (coordinate, y, x)."""
    if by_degrees:
        places = [raster.spread(raster.grid.degrees(name)) for name in raster.grid.lat_lon or ()]
    else:
        places = list(np.meshgrid(*(axis.values for axis in raster.axes.values()), indexing="ij"))
    stacked = np.stack(places)
    return stacked.astype(float) if stacked.dtype.kind in "iuf" else stacked
