"""Putting a model's output in the place of a dataset's state, with the dataset's grid and features."""

from typing import Any

import numpy as np
import xarray as xr

from .._core.errors import ConfigError, listing
from .._plan.features import GRID
from .._plan.grid import Grid
from .grid_mappings import is_grid_mapping

STATE, _FEATURES = "state", "state_feature"
_USUAL_DIMS = ("sample", "step")


def with_state(dataset: xr.Dataset, output: Any) -> xr.Dataset:
    """Return a dataset whose only array is `output`, a DataArray or an array over (..., point, feature)."""
    if _FEATURES not in dataset.dims:
        raise ConfigError(
            f"`state` is given, but the dataset has no dimension {_FEATURES} to name its features.",
            "Select features with a list, even a single one.",
        )
    array = output if isinstance(output, xr.DataArray) else _named(_as_numpy(output), dataset)
    if array.dtype.kind not in "iuf":
        raise ConfigError(f"`state` holds {array.dtype}, and not numbers.", "Give the model's output.")
    if any(array.sizes.get(dim) != dataset.sizes[dim] for dim in (GRID, _FEATURES)):
        raise _other_shape(dict(array.sizes), dataset)
    if GRID in array.xindexes and array.indexes[GRID].nlevels > 1:
        array = array.reset_index(GRID)
    # A time or a member that was selected from the dataset need not be that of the output.
    coords = {
        name: variable
        for name, variable in dataset.coords.variables.items()
        if variable.dims in ((GRID,), (_FEATURES,)) or is_grid_mapping(variable)
    }
    for name in (name for name in coords if name in array.coords):
        _refuse_other_labels(str(name), array.coords.variables[name], coords[name])
    return xr.Dataset({STATE: array.variable}, {**array.coords.variables, **coords}, dataset.attrs)


def refuse_unknown_order(grid: Grid) -> None:
    """Refuse an output without labels on a grid whose points a model may have got in either of two orders."""
    if grid.is_regular and any(grid.ranks(axis)[0] for axis in grid.axes):
        raise ConfigError(
            "The dataset lies across the seam of its longitudes. neural-lam gets such points in another "
            "order, and `state` has no labels to tell which it has.",
            'After neural-lam, take `datastore.get_dataarray("state", split).to_dataset()` as the dataset. '
            "Otherwise give `state` as a DataArray.",
        )


def _as_numpy(output: Any) -> Any:
    if hasattr(output, "detach"):
        # This is a tensor of torch's. numpy lacks some of its short floats.
        tensor = output.detach().cpu()
        output = (tensor.float() if tensor.element_size() < 4 else tensor).numpy()
    try:
        return np.asarray(output)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"`state` is a {type(output).__name__}, and not one array.",
            "Give the model's output as an array, a tensor or a DataArray.",
        ) from error


def _named(values: Any, dataset: xr.Dataset) -> xr.DataArray:
    """Name the leading axes as those of the dataset's state, if they have its shape."""
    if values.shape[-2:] != (dataset.sizes[GRID], dataset.sizes[_FEATURES]):
        raise _other_shape(values.shape, dataset)
    if STATE in dataset:
        state = dataset[STATE]
        dims = [dim for dim in state.dims if dim not in (GRID, _FEATURES)]
        if values.shape[:-2] == tuple(state.sizes[dim] for dim in dims):
            return xr.DataArray(values, state.coords, [*dims, GRID, _FEATURES])
    count = values.ndim - 2
    if count > len(_USUAL_DIMS):
        raise ConfigError(
            f"`state` has the shape {values.shape}, and its first {count} axes cannot be named.",
            f"Give it as an xarray DataArray, with {GRID} and {_FEATURES} among its dimensions.",
        )
    return xr.DataArray(values, dims=[*_USUAL_DIMS[len(_USUAL_DIMS) - count :], GRID, _FEATURES])


def _other_shape(found: object, dataset: xr.Dataset) -> ConfigError:
    return ConfigError(
        f"`state` has the shape {found}, but the dataset needs "
        f"(..., {GRID}: {dataset.sizes[GRID]}, {_FEATURES}: {dataset.sizes[_FEATURES]}).",
        "Give the dataset that the model ran on, or select the same points and features from both.",
    )


def _refuse_other_labels(name: str, found: xr.Variable, wanted: xr.Variable) -> None:
    if not found.to_base_variable().equals(wanted.to_base_variable()):
        raise ConfigError(
            f"`state` has other labels in {name} than the dataset: {listing(found.values, most=5)}, "
            f"against {listing(wanted.values, most=5)}.",
            "Give the dataset that the model ran on, and select from both in the same order.",
        )
