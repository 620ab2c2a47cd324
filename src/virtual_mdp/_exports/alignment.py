"""Which chunks of an exported array can be a stored chunk as it is, and which are cut."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._codecs.descriptions import format_2_encoding, format_3_codecs
from .._core.arrays import Array, as_array
from .._plan.features import Category, Feature, IndexMap, Stored
from .._plan.plan import Plan
from .._plan.stored_arrays import ChunkedArray
from .._storage.blobs import Blob
from .._storage.files import AbsentError
from .._writing.layout import Layout, new_layout


class Needs(NamedTuple):
    """What a format asks of the chunks that it refers to."""

    zarr_format: int
    whole_files: bool
    objection: Callable[[Blob], str | None]


class _Cut(Exception):
    """Says why some chunks cannot be referred to."""


class Block(NamedTuple):
    """Exported chunks from one stored array: every combination of the entries for each dimension."""

    array: ChunkedArray
    fill_missing: bool
    per_dim: Sequence[
        tuple[Array, Array]
    ]  # the exported chunks' indices, and their parts of the stored chunks' numbers

    def chunks(self) -> Iterator[tuple[tuple[int, ...], int]]:
        indices = itertools.product(*(own.tolist() for own, _ in self.per_dim))
        numbers = map(sum, itertools.product(*(own.tolist() for _, own in self.per_dim)))
        return zip(indices, numbers, strict=True)


@dataclass
class Arrangement:
    layout: Layout
    blocks: list[Block] = field(default_factory=list)
    cut: list[tuple[Array, Array]] = field(default_factory=list)  # columns and time steps
    reasons: dict[str, None] = field(default_factory=dict)
    cut_bytes: int = 0


class _Segment(NamedTuple):
    """Some time steps of a feature that lie in one stored array."""

    array: ChunkedArray
    steps: Array
    indices: Mapping[str, Mapping[int, Any]]  # by dimension, then by the array's axis
    fill_missing: bool


def arrange(plan: Plan, category: Category, needs: Needs) -> Arrangement:
    return _Arranger(plan, category, needs).arrange()


class _Arranger:
    def __init__(self, plan: Plan, category: Category, needs: Needs) -> None:
        self._plan, self._category, self._needs = plan, category, needs
        self._along = plan.time_dim if plan.time_dim in category.dims else None
        self._length = plan.size(self._along) if self._along else 1
        self._sizes = dict(zip((*category.dims, category.feature_dim), plan.shape(category), strict=True))
        self._aligned: dict[Any, Array | None] = {}
        self._layouts: dict[Any, Layout] = {}

    def arrange(self) -> Arrangement:
        reasons: dict[str, None] = {}
        count = len(self._category.features)
        # The first feature that can be referred to sets the layout.
        for feature in self._category.features:
            try:
                layout = self._layout(next(self._segments(feature)))
            except _Cut as cut:
                reasons[str(cut)] = None
                continue
            found = self._with(layout)
            if found.blocks:
                return found
            reasons |= found.reasons
            break
        layout = new_layout(self._plan, self._category, zarr_format=self._needs.zarr_format)
        everything = [(np.arange(count), np.arange(self._length))] if count else []
        return Arrangement(layout, [], everything, reasons, math.prod(layout.shape) * layout.dtype.itemsize)

    def _with(self, layout: Layout) -> Arrangement:
        result, features = Arrangement(layout), self._category.features
        width = layout.extent(self._category.feature_dim)
        cut_columns: dict[bytes, list[int]] = {}
        for number, first in enumerate(range(0, len(features), width)):
            group, covered = features[first : first + width], np.zeros(self._length, bool)
            try:
                for segments in itertools.zip_longest(*map(self._segments, group)):
                    try:
                        result.blocks += self._block(layout, number, segments, covered)
                    except _Cut as cut:
                        result.reasons[str(cut)] = None
            except _Cut as cut:
                result.reasons[str(cut)] = None
            if not covered.all():
                cut_columns.setdefault(covered.tobytes(), []).extend(range(first, first + len(group)))
        for pattern, columns in cut_columns.items():
            result.cut.append((np.array(columns), np.flatnonzero(~np.frombuffer(pattern, bool))))
        field_bytes = math.prod(layout.shape) // (len(features) * self._length) * layout.dtype.itemsize
        result.cut_bytes = sum(len(columns) * len(steps) for columns, steps in result.cut) * field_bytes
        if result.cut and not result.reasons:
            result.reasons[self._cuts_through(layout, str(self._along))] = None
        return result

    def _segments(self, feature: Feature) -> Iterator[_Segment]:
        start = 0
        for run in feature.runs:
            if not isinstance(run, Stored):
                raise _Cut(f"{feature.name} is computed")
            series = None if run.source.series_axis is None else run.axes[run.source.series_axis]
            for part in run.source.parts(series.indices if isinstance(series, IndexMap) else range(1)):
                indices: dict[str, dict[int, Any]] = {dim: {} for dim in self._sizes}
                for own, axis in enumerate(part.axes):
                    one = run.axes[axis]
                    if isinstance(one, int):
                        indices[self._category.feature_dim][own] = one
                    else:
                        indices[one.dim][own] = part.indices if one is series else one
                array = (
                    part.array.whole_files
                    if self._needs.whole_files and part.array.whole_files
                    else part.array
                )
                steps = start + (np.arange(run.length) if part.where is None else part.where)
                yield _Segment(array, steps, indices, run.fill_missing)
            start += run.length

    def _layout(self, segment: _Segment) -> Layout:
        """The layout under which the segment's chunks are those of the exported array."""
        array, axes = segment.array, {dim: tuple(own) for dim, own in segment.indices.items()}
        key = (array, *axes.values())
        if key in self._layouts:
            return self._layouts[key]
        if array.packing:
            raise _Cut("the stored values are packed or masked")
        if array.dtype.newbyteorder("=") != self._category.dtype:
            raise _Cut(f"some features are stored as {array.dtype.name}, not {self._category.dtype}")
        extents = {dim: math.prod(array.chunks[axis] for axis in own) for dim, own in axes.items()}
        strides = _strides(array, axes)
        in_memory = sorted((dim for dim in extents if extents[dim] > 1), key=lambda dim: -strides[dim])
        if any(
            strides[dim] != math.prod(extents[later] for later in in_memory[at + 1 :])
            for at, dim in enumerate(in_memory)
        ):
            raise _Cut("the stacked dimensions are not neighbours in the stored chunks")
        dims, encoding = self._encoding(array, axes, in_memory)
        try:
            objection = self._needs.objection(
                array.blob(sum(self._address(segment, dim)[0][0] for dim in dims))
            )
        except AbsentError:
            objection = None
        if objection:
            raise _Cut(objection)
        shape, chunks = (tuple(sizes[dim] for dim in dims) for sizes in (self._sizes, extents))
        fill = array.fill if self._needs.zarr_format == 3 else np.nan if array.dtype.kind == "f" else 0
        return self._layouts.setdefault(key, Layout(dims, shape, chunks, array.dtype, fill, encoding))

    def _encoding(
        self, array: ChunkedArray, axes: Mapping[str, tuple[int, ...]], in_memory: list[str]
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        """Our order of dimensions where the format can present the chunks in it, else the stored one."""
        dims, configs = tuple(self._sizes), array.codec.configs
        is_sorted = in_memory == [dim for dim in dims if dim in in_memory]
        as_stored = (*(dim for dim in dims if dim not in in_memory), *in_memory)
        if self._needs.zarr_format == 2 and configs is not None:
            if is_sorted or in_memory[::-1] == [dim for dim in dims if dim in in_memory]:
                return dims, format_2_encoding(configs, "C" if is_sorted else "F")
            return as_stored, format_2_encoding(configs)
        if self._needs.zarr_format == 3:
            order = tuple(map(dims.index, dims if is_sorted else as_stored))
            if configs is not None and (codecs := format_3_codecs(configs, array.dtype, order)):
                return dims, {"codecs": codecs}
            if array.zarr_codecs and all(len(own) == 1 for own in axes.values()):
                return tuple(sorted(dims, key=axes.__getitem__)), {"codecs": array.zarr_codecs}
        raise _Cut(f"zarr format {self._needs.zarr_format} has no codec for the stored chunks")

    def _address(self, segment: _Segment, dim: str) -> tuple[Array, Array]:
        indices = {
            axis: as_array(one.indices) if isinstance(one, IndexMap) else one
            for axis, one in segment.indices[dim].items()
        }
        count = (
            1
            if dim == self._category.feature_dim
            else len(segment.steps)
            if dim == self._along
            else self._sizes[dim]
        )
        numbers, offsets = segment.array.address(indices)
        return np.broadcast_to(numbers, count), np.broadcast_to(offsets, count)

    def _block(self, layout: Layout, number: int, segments: Sequence[Any], covered: Array) -> list[Block]:
        """The chunks of one group of features in one array. Their time steps are marked in `covered`."""
        first, feature_dim = segments[0], self._category.feature_dim
        if any(
            one is None or one.array is not first.array or not _same_positions(first, one, feature_dim)
            for one in segments
        ):
            raise _Cut(self._cuts_through(layout, feature_dim))
        if _signature(self._layout(first)) != _signature(layout):
            raise _Cut("the features are stored with different chunks or codecs")
        strides = _strides(first.array, {dim: tuple(own) for dim, own in first.indices.items()})
        per_dim, steps = [], first.steps
        for dim in layout.dims:
            extent = layout.extent(dim)
            if dim == self._along:
                indices, numbers = _whole_chunks(
                    steps, *self._address(first, dim), extent, strides[dim], self._length
                )
                steps = steps[np.isin(steps // extent, indices)]
            elif dim == feature_dim:
                stored, offsets = np.concatenate([self._address(one, dim) for one in segments], axis=1)
                count = len(segments)
                indices, numbers = _whole_chunks(
                    np.arange(count), stored, offsets, extent, strides[dim], count
                )
                indices = indices + number
            else:
                key = (
                    dim,
                    *first.indices[dim].items(),
                    first.array.chunks,
                    first.array.chunk_counts,
                    first.array.order,
                )
                if key not in self._aligned:
                    size = self._sizes[dim]
                    indices, numbers = _whole_chunks(
                        np.arange(size), *self._address(first, dim), extent, strides[dim], size
                    )
                    self._aligned[key] = numbers if len(indices) == -(-size // extent) else None
                known = self._aligned[key]
                numbers = np.empty(0, int) if known is None else known
                indices = np.arange(len(numbers))
            if not len(indices):
                raise _Cut(self._cuts_through(layout, dim))
            per_dim.append((indices, numbers))
        covered[steps] = True
        return [Block(first.array, first.fill_missing, per_dim)]

    def _cuts_through(self, layout: Layout, dim: str) -> str:
        extent = layout.extent(dim)
        return f"a stored chunk holds {extent:,} along {dim}, and the selection cuts or reorders them"


def _strides(array: ChunkedArray, axes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    return {
        dim: min((array.strides[axis] for axis in own if array.chunks[axis] > 1), default=0)
        for dim, own in axes.items()
    }


def _same_positions(first: _Segment, other: _Segment, feature_dim: str) -> bool:
    def same(mine: Any, theirs: Any) -> bool:
        return mine is theirs or np.array_equal(*(getattr(one, "indices", one) for one in (mine, theirs)))

    dims = (dim for dim in first.indices if dim != feature_dim)
    pairs = ((one, other.indices[dim].get(axis)) for dim in dims for axis, one in first.indices[dim].items())
    return np.array_equal(first.steps, other.steps) and all(itertools.starmap(same, pairs))


def _signature(layout: Layout) -> str:
    """Equal for layouts that decode each other's chunks. The level of compression does not matter to that."""

    def essential(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                key: essential(item)
                for key, item in value.items()
                if key not in ("clevel", "level", "cname", "shuffle", "blocksize")
            }
        return [essential(item) for item in value] if isinstance(value, list | tuple) else value

    return json.dumps(
        [layout.dims, layout.chunks, layout.dtype.str, essential(layout.encoding)], sort_keys=True
    )


def _whole_chunks(
    positions: Array, numbers: Array, offsets: Array, extent: int, stride: int, size: int
) -> tuple[Array, Array]:
    """Exported chunks whose positions all lie, in order, in one stored chunk; and those chunks' numbers."""
    indices, starts, counts = np.unique(positions // extent, return_index=True, return_counts=True)
    fits = (offsets == positions % extent * stride) & (numbers == np.repeat(numbers[starts], counts))
    whole = np.logical_and.reduceat(fits, starts) & (counts == np.minimum(extent, size - indices * extent))
    return indices[whole], numbers[starts[whole]]
