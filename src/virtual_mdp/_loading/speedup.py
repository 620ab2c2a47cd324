"""Estimating, with no read, how much faster blocks would load than an exact shuffle."""

from collections.abc import Mapping

import numpy as np

from .._reading.lazy_dataset import reader_of
from .._reading.reader import Reader
from .._reading.schedule import Schedule
from .blocks import Blocks
from .pieces import Pieces
from .steps import Track

# Each cost is in bytes that could be decoded in that time. They are fitted to `python -m benchmarks layouts`.
_PLACING_A_BYTE, _COPYING_A_BYTE = 0.3, 0.15
_FETCHING_A_CHUNK, _HANDLING_A_SAMPLE = 50_000, 100_000
_TRIALS = 16


def blocks_speedup(pieces: Mapping[str, Pieces], blocks: Blocks) -> float:
    """Return the cost of a sample under an exact shuffle, divided by its cost in these blocks."""
    exact = in_blocks = float(_HANDLING_A_SAMPLE)
    for each in pieces.values():
        track, reader = each.track, reader_of(each.track.variable)
        if reader is None:
            continue
        last_start = len(each.at_position) - len(track.reach)
        # Evenly spaced ones might all straddle two chunks.
        starts = np.random.default_rng(0).integers(last_start + 1, size=_TRIALS).tolist()
        windows = [range(start, start + len(track.reach)) for start in starts]
        exact += float(np.mean([_read_cost(reader, track, window, 1) for window in windows]))

        longest = np.flatnonzero(each.at_position == np.bincount(each.at_position).argmax())
        piece_cost = _read_cost(reader, track, range(longest[0], longest[-1] + 1), each.group_size)
        # The first block of each stretch also decodes the chunks that its samples reach back into.
        behind = max(len(track.reach) - 1, each.chunk_length) if len(track.reach) > 1 else 0
        passes = 1 + behind * blocks.fresh_starts / len(blocks.of_sample) * each.group_size
        in_blocks += passes * piece_cost / (len(longest) * each.group_size)
        in_blocks += _COPYING_A_BYTE * len(track.reach) * track.position_bytes
    return exact / in_blocks


def _read_cost(reader: Reader, track: Track, positions: range, members: int) -> float:
    wanted = [positions, *filter(None, [track.leads, range(members) if track.members else None])]
    jobs = Schedule(reader.request(dict(zip(reader.sizes, wanted, strict=False)))).jobs
    placed_bytes = len(positions) * members * track.position_bytes
    return sum(job.decoded_bytes() + _FETCHING_A_CHUNK for job in jobs) + _PLACING_A_BYTE * placed_bytes
