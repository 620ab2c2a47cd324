"""The order of `shuffle="blocks"`, in which a pool of bounded size can decode each chunk about once.

A *block* is the samples that end in one piece, and a *stretch* is some blocks that follow one another in
time. Stretches are drawn at random and dealt to the ranks. Each rank lays its own in as many *lanes* as its
pool has room for, and draws samples at random from the current block of every lane:

    lane 1   [ 12 March ][ 13 March ][ 14 March ][ 2 July   ][ 3 July   ] ...
    lane 2       [ 8 Nov    ][ 9 Nov    ][ 30 May   ][ 31 May   ][ 1 June   ] ...
    lane 3           [ 21 Jan   ][ 22 Jan   ][ 23 Jan   ][ 24 Jan   ][ 5 Oct    ] ...
             ----------------------------- the epoch --------------------------------->

Within a stretch, a block inherits the steps that it shares with the one before, so only the first decodes
any again. Lanes move on in turn, so that reading is spread evenly over the epoch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError
from .._core.text import size_text
from .pacing import MOST_FORESIGHT, Pacing, buffer_keeping, buffer_text, kept_bytes
from .pieces import Pieces

# A stretch is so many times as long as what its first block decodes again.
_STRETCH_FACTOR = 8
# More lanes would hardly mix better, and the start of an epoch waits for each.
_MOST_LANES = 256
_FEW_LANES, _AMPLE_LANES = 4, 16


@dataclass(frozen=True)
class Blocks:
    """A dataset's samples by block. Blocks are numbered by time, for one member after another."""

    of_sample: Array
    length: int  # in time steps
    stretch_length: int  # in blocks
    chunk_length: int  # the most blocks that share a chunk of any track
    #: What the pool holds for one lane, and for all the samples at once.
    lane_bytes: int
    all_bytes: int
    buffer: int

    @cached_property
    def count(self) -> int:
        return int(self.of_sample.max()) + 1

    @property
    def lanes(self) -> int:
        room = self.count if self.all_bytes <= self.buffer else self._kept_bytes // self.lane_bytes
        in_sight = max(_AMPLE_LANES, MOST_FORESIGHT // (2 * self._block_samples))
        return min(room, in_sight, self.count, _MOST_LANES)

    @cached_property
    def _block_samples(self) -> int:
        return int(np.bincount(self.of_sample).max())

    @property
    def _kept_bytes(self) -> int:
        return kept_bytes(self.buffer, self.all_bytes if self.all_bytes <= self.buffer else self.lane_bytes)

    @property
    def pooled_samples(self) -> int:
        return self.lanes * self._block_samples

    @property
    def pacing(self) -> Pacing:
        # The pool has to see from the start of a chunk's first block to the end of the block after its last.
        foresight = (self.chunk_length + 1) * self.pooled_samples
        return Pacing(foresight, self._block_samples, self._kept_bytes)

    @property
    def fresh_starts(self) -> float:
        """About how many blocks of an epoch inherit nothing from the one before them in time."""
        return 0 if self.lanes == self.count else self.count / self.stretch_length + self.lanes - 1

    @property
    def mixes_well(self) -> bool:
        return self.lanes >= min(_FEW_LANES, self.count)

    @property
    def ample_buffer(self) -> str:
        return buffer_text(min(buffer_keeping(_AMPLE_LANES * self.lane_bytes), self.all_bytes))

    @property
    def poor_mixing_text(self) -> str:
        return (
            f"A buffer of {size_text(self.buffer)} has room to shuffle only {self.lanes * self.length} time "
            f"steps, in blocks of {self.length}, so the samples of a batch are close in time. "
            f"Set it to {self.ample_buffer} to mix well."
        )

    def require_room(self) -> None:
        if not self.lanes:
            least = buffer_text(min(self.lane_bytes, self.all_bytes))
            raise ConfigError(
                f"As the chunks lie, a block has {self.length} time steps, and with the steps that its "
                f"samples reach it does not fit a buffer of {size_text(self.buffer)}.",
                f"Set the buffer to at least {least}, or to {self.ample_buffer} to mix well. "
                "Or train on fewer features or points, or on a `copy` export.",
            )

    def share(self, rank: int, ranks: int, count: int, random: np.random.Generator) -> Array:
        """Return a rank's part of `count` samples, stretch after stretch. Ranks must draw alike."""
        length = min(self.stretch_length, math.ceil(self.count / ranks))
        stretches = (self.of_sample + random.integers(length)) // length
        turns = random.permutation(stretches.max() + 1)[stretches]
        samples = np.lexsort([self.of_sample, turns])
        return np.array_split(np.resize(samples, count), ranks)[rank]

    def shuffled(self, share: Array, random: np.random.Generator) -> Array:
        """Put a rank's samples in the order in which they are drawn."""
        if not len(share):
            return share
        blocks = np.cumsum(np.diff(self.of_sample[share], prepend=self.of_sample[share[0]]) != 0)
        count = blocks[-1] + 1
        lanes = min(self.lanes, count)
        by_lane = np.array_split(np.roll(np.arange(count), random.integers(count)), lanes)
        turns = np.empty(count, int)
        for place, lane in enumerate(by_lane):
            turns[lane] = place + lanes * np.arange(len(lane))
        # A block is drawn from for as many turns as there are lanes. All lanes start and end together.
        starts, ends = np.maximum(turns - lanes + 1, 0), np.minimum(turns + 1, count - lanes + 1)
        return share[np.argsort(random.uniform(starts[blocks], ends[blocks]))]


def blocks_of(pieces: Mapping[str, Pieces], places: Array, buffer: int) -> Blocks:
    """Group samples by the track with the largest pieces. `places` has each one's position and member."""
    leading, (positions, members) = max(pieces.values(), key=lambda each: each.nbytes), places.T
    last_pieces = leading.at_position[positions + leading.track.reach[-1]]
    # Members that share a chunk of any track are drawn together.
    grouping = max(pieces.values(), key=lambda each: (each.group_size, len(each.of_member)))
    groups = grouping.of_member[members]
    blocks_behind = math.ceil((len(leading.track.reach) - 1) / leading.length)

    def lane_bytes(of_track: Pieces) -> int:
        # Another track also holds the rest of the chunk in which the block ends.
        length = leading.length + (0 if of_track is leading else of_track.chunk_length - 1)
        return of_track.held_bytes(length, grouping.group_size)

    return Blocks(
        of_sample=np.unique(groups * (last_pieces.max() + 1) + last_pieces, return_inverse=True)[1],
        length=leading.length,
        stretch_length=_STRETCH_FACTOR * max(1, blocks_behind),
        chunk_length=math.ceil(max(each.chunk_length for each in pieces.values()) / leading.length),
        lane_bytes=sum(map(lane_bytes, pieces.values())),
        all_bytes=sum(each.track.nbytes for each in pieces.values()),
        buffer=buffer,
    )


def sample_count(samples: int, ranks: int, batch_size: int, drop_last: bool) -> int:
    """Tell how many samples an epoch has in all, so that the ranks can get equal numbers of batches.

    That is each sample once, unless `drop_last` leaves some out, or batches of one force some to repeat.
    """
    if drop_last:
        return samples - samples % (ranks * batch_size)
    return samples + -samples % ranks if batch_size == 1 or samples < ranks else samples


def batch_count(samples: int, ranks: int, batch_size: int) -> int:
    return math.ceil(math.ceil(samples / ranks) / batch_size)


def in_batches(order: Array, batch_size: int, count: int) -> list[list[int]]:
    """Cut a rank's samples into `count` batches. One with a sample less than others may halve its last."""
    cuts = list(range(batch_size, len(order), batch_size))
    if len(cuts) + 1 < count:
        cuts.append(len(order) - batch_size // 2)
    return [batch.tolist() for batch in np.split(order, cuts)][:count]
