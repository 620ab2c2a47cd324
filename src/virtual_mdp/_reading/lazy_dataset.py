"""A Plan as a lazy xarray Dataset, laid out as mllam-data-prep's."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from .._core.arrays import Array, Indices, as_indexer, compose
from .._core.library_internals import index_by_axis, lazily_indexed, unwrap_lazily_indexed
from .._core.waiting import Once
from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.transforms.in_datasets import as_coordinates, masks_in
from .breaks import fine_breaks
from .reader import Reader

#: What is selected from one axis. An integer drops the axis.
_Indexer: TypeAlias = int | slice | Array


class _LazyArray(BackendArray):
    """One category as xarray sees it. Its axes are the reader's dimensions, and then the features."""

    def __init__(self, reader: Reader, dtype: np.dtype[Any]) -> None:
        self.reader, self.dtype = reader, dtype
        self.shape = (*reader.sizes.values(), len(reader.features))

    def __getitem__(self, key: object) -> Any:
        return index_by_axis(key, self.shape, self._read)

    def _read(self, key: tuple[_Indexer, ...]) -> Array:
        *selection, columns = map(_positions, key, self.shape)
        values = self.reader.read(
            dict(zip(self.reader.sizes, selection, strict=True)), columns, dtype=self.dtype
        )
        return values[tuple(0 if isinstance(indexer, int | np.integer) else slice(None) for indexer in key)]


def _positions(indexer: _Indexer, size: int) -> Indices:
    """Spell out an indexer as positions from the start of an axis."""
    if isinstance(indexer, slice):
        return range(size)[indexer]
    indices = np.atleast_1d(indexer).astype(np.int64)
    if len(indices) and not -size <= indices.min() <= indices.max() < size:
        raise IndexError(f"index out of bounds for a dimension of size {size}")
    return indices % max(size, 1)


def lazy_variable(reader: Reader, category: Category) -> xr.Variable:
    data = lazily_indexed(_LazyArray(reader, category.dtype))
    encoding = {"preferred_chunks": dict.fromkeys(category.dims[:-1], 1)}
    return xr.Variable(category.array_dims, data, dict(category.attrs), encoding)


def small_variables(plan: Plan) -> xr.Dataset:
    """Return all of the dataset but its data arrays: the coordinates, splits and statistics."""
    statistics = {
        key.variable_name(category.name): variable
        for category in plan.categories.values()
        for key, variable in category.statistics.items()
        if not category.lacking(key)
    }
    # The copy is deep, so that a caller who edits it in place cannot change the Plan.
    dataset = plan.coords.drop_vars(_unused_masks(plan)).assign(statistics).copy(deep=True)
    for category in plan.categories.values():
        transforms = [feature.transform for feature in category.features]
        dataset.coords.update(as_coordinates(transforms, category.feature_dim))
    if plan.splits:
        labels = {"split_name": list(plan.splits), "split_part": ["start", "end"]}
        dataset["splits"] = xr.DataArray(np.array(list(plan.splits.values())), labels, list(labels))
    return dataset


def _unused_masks(plan: Plan) -> set[str]:
    used = {name for _, feature in plan.features() if feature.transform for name in feature.transform.masks}
    return masks_in(plan.coords).keys() - used


def to_dataset(plan: Plan) -> xr.Dataset:
    arrays = {
        name: lazy_variable(Reader.of(plan, name), category) for name, category in plan.categories.items()
    }
    return small_variables(plan).assign(arrays)


class Fill(NamedTuple):
    """A part of an array, by positions along its leading axes, and the array that it is to be read into."""

    key: tuple[Indices, ...]
    out: Array


class Filler(NamedTuple):
    #: Takes some fills, a number of threads, and an event that stops it.
    fill: Callable[[Sequence[Fill], int, threading.Event], None]
    #: None if xarray does the reading.
    reader: Reader | None = None


def fill_all(work: Iterable[tuple[Filler, Sequence[Fill]]], threads: int, stop: threading.Event) -> None:
    """Carry out the fills of several arrays. Those on servers go side by side, and so wait only once."""
    reads: list[Once[None]] = []
    for filler, fills in work:
        if fills:
            read = Once(partial(filler.fill, fills, threads, stop))
            reads.append(
                read.start() if reads and filler.reader and filler.reader.has_remote_chunks else read
            )
    # No error is raised while another read may still write to its output.
    for read in [read.wait() for read in reads]:
        read.result()


def filler_of(variable: xr.Variable) -> Filler:
    """Return the means to read parts of `variable` into given arrays.

    For one of our lazy arrays, or a slice of one, it bypasses xarray and makes one read of all the parts.
    """
    if ours := _reader_and_ranges(variable):
        return Filler(partial(_fill_from_reader, *ours), ours[0])
    return Filler(partial(_fill_through_xarray, variable))


def breaks_of(variable: xr.Variable, axis: int) -> Array:
    """Say for each position along a leading axis whether a read can start there at little extra cost."""
    is_break = np.zeros(variable.shape[axis], bool)
    if reader := reader_of(variable):
        is_break[fine_breaks(reader, list(reader.sizes)[axis])] = True
    else:
        is_break[np.cumsum([0, *variable.chunks[axis][:-1]]) if variable.chunks else slice(None)] = True
    return is_break


def reader_of(variable: xr.Variable) -> Reader | None:
    """Return a reader of just what `variable` holds, if that is one of our lazy arrays or a slice of one."""
    if (ours := _reader_and_ranges(variable)) is None:
        return None
    reader, (*selection, columns) = ours
    return reader.narrowed(dict(zip(reader.sizes, selection, strict=True)), columns)


def _reader_and_ranges(variable: xr.Variable) -> tuple[Reader, list[range]] | None:
    array, selection = unwrap_lazily_indexed(variable) or (None, ())
    slices = [indexer for indexer in selection if isinstance(indexer, slice)]
    if not isinstance(array, _LazyArray) or len(slices) != len(selection):
        return None
    return array.reader, [range(size)[indexer] for indexer, size in zip(slices, array.shape, strict=True)]


def _fill_from_reader(
    reader: Reader, ranges: list[range], fills: Sequence[Fill], threads: int, stop: threading.Event
) -> None:
    outputs = {}
    for key, out in fills:
        wanted: list[Indices] = [*map(compose, ranges, key), *ranges[len(key) :]]
        *selection, columns = wanted
        outputs[reader.request(dict(zip(reader.sizes, selection, strict=True)), columns)] = out
    reader.read_into(outputs, threads, stop)


def _fill_through_xarray(
    variable: xr.Variable, fills: Sequence[Fill], threads: int, stop: threading.Event
) -> None:
    for key, out in fills:
        if stop.is_set():
            raise CancelledError
        out[...] = variable[tuple(map(as_indexer, key))].values
