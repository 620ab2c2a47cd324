"""The projection of a GRIB grid, and placing its points where ecCodes fails to.

ecCodes sorts the values of a projected grid into rows from the south-west, but starts those rows at the
message's first grid point, whichever corner that is. It has no points for a polar grid on an ellipsoid.
"""

import numpy as np

from ...._core.arrays import Array
from ...._core.errors import DataError
from .grib_library import Handle, library, value_of

_SPACING_KEYS = {
    "lambert": ("DxInMetres", "DyInMetres"),
    "polar_stereographic": ("DxInMetres", "DyInMetres"),
    "mercator": ("DiInMetres", "DjInMetres"),
}
# The last four bits of GRIB 2's scanning mode shift rows or columns by half a cell.
_STAGGERED = 0b1111
# ecCodes scrambles the values of a grid whose every second column is stored backwards.
_ALTERNATE_COLUMNS = 0b110000


def is_projected(handle: Handle) -> bool:
    """Tell whether `stored_points` knows its type of grid."""
    return value_of(handle, "gridType") in _SPACING_KEYS


def proj_string(handle: Handle, longitudes: Array) -> str | None:
    try:
        text = str(library().codes_get(handle, "projString"))
    except library().CodesInternalError:
        return None
    # A Mercator grid states no central meridian. ecCodes takes Greenwich, which cuts the Pacific in two.
    is_cut = np.ptp((longitudes + 180) % 360) > np.ptp(longitudes % 360) + 1
    is_mercator = value_of(handle, "gridType") == "mercator"
    return text.replace("+lon_0=0 ", "+lon_0=180 ") if is_mercator and is_cut else text


def is_misplaced_by_eccodes(handle: Handle) -> bool:
    """Tell whether a projected grid starts elsewhere than in the south-west, where ecCodes assumes it does.

    Raises DataError for a grid whose points cannot be placed here either.
    """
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
