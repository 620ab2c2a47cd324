"""Placing the points of a projected GRIB grid that does not begin in its south-western corner.

ecCodes sorts the values of such a grid into rows from the south-west, but starts those rows at the message's
first grid point, whichever corner that is.
"""

import numpy as np

from .._core.arrays import Array
from .._core.errors import DataError
from .grib_library import Handle, value_of

_SPACING_KEYS = {
    "lambert": ("DxInMetres", "DyInMetres"),
    "polar_stereographic": ("DxInMetres", "DyInMetres"),
    "mercator": ("DiInMetres", "DjInMetres"),
}
# The last four bits of GRIB 2's scanning mode shift rows or columns by half a cell.
_STAGGERED = 0b1111
# ecCodes scrambles the values of a grid whose every second column is stored backwards.
_ALTERNATE_COLUMNS = 0b110000


def is_misplaced_by_eccodes(handle: Handle) -> bool:
    """Raises DataError for a grid whose points cannot be placed here either."""
    if value_of(handle, "gridType") not in _SPACING_KEYS:
        return False
    mode = value_of(handle, "scanningMode") or 0
    if value_of(handle, "edition") == 2 and (
        mode & _STAGGERED or mode & _ALTERNATE_COLUMNS == _ALTERNATE_COLUMNS
    ):
        raise DataError(
            f"its scanningMode is {mode}, so its grid is staggered or stored in alternate columns, and its "
            "points cannot be placed"
        )
    return bool(value_of(handle, "iScansNegatively") or not value_of(handle, "jScansPositively"))


def stored_points(handle: Handle) -> list[Array]:
    """Return the latitude and the longitude of each value, in the order in which they are stored."""
    import pyproj

    rows, columns = np.indices((value_of(handle, "Ny"), value_of(handle, "Nx")))
    if value_of(handle, "jPointsAreConsecutive"):
        rows, columns = rows.T, columns.T
    if value_of(handle, "alternativeRowScanning"):
        for indices in (rows, columns):
            indices[1::2] = indices[1::2, ::-1].copy()
    width, height = (value_of(handle, key) for key in _SPACING_KEYS[value_of(handle, "gridType")])
    projection = pyproj.Proj(value_of(handle, "projString"))
    first = (value_of(handle, f"{name}OfFirstGridPointInDegrees") for name in ("longitude", "latitude"))
    x, y = projection(*first)
    longitudes, latitudes = projection(
        x + columns.ravel() * (-width if value_of(handle, "iScansNegatively") else width),
        y + rows.ravel() * (height if value_of(handle, "jScansPositively") else -height),
        inverse=True,
    )
    if not np.isfinite(latitudes + longitudes).all():
        raise DataError(f"its grid reaches beyond its projection, {value_of(handle, 'projString')}")
    return [latitudes, longitudes % 360]
