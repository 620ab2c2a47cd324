"""How far an epoch looks and reads ahead, and how much of the pool it fills."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._core.errors import ConfigError, warn
from .._core.text import size_text
from .pieces import Pieces
from .steps import Track

DEFAULT_BUFFER = "8GB"
#: Each sample that is known ahead takes some kB beside the pool, and the first batch waits for them all.
MOST_FORESIGHT = 2**15
# This share of the buffer is left for reading ahead.
_AHEAD = 1 / 8


class Pacing(NamedTuple):
    #: The pool knows of so many samples beyond those whose reads have started.
    foresight: int
    #: Reads start so many samples before their batch is put together.
    lead: int
    kept_bytes: int

    def in_batches(self, batch_size: int) -> tuple[int, int]:
        """Return the foresight and the lead as numbers of batches, within their limits."""
        foresight, lead = min(self.foresight, MOST_FORESIGHT), min(self.lead, MOST_FORESIGHT // 8)
        return math.ceil(foresight / batch_size), math.ceil(lead / batch_size)


def buffer_bytes(buffer: object) -> int:
    """Read a size such as `8GB`, `500 MiB` or a number of bytes."""
    from dask.utils import parse_bytes

    try:
        count = int(parse_bytes(str(buffer)))
    except (ValueError, OverflowError):
        count = -1
    if count < 0 or not any(character.isdigit() for character in str(buffer)):
        raise ConfigError(f"buffer is {buffer!r}, which is no size.", "Give one such as 8GB or 500MB.")
    return count


def buffer_text(count: float) -> str:
    """Write at least `count` bytes as a value for `buffer`."""
    # Rounding to three digits, or to one decimal, loses less than this adds.
    return size_text(math.ceil(count * 1.06)).replace(" ", "")


def kept_bytes(buffer: int, needed: int) -> int:
    """Leave a share of the buffer for reading ahead, unless that is `needed` to decode each chunk once."""
    return min(buffer, max(needed, buffer - int(buffer * _AHEAD)))


def buffer_keeping(count: int) -> float:
    """Tell what buffer keeps `count` bytes, and still has its share for reading ahead."""
    return count / (1 - _AHEAD)


def shuffled_pacing(samples_a_position: int, is_cropped: bool, buffer: int) -> Pacing:
    """Pace any order. Samples share steps only by chance, or with the same member's next one."""
    # Two patches that meet by chance cost less than their whole fields.
    return Pacing(0, 0, 0) if is_cropped else Pacing(samples_a_position, 0, buffer)


def roomy_pacing(tracks: Mapping[str, Track], buffer: int) -> Pacing | None:
    """Pace any order so that each chunk is decoded once, if all the steps fit the pool."""
    fits = sum(track.nbytes for track in tracks.values()) <= buffer
    return Pacing(MOST_FORESIGHT, 0, buffer) if fits else None


def ordered_pacing(
    pieces: Mapping[str, Pieces],
    samples_a_position: int,
    positions: Sequence[int],
    batch_size: int,
    buffer: int,
) -> Pacing:
    """Pace samples that come in the order of time, and of which the first have these `positions`."""
    batch_span = positions[:batch_size][-1] - positions[0]
    needed = sum(each.held_bytes(each.length + batch_span, samples_a_position) for each in pieces.values())
    chunk_length = max(each.chunk_length for each in pieces.values())
    if needed > buffer and chunk_length > 1:
        warn(
            f"Chunks span {chunk_length} time steps, which do not fit the loader's buffer of "
            f"{size_text(buffer)}, so reading in order decodes each several times. "
            f"A buffer of {buffer_text(needed)} would hold them."
        )
    length = max(each.length for each in pieces.values())
    reach = max(len(each.track.reach) for each in pieces.values())
    # Reading ahead by a small track's long piece would fill the pool with the large track.
    largest = max(pieces.values(), key=lambda each: each.track.position_bytes)
    # One of several ranks has only some of the samples at each position.
    own_samples = len(positions) / (positions[-1] - positions[0] + 1)
    lead = math.ceil(largest.length * min(samples_a_position, own_samples))
    return Pacing((length + reach) * samples_a_position, lead, kept_bytes(buffer, needed))
