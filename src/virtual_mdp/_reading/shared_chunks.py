"""Finding the features that lie in the same chunks, and are therefore best read together."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import as_array
from .._plan.chunking.addressing import Placement
from .._plan.chunking.stored_arrays import ChunkedArray
from .._plan.features import Feature, IndexMap, Stored, stored_runs


class Footprint(NamedTuple):
    """Where a feature lies, whatever the time. Features that have one of these keys in common share data."""

    #: What is decoded again if they are read apart: a chunk that only decodes whole, or the very same fields.
    tight: frozenset[Hashable]
    #: These, and the chunks that can be decoded in parts.
    loose: frozenset[Hashable]
    #: Each stored run's loose keys, with the way in which it goes through time.
    timings: frozenset[tuple[Hashable, Hashable]]
    #: Whether each time step is just one stored field, and the next one follows it in its source.
    is_plain: bool


def footprint_of(feature: Feature) -> Footprint:
    tight, timings = set[Hashable](), set[tuple[Hashable, Hashable]]()
    is_plain = not any(run.operands for run in feature.runs)
    for run in stored_runs([feature]):
        in_time = tuple(
            index for index in run.axes if isinstance(index, IndexMap) and index.dim == feature.along
        )
        if feature.along and not in_time:
            # A static operand ties no features together.
            is_plain = False
            continue
        is_plain = is_plain and len(in_time) < 2 and all(map(_is_rising, in_time))
        fields = stored_feature_of(run)
        array, chunk = _first_chunk(run, feature.along)
        chunks = (array.name.place, chunk)
        tight.update([fields] if array.codec.granule else [fields, chunks])
        timings.update((key, (run.source, in_time)) for key in (fields, chunks))
    return Footprint(frozenset(tight), frozenset(key for key, _ in timings), frozenset(timings), is_plain)


def stored_feature_of(run: Stored) -> Hashable:
    """Name the fields of a source that a run reads some time steps and points of."""
    return run.source, tuple(index if isinstance(index, int) else None for index in run.axes)


def _is_rising(index_map: IndexMap) -> bool:
    return bool((np.diff(as_array(index_map.indices)) > 0).all())


def _first_chunk(run: Stored, along: str | None) -> tuple[ChunkedArray, int]:
    """Return the array of a run's first field, and what picking the feature adds to a chunk's number."""
    first_field = {index.dim: range(1) for index in run.axes if isinstance(index, IndexMap)}
    segment = next(Placement(run, along, range(1), first_field).segments())
    return segment.array, segment.fixed_address()[0]


def is_tangled(footprints_by_reader: Iterable[Sequence[Footprint]]) -> bool:
    """Tell whether two reads of these features may need the same chunk even though they start at breaks.

    That happens under windows and lags, and where two readers use one chunk.
    """
    seen: dict[Hashable, Hashable] = {}
    for number, footprints in enumerate(footprints_by_reader):
        for footprint in footprints:
            if not footprint.is_plain or any(
                seen.setdefault(key, (number, timing)) != (number, timing)
                for key, timing in footprint.timings
            ):
                return True
    return False


def joined(keys: Sequence[Iterable[Hashable]]) -> Iterator[list[int]]:
    """Group the positions in `keys` that have a key in common, also by way of others."""
    parents, first_with = list(range(len(keys))), dict[Hashable, int]()

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for position, its_keys in enumerate(keys):
        for key in its_keys:
            parents[root(position)] = root(first_with.setdefault(key, position))
    groups: dict[int, list[int]] = {}
    for position in range(len(keys)):
        groups.setdefault(root(position), []).append(position)
    return iter(groups.values())
