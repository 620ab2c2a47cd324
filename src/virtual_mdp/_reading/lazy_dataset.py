"""A Plan as a lazy xarray Dataset, laid out as mllam-data-prep's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from .._core.arrays import Array, Indices
from .._plan.features import Category
from .._plan.plan import Plan
from .reader import Reader


class _LazyArray(BackendArray):
    def __init__(self, reader: Reader, dtype: np.dtype[Any]) -> None:
        self.reader, self.dtype = reader, dtype
        self.shape = (*reader.sizes.values(), len(reader.features))

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self.read)

    def read(self, key: tuple[Any, ...], dtype: Any = None) -> Array:
        def positions(indexer: Any, size: int) -> Indices:
            if isinstance(indexer, slice | range):
                return range(size)[indexer] if isinstance(indexer, slice) else indexer
            indices = np.atleast_1d(indexer).astype(np.int64)
            if len(indices) and not -size <= indices.min() <= indices.max() < size:
                raise IndexError(f"index out of bounds for a dimension of size {size}")
            return indices % max(size, 1)

        *selection, columns = map(positions, key, self.shape)
        values = self.reader.read(
            dict(zip(self.reader.sizes, selection, strict=True)), columns, dtype=dtype or self.dtype
        )
        return values[tuple(0 if isinstance(indexer, int | np.integer) else slice(None) for indexer in key)]


def lazy_variable(reader: Reader, category: Category) -> xr.Variable:
    data = indexing.LazilyIndexedArray(_LazyArray(reader, category.dtype))
    encoding = {"preferred_chunks": dict.fromkeys(category.dims[:-1], 1)}
    return xr.Variable((*category.dims, category.feature_dim), data, dict(category.attrs), encoding)


def small_variables(plan: Plan) -> xr.Dataset:
    """All of the dataset but its data arrays: coordinates, splits and statistics."""
    statistics = {
        key.variable_name(category.name): variable
        for category in plan.categories.values()
        for key, variable in category.statistics.items()
        if not category.lacking(key)
    }
    # Copies, so that a caller who edits them in place cannot change the Plan.
    dataset = plan.coords.assign(statistics).copy(deep=True)
    if plan.splits:
        labels = {"split_name": list(plan.splits), "split_part": ["start", "end"]}
        dataset["splits"] = xr.DataArray(np.array(list(plan.splits.values())), labels, list(labels))
    return dataset


def to_dataset(plan: Plan) -> xr.Dataset:
    arrays = {
        name: lazy_variable(Reader.of(plan, name), category) for name, category in plan.categories.items()
    }
    return small_variables(plan).assign(arrays)


def array_reader(variable: xr.Variable) -> Callable[[tuple[Any, ...], Any], Array]:
    """A function from leading indices and a dtype to a new array. For our arrays it goes round xarray."""
    data = variable._data
    if isinstance(data, indexing.LazilyIndexedArray) and isinstance(data.array, _LazyArray):
        outer = data.key.tuple
        if all(isinstance(indexer, slice) for indexer in outer):
            return partial(
                _read_within,
                data.array,
                [range(size)[one] for one, size in zip(outer, data.array.shape, strict=True)],
            )
    return partial(_read_through_xarray, variable)


def _read_within(array: _LazyArray, ranges: list[range], key: tuple[Any, ...], dtype: Any) -> Array:
    chosen = [own[indexer] for own, indexer in zip(ranges, key, strict=False)]
    return array.read((*chosen, *ranges[len(key) :]), dtype)


def _read_through_xarray(variable: xr.Variable, key: tuple[Any, ...], dtype: Any) -> Array:
    return np.array(variable[key].values, dtype, order="C")
