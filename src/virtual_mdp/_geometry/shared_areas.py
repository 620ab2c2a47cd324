"""The areas that the cells of two grids have in common, which are the weights of conservative regridding."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._core.arrays import Array, spans_spelled_out
from .axes import cell_bounds, latitude_bounds
from .cells import Cells, in_the_plane
from .lattice import Lattice, NoProjectionError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Where two cells have a side in common, rounding leaves an overlap of up to this share of the smaller one.
_SLIVER = 1e-5
# The cosine of the farthest that a target may lie from its middle, in a plane that keeps areas.
_FARTHEST = -0.5


class SharedAreas(NamedTuple):
    """A sparse matrix with a row for each target cell, whose shares of the source's cells add up to 1."""

    starts: Array
    points: Array
    shares: Array
    is_inside: Array  # whether the target's point lies in a cell of the source


def shared_areas(source: Lattice, target: Lattice) -> SharedAreas:
    if source.on_meridians and target.on_meridians:
        areas, is_inside = _between_meridians(source.on_meridians, target.on_meridians)
    else:
        areas, is_inside = _in_a_plane(source.on_meridians or source, target.on_meridians or target)
    areas.sort_indices()
    counts = np.diff(areas.indptr)
    shares = areas.data / np.repeat(areas.sum(1), counts)
    return SharedAreas(areas.indptr, areas.indices, shares, is_inside & (counts > 0))


def _between_meridians(source: Lattice, target: Lattice) -> tuple["csr_array", Array]:
    """Return the shared areas of two lat-lon grids, and which targets are inside the source.

    A cell's area is its width in longitude times its height in the sine of the latitude.
    """
    from scipy.sparse import csr_array, kron

    rounding = 360 * max(
        np.finfo(np.result_type(some.places.longitudes, "f4")).eps for some in (source, target)
    )
    eastwards, wanted_east = (np.sort(cell_bounds(some.x)) for some in (source, target))
    northwards, wanted_north = (np.sort(latitude_bounds(some.y)) for some in (source, target))
    shifts = 360 * (np.round((target.x.mean() - source.x.mean()) / 360) + np.array([-1, 0, 1]))
    widths = sum(_overlaps(wanted_east, eastwards + shift, rounding) for shift in shifts)
    sines, wanted_sines = (np.sin(np.radians(bounds)) for bounds in (northwards, wanted_north))
    heights = _overlaps(wanted_sines, sines, 0).multiply(_overlaps(wanted_north, northwards, rounding) > 0)
    cells, wanted_cells = (some.columns * len(some.y) + some.rows for some in (source, target))
    areas = csr_array(kron(widths, heights, "csr"))[wanted_cells][:, cells]
    areas.eliminate_zeros()

    def around(labels: Array) -> Array:
        return np.stack([labels - rounding, labels + rounding], -1)

    in_column = sum(_overlaps(around(target.x), eastwards + shift, 0) for shift in shifts)
    holding = csr_array(kron(in_column, _overlaps(around(target.y), northwards, 0), "csr"))
    return areas, holding[wanted_cells][:, cells].sum(1) > 0


def _overlaps(wanted: Array, bounds: Array, least: float) -> "csr_array":
    """Give the length that each wanted interval shares with each of `bounds`, which follow one another."""
    from scipy.sparse import csr_array

    order = np.argsort(bounds[:, 0])
    firsts = np.searchsorted(bounds[order, 1], wanted[:, 0])
    counts = np.maximum(np.searchsorted(bounds[order, 0], wanted[:, 1], "right") - firsts, 0)
    rows, columns = np.repeat(np.arange(len(wanted)), counts), order[spans_spelled_out(firsts, counts)]
    lengths = np.minimum(wanted[rows, 1], bounds[columns, 1]) - np.maximum(
        wanted[rows, 0], bounds[columns, 0]
    )
    is_kept = lengths > least
    return csr_array((lengths[is_kept], (rows[is_kept], columns[is_kept])), shape=(len(wanted), len(bounds)))


def _in_a_plane(source: Lattice, target: Lattice) -> tuple["csr_array", Array]:
    """Intersect the cells as polygons, in Lambert's equal-area projection around the target."""
    import shapely
    from scipy.sparse import csr_array

    middle = target.places.vectors.sum(0)
    middle /= np.linalg.norm(middle) or 1
    lowest = (target.places.vectors @ middle).min()
    if lowest <= _FARTHEST or not middle.any():
        raise NoProjectionError("cover most of the globe, without both following its meridians")
    source_cells, target_cells = Cells.of(source, target), Cells.of(target, source)
    sides = [max(source_cells.sides), max(target_cells.sides)]
    reach = np.arccos(min(lowest, 1)) + 2 * max(sides)
    nearby = np.flatnonzero(source.places.vectors @ middle >= np.cos(min(reach, 2.8)))
    # Pieces as short as the finer grid's sides let the sides of two aligned grids coincide.
    cells = source_cells.polygons(nearby, min(sides), middle)
    wanted = target_cells.polygons(np.arange(len(target.places)), min(sides), middle)

    tree = shapely.STRtree(cells)
    rows, columns = tree.query(wanted, "intersects")
    shapely.prepare(wanted)
    own_areas = shapely.area(cells)[columns]
    areas, is_cut = own_areas.copy(), ~shapely.contains_properly(wanted[rows], cells[columns])
    areas[is_cut] = shapely.area(shapely.intersection(wanted[rows[is_cut]], cells[columns[is_cut]]))
    is_kept = areas > _SLIVER * np.minimum(own_areas, shapely.area(wanted)[rows])
    shape = (len(target.places), len(source.places))
    matrix = csr_array((areas[is_kept], (rows[is_kept], nearby[columns[is_kept]])), shape=shape)

    is_inside = np.zeros(len(target.places), bool)
    centres = shapely.points(in_the_plane(target.places.vectors, middle))
    is_inside[tree.query(centres, "dwithin", distance=min(sides) / 100)[0]] = True
    return matrix, is_inside
