"""Cutting tracks into pieces: the stretches of steps that are best read in one go."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.arrays import Array
from .._reading.lazy_dataset import breaks_of
from .steps import Step, Track

# A read of a few steps spreads the cost of planning it. More would take memory that mixes samples better.
_SLAB_BYTES, _MOST_SLAB_STEPS = 16 * 2**20, 8


@dataclass(frozen=True)
class Pieces:
    """How one track is cut. No cut goes through a chunk that has to be decoded whole."""

    track: Track
    #: The number of the piece that each position lies in, and that of the group which each member is in.
    at_position: Array
    of_member: Array
    #: The most positions that share a chunk.
    chunk_length: int
    #: So many steps are held in one array, and so let go of together.
    slab_length: int

    @cached_property
    def length(self) -> int:
        """The most positions in a piece."""
        return int(np.bincount(self.at_position).max())

    @cached_property
    def group_size(self) -> int:
        """The most members that share a chunk."""
        return int(np.bincount(self.of_member).max())

    @property
    def nbytes(self) -> int:
        return self.length * self.group_size * self.track.position_bytes

    def of_step(self, step: Step) -> tuple[str, int, int]:
        return step.track, self.at_position.item(step.position), self.of_member.item(step.member or 0)

    def held_bytes(self, length: int, members: int) -> int:
        """Tell how much is held of some members, while the samples at `length` positions are drawn."""
        slabs_behind = -(-(len(self.track.reach) - 1) // self.slab_length)
        positions = min(length + slabs_behind * self.slab_length, len(self.at_position))
        return positions * min(members, self.track.members or 1) * self.track.position_bytes


def cut_into_pieces(tracks: Mapping[str, Track]) -> dict[str, Pieces]:
    """Cut each track where its chunks break, and join short chunks until they fill a slab."""
    position_bytes = sum(track.position_bytes for track in tracks.values())
    slab_length = int(np.clip(_SLAB_BYTES // position_bytes, 1, _MOST_SLAB_STEPS))
    return {name: _cut(track, slab_length) for name, track in tracks.items()}


def _cut(track: Track, slab_length: int) -> Pieces:
    starts_chunk = breaks_of(track.variable, 0)
    chunk_starts = np.flatnonzero(starts_chunk)
    chunk_of_position = np.cumsum(starts_chunk) - 1
    piece_of_chunk = np.unique(chunk_starts // slab_length, return_inverse=True)[1]
    starts_group = breaks_of(track.variable, track.variable.ndim - 3) if track.members else [True]
    return Pieces(
        track,
        at_position=piece_of_chunk[chunk_of_position],
        of_member=np.cumsum(starts_group[: track.members or 1]) - 1,
        chunk_length=int(np.bincount(chunk_of_position).max()),
        slab_length=slab_length,
    )
