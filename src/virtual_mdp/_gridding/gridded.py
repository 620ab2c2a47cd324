"""`to_gridded`: unstacking a dataset in mdp's layout into a lazy variable per feature, over y and x."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._core.library_internals import lazily_indexed
from .._formats.bases.mdp_dataset import stated_grid
from .._plan.features import GRID, feature_attrs
from .._plan.grid import IS_OUTER, Grid, find_axes
from .._plan.interior import interior_of
from .._plan.notes import GRID_ATTRIBUTE
from .._plan.statistic_origins import StatisticKey
from .._plan.transforms.in_datasets import masks_in, transforms_in
from .._plan.transforms.transform import Transform
from .grid_mappings import CRS, find_grid_mapping, is_grid_mapping
from .model_output import refuse_unknown_order, with_state
from .unstacked_array import UnstackedArray

_FEATURE = "_feature"


class _Field(NamedTuple):
    """What becomes one variable of the result."""

    name: str
    long_name: str  # with its array's name before it, for where `name` occurs twice
    source: xr.Variable
    attrs: dict[Any, Any]
    feature_dim: str | None = None  # of the source, if it holds several features
    column: int = 0
    transform: Transform | None = None  # to be undone


def to_gridded(dataset: xr.Dataset, state: object = None, physical: bool = False) -> xr.Dataset:
    """Unstack the grid, or the interior of a cutout. Under `physical`, an unstructured one stays as it is."""
    grid, dataset = _grid_of(dataset, state)
    if len(grid.axes) == 2 or not physical:
        remedy = f"Put it on a regular grid with `regrid` first. `physical=True` keeps it over {GRID}."
        grid.require_axes("to_gridded", "the dataset", remedy)
        axes, points = cells_of(grid)
        mapping = find_grid_mapping(grid, axes, points, may_relabel=physical)
    else:
        axes, points, mapping = {GRID: dataset[GRID].variable}, np.arange(dataset.sizes[GRID]), None
    has_holes = bool((points < 0).any())
    masks = {name: mask.values.astype(bool) for name, mask in masks_in(dataset).items()}

    def gridded(field: _Field, attrs: dict[Any, Any]) -> xr.Variable:
        dtype = field.source.dtype
        if (has_holes or field.transform) and dtype.kind not in "Mm":
            dtype = np.promote_types(dtype, np.float32 if dtype.kind in "biufc" else object)
        array = UnstackedArray(
            field.source, field.feature_dim, field.column, points, dtype, field.transform, masks
        )
        return xr.Variable((*array.leading_dims, *axes), lazily_indexed(array), attrs)

    fields = list(_fields(dataset, physical))
    coords = {
        str(name): gridded(_Field("", "", variable, {}), variable.attrs)
        if GRID in variable.dims
        else variable
        for name, variable in _kept_coordinates(grid, fields).items()
        if name not in axes and name not in masks
    }
    coords |= {**mapping.axes, CRS: xr.Variable((), np.int32(0), mapping.attrs)} if mapping else axes
    variables = {}
    for name, field in zip(_names(fields, list(coords)), fields, strict=True):
        attrs = {key: value for key, value in field.attrs.items() if key != "grid_mapping"}
        variables[name] = gridded(field, attrs | ({"grid_mapping": CRS} if mapping else {}))
    return xr.Dataset(
        variables, coords, {key: dataset.attrs[key] for key in dataset.attrs if key != GRID_ATTRIBUTE}
    )


def _grid_of(dataset: xr.Dataset, state: object) -> tuple[Grid, xr.Dataset]:
    """Return the grid to unstack, and the dataset on it, with `state` in place of its arrays if given."""
    _require_points(dataset, "The dataset")
    if GRID in dataset.xindexes and dataset.indexes[GRID].nlevels > 1:
        dataset = dataset.reset_index(GRID)
    if state is not None:
        dataset = with_state(dataset, state)
    if is_cutout := IS_OUTER in dataset.coords:
        dataset, axes = interior_of(dataset)
        _require_points(dataset, "The interior of the cutout")
    else:
        axes = stated_grid(dataset)[0]
    coords = dataset.coords.to_dataset().assign_attrs(dataset.attrs)
    grid = Grid(coords, find_axes(coords, axes) or find_axes(coords, None))
    if state is not None and not isinstance(state, xr.DataArray) and not is_cutout:
        refuse_unknown_order(grid)
    return grid, dataset


def _require_points(dataset: xr.Dataset, what: str) -> None:
    if dataset.sizes.get(GRID, 0) == 0:
        raise ConfigError(
            f"{what} has no points along {GRID}.", "Give one in mdp's layout, as `open_dataset` returns."
        )


def _kept_coordinates(grid: Grid, fields: Sequence[_Field]) -> dict[Hashable, xr.Variable]:
    """Return the coordinates that describe the result, which has no features to label."""
    variables = grid.coords.variables
    on_grid = [variable for variable in variables.values() if GRID in variable.dims]
    kept_dims = {dim for variable in on_grid for dim in variable.dims}
    kept_dims |= {dim for field in fields for dim in field.source.dims if dim != field.feature_dim}
    return {
        name: variable
        for name, variable in variables.items()
        if name != GRID
        and set(variable.dims) <= kept_dims
        and (variable.dims or _FEATURE not in str(name))
        and not is_grid_mapping(variable)
    }


def cells_of(grid: Grid) -> tuple[dict[str, xr.Variable], Array]:
    """Return the labels of y and of x, and the point that lies in each cell."""
    x_name, y_name = grid.xy_axes
    labels, ranks_of_points = {}, []
    for name in (y_name, x_name):
        (distinct, positions), ranks = grid.labels(name), _ranks(grid, name)
        labels[name] = xr.Variable(name, distinct[np.argsort(ranks)], grid.coords[name].attrs)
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


def _fields(dataset: xr.Dataset, physical: bool) -> Iterator[_Field]:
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
        is_statistic = StatisticKey.of_variable(name) is not None
        transforms = transforms_in(array, dim) if physical else {}
        if transforms and not is_statistic and name != dim.removesuffix(_FEATURE):
            raise ConfigError(
                f"{name} has the transformed features {listing(transforms)}, but may hold differences or "
                "errors, on which a transform cannot be undone.",
                "If it holds values like the state's, pass it as `state=`. Otherwise drop it.",
            )
        for column, feature in enumerate(labels[dim].values):
            long_name, transform = f"{name}_{feature}", transforms.get(str(feature))
            # The mean of logarithms, say, tells nothing of the mean.
            if is_statistic and transform:
                continue
            units = {"units": transform.units} if transform else {}
            yield _Field(
                long_name if is_statistic else str(feature),
                long_name,
                array.variable,
                {**feature_attrs(labels, dim, column), **units, "category": name},
                dim if dim in array.dims else None,
                column,
                transform,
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
