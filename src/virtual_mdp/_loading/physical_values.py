"""From an array as a sample has it, back to a Dataset of physical values."""

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._gridding.gridded import to_gridded
from .._plan.features import GRID
from .._reading.lazy_dataset import small_variables
from .sampling import SampledArray


def physical_values(array: SampledArray, values: Array, window: tuple[slice, slice] | None) -> xr.Dataset:
    """`values` are not standardised, and cover `window` or else the whole grid."""
    stored, category = array.raster.stored[window or ...], array.category
    names = ["sample", "step"] if array.offsets else ["sample"]
    leading = values.ndim - stored.ndim - 1
    if values.shape[leading + 1 :] != stored.shape or leading > len(names):
        wanted = ", ".join(map(str, [*(f"[{name}]" for name in names), "feature", *stored.shape]))
        raise ConfigError(
            f"The values have the shape {values.shape}, and not ({wanted}).",
            "Give the whole grid, or one patch together with its `patch`.",
        )
    # Holes get a point too, so that the result has the cells of `values`, and their directions.
    is_stacked_by_rows = tuple(array.raster.axes) == array.raster.grid.axes
    cells = np.arange(stored.size).reshape(stored.shape).ravel("C" if is_stacked_by_rows else "F")
    points, small = stored.ravel()[cells], small_variables(array.plan)
    kept = {
        name: _at(points, variable) if GRID in variable.dims else variable
        for name, variable in small.coords.variables.items()
        if set(variable.dims) <= {GRID, category.feature_dim}
    }
    along_axes = np.unravel_index(cells, stored.shape)
    for number, (name, axis) in enumerate(array.raster.physical_axes.items()):
        labels = axis.values[window[number] if window else ...]
        kept[name] = xr.Variable(GRID, labels[along_axes[number]], axis.attrs)
    dims = [*names[len(names) - leading :], category.feature_dim, GRID]
    on_points = np.where(points < 0, np.nan, values.reshape(*values.shape[: leading + 1], -1)[..., cells])
    return to_gridded(xr.Dataset({category.name: (dims, on_points)}, kept, small.attrs), physical=True)


def _at(points: Array, variable: xr.Variable) -> xr.Variable:
    """Select some points of a coordinate. Its floats, such as latitudes, are NaN for the point -1."""
    selected = variable.to_base_variable().isel({GRID: points})
    return selected.where(xr.Variable(GRID, points >= 0)) if selected.dtype.kind == "f" else selected
