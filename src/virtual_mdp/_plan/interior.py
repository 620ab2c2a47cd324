"""The axes of a cutout's inner grid, which the cutout keeps so that its interior can be unstacked again.

They are coordinates such as `inner_x`, and NaN at the outer points. An attribute of `is_outer` lists them.
"""

import json

import numpy as np
import xarray as xr

from .._core.arrays import as_indexer, compact
from .._core.text import jsonable
from .features import GRID
from .grid import IS_OUTER, Grid

_PREFIX, _AXES_ATTRIBUTE = "inner_", "inner_axes"


def cutout_coordinates(inner: Grid, outer_count: int) -> dict[str, xr.Variable]:
    """Return `is_outer` and the inner axes, for the points of `inner` followed by the outer ones."""
    names = inner.axes if len(inner.axes) == 2 else ()
    axes = {name: inner.coords.variables[name] for name in names}
    # Their attributes are kept apart, or the axes might be taken for those of the whole cutout.
    described = {name: {"dtype": axis.dtype.str, "attrs": axis.attrs} for name, axis in axes.items()}
    is_outer = np.arange(inner.size + outer_count) >= inner.size
    coords = {IS_OUTER: xr.Variable(GRID, is_outer, {_AXES_ATTRIBUTE: json.dumps(jsonable(described))})}
    for name, axis in axes.items():
        coords[_PREFIX + name] = xr.Variable(GRID, axis.values).pad({GRID: (0, outer_count)})
    return coords


def interior_of(cutout: xr.Dataset) -> tuple[xr.Dataset, tuple[str, ...]]:
    """Select the inner points of a cutout. Return them with the names of their axes, which they get back."""
    is_outer = cutout.variables[IS_OUTER]
    points = as_indexer(compact(np.flatnonzero(is_outer.values == 0)))
    interior = cutout.isel({GRID: points}).drop_vars(IS_OUTER)
    axes = {
        name: xr.Variable(GRID, interior[_PREFIX + name].values.astype(axis["dtype"]), axis["attrs"])
        for name, axis in json.loads(is_outer.attrs.get(_AXES_ATTRIBUTE, "{}")).items()
        if _PREFIX + name in interior
    }
    return interior.drop_vars([_PREFIX + name for name in axes]).assign_coords(axes), tuple(axes)
