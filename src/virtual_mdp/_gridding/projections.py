"""Reading a projection as configs and files state it: by cartopy's names, CF's attributes or PROJ's text."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.errors import ConfigError, suggest
from .._core.type_aliases import JsonObject
from .._formats.cf.meanings import projection_text

#: A `pyproj.CRS`. pyproj and cartopy are imported only where a projection is stated.
Crs = Any


def cartopy_projection(stated: object) -> Any:
    """Make the cartopy projection that an `extra.projection` describes."""
    import cartopy.crs

    # The name may come from a dataset's attributes, so nothing but a projection may be looked up.
    classes = {
        name: member
        for name, member in vars(cartopy.crs).items()
        if isinstance(member, type) and issubclass(member, cartopy.crs.CRS) and name[0] != "_"
    }
    keys = stated if isinstance(stated, Mapping) else {}
    name = keys.get("class_name")
    if str(name) not in classes:
        raise ConfigError(
            f"extra.projection.class_name is {'missing' if name is None else repr(name)}.",
            f"Give a cartopy projection and its `kwargs`. {suggest(name, classes)}",
        )
    try:
        kwargs = dict(keys.get("kwargs") or {})
        if globe := kwargs.pop("globe", None):
            kwargs["globe"] = cartopy.crs.Globe(**globe)
        return classes[str(name)](**kwargs)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(
            f"cartopy does not accept extra.projection.kwargs: {error}", f"Give the arguments of its {name}."
        ) from error


def crs_of_cartopy(projection: Any) -> Crs:
    """Translate a cartopy projection. Those in degrees are projections to cartopy, but not to CF."""
    stated = projection.proj4_params
    if stated.get("proj") == "ob_tran":
        return crs_of(
            {
                "grid_mapping_name": "rotated_latitude_longitude",
                "grid_north_pole_latitude": float(stated["o_lat_p"]),
                "grid_north_pole_longitude": math.remainder(stated["lon_0"] - 180, 360),
                "north_pole_grid_longitude": float(stated["o_lon_p"]),
            }
        )
    if stated.get("proj") == "eqc" and not stated.get("lon_0"):
        return crs_of({"grid_mapping_name": "latitude_longitude"})
    if stated.get("proj") == "lcc" and "lat_1" in stated:
        # pyproj gives no CF attributes for a single standard parallel beside the origin.
        stated = {"lat_2": stated["lat_1"], **stated}
    return crs_of(
        {"proj4": " ".join(f"+{key}={value}".removesuffix("=None") for key, value in stated.items())}
    )


def crs_of(stated: JsonObject) -> Crs:
    """Read the attributes of a CF grid mapping, which may be just a text of PROJ's."""
    import pyproj

    text = projection_text(stated)
    is_cf = not {"grid_mapping_name", "crs_wkt", "spatial_ref"}.isdisjoint(stated)
    return pyproj.CRS.from_cf(_with_two_parallels(stated)) if is_cf or not text else pyproj.CRS(text)


def _with_two_parallels(stated: JsonObject) -> dict[str, object]:
    """Repeat a single standard parallel, which pyproj would take for the latitude of the origin."""
    is_conic = stated.get("grid_mapping_name") in ("lambert_conformal_conic", "albers_conical_equal_area")
    if is_conic and "latitude_of_projection_origin" in stated:
        return {**stated, "standard_parallel": np.resize(stated["standard_parallel"], 2).tolist()}
    return dict(stated)
