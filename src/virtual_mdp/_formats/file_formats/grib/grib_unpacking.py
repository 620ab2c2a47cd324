"""Unpacking the two most common packings of GRIB2 to the bits that ecCodes gives, but without its handle.

Making a handle takes as long as unpacking 50,000 values. Both packings store an integer for each point, whose
value is `(integer * 2**binary_scale + reference) * 10**-decimal_scale`. *Simple* packing has those integers
as they are, and *CCSDS* has them compressed by libaec. All that is unusual is left to ecCodes.
"""

import ctypes
import functools
import struct
import sys
from collections.abc import Callable

import numpy as np

from ...._core.arrays import Array
from ...._core.errors import DataError
from ...._storage.files import Bytes
from .grib_library import library
from .grib_sections import HEAD_LENGTH

_SIMPLE, _CCSDS = 0, 42
# What follows the head of the packing section, and what CCSDS adds to that.
_SCALING, _CCSDS_OPTIONS = struct.Struct(">IHfHHBx"), struct.Struct(">BBH")
_SIGNED, _IN_THREE_BYTES, _BIG_ENDIAN = 1, 2, 4
# float32 holds an integer of so many bits exactly.
_MOST_BITS = 24
# Within these, no step overflows or underflows in float32, and no value is the mark for a missing one.
_LARGEST_REFERENCE, _LARGEST_BINARY_SCALE, _LARGEST_DECIMAL_SCALE = 1e20, 64, 15
# ecCodes reads a subnormal number in a way of its own.
_SMALLEST_REFERENCE = float(np.finfo(np.float32).smallest_normal)


def unpack_into(values: Array, packing: Bytes, data: Bytes) -> bool:
    """Fill the float32 `values` from these sections of a field that has no bitmap, and tell if it could."""
    if len(packing) < HEAD_LENGTH + _SCALING.size:
        return False
    count, template, reference, *scales, bits = _SCALING.unpack_from(packing, HEAD_LENGTH)
    # GRIB has a sign and a magnitude in place of two's complement.
    binary_scale, decimal_scale = (0x8000 - scale if scale & 0x8000 else scale for scale in scales)
    if not (
        count == len(values)
        and 0 < bits <= _MOST_BITS
        and (reference == 0 or _SMALLEST_REFERENCE <= abs(reference) <= _LARGEST_REFERENCE)
        and abs(binary_scale) <= _LARGEST_BINARY_SCALE
        and abs(decimal_scale) <= _LARGEST_DECIMAL_SCALE
    ):
        return False
    packed, options = np.frombuffer(data, np.uint8), packing[HEAD_LENGTH + _SCALING.size :]
    integers = None
    if template == _SIMPLE:
        integers = _whole_bytes(packed, count, bits)
    elif template == _CCSDS and len(options) == _CCSDS_OPTIONS.size:
        integers = _decompressed(packed[HEAD_LENGTH:], count, bits, *_CCSDS_OPTIONS.unpack(options))
    if integers is None:
        return False
    if decimal_scale:
        values[:] = (integers * 2.0**binary_scale + reference) * _power_of_ten(-decimal_scale)
    else:
        # The product is exact, and the sum of two float32 rounds as it does by way of ecCodes' float64.
        np.multiply(integers, 2.0**binary_scale, out=values, dtype=np.float32)
        values += np.float32(reference)
    return True


def _power_of_ten(exponent: int) -> float:
    """Work it out step by step as ecCodes does, since that decides the last bit."""
    power = 1.0
    for _ in range(abs(exponent)):
        power = power * 10 if exponent > 0 else power / 10
    return power


def _whole_bytes(section: Array, count: int, bits: int) -> Array | None:
    """Return the integers of a data section in simple packing, if each fills its bytes."""
    width = bits // 8
    if bits % 8 or len(section) < HEAD_LENGTH + count * width:
        return None
    if width < 3:
        return np.frombuffer(section, f">u{width}", count, HEAD_LENGTH)
    # numpy has no integer of three bytes, so each is read with the byte before it.
    overlapping: Array = np.ndarray(count, ">u4", section, HEAD_LENGTH - 1, (width,))
    return overlapping & 0xFFFFFF


class _Stream(ctypes.Structure):
    """libaec's `aec_stream`."""

    _fields_ = (
        ("next_in", ctypes.c_void_p),
        ("avail_in", ctypes.c_size_t),
        ("total_in", ctypes.c_size_t),
        ("next_out", ctypes.c_void_p),
        ("avail_out", ctypes.c_size_t),
        ("total_out", ctypes.c_size_t),
        ("bits_per_sample", ctypes.c_uint),
        ("block_size", ctypes.c_uint),
        ("rsi", ctypes.c_uint),
        ("flags", ctypes.c_uint),
        ("state", ctypes.c_void_p),
    )


@functools.cache
def _libaec_decoder() -> Callable[[object], int] | None:
    """Find the very function that ecCodes calls, if it shows. ctypes releases the GIL while that runs."""
    try:
        return ctypes.CDLL(library().codes_get_library_path()).aec_buffer_decode
    except (OSError, AttributeError):
        return None


def _decompressed(
    packed: Array, count: int, bits: int, flags: int, block_size: int, interval: int
) -> Array | None:
    decode = _libaec_decoder()
    if decode is None or flags & _SIGNED or block_size not in (8, 16, 32, 64) or not 0 < interval <= 4096:
        return None
    integers = np.empty(count, np.uint8 if bits <= 8 else np.uint16 if bits <= 16 else np.uint32)
    # These two flags say only how libaec is to lay out the integers.
    flags = flags & ~(_IN_THREE_BYTES | _BIG_ENDIAN) | (_BIG_ENDIAN if sys.byteorder == "big" else 0)
    source, target = (packed.ctypes.data, packed.nbytes, 0), (integers.ctypes.data, integers.nbytes, 0)
    stream = _Stream(*source, *target, bits, block_size, interval, flags)
    if decode(ctypes.byref(stream)):
        return None
    # ecCodes would give the reference value for the rest, without a word.
    if stream.avail_out:
        raise DataError("the packed values of a GRIB message end early")
    return integers
