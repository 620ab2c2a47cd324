"""Hashes that stay the same across machines and library versions.

Fingerprints and builds store them, so their definitions must never change.
"""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import times

# `json.dumps` would make a new encoder for each part, which takes longer than hashing it.
_as_json = json.JSONEncoder(sort_keys=True, default=str).encode


def digest(*parts: object) -> str:
    """Hash bytes, arrays and anything that JSON can hold into 32 hexadecimal digits."""
    hasher = hashlib.sha256()
    for part in parts:
        pieces = _canonical_bytes(part)
        # With its length first, a part cannot run into the next one.
        hasher.update(sum(map(len, pieces)).to_bytes(8, "little"))
        for piece in pieces:
            hasher.update(piece)
    return hasher.hexdigest()[:32]


def digest_number(*parts: object) -> int:
    """Return the start of `digest` as a number, which is short enough for a signed 64-bit integer."""
    return int(digest(*parts)[:15], 16)


def _canonical_bytes(part: object) -> list[bytes | memoryview]:
    """Return the bytes to hash for a value. They come as a list, so that a large array is not copied."""
    if isinstance(part, bytes):
        return [part]
    if not isinstance(part, np.ndarray):
        return [_as_json(part).encode()]
    if times.is_temporal(part):
        part = times.ticks(part)
    if part.dtype.kind not in "biuf":
        return _canonical_bytes([str(item) for item in part.ravel().tolist()])
    little_endian = part.astype(part.dtype.newbyteorder("<"), copy=False)
    return [f"{little_endian.dtype.str}{part.shape}".encode(), little_endian.ravel().view(np.uint8).data]


def mix(*columns: NDArray[Any] | int) -> NDArray[np.uint64]:
    """Hash integer columns element by element, after broadcasting, by chaining splitmix64's finaliser."""
    state = np.zeros(1, np.uint64)
    for column in columns:
        state = state + np.asarray(column).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state
