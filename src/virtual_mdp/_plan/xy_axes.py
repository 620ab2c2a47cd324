"""Telling which of a grid's two axes is x and which is y, by their names and attributes."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

Attributes: TypeAlias = Mapping[Any, Any]

#: The usual names of x and y.
USUAL_AXES = (
    ("x", "y"),
    ("rlon", "rlat"),
    ("grid_longitude", "grid_latitude"),
    ("longitude", "latitude"),
    ("lon", "lat"),
)
_X_NAMES, _Y_NAMES = zip(*USUAL_AXES, ("west_east", "south_north"), strict=True)
_COUNTS_ROWS = re.compile("n?[jy]|rows?|.*[_ ][jy]|nlat|eta.*|north.*", re.IGNORECASE)


def x_or_y(name: str, attrs: Attributes) -> Literal["x", "y"] | None:
    """Say which horizontal axis a dimension is, by a usual name or its CF attributes, or return None."""
    axis, standard_name, units = (attrs.get(key) for key in ("axis", "standard_name", "units"))
    if name.lower() in _Y_NAMES or axis == "Y" or standard_name in _Y_NAMES or units == "degrees_north":
        return "y"
    if name.lower() in _X_NAMES or axis == "X" or standard_name in _X_NAMES or units == "degrees_east":
        return "x"
    return None


def xy_order(axes: Mapping[str, Attributes]) -> tuple[str, str]:
    """Return the names of two axes with x first. If nothing tells them apart, their order stays."""
    first, second = axes
    return (
        named_xy(axes)
        or _with_y_last(axes, lambda name: x_or_y(name, axes[name]) == "y")
        or _with_y_last(axes, lambda name: x_or_y(name, axes[name]) != "x")
        or (first, second)
    )


def named_xy(axes: Mapping[str, Attributes]) -> tuple[str, str] | None:
    """Return x and y if just one of two axes is named or marked as y, or else named as a count of rows.

    The answer goes into the names of stored geometry files, so a new clue belongs in `x_or_y`.
    """

    def is_y(name: str) -> bool:
        is_named = name in _Y_NAMES or name.lower().startswith(("south_north", "y"))
        return is_named or axes[name].get("axis") == "Y" or axes[name].get("units") == "degrees_north"

    return _with_y_last(axes, is_y) or _with_y_last(axes, _COUNTS_ROWS.fullmatch)


def _with_y_last(axes: Mapping[str, Attributes], is_y: Callable[[str], object]) -> tuple[str, str] | None:
    """Order two axes by one clue. Return None unless it fits just one of them."""
    first, second = axes
    if bool(is_y(first)) == bool(is_y(second)):
        return None
    return (second, first) if is_y(first) else (first, second)
