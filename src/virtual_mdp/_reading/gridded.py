"""`to_gridded`: unstacking a dataset in mdp's layout into a lazy variable per feature, over y and x."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._core.library_internals import index_by_axis, lazily_indexed
from .._plan.features import GRID, feature_attrs, ordered_dims
from .._plan.grid import Grid, find_axes
from .._plan.statistic_origins import StatisticKey

_FEATURE = "_feature"


class _Field(NamedTuple):
    """What becomes one variable of the result."""

    name: str
    long_name: str  # with its array's name before it, for where `name` occurs twice
    values: xr.Variable
    attrs: dict[Any, Any]


class _GriddedArray(BackendArray):
    """One feature, unstacked on reading. `points` has each (y, x) cell's `grid_index`, or -1 for none."""

    def __init__(self, field: xr.Variable, points: Array, has_holes: bool) -> None:
        self._field, self._points = field, points
        self.shape = (*field.shape[:-1], *points.shape)
        self.dtype: np.dtype[Any] = field.dtype
        if has_holes and field.dtype.kind not in "Mm":
            self.dtype = np.promote_types(field.dtype, np.float32 if field.dtype.kind in "biufc" else object)

    def __getitem__(self, key: object) -> Any:
        return index_by_axis(key, self.shape, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        *leading, rows, columns = key
        points = np.asarray(self._points[rows][..., columns])
        used, places = np.unique(np.maximum(points, 0), return_inverse=True)
        values = np.asarray(
            self._field[(*leading, used)].values[..., places.reshape(points.shape)], self.dtype
        )
        if not (points < 0).any():
            return values
        return np.where(
            points < 0, np.array("NaT" if self.dtype.kind in "Mm" else np.nan, self.dtype), values
        )


def to_gridded(dataset: xr.Dataset, stated_axes: tuple[str, ...] | None) -> xr.Dataset:
    """Unstack the grid. `stated_axes` are the stacked coordinates, if the dataset's attributes name them."""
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
    x_name, y_name = grid.xy_axes
    labels, points = _cells(grid, y_name, x_name)
    has_holes = bool((points < 0).any())

    def gridded(variable: xr.Variable, attrs: dict[Any, Any]) -> xr.Variable:
        dims = ordered_dims(variable.dims, None)
        # Transposing a lazy array slows its reads, and ours are in this order already.
        field = variable if variable.dims == dims else variable.transpose(*dims)
        data = lazily_indexed(_GriddedArray(field, points, has_holes))
        return xr.Variable((*dims[:-1], y_name, x_name), data, attrs)

    fields = list(_fields(dataset))
    on_grid = [variable for variable in coords.variables.values() if GRID in variable.dims]
    kept_dims = {dim for variable in (*(field.values for field in fields), *on_grid) for dim in variable.dims}
    new_coords = {
        name: gridded(variable, variable.attrs) if GRID in variable.dims else variable
        for name, variable in coords.variables.items()
        if name not in (GRID, *axes)
        and set(variable.dims) <= kept_dims
        and (variable.dims or _FEATURE not in str(name))
    }
    new_coords |= {name: xr.Variable(name, labels[name], coords[name].attrs) for name in labels}
    variables = {
        name: gridded(field.values, field.attrs)
        for name, field in zip(_names(fields, list(new_coords)), fields, strict=True)
    }
    return xr.Dataset(variables, new_coords, dataset.attrs)


def _cells(grid: Grid, y_name: str, x_name: str) -> tuple[dict[Hashable, Array], Array]:
    """Return the labels of both axes, and the point that lies in each cell."""
    labels, ranks_of_points = dict[Hashable, Array](), []
    for name in (y_name, x_name):
        (distinct, positions), ranks = grid.labels(name), _ranks(grid, name)
        labels[name] = distinct[np.argsort(ranks)]
        ranks_of_points.append(ranks[positions])
    points = np.full([len(values) for values in labels.values()], -1)
    points[tuple(ranks_of_points)] = np.arange(grid.size)
    if np.count_nonzero(points >= 0) < grid.size:
        raise ConfigError(
            f"Several points of the dataset have the same {x_name} and {y_name}.", "Select each point once."
        )
    return labels, points


def _ranks(grid: Grid, axis: str) -> Array:
    """Number an axis's labels in their stored direction or, if the points were reordered, as they rise."""
    distinct, ranks = grid.labels(axis)[0], grid.ranks(axis)
    if distinct.dtype.kind not in "iuf":
        return ranks
    stored = distinct[np.argsort(ranks)].astype(np.float64)
    # Longitudes may run on across their seam, but not round the earth again.
    unwrapped = np.unwrap(stored, period=360)
    steps = np.diff(unwrapped if grid.is_longitude(axis) and np.ptp(unwrapped) <= 360 else stored)
    return ranks if (steps > 0).all() or (steps < 0).all() else np.argsort(np.argsort(distinct))


def _fields(dataset: xr.Dataset) -> Iterator[_Field]:
    """Yield all that lies on the grid: each feature of an array that has any, and other arrays whole."""
    for array_name, array in dataset.data_vars.items():
        if GRID not in array.dims:
            continue
        name, dim = str(array_name), _feature_dim(array)
        if dim is None:
            yield _Field(name, name, array.variable, dict(array.attrs))
            continue
        # Selecting a single feature leaves its labels without a dimension.
        labels = xr.Dataset(
            coords={
                label: np.atleast_1d(array[label].values)
                for label in array.coords
                if str(label).startswith(dim)
            }
        )
        for column, feature in enumerate(labels[dim].values):
            long_name = f"{name}_{feature}"
            yield _Field(
                long_name if StatisticKey.of_variable(name) else str(feature),
                long_name,
                array.variable.isel({dim: column}, missing_dims="ignore"),
                {**feature_attrs(labels, dim, column), "category": name},
            )


def _feature_dim(array: xr.DataArray) -> str | None:
    """Name the array's dimension of features. If selecting one has dropped it, find its coordinate."""
    among_dims = (str(dim) for dim in array.dims if str(dim).endswith(_FEATURE))
    candidates = (*among_dims, f"{array.name}{_FEATURE}", array.attrs.get("variables_mapping_dim"))
    return next((dim for dim in candidates if dim in array.coords), None)


def _names(fields: Sequence[_Field], taken: Sequence[Hashable]) -> list[str]:
    uses = Counter([*taken, *(field.name for field in fields)])
    names = [field.name if uses[field.name] == 1 else field.long_name for field in fields]
    if repeated := [str(name) for name, count in Counter([*taken, *names]).items() if count > 1]:
        raise ConfigError(
            f"Several variables of the result would be named {listing(repeated)}.",
            "Select each feature once, or rename one of them.",
        )
    return names
