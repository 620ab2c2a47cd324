"""Undoing the shuffle filter, which stores all the first bytes of some numbers, then all the second ones.

numcodecs does that byte by byte. Blosc has vector instructions for it, which are four times as fast, but
offers them only as a part of decoding. So the bytes are presented as a frame of one uncompressed block.
"""

import struct

import numpy as np

from .._core.arrays import Array
from .._storage.files import Bytes

# A frame's header, then the offset of its one block, and that block's length.
_HEAD = struct.Struct("<4B5i")
_FORMAT_VERSION, _LZ4_VERSION = 2, 1
# The frame is shuffled, its block is not split by byte, and its compressor is LZ4, which is never called.
_FLAGS = 0x01 | 0x10 | 0x20
# Blosc takes working memory of a few times its block.
_MOST_BYTES = 2**26


def can_unshuffle(size: int, element_size: int) -> bool:
    return element_size in (2, 4, 8) and 0 < size <= _MOST_BYTES and size % element_size == 0


def unshuffle(shuffled: Bytes, element_size: int) -> Array:
    from numcodecs import blosc

    size = len(shuffled)
    prefix = (_FORMAT_VERSION, _LZ4_VERSION, _FLAGS, element_size)
    # A block that is as long as its values is taken to be stored as it is.
    head = _HEAD.pack(*prefix, size, size, _HEAD.size + size, _HEAD.size - 4, size)
    values = np.empty(size, np.uint8)
    blosc.decompress(head + shuffled, values)
    return values
