"""Finding the chunks of an export that equal a stored chunk, so that it can refer to them.

All others are *cut*: the selection takes only a part of a stored chunk, or changes it. Those have to be
copied.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array
from ..._plan.chunking.addressing import Addresses, Placement, Segment
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import Category, Feature, Stored
from ..._plan.plan import Plan
from ..._storage.files import AbsentError
from ..._writing.layout import Layout, new_layout
from .chunk_layout import AxesByDim, CutError, Needs, decode_alike, layout_of, strides_by_dim


class WholeChunks(NamedTuple):
    """Along one dimension, the exported chunks that are stored chunks as they are."""

    indices: Array  # in the exported array
    terms: Array  # what each adds to the stored chunk's number


class Block(NamedTuple):
    """Exported chunks from one stored array: every combination of the entries for each dimension."""

    array: ChunkedArray
    fill_missing: bool
    per_dim: Sequence[WholeChunks]

    def chunks(self) -> Iterator[tuple[tuple[int, ...], int]]:
        """Yield each exported chunk's indices, with the number of the stored chunk."""
        indices = itertools.product(*(whole.indices.tolist() for whole in self.per_dim))
        numbers = map(sum, itertools.product(*(whole.terms.tolist() for whole in self.per_dim)))
        return zip(indices, numbers, strict=True)


@dataclass(frozen=True)
class Arrangement:
    """How one category is exported: the blocks that are referred to, and what has to be copied."""

    layout: Layout
    blocks: Sequence[Block] = ()
    cut: list[tuple[Array, Array]] = field(default_factory=list)  # columns and time steps
    reasons: Sequence[str] = ()  # why those are cut
    cut_bytes: int = 0


class _Stretch(NamedTuple):
    """Some time steps of a feature that lie in one stored array."""

    segment: Segment
    steps: Array  # in the exported array
    fill_missing: bool


class _Covering(NamedTuple):
    block: Block
    steps: Array  # that it covers
    share: float  # of each of those steps, which may lie in several files


def arrange(plan: Plan, category: Category, needs: Needs) -> Arrangement:
    return _Arranger(plan, category, needs).arrange()


