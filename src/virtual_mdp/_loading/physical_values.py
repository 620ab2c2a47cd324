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
    # In their stored order, the points give the axes the directions that they have in the whole grid.
    cells = np.argsort(stored, axis=None)[np.count_nonzero(stored < 0) :]
    coords = small_variables(array.plan).isel({GRID: stored.ravel()[cells]})
    kept = {
        name: variable
        for name, variable in coords.coords.variables.items()
        if set(variable.dims) <= {GRID, category.feature_dim}
    }
    dims = [*names[len(names) - leading :], category.feature_dim, GRID]
    on_points = values.reshape(*values.shape[: leading + 1], -1)[..., cells]
    return to_gridded(xr.Dataset({category.name: (dims, on_points)}, kept, coords.attrs), physical=True)
