"""The groups of a zarr dataset, and the arrays in each."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import xarray as xr
import zarr

from ..._core.errors import DataError
from ..._core.library_internals import array_metadata
from ..._core.type_aliases import JsonObject
from .zarr_view import ZarrRoot, ZarrView, check_safe_to_read, consolidated_for


class Hierarchy:
    """A store's groups, each listed when it is first asked for. `wanted` is the path of the one to read."""

    def __init__(self, view: ZarrView, root: ZarrRoot, wanted: str) -> None:
        self._view, self._zarr_format = view, root.zarr_format
        self._consolidated = consolidated_for(view.store, wanted)
        self._root = zarr.open_group(
            view, mode="r", zarr_format=root.zarr_format, use_consolidated=self._consolidated
        )
        self._members: dict[str, dict[str, zarr.Array[Any] | zarr.Group]] = {}
        self._metadata: dict[str, JsonObject] = {}

    def members(self, path: str) -> "dict[str, zarr.Array[Any] | zarr.Group]":
        if path not in self._members:
            parent, name = posixpath.split(path)
            group = self.members(parent)[name] if path else self._root
            assert isinstance(group, zarr.Group)
            if path and self._consolidated is False:
                group = zarr.open_group(
                    self._view, path=path, mode="r", zarr_format=self._zarr_format, use_consolidated=False
                )
            self._members[path] = dict(group.members())
        return self._members[path]

    def has_group(self, path: str) -> bool:
        parent, name = posixpath.split(path)
        return not path or (self.has_group(parent) and isinstance(self.members(parent).get(name), zarr.Group))

    def groups_below(self, path: str) -> Iterator[str]:
        for name, member in sorted(self.members(path).items()):
            if isinstance(member, zarr.Group):
                yield posixpath.join(path, name)
                # The list serves only messages, so a group that is not read need not be sound.
                with suppress(Exception):
                    yield from self.groups_below(posixpath.join(path, name))

    def arrays(self, path: str) -> "dict[str, zarr.Array[Any]]":
        return {name: member for name, member in self.members(path).items() if isinstance(member, zarr.Array)}

    def array(self, path: str) -> "zarr.Array[Any]":
        group, name = posixpath.split(path)
        return self.arrays(group)[name]

    def metadata(self, path: str) -> JsonObject:
        """Return the metadata of the array at this path. zarr takes long to spell it out, so it is kept."""
        if path not in self._metadata:
            self._metadata[path] = array_metadata(self.array(path))
        return self._metadata[path]

    def dataset(self, path: str) -> xr.Dataset:
        for name, array in self.arrays(path).items():
            array_path = posixpath.join(path, name)
            check_safe_to_read(f"{self._view.store.name}/{array_path}", self.metadata(array_path))
            if self._zarr_format == 2 and "_ARRAY_DIMENSIONS" not in array.attrs:
                raise DataError(
                    f"{self._view.store.name}/{array_path} does not name its dimensions.",
                    "Give it the attribute `_ARRAY_DIMENSIONS`, as xarray does.",
                )
        dataset = xr.open_dataset(
            self._view,  # type: ignore[arg-type]
            engine="zarr",
            group=path or None,
            zarr_format=self._zarr_format,
            consolidated=self._consolidated,
            decode_cf=False,
            create_default_indexes=False,
        )
        return _with_plain_dimensions(dataset) if path else dataset


def _with_plain_dimensions(dataset: xr.Dataset) -> xr.Dataset:
    """Rename dimensions such as `forecast/time`, as kerchunk names those of a NetCDF group, to `time`."""
    names = {dim: posixpath.basename(str(dim)) for dim in dataset.dims}
    if len(set(names.values())) < len(names) or all(dim == name for dim, name in names.items()):
        return dataset
    variables = {name: variable.copy(deep=False) for name, variable in dataset.variables.items()}
    for variable in variables.values():
        variable.dims = tuple(names[dim] for dim in variable.dims)
    return xr.Dataset(variables, attrs=dataset.attrs)
