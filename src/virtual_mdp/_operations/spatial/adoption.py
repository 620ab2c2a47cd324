"""`coords_from`: giving a grid the latitudes and longitudes of another file, point by point."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._plan.axis import Axis
from ..._plan.features import GRID
from ..._plan.geography import ATTRIBUTES, DIRECTIONS, find_lat_lon, in_degrees
from ..._plan.plan import Plan
from ..._plan.statistic_origins import Origin
from ..combining.matching import match_axes
from ..label_arrays import nearly_same

_KEY = "coords_from"


class _Places(NamedTuple):
    """One pair of latitude and longitude arrays from a file."""

    file_name: str
    #: Latitudes and longitudes along a first axis, and then over the file's own dimensions.
    degrees: xr.Variable
    labels: Mapping[str, Array]  # of those dimensions that have any

    @property
    def sizes(self) -> dict[str, int]:
        return {str(dim): size for dim, size in list(self.degrees.sizes.items())[1:]}


class Points(NamedTuple):
    """The coordinates of a file. It may have several pairs: for cells, edges and staggered points."""

    file_name: str
    coords: Mapping[str, xr.Variable]

    def fitting(self, dims: Collection[str], size: int) -> _Places:
        """Choose the pair for a grid: one on the same dimensions, or else one with as many points."""
        coords = {name: labels for name, labels in self.coords.items() if labels.ndim}
        on_same_dims = (
            {name: labels for name, labels in coords.items() if set(labels.dims) == set(other.dims)}
            for other in coords.values()
        )
        pairs = [pair for among in (coords, *on_same_dims) if (pair := find_lat_lon(among))]
        if not pairs:
            raise ConfigError(
                f"{_KEY} is {self.file_name}, which has no latitudes and longitudes.",
                "Name a file in which they have those standard names, or the units degrees_north and "
                "degrees_east.",
            )

        def sizes_of(pair: tuple[str, str]) -> dict[Hashable, int]:
            return {dim: length for name in pair for dim, length in coords[name].sizes.items()}

        pair = max(
            pairs,
            key=lambda pair: (set(sizes_of(pair)) == set(dims), math.prod(sizes_of(pair).values()) == size),
        )
        sizes = sizes_of(pair)
        arrays = [xr.Variable(coords[name].dims, in_degrees(coords[name])).set_dims(sizes) for name in pair]
        labels = {str(dim): coords[str(dim)].values for dim in sizes if dim in coords}
        return _Places(self.file_name, xr.Variable.concat(arrays, "the direction"), labels)


def with_points(coords: xr.Dataset, grid_dims: Sequence[str], points: Points) -> xr.Dataset:
    """Add the file's latitudes and longitudes to a source's coordinates. `grid_dims` are in stored order."""
    places = points.fitting(grid_dims, math.prod(coords.sizes[dim] for dim in grid_dims))
    degrees = _on_axes(places, {dim: coords[dim].values for dim in grid_dims}, is_order_known=True)
    return _with_degrees(coords, grid_dims, grid_dims, degrees)


def adopt(plan: Plan, points: Points) -> Plan:
    """Give a Plan the file's latitudes and longitudes, in place of any that it has."""
    grid = plan.grid
    if not grid.size:
        raise ConfigError(f"{_KEY} cannot be used: {plan.name} has no grid.", "Remove the key.")
    places = points.fitting(grid.axes, grid.size)
    is_a_list = list(places.sizes.values()) == [grid.size] and places.sizes.keys() != set(grid.axes)
    if is_a_list or not grid.axes:
        degrees = _on_axes(places, {GRID: np.arange(grid.size)}, is_order_known=True)
    else:
        on_axes = _on_axes(places, {axis: grid.labels(axis)[0] for axis in grid.axes}, is_order_known=False)
        positions = tuple(grid.labels(axis)[1] for axis in grid.axes)
        degrees = np.stack([of_direction[positions] for of_direction in on_axes])
    adopted = replace(plan, coords=_with_degrees(plan.coords, [GRID], grid.axes, degrees))

    def moved(origin: Origin) -> Origin:
        """The points are the same ones, so statistics that were of this grid still are."""
        if origin.labels.get(GRID) != grid.checksum:
            return origin
        return replace(origin, labels={**origin.labels, GRID: adopted.grid.checksum})

    return adopted.map_categories(lambda category: category.map_origins(moved))


def _with_degrees(coords: xr.Dataset, dims: Sequence[str], axes: Sequence[str], degrees: Array) -> xr.Dataset:
    on_grid = {
        name: variable for name, variable in coords.variables.items() if set(dims) & set(variable.dims)
    }
    old_names = find_lat_lon(on_grid) or ()
    if taken := [name for name in (*old_names, *DIRECTIONS) if name in axes]:
        raise ConfigError(
            f"{_KEY} cannot be used: {taken[0]} is an axis of the grid already.", "Remove the key."
        )
    new = {name: (dims, values, ATTRIBUTES[name]) for name, values in zip(DIRECTIONS, degrees, strict=True)}
    return coords.drop_vars(old_names).assign_coords(new)


def _on_axes(points: _Places, axes: Mapping[str, Array], is_order_known: bool) -> Array:
    """Return the degrees shaped (2, *axes). The file's dimensions are matched by name, or else by length."""
    sizes, shape = points.sizes, [len(labels) for labels in axes.values()]
    if sizes.keys() == axes.keys():
        positions = {dim: _positions(points, dim, labels) for dim, labels in axes.items()}
        return points.degrees.isel(positions).transpose(..., *axes).values
    lengths, values = list(sizes.values()), points.degrees.values
    is_ambiguous = not is_order_known and len(set(shape)) < len(shape)
    is_flat = is_order_known and 1 in (len(shape), len(lengths)) and math.prod(shape) == math.prod(lengths)
    if is_flat or (lengths == shape and not is_ambiguous):
        return values.reshape(2, *shape)
    if lengths == shape[::-1] and not is_ambiguous:
        return np.moveaxis(values, 0, -1).T
    wanted = listing(f"{length:,} along {dim}" for dim, length in zip(axes, shape, strict=True))
    found = listing(f"{length:,} along {dim}" for dim, length in sizes.items())
    raise ConfigError(
        f"{_KEY} is {points.file_name}, whose points ({found}) cannot be matched to the grid's ({wanted}).",
        "Name a file of this very grid, with the same names for its dimensions.",
    )


def _positions(points: _Places, dim: str, wanted: Array) -> Array:
    """Find the grid's labels along one of the file's dimensions.

    Without labels to go by, the lengths must be equal: the grid could be any part of a larger file.
    """
    labels, length = points.labels.get(dim), points.sizes[dim]
    only_counts = np.array_equal(wanted, np.arange(len(wanted)))
    if length == len(wanted) and (
        labels is None or nearly_same(xr.Variable(dim, labels), xr.Variable(dim, wanted))
    ):
        return np.arange(length)
    if labels is not None and (length == len(wanted) or not only_counts):
        positions = match_axes(Axis(dim, wanted), Axis(dim, labels))
        if (positions >= 0).all():
            return positions
    if length == len(wanted) and only_counts:
        return np.arange(length)
    raise ConfigError(
        f"{_KEY} is {points.file_name}, which has other points along {dim}: {length:,}, against the grid's "
        f"{len(wanted):,}.",
        "Name a file of this very grid.",
    )
