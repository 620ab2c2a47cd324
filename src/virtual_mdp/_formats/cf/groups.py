"""Opening a group of a NetCDF or zarr source as one dataset, with the coordinates of the groups above it."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xarray as xr

from ..._core.errors import DataError, suggest
from .coordinates import dims_of, named_coordinates

_COORDINATE_STANDARD_NAMES = ("latitude", "longitude", "time")
# Models give these to coordinates that nothing else marks. They are in lower case.
_COORDINATE_NAMES = ("lat", "lon", "latitude", "longitude", "times")


def no_such_group(source: str, group: str, groups: Sequence[str]) -> DataError:
    return DataError(
        f"{source} has no group '{group}', which the input's `group` names.",
        suggest(group, groups) if groups else "It has no groups at all, so remove that key.",
    )


def with_inherited(
    group: str, has_group: Callable[[str], bool], open_group: Callable[[str], xr.Dataset]
) -> tuple[xr.Dataset, dict[str, str]]:
    """Open a group. It gets the coordinates and attributes of the groups above it; the nearest wins.

    Return it undecoded, with each variable's path from the source's root. The root's own path is empty.
    """
    own = open_group(group)
    paths = {str(name): posixpath.join(group, str(name)) for name in own.variables}
    if not group:
        return own, paths
    variables = {str(name): variable.copy(deep=False) for name, variable in own.variables.items()}
    attrs, sizes = dict(own.attrs), own.sizes
    listed = str(attrs.get("coordinates", "")).split()
    named = named_coordinates(own)

    def take(name: str, origin: str, dataset: xr.Dataset) -> bool:
        """Add a variable of another group, if it lies on the same points."""
        if name in variables:
            return paths[name] == posixpath.join(origin, name)
        variable = dataset.variables[name]
        if any(dim not in sizes for dim in dims_of(variable)):
            return False
        for dim, size in variable.sizes.items():
            labels, theirs = variables.get(str(dim)), dataset.variables.get(dim)
            if sizes.get(dim, size) != size or not _may_be_the_same(labels, theirs):
                return False
        variables[name], paths[name] = variable.copy(deep=False), posixpath.join(origin, name)
        return True

    # CF lets `coordinates` name a variable of any group by its path.
    for reference in sorted(name for name in named if "/" in name):
        origin, name = posixpath.split(posixpath.normpath(posixpath.join("/", group, reference)))
        if has_group(origin := origin.strip("/")):
            dataset = open_group(origin)
            if name in dataset.variables and take(name, origin, dataset):
                listed.append(name)
    for origin in _groups_above(group):
        dataset = open_group(origin)
        attrs, named_there = {**dataset.attrs, **attrs}, named_coordinates(dataset)
        for name in map(str, dataset.variables):
            is_coordinate = name in named | named_there or _is_coordinate(name, dataset.variables[name])
            if is_coordinate and take(name, origin, dataset) and name in named_there:
                listed.append(name)
    attrs.pop("coordinates", None)
    if listed:
        attrs["coordinates"] = " ".join(dict.fromkeys(listed))
    return xr.Dataset(variables, attrs=attrs), paths


def _groups_above(group: str) -> Iterator[str]:
    while group:
        group = posixpath.dirname(group)
        yield group


def _is_coordinate(name: str, variable: xr.Variable) -> bool:
    """Tell whether a variable looks like a coordinate, so that the groups below inherit it."""
    units = str(variable.attrs.get("units", ""))
    return (
        variable.dims == (name,)
        or name.lower() in _COORDINATE_NAMES
        or str(variable.attrs.get("standard_name")) in _COORDINATE_STANDARD_NAMES
        or " since " in units
        or units.lower().endswith(("_north", "_east"))
    )


def _may_be_the_same(labels: xr.Variable | None, others: xr.Variable | None) -> bool:
    """Tell whether two groups' dimensions of one name and length can be the same, by their labels."""
    if labels is None or others is None:
        return True
    have_same_units = str(labels.attrs.get("units")) == str(others.attrs.get("units"))
    return have_same_units and np.array_equal(labels.values, others.values)
