"""Judging a chunk of data that is not there. Reads, `verify`, builds and exports all ask here.

zarr writes no file for a chunk that is all fill value, and reads a lost file as fill value. So an absent
chunk stands for the fill value only if that is a likely value of every feature in it, as zero is of rain
and is not of a temperature. NaN is never likely.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..._core.arrays import Array
from ..._storage.files import AbsentError
from .chunk_values import slabs_of
from .stored_arrays import ChunkedArray

_LIKELY_DEVIATIONS = 2
_MOST_CHUNKS_TRIED, _MOST_CHUNKS_SAMPLED, _MOST_BYTES_SAMPLED = 128, 16, 2**26


def is_likely(value: float, mean: float, std: float) -> bool:
    return bool(abs(value - mean) <= _LIKELY_DEVIATIONS * std)


def is_likely_among(value: float, sample: Array) -> bool:
    sample = sample[np.isfinite(sample)].astype(np.float64)
    return sample.size > 0 and is_likely(value, sample.mean(), sample.std())


def absence_is_fill(array: ChunkedArray, chunk: tuple[int, ...], fill_missing: bool) -> bool:
    """Tell whether an absent chunk stands for its array's fill value, and not for lost data."""
    if fill_missing:
        return True
    # Packing moves a stored zero to the middle of the values, where it would always seem likely.
    if not np.isfinite(array.fill_value) or array.fill_value != array.fill:
        return False
    return all(_is_likely_throughout(array, place) for place in _feature_places(array, chunk))


def _feature_axes(array: ChunkedArray) -> tuple[int, ...]:
    """Return the axes that tell features apart, such as levels.

    A source file does not name them, so there they are all but time and the last two.
    """
    if array.expectation:
        return (array.expectation.feature_axis,)
    return tuple(axis for axis in range(len(array.shape) - 2) if axis != (array.growing_axis or 0))


def _feature_places(array: ChunkedArray, chunk: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield the indices on the feature axes of all the chunks that are absent with this one."""
    shards, axes = array.whole_files, _feature_axes(array)
    if shards:
        counts = [outer // inner for outer, inner in zip(shards.chunks, array.chunks, strict=True)]
        shard = tuple(index // count for index, count in zip(chunk, counts, strict=True))
        try:
            shards.locator.locate(shard).size()
        except AbsentError:
            in_shard = (
                range(array.chunk_counts[axis])[shard[axis] * counts[axis] :][: counts[axis]] for axis in axes
            )
            return itertools.product(*in_shard)
    return iter([tuple(chunk[axis] for axis in axes)])


def _is_likely_throughout(array: ChunkedArray, place: tuple[int, ...]) -> bool:
    """Tell whether the fill value is likely for all the features at one place on the feature axes.

    The dataset's statistics decide, or else a sample of those features' other chunks.
    """
    if array.expectation:
        extent = array.chunks[array.expectation.feature_axis]
        verdicts = array.expectation.fill_is_likely[place[0] * extent :][:extent]
        if False in verdicts or None not in verdicts:
            return all(verdicts)
    if place not in array.sampled_verdicts:
        samples = _samples(array, dict(zip(_feature_axes(array), place, strict=True)))
        is_likely_in_all = all(is_likely_among(array.fill_value, sample) for sample in samples)
        array.sampled_verdicts[place] = bool(samples) and is_likely_in_all
    return array.sampled_verdicts[place]


def _samples(array: ChunkedArray, place: dict[int, int]) -> list[Array]:
    """Return values of each feature at `place` from a few chunks, or nothing if none of those is there."""
    within = (
        range(min(array.chunks[axis], array.shape[axis] - index * array.chunks[axis]))
        for axis, index in place.items()
    )
    picks = [dict(zip(place, indices, strict=True)) for indices in itertools.product(*within)]
    counts = [1 if axis in place else count for axis, count in enumerate(array.chunk_counts)]
    # Even spacing could fall in step with the hours of the day.
    total = math.prod(counts)
    tried = np.random.default_rng(0).choice(total, min(total, _MOST_CHUNKS_TRIED), replace=False)
    wanted = max(2, min(_MOST_CHUNKS_SAMPLED, _MOST_BYTES_SAMPLED // array.chunk_bytes))
    by_chunk: list[list[Array]] = []
    for indices in np.transpose(np.unravel_index(tried, counts)).tolist():
        try:
            by_chunk.append(
                slabs_of(array, tuple(place.get(axis, index) for axis, index in enumerate(indices)), picks)
            )
        except AbsentError:
            continue
        if len(by_chunk) == wanted:
            break
    return [np.concatenate([slab.ravel() for slab in slabs]) for slabs in zip(*by_chunk, strict=True)]


def explained(array: ChunkedArray, absence: AbsentError) -> AbsentError:
    """Add to the error why the absent chunk is not read as its fill value, as zarr would read it."""
    if np.isnan(array.fill_value):
        return absence
    return AbsentError(
        f"{absence.finding}, and the fill value {float(array.fill_value):g} is not a likely value of every "
        "feature in that chunk, so it was lost or never written"
    )
