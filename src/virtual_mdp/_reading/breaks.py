"""Finding the time steps at which a read can start without decoding a chunk twice."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.arrays import Array
from .._plan.chunking.addressing import Placement
from .._plan.chunking.stored_arrays import ChunkedArray
from .._plan.features import Feature, IndexMap, Stored
from .reader import Reader
from .schedule import Schedule

#: A larger chunk is read in parts, if its codec can decode those on their own.
WHOLE_CHUNK_BYTES = 32 * 2**20
# A read of so many of the units that a codec decodes alone wastes little at its two ends.
_GRANULES_IN_A_PART = 32


def fine_breaks(reader: Reader, dim: str) -> Array:
    """Return the breaks along time or the members, also within chunks that can be decoded in parts."""
    if dim == reader.features[0].along:
        finder = _ChunkBreaks(dim, {}, in_parts=True)
        return shared_breaks([finder.of_feature(feature) for feature in reader.features])
    first_point = dict.fromkeys(reader.sizes, range(1))
    chunks = [
        {
            (job.array, job.chunk)
            for job in Schedule(reader.request({**first_point, dim: range(position, position + 1)})).jobs
            if job.array.chunk_bytes <= _part_bytes(job.array)
        }
        for position in range(reader.sizes[dim])
    ]
    # What all members read, such as a static operand, does not tie them together.
    everywhere = set.intersection(*chunks)
    own = [each - everywhere or each for each in chunks]
    return np.flatnonzero([True, *(before.isdisjoint(after) for before, after in itertools.pairwise(own))])


def _part_bytes(array: ChunkedArray) -> int:
    return array.codec.granule * _GRANULES_IN_A_PART if array.codec.granule else array.chunk_bytes


def breaks_by_feature(reader: Reader) -> list[Array]:
    """Say for each feature and time step whether that shares no chunk with the step before."""
    finder = _ChunkBreaks(reader.features[0].along, {})
    return [finder.of_feature(feature) for feature in reader.features]


def shared_breaks(breaks: Sequence[Array]) -> Array:
    """Return the positions of the breaks that several features have in common."""
    shared, fewest = np.logical_and.reduce(breaks), min(breaks, key=np.count_nonzero)
    # Chunkings that never line up would make one read of everything.
    return np.flatnonzero(fewest if 4 * np.count_nonzero(shared) < np.count_nonzero(fewest) else shared)


def is_decoded_whole(array: ChunkedArray) -> bool:
    """Tell whether a pass decodes whole chunks: if they are small, or if the codec can do no less."""
    return array.codec.granule is None or array.chunk_bytes <= WHOLE_CHUNK_BYTES


@dataclass(frozen=True)
class _ChunkBreaks:
    """Finds, for each time step, whether it shares no chunk with the one before."""

    along: str | None
    _known: dict[Hashable, Array]
    in_parts: bool = False

    def of_feature(self, feature: Feature) -> Array:
        if feature.along is None:
            return np.ones(1, bool)
        finder = replace(self, along=feature.along)
        return np.concatenate([run.breaks(finder) for run in feature.runs])

    def of_stored(self, run: Stored) -> Array:
        key = (run.source, run.shared_axes, run.length)
        if key not in self._known:
            self._known[key] = self._find(run)
        return self._known[key]

    def _find(self, run: Stored) -> Array:
        files, chunks, parts = np.zeros(run.length, int), np.arange(run.length), np.zeros(run.length, int)
        first_field = {index.dim: range(1) for index in run.axes if isinstance(index, IndexMap)}
        along = str(self.along)
        # A step that has its file to itself is a break anyway, and looking into each file takes long.
        is_continued = np.diff(Placement(run, along, range(run.length), first_field).members.ravel()) == 0
        steps = np.flatnonzero(np.append(is_continued, False) | np.append(False, is_continued))
        segments = Placement(run, along, steps, first_field).segments() if len(steps) else ()
        for file, segment in enumerate(segments, 1):
            if segment.maps(along):
                array, where = segment.array, steps[segment.where]
                chunks[where], offsets = segment.addresses(along, range(len(where)))
                files[where] = file
                if self.in_parts or not is_decoded_whole(array):
                    # A pass can afford longer parts, which share fewer of the codec's blocks.
                    part_bytes = _part_bytes(array) if self.in_parts else WHOLE_CHUNK_BYTES // 2
                    parts[where] = offsets * array.dtype.itemsize // part_bytes
        return np.concatenate([[True], np.diff([files, chunks, parts]).any(axis=0)])
