"""Decoding one field of a GRIB message."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...._codecs.codec import Codec, Fetched
from ...._core.arrays import Array
from ...._core.errors import DataError
from ...._core.type_aliases import Json
from ...._storage.blobs import Blob
from ...._storage.files import Span
from .grib_grid import point_order, turn_alternate_rows
from .grib_library import Handle, library, opened, value_of
from .grib_memory import Memory
from .grib_sections import (
    BITMAP,
    DATA,
    END_MARK,
    GRID,
    NO_BITMAP,
    PACKING,
    START_MARK,
    message_of_one_field,
    sections_of,
)
from .grib_unpacking import unpack_into

# ecCodes is told to put this in place of missing values, since it cannot use NaN.
_MISSING = float(np.finfo(np.float32).max)
_orders: Memory[Array | bool] = Memory(most=8)


@dataclass(frozen=True)
class GribCodec(Codec):
    row_length: int  # 0 if the grid has no rows
    is_reordered: bool = False  # as in `GribGrid`

    @property
    def description(self) -> Json:
        return ["grib", self.row_length, *(["reordered"] if self.is_reordered else [])]

    @property
    def library(self) -> str:
        return f"ecCodes {library().codes_get_api_version()}"

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        fetched = super().fetch(blob, size, spans)
        data = fetched.data
        if data[:4] != START_MARK or data[-4:] != END_MARK:
            raise DataError(f"{blob.name} is damaged: there is no GRIB message at byte {blob.offset}")
        if _is_grib2(data):
            fetched.data = message_of_one_field(data, getattr(blob, "field", 0))
            if not fetched.data:
                raise DataError(
                    f"{blob.name} is damaged: the GRIB message at byte {blob.offset} is not whole"
                )
        return fetched

    def _decode(self, fetched: Fetched) -> Array:
        message = fetched.data
        decoded = np.empty(fetched.size, np.uint8) if fetched.destination is None else fetched.destination
        values = decoded.view(np.float32)
        sections = sections_of(message, 0) if _is_grib2(message) else {}
        if (
            {GRID, PACKING, BITMAP} <= sections.keys()
            and sections[BITMAP] == NO_BITMAP
            and unpack_into(values, sections[PACKING], sections[DATA])
        ):
            order = _orders.get((self, bytes(sections[GRID])), lambda: _order_in(self, message))
        else:
            with opened(message) as handle:
                _unpack_with_eccodes(handle, values)
                order = _order(self, handle)
        if isinstance(order, np.ndarray):
            values[:] = values[order]
        elif order:
            turn_alternate_rows(values.reshape(-1, self.row_length))
        return decoded


def _order(codec: GribCodec, handle: Handle) -> Array | bool:
    """Give each point's position among the stored values or, if that is all, whether rows alternate."""
    if codec.is_reordered:
        return point_order(handle)
    return bool(codec.row_length and value_of(handle, "alternativeRowScanning"))


def _order_in(codec: GribCodec, message: bytes) -> Array | bool:
    with opened(message) as handle:
        return _order(codec, handle)


def _unpack_with_eccodes(handle: Handle, values: Array) -> None:
    eccodes = library()
    eccodes.codes_set(handle, "missingValue", _MISSING)
    # Its float32 output is no faster, and is scaled in another way.
    unpacked = eccodes.codes_get_values(handle)
    if len(unpacked) != len(values):
        raise DataError(f"it holds {len(unpacked) * values.itemsize} bytes, not {values.nbytes}")
    values[:] = unpacked
    values[values == _MISSING] = np.nan


def _is_grib2(message: bytes) -> bool:
    return message[7] == 2
