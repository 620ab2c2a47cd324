"""Index arrays, and hashes that stay the same across machines and library versions."""

import hashlib
import json
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import times

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = range | Array


def as_array(indices: Indices) -> Array:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    return indices


def compact(indices: Indices) -> Indices:
    """A range where the indices rise evenly, so that they cost no memory and read as a slice."""
    if isinstance(indices, range):
        if indices.step > 0:
            return indices
        indices = as_array(indices)
    if len(indices) == 0:
        return range(0)
    first, last = int(indices[0]), int(indices[-1])
    step = int(indices[1]) - first if len(indices) > 1 else 1
    if step > 0 and last - first == step * (len(indices) - 1) and (np.diff(indices) == step).all():
        return range(first, last + 1, step)
    return indices


def as_indexer(indices: Indices) -> slice | Array:
    indices = compact(indices)
    return slice(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def compose(outer: Indices, inner: Indices) -> Indices:
    """`outer[inner]`, without ever spelling out a range that is only indexed."""
    if isinstance(inner, range) and inner.step > 0:
        return outer[inner.start : inner.stop : inner.step]
    inner = as_array(inner)
    return outer.start + inner * outer.step if isinstance(outer, range) else outer[inner]


def stretches(indices: Array) -> list[Array]:
    """Split rising indices wherever one is skipped."""
    return np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1) if len(indices) else []


def digest(*parts: Any) -> str:
    """Hash bytes, arrays and anything that JSON can hold."""
    state = hashlib.sha256()
    for part in parts:
        data = _canonical(part)
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def _canonical(part: Any) -> bytes:
    if isinstance(part, bytes):
        return part
    if not isinstance(part, np.ndarray):
        return json.dumps(part, sort_keys=True, default=str).encode()
    if times.is_temporal(part):
        part = times.ticks(part)
    if part.dtype.kind not in "biuf":
        return _canonical([str(item) for item in part.ravel().tolist()])
    little = part.astype(part.dtype.newbyteorder("<"), copy=False)
    return f"{little.dtype.str}{part.shape}".encode() + bytes(little.tobytes())


def mix(*columns: Array | int) -> Array:
    """A 64-bit hash per element of broadcast integer columns (the splitmix64 finaliser, chained)."""
    state = np.zeros(1, np.uint64)
    for column in columns:
        state = state + np.asarray(column).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def digest_number(*parts: Any) -> int:
    return int(digest(*parts)[:15], 16)
