"""The end of an unchunked NetCDF variable that its writer did not reach."""

from typing import Any

import numpy as np

from .._core.arrays import Array
from .._storage.files import File

#: In a layout's `amendments`: absent chunks are missing values, which the file's fill value does not say.
UNWRITTEN = "unwritten"

# What the NetCDF library puts in a variable that has no `_FillValue`. For bytes, that is an ordinary value.
_DEFAULT_FILL_VALUES = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}


def without_unwritten_planes(table: Array, file: File, dtype: np.dtype[Any]) -> Array:
    """Mark the last planes of a table as absent, as far as they hold only NetCDF's default fill value.

    Such a variable has all its storage from the start, so only values tell. Of a whole one, one is read.
    """
    if (fill := _DEFAULT_FILL_VALUES.get(dtype.str[1:])) is None:
        return table
    pattern, table = np.array(fill, dtype).tobytes(), table.copy()
    for row in table[::-1]:
        start, stop = int(row[0]), int(row[0] + row[1])
        if start == stop or file.read([(stop - len(pattern), stop)]) != [pattern]:
            break
        if file.read([(start, stop)])[0] != pattern * ((stop - start) // len(pattern)):
            break
        row[:2] = -1, 0
    return table
