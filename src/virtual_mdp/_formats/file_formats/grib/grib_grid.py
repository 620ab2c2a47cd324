"""The grid of a GRIB message: its shape, its latitudes and longitudes, and the order of its values.

The values lie where ecCodes' point iterator puts them. For grids of latitudes and longitudes the iterator
follows the stored order. For most projections it sorts the values into rows from the south-west, which cfgrib
does not follow. Where it ignores that every second row is stored backwards, those rows are turned round here.
Where it starts a projected grid in the wrong corner, or has no points for it, `grib_projection` places the
points.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...._core.arrays import Array
from ...._core.errors import DataError
from ...._core.type_aliases import JsonObject
from ...._plan.geography import ATTRIBUTES
from .grib_library import Handle, library, value_of
from .grib_projection import is_misplaced_by_eccodes, is_projected, proj_string, stored_points

# The dimensions have cfgrib's names. Any other type of grid is a list of points.
_REGULAR = ("regular_ll", "regular_gg")
_CURVED = (
    "rotated_ll",
    "rotated_gg",
    "lambert",
    "lambert_azimuthal_equal_area",
    "albers",
    "polar_stereographic",
)
DESCRIBING_KEYS = (
    "gridType",
    "numberOfPoints",
    "Ni",
    "Nj",
    "iScansNegatively",
    "jScansPositively",
    "latitudeOfFirstGridPointInDegrees",
    "longitudeOfFirstGridPointInDegrees",
    "md5GridSection",
)
_ROWS_FROM_THE_SOUTH_WEST = 64


class GribGrid(NamedTuple):
    sizes: dict[str, int]
    coords: dict[str, xr.Variable]  # none if the message does not say where its points are
    keys: JsonObject  # that describe it
    #: Whether its values need `point_order`, and not just the turning of alternate rows.
    is_reordered: bool


@dataclass(frozen=True)
class _OfOneGrid:
    """A message that equals any other on the same grid, so that each grid is worked out once."""

    handle: Handle = field(compare=False)
    section: tuple[int, str]

    @classmethod
    def of(cls, handle: Handle) -> "_OfOneGrid":
        return cls(handle, (value_of(handle, "edition"), value_of(handle, "md5GridSection")))


def point_order(handle: Handle) -> Array:
    """For each point of the grid, row by row, give its position among the stored values."""
    return _orders(_OfOneGrid.of(handle))[0].ravel()


def turn_alternate_rows(rows: Array) -> None:
    rows[1::2] = rows[1::2, ::-1].copy()


def refuse_undescribed_grid(handle: Handle) -> None:
    """GRIB1 may give just a number from its centre's catalogue, of which ecCodes knows too little."""
    if value_of(handle, "gridDescriptionSectionPresent") == 0:
        number = value_of(handle, "gridDefinition")
        raise DataError(f"a message does not describe its grid, and has only the number {number} for it")


def grid_of(handle: Handle) -> GribGrid:
    refuse_undescribed_grid(handle)
    grid_type = value_of(handle, "gridType")
    stored, iterated = _orders(_OfOneGrid.of(handle))
    dims = ("latitude", "longitude") if grid_type in _REGULAR else ("y", "x")
    sizes = dict(zip(dims if stored.ndim == 2 else ("values",), stored.shape, strict=True))
    coords = {}
    points = _iterated_points(handle)
    if is_projected(handle) and (is_misplaced_by_eccodes(handle) or not points):
        points, iterated = stored_points(handle), stored
    if points:
        for axis, (name, degrees) in enumerate(zip(ATTRIBUTES, points, strict=True)):
            coords[name] = xr.Variable(
                list(sizes), degrees[iterated], {**ATTRIBUTES[name], "long_name": name}
            )
            if grid_type in _REGULAR:
                coords[name] = coords[name].isel({dims[1 - axis]: 0}).copy()
    if grid_type in _REGULAR and coords and coords["latitude"][0] > coords["latitude"][-1]:
        coords["latitude"].attrs["stored_direction"] = "decreasing"
    plain = np.arange(stored.size).reshape(stored.shape)
    if stored.ndim == 2 and value_of(handle, "alternativeRowScanning"):
        turn_alternate_rows(plain)
    keys = {key: value_of(handle, key) for key in DESCRIBING_KEYS}
    if coords and not grid_type.endswith(("_ll", "_gg")):
        keys["projString"] = proj_string(handle, points[1])
    return GribGrid(sizes, coords, keys, not np.array_equal(stored, plain))


def _iterated_points(handle: Handle) -> list[Array]:
    """Return the latitudes and longitudes in the iterator's order. An unstructured grid has none."""
    eccodes = library()
    try:
        return [eccodes.codes_get_array(handle, key) for key in ("latitudes", "longitudes")]
    except eccodes.CodesInternalError:
        return []


@functools.lru_cache(maxsize=4)
def _orders(message: _OfOneGrid) -> tuple[Array, Array]:
    """Give each point's position among the stored values, and in the iterator's order."""
    handle, grid_type = message.handle, value_of(message.handle, "gridType")
    iterated = np.arange(value_of(handle, "numberOfPoints"))
    stored = _sorted_by_iterator(handle, iterated)
    if grid_type not in (*_REGULAR, *_CURVED):
        return stored, iterated
    shape = value_of(handle, "Ny"), value_of(handle, "Nx")
    if shape[0] * shape[1] != len(stored):
        raise DataError(f"a message has {len(stored):,} values for a grid of {shape[1]} by {shape[0]} points")
    if not np.array_equal(stored, iterated):
        return stored.reshape(shape), iterated.reshape(shape)
    has_columns_first = value_of(handle, "jPointsAreConsecutive")
    iterated = iterated.reshape(shape[::-1] if has_columns_first else shape)
    stored = iterated.copy()
    if value_of(handle, "alternativeRowScanning"):
        turn_alternate_rows(stored)
        if _iterator_turns_round(handle, iterated):
            iterated = stored
    if has_columns_first:
        stored, iterated = stored.T, iterated.T
    if grid_type in _REGULAR and value_of(handle, "iScansNegatively"):
        stored, iterated = stored[:, ::-1], iterated[:, ::-1]
    return stored, iterated


def _sorted_by_iterator(handle: Handle, positions: Array) -> Array:
    """Find the order in which the iterator gives the values, from a copy whose values are their positions."""
    is_plain = value_of(handle, "scanningMode") in (None, _ROWS_FROM_THE_SOUTH_WEST)
    if is_plain or value_of(handle, "gridType").endswith(("_ll", "_gg")) or not _iterated_points(handle):
        return positions
    eccodes = library()
    copy = eccodes.codes_clone(handle, headers_only=True)
    try:
        packing = {"bitmapPresent": 0, "packingType": "grid_simple", "decimalScaleFactor": 0}
        for key, value in {**packing, "bitsPerValue": len(positions).bit_length() + 1}.items():
            eccodes.codes_set(copy, key, value)
        eccodes.codes_set_values(copy, positions.astype(np.float64))
        order: Array = np.rint(eccodes.codes_get_array(copy, "latLonValues")[2::3]).astype(np.int64)
    finally:
        eccodes.codes_release(copy)
    assert np.array_equal(np.sort(order), positions), "ecCodes did not give each value once"
    return order


def _iterator_turns_round(handle: Handle, lines: Array) -> bool:
    """Tell whether the iterator's second line runs against its first."""
    points = _iterated_points(handle)
    if not points or min(lines.shape) < 2:
        return False
    steps = (np.diff([degrees[lines[:2, :2]] for degrees in points])[..., 0] + 180) % 360 - 180
    return bool(steps[:, 0] @ steps[:, 1] < 0)
