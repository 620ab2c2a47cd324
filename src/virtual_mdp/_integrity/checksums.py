"""Fast 64-bit checksums (XXH3) of bytes and arrays. Builds store them, so they must never change."""

from collections.abc import Iterable

import numpy as np
import xxhash

from .._core.arrays import Array
from .._core.digests import digest_number

#: This stands in a table for a checksum that has not been taken. No checksum has this value.
UNKNOWN = 0


def checksum(data: bytes | memoryview) -> int:
    # A hash of 0 would be taken for UNKNOWN.
    return xxhash.xxh3_64_intdigest(data) or 1


def text_checksum(text: str) -> int:
    return checksum(text.encode(errors="surrogateescape"))


def combined_checksum(numbers: Iterable[int]) -> int:
    return checksum(np.array(list(numbers), "<u8").tobytes())


def values_checksum(values: Array) -> int:
    """Return a checksum of an array's values that depends on neither memory order nor byte order."""
    if values.dtype.kind not in "biuf":
        return digest_number(values)
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1)
    layout = text_checksum(f"{little_endian.dtype.str}{values.shape}")
    return combined_checksum([layout, checksum(little_endian.view(np.uint8).data)])
