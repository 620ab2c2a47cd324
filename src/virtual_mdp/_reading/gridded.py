"""A dataset in mdp's layout, as a lazy variable for each feature over the grid's two axes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._core.library_internals import index_by_axis, lazily_indexed
from .._plan.features import GRID, feature_attrs, ordered_dims
from .._plan.grid import Grid, find_axes, horizontal_first


class _GriddedArray(BackendArray):
    """One feature. `points` is shaped (y, x), with each cell's place along `grid_index`, or -1 for none."""

    def __init__(self, field: xr.Variable, points: Array, has_holes: bool) -> None:
        self._field, self._points = field, points
        self.shape = (*field.shape[:-1], *points.shape)
        self.dtype = np.promote_types(field.dtype, np.float32) if has_holes else field.dtype

    def __getitem__(self, key: object) -> Any:
        return index_by_axis(key, self.shape, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        *leading, rows, columns = key
        points = np.asarray(self._points[rows][..., columns])
        used, places = np.unique(np.maximum(points, 0), return_inverse=True)
        values = np.asarray(
            self._field[(*leading, used)].values[..., places.reshape(points.shape)], self.dtype
        )
        return np.where(points < 0, np.nan, values) if (points < 0).any() else values


def to_gridded(dataset: xr.Dataset, stated_axes: tuple[str, ...] | None) -> xr.Dataset:
    """`stated_axes` are the stacked coordinates as the dataset's attributes name them, if they do."""
    if dataset.sizes.get(GRID, 0) == 0:
        raise ConfigError(
            f"The dataset has no points along {GRID}.", "Give one in mdp's layout, as `open_dataset` returns."
        )
    if GRID in dataset.xindexes:
        dataset = dataset.reset_index(GRID)
    coords = dataset.coords.to_dataset()
    axes = find_axes(coords, stated_axes) or find_axes(coords, None)
    grid = Grid(coords, axes)
    grid.require_axes("to_gridded", "the dataset", "Put it on a regular grid with `regrid` first.")
    x_name, y_name = horizontal_first(coords, axes)
    labels, points = _cells(grid, y_name, x_name)
    has_holes = bool((points < 0).any())

    def gridded(variable: xr.Variable, attrs: dict[Any, Any]) -> xr.Variable:
        dims = ordered_dims(variable.dims, None)
        # Transposing a lazy array slows its reads, and ours are in this order already.
        field = variable if variable.dims == dims else variable.transpose(*dims)
        data = lazily_indexed(_GriddedArray(field, points, has_holes))
        return xr.Variable((*dims[:-1], y_name, x_name), data, attrs)

    features = list(_features(dataset))
    kept_dims = {dim for _, _, variable, _ in features for dim in variable.dims}
    new_coords = {
        name: gridded(variable, variable.attrs) if GRID in variable.dims else variable
        for name, variable in coords.variables.items()
        if name not in (GRID, *axes) and set(variable.dims) <= kept_dims and "_feature" not in str(name)
    }
    new_coords |= {name: xr.Variable(name, labels[name], coords[name].attrs) for name in labels}
    uses = Counter[Hashable]([*new_coords, *(name for _, name, _, _ in features)])
    variables = {
        name if uses[name] == 1 else f"{category}_{name}": gridded(variable, {**attrs, "category": category})
        for category, name, variable, attrs in features
    }
    return xr.Dataset(variables, new_coords, dataset.attrs)


def _cells(grid: Grid, y_name: str, x_name: str) -> tuple[dict[Hashable, Array], Array]:
    """Return the labels of both axes, and the point that lies in each cell."""
    labels, ranks_of_points = dict[Hashable, Array](), []
    for name in (y_name, x_name):
        (distinct, positions), ranks = grid.labels(name), grid.ranks(name)
        labels[name] = distinct[np.argsort(ranks)]
        ranks_of_points.append(ranks[positions])
    points = np.full([len(values) for values in labels.values()], -1)
    points[tuple(ranks_of_points)] = np.arange(grid.size)
    if np.count_nonzero(points >= 0) < grid.size:
        raise ConfigError(
            f"Several points of the dataset have the same {x_name} and {y_name}.", "Select each point once."
        )
    return labels, points


def _features(dataset: xr.Dataset) -> Iterator[tuple[str, str, xr.Variable, dict[str, str]]]:
    """Yield each feature's category, name, values and attributes."""
    for category, array in dataset.data_vars.items():
        dim = f"{category}_feature"
        if GRID not in array.dims or dim not in array.coords:
            continue
        # Selecting a single feature leaves its labels without a dimension.
        labels = xr.Dataset(
            coords={
                name: np.atleast_1d(array[name].values) for name in array.coords if str(name).startswith(dim)
            }
        )
        for column, name in enumerate(labels[dim].values):
            variable = array.variable.isel({dim: column}, missing_dims="ignore")
            yield str(category), str(name), variable, feature_attrs(labels, dim, column)
