"""Knowing latitudes and longitudes by their names, standard names or units, and giving them in degrees."""

import re
from collections.abc import Hashable, Mapping
from typing import Literal, TypeAlias

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .features import Feature

Direction: TypeAlias = Literal["latitude", "longitude"]
DIRECTIONS: tuple[Direction, Direction] = ("latitude", "longitude")
USUAL_NAMES = {"latitude": ("latitude", "lat"), "longitude": ("longitude", "lon")}
ATTRIBUTES = {
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
}
#: The `extra.projection` of a grid whose axes are latitude and longitude.
PLATE_CARREE = {"class_name": "PlateCarree", "kwargs": {}}
_UNITS = {
    "latitude": re.compile(r"degrees?[_ ]?n(orth)?", re.IGNORECASE),
    "longitude": re.compile(r"degrees?[_ ]?e(ast)?", re.IGNORECASE),
}
# A word of a name, such as that of nav_lat, XLONG_M or gridlat_0, or a whole long name.
_WORDS = {
    "latitude": re.compile(r"(grid|[cgtx])?lat(itude)?s?(2d)?", re.IGNORECASE),
    "longitude": re.compile(r"(grid|[cgtx])?lon(g|gitude)?s?(2d)?", re.IGNORECASE),
}
_NOT_THE_POINTS = re.compile("rot|bnd|bound|vert|corner|pole|sin|cos", re.IGNORECASE)
_RADIANS = ("radian", "radians", "rad")
# Axes of a rotated grid sometimes claim the units of true latitudes and longitudes.
_ROTATED_NAMES = ("rlat", "rlon", "srlat", "srlon", "grid_latitude", "grid_longitude")


def _rank(name: Hashable, variable: xr.Variable, direction: Direction) -> int | None:
    """Rank the evidence that a variable holds latitudes, or longitudes: 0 is the best, and None is none."""
    standard_name = variable.attrs.get("standard_name")
    if standard_name == f"grid_{direction}":
        # ICON's grid files give their true coordinates this name, and no rotated grid is in radians.
        return 2 if is_in_radians(variable) and name not in _ROTATED_NAMES else None
    if name in USUAL_NAMES[direction]:
        return USUAL_NAMES[direction].index(name)
    if standard_name == direction:
        return 2
    if standard_name or name in _ROTATED_NAMES:
        return None
    if _UNITS[direction].fullmatch(str(variable.attrs.get("units")).strip()):
        return 3
    return 4 if _is_called(direction, str(name), variable) else None


def _is_called(direction: Direction, name: str, variable: xr.Variable) -> bool:
    """Tell whether a variable is named like latitudes, or longitudes, and has no units but of an angle."""
    units, long_name = (str(variable.attrs.get(key, "")).strip() for key in ("units", "long_name"))
    is_angle = units.lower().startswith("deg") or is_in_radians(variable)
    if variable.dtype.kind != "f" or (units and not is_angle) or _NOT_THE_POINTS.search(name + long_name):
        return False
    # Without units, "long" in long_wave is no evidence.
    words = [word for word in name.split("_") if is_angle or word.lower() != "long"]
    return any(_WORDS[direction].fullmatch(word) for word in (*words, long_name))


def is_geographic(name: Hashable, variable: xr.Variable) -> bool:
    return any(_rank(name, variable, direction) is not None for direction in DIRECTIONS)


def find_lat_lon(
    variables: Mapping[Hashable, xr.Variable] | Mapping[str, xr.Variable],
) -> tuple[str, str] | None:
    """Name the latitudes and the longitudes among `variables`, or return None unless both are there."""
    found = []
    for direction in DIRECTIONS:
        ranks = {str(name): _rank(name, variable, direction) for name, variable in variables.items()}
        candidates = {name: rank for name, rank in ranks.items() if rank is not None}
        if not candidates:
            return None
        found.append(min(candidates, key=candidates.__getitem__))
    return found[0], found[1]


def is_in_radians(variable: xr.Variable | xr.DataArray | Feature) -> bool:
    return str(variable.attrs.get("units")).strip().lower() in _RADIANS


def in_degrees(variable: xr.Variable) -> Array:
    return np.degrees(variable.values) if is_in_radians(variable) else variable.values
