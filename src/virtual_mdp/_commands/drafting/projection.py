"""The `extra.projection` of a draft: the grid's projection, as cartopy names it."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from ..._config.yaml_writing import inline_yaml
from ..._core.type_aliases import JsonObject
from ..._core.units import same_units
from ..._gridding.projections import crs_of
from ..._plan.geography import PLATE_CARREE, find_lat_lon
from .fields import Field
from .sources import Sources, attributes_of

_ORIGIN = {"lon_0": "central_longitude", "lat_0": "central_latitude"}
_OFFSETS = {"x_0": "false_easting", "y_0": "false_northing"}
# By PROJ's name: cartopy's class, and its arguments by PROJ's names for them.
_CLASSES = {
    "lcc": ("LambertConformal", {**_ORIGIN, **_OFFSETS}),
    "aea": ("AlbersEqualArea", {**_ORIGIN, **_OFFSETS}),
    "laea": ("LambertAzimuthalEqualArea", {**_ORIGIN, **_OFFSETS}),
    "aeqd": ("AzimuthalEquidistant", {**_ORIGIN, **_OFFSETS}),
    "stere": ("Stereographic", {**_ORIGIN, **_OFFSETS, "lat_ts": "true_scale_latitude", "k": "scale_factor"}),
    "tmerc": ("TransverseMercator", {**_ORIGIN, **_OFFSETS, "k": "scale_factor"}),
    "merc": (
        "Mercator",
        {"lon_0": "central_longitude", **_OFFSETS, "lat_ts": "latitude_true_scale", "k": "scale_factor"},
    ),
    "sinu": ("Sinusoidal", {"lon_0": "central_longitude", **_OFFSETS}),
    "ortho": ("Orthographic", _ORIGIN),
}
# The rest of what PROJ states. Any other parameter is one that cartopy's class cannot take.
_DATUM = ("proj", "type", "no_defs", "units", "R", "a", "b", "rf", "f", "ellps", "datum", "towgs84", "south")
# cartopy cuts a conic map off at this latitude on the far side of the equator.
_CUTOFF = 30


class _UnknownError(Exception):
    """The projection cannot be worked out. The message goes into a comment of the draft."""


def follows_meridians(field: Field) -> bool:
    """Tell whether the axes of a field's grid are latitude and longitude."""
    return set(find_lat_lon(field.grid.coords) or ()) == set(field.grid.sizes)


def projection_lines(fields: list[Field], sources: Sources) -> list[str]:
    """Write `extra.projection` from what any of the fields says of their grid, or else a comment on it."""
    try:
        projection = PLATE_CARREE if follows_meridians(fields[0]) else _projection(fields, sources)
    except _UnknownError as reason:
        return [
            "",
            f"# To draw maps, neural-lam needs the grid's projection, as cartopy names it. {reason}.",
            "# extra:",
            f"#   projection: {inline_yaml(PLATE_CARREE)}",
        ]
    return ["", "extra:", f"  projection: {inline_yaml(projection)}"]


def _projection(fields: list[Field], sources: Sources) -> JsonObject:
    import pyproj

    field = fields[0]
    stated = next(_statements(fields, sources), None)
    if stated is None:
        raise _UnknownError("The files state none")
    try:
        if stated.get("grid_mapping_name") == "rotated_latitude_longitude":
            return _rotated_pole(stated)
        crs = crs_of(stated)
    except (pyproj.exceptions.CRSError, KeyError, ValueError, TypeError):
        raise _UnknownError("That of the files is incomplete") from None
    if crs.is_geographic and not crs.is_derived:
        return PLATE_CARREE
    units = [
        field.grid.coords[dim].attrs.get("units") for dim in field.grid.sizes if dim in field.grid.coords
    ]
    if not find_lat_lon(field.grid.coords) and not all(same_units(unit or "m", "m") for unit in units):
        raise _UnknownError("That of the files would misplace the points, whose axes are not in metres")
    return _for_cartopy(crs)


def _statements(fields: list[Field], sources: Sources) -> Iterator[JsonObject]:
    """Yield what the files say, as the attributes of a CF grid mapping."""
    for field in fields:
        attrs = field.first.attrs
        if text := field.first.grid_keys.get("projString"):
            yield {"proj4": text}
        elif "GRIB_latitudeOfSouthernPoleInDegrees" in attrs and "rotated" in attrs.get("GRIB_gridType", ""):
            if not attrs.get("GRIB_angleOfRotationInDegrees"):
                yield {
                    "grid_mapping_name": "rotated_latitude_longitude",
                    "grid_north_pole_latitude": -attrs["GRIB_latitudeOfSouthernPoleInDegrees"],
                    "grid_north_pole_longitude": attrs["GRIB_longitudeOfSouthernPoleInDegrees"] % 360 - 180,
                }
        # The long form is "crs: x y", and may go on to other mappings.
        elif name := re.match(r"\s*([^\s:]+)", str(attrs.get("grid_mapping", ""))):
            yield attributes_of(name[1], sources, field.variables[0][0], field.group)


def _rotated_pole(stated: JsonObject) -> JsonObject:
    kwargs = {
        "pole_longitude": float(stated["grid_north_pole_longitude"]),
        "pole_latitude": float(stated["grid_north_pole_latitude"]),
        "central_rotated_longitude": float(stated.get("north_pole_grid_longitude", 0)),
    }
    return {"class_name": "RotatedPole", "kwargs": kwargs}


def _for_cartopy(crs: Any) -> JsonObject:
    """Translate a `pyproj.CRS` into the name of a cartopy class and its arguments."""
    # PROJ's parameters leave out the datum's name, which pyproj warns of.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        stated = crs.to_dict()
    if stated.get("proj") == "utm":
        meridian, northing = 6 * stated.pop("zone") - 183, 1e7 if "south" in stated else 0
        stated |= {"proj": "tmerc", "lon_0": meridian, "k": 0.9996, "x_0": 5e5, "y_0": northing}
    if "k_0" in stated:
        stated["k"] = stated.pop("k_0")
    if stated.get("k") == 1 and stated.get("proj") != "tmerc":
        del stated["k"]
    class_name, names = _CLASSES.get(stated.get("proj"), (None, {}))
    kwargs = {names[key]: stated.pop(key) for key in names if key in stated}
    if parallels := [stated.pop(key) for key in ("lat_1", "lat_2") if key in stated]:
        kwargs["standard_parallels"] = parallels
        if class_name == "LambertConformal" and sum(parallels) < 0:
            kwargs["cutoff"] = _CUTOFF
    others = [key for key, value in stated.items() if key not in _DATUM and value != 0]
    if class_name is None or others or stated.get("units", "m") != "m":
        raise _UnknownError(f"That of the files, {stated.get('proj')}, could not be translated")
    axes = {
        "semimajor_axis": crs.ellipsoid.semi_major_metre,
        "semiminor_axis": crs.ellipsoid.semi_minor_metre,
    }
    globe = {"ellipse": None, **{key: round(length, 4) for key, length in axes.items()}}
    return {"class_name": class_name, "kwargs": {**kwargs, "globe": globe}}
