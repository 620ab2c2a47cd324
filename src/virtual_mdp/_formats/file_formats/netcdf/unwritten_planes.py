"""The end of an unchunked NetCDF variable that its writer did not reach."""

from typing import Any

import numpy as np

from ...._core.arrays import Array
from ...._storage.files import File
from ...cf.default_fill import default_fill

#: In a layout's `amendments`: absent chunks are missing values, which the file's fill value does not say.
UNWRITTEN = "unwritten"


def without_unwritten_planes(table: Array, file: File, dtype: np.dtype[Any]) -> Array:
    """Mark the last planes of a table as absent, as far as they hold only NetCDF's default fill value.

    Such a variable has all its storage from the start, so only values tell. Of a whole one, one is read.
    """
    if (fill := default_fill(dtype)) is None:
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