class _Arranger:
    def __init__(self, plan: Plan, category: Category, needs: Needs) -> None:
        self._plan, self._category, self._needs = plan, category, needs
        self._along = plan.time_dim if plan.time_dim in category.dims else None
        self._length = plan.size(self._along) if self._along else 1
        self._sizes = dict(zip(category.array_dims, plan.shape(category), strict=True))
        self._whole: dict[Hashable, WholeChunks] = {}
        self._layouts: dict[Hashable, Layout] = {}

    def arrange(self) -> Arrangement:
        reasons: list[str] = []
        # The first feature that can be referred to sets the layout.
        for feature in self._category.features:
            try:
                layout = self._layout(next(self._stretches(feature)).segment)
            except CutError as cut:
                reasons.append(str(cut))
                continue
            arrangement = self._with_layout(layout)
            if arrangement.blocks:
                return arrangement
            reasons += arrangement.reasons
            break
        layout = new_layout(self._plan, self._category, zarr_format=self._needs.zarr_format)
        count = len(self._category.features)
        everything = [(np.arange(count), np.arange(self._length))] if count else []
        size = math.prod(layout.shape) * layout.dtype.itemsize
        return Arrangement(layout, [], everything, list(dict.fromkeys(reasons)), size)

    def _with_layout(self, layout: Layout) -> Arrangement:
        """Find which chunks can be referred to, and which are cut, if the export has this layout."""
        features, width = self._category.features, layout.extent(self._category.feature_dim)
        blocks: list[Block] = []
        reasons: list[str] = []
        columns_by_gaps: dict[bytes, list[int]] = {}
        for first in range(0, len(features), width):
            columns = range(first, min(first + width, len(features)))
            outcomes = list(self._blocks_of(layout, columns))
            reasons += [outcome for outcome in outcomes if isinstance(outcome, str)]
            found = [outcome for outcome in outcomes if not isinstance(outcome, str)]
            shares = np.zeros(self._length)
            for _, steps, share in found:
                shares[steps] += share
            is_cut = ~np.isclose(shares, 1)
            # Only whole time steps can be copied, so one that lies in several files is all or nothing.
            if shares[is_cut].any():
                found, is_cut = [], np.ones(self._length, bool)
            blocks += [block for block, _, _ in found]
            if is_cut.any():
                columns_by_gaps.setdefault(is_cut.tobytes(), []).extend(columns)
        cut = [
            (np.array(columns), np.flatnonzero(np.frombuffer(gaps, bool)))
            for gaps, columns in columns_by_gaps.items()
        ]
        if cut and not reasons:
            reasons.append(_cuts_through(layout, str(self._along)))
        field_bytes = math.prod(layout.shape) // (len(features) * self._length) * layout.dtype.itemsize
        cut_bytes = sum(len(columns) * len(steps) for columns, steps in cut) * field_bytes
        return Arrangement(layout, blocks, cut, list(dict.fromkeys(reasons)), cut_bytes)

    def _blocks_of(self, layout: Layout, columns: range) -> Iterator[_Covering | str]:
        """For the features of one exported chunk, yield each block, or why there is none."""
        number = columns.start // layout.extent(self._category.feature_dim)
        by_feature = (self._stretches(self._category.features[column]) for column in columns)
        try:
            for stretches in itertools.zip_longest(*by_feature):
                try:
                    yield self._block(layout, number, stretches)
                except CutError as cut:
                    yield str(cut)
        except CutError as cut:
            yield str(cut)

    def _stretches(self, feature: Feature) -> Iterator[_Stretch]:
        for start, run in feature.runs_with_starts():
            if not isinstance(run, Stored):
                raise CutError(f"{feature.name} is computed")
            for segment in Placement(run, self._along, range(run.length)).segments():
                if self._needs.whole_files and segment.array.whole_files:
                    segment = replace(segment, array=segment.array.whole_files)
                yield _Stretch(segment, start + segment.where, run.fill_missing)

    def _axes(self, segment: Segment) -> AxesByDim:
        axes = {dim: tuple(axis for axis, _ in segment.maps(dim)) for dim in self._category.dims}
        return {**axes, self._category.feature_dim: tuple(segment.fixed_indices())}

    def _layout(self, segment: Segment) -> Layout:
        axes = self._axes(segment)
        key = (segment.array, *axes.values())
        if key not in self._layouts:
            layout = layout_of(segment.array, axes, self._sizes, self._category.dtype, self._needs)
            self._check_location(segment)
            self._layouts[key] = layout
        return self._layouts[key]

    def _check_location(self, segment: Segment) -> None:
        """Raise if the format cannot refer to the place where the segment's first chunk lies."""
        terms = (int(segment.addresses(dim, range(1)).chunks[0]) for dim in self._category.dims)
        try:
            objection = self._needs.objection(segment.array.blob(segment.fixed_address()[0] + sum(terms)))
        except AbsentError:
            return
        if objection:
            raise CutError(objection)

    def _block(self, layout: Layout, number: int, stretches: Sequence[_Stretch | None]) -> _Covering:
        """Return the block of the features that share an exported chunk."""
        first, feature_dim = stretches[0], self._category.feature_dim
        if first is None or not all(other and self._lie_together(first, other) for other in stretches):
            raise CutError(_cuts_through(layout, feature_dim))
        segment = first.segment
        if not decode_alike(self._layout(segment), layout):
            raise CutError("the features are stored with different chunks or codecs")
        strides = strides_by_dim(segment.array, self._axes(segment))
        per_dim, steps, share = [], first.steps, 1.0
        for dim in layout.dims:
            extent, stride = layout.extent(dim), strides[dim]
            if dim == self._along:
                stored = segment.addresses(dim, range(len(steps)))
                whole = _whole_chunks(steps, stored, extent, stride, self._length)
                steps = steps[np.isin(steps // extent, whole.indices)]
            elif dim == feature_dim:
                addresses = [other.segment.fixed_address() for other in stretches if other]
                fixed = Addresses(*np.array(addresses).T)
                whole = _whole_chunks(np.arange(len(stretches)), fixed, extent, stride, len(stretches))
                whole = whole._replace(indices=whole.indices + number)
            elif dim in segment.places:
                places = segment.places[dim]
                stored = segment.addresses(dim, range(len(places)))
                whole = _whole_chunks(places, stored, extent, stride, self._sizes[dim])
                share *= np.isin(places // extent, whole.indices).sum() / self._sizes[dim]
            else:
                whole = self._all_or_none(segment, dim, extent, stride)
            if not len(whole.indices):
                raise CutError(_cuts_through(layout, dim))
            per_dim.append(whole)
        return _Covering(Block(segment.array, first.fill_missing, per_dim), steps, share)

    def _all_or_none(self, segment: Segment, dim: str, extent: int, stride: int) -> WholeChunks:
        """Return the whole chunks along `dim`, or none if any is cut.

        Only time steps and features can be copied in part.
        """
        array, size = segment.array, self._sizes[dim]
        key = (dim, segment.maps(dim), array.chunks, array.chunk_counts, array.order)
        if key not in self._whole:
            whole = _whole_chunks(np.arange(size), segment.addresses(dim, range(size)), extent, stride, size)
            is_all = len(whole.indices) == math.ceil(size / extent)
            self._whole[key] = whole if is_all else WholeChunks(np.empty(0, int), np.empty(0, int))
        return self._whole[key]

    def _lie_together(self, first: _Stretch, other: _Stretch) -> bool:
        """Tell whether two features' stretches are in one array, at the same positions."""
        if other.segment.array is not first.segment.array or not np.array_equal(first.steps, other.steps):
            return False
        places, other_places = first.segment.places, other.segment.places
        if not all(
            np.array_equal(places.get(dim, ()), other_places.get(dim, ())) for dim in {*places, *other_places}
        ):
            return False
        for dim in self._category.dims:
            maps, other_maps = dict(first.segment.maps(dim)), dict(other.segment.maps(dim))
            if maps.keys() != other_maps.keys() or not all(
                index_map is other_maps[axis] or np.array_equal(index_map.indices, other_maps[axis].indices)
                for axis, index_map in maps.items()
            ):
                return False
        return True


def _cuts_through(layout: Layout, dim: str) -> str:
    return f"a stored chunk holds {layout.extent(dim):,} along {dim}, and the selection cuts or reorders them"


def _whole_chunks(positions: Array, stored: Addresses, extent: int, stride: int, size: int) -> WholeChunks:
    """Find the exported chunks whose positions all lie, in order, in one stored chunk."""
    indices, starts, counts = np.unique(positions // extent, return_index=True, return_counts=True)
    is_in_place = stored.offsets == positions % extent * stride
    is_in_one_chunk = stored.chunks == np.repeat(stored.chunks[starts], counts)
    is_whole = np.logical_and.reduceat(is_in_place & is_in_one_chunk, starts)
    is_whole &= counts == np.minimum(extent, size - indices * extent)
    return WholeChunks(indices[is_whole], stored.chunks[starts[is_whole]])
