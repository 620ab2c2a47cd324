"""Decoding one field of a GRIB message with ecCodes."""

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
from .grib_library import library, opened, value_of

# ecCodes is told to put this in place of missing values, since it cannot use NaN.
_MISSING = float(np.finfo(np.float32).max)
# A GRIB2 message is an indicator of 16 bytes, numbered sections, and an end mark.
_INDICATOR_LENGTH = 16
_END_MARK = b"7777"
_DATA_SECTION = 7
_SAME_BITMAP_AS_BEFORE = b"\x06\xfe"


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
        if data[:4] != b"GRIB" or data[-4:] != _END_MARK:
            raise DataError(f"{blob.name} is damaged: there is no GRIB message at byte {blob.offset}")
        edition = data[7]
        if edition == 2:
            fetched.data = _message_of_one_field(data, getattr(blob, "field", 0), blob)
        return fetched

    def _decode(self, fetched: Fetched) -> Array:
        eccodes = library()
        with opened(fetched.data) as handle:
            eccodes.codes_set(handle, "missingValue", _MISSING)
            values: Array = eccodes.codes_get_values(handle).astype(np.float32)
            if self.is_reordered:
                values = values[point_order(handle)]
            elif self.row_length and value_of(handle, "alternativeRowScanning"):
                turn_alternate_rows(values.reshape(-1, self.row_length))
        values[values == _MISSING] = np.nan
        return values.view(np.uint8)


def _message_of_one_field(message: bytes, field: int, blob: Blob) -> bytes:
    """Cut one field out of a GRIB2 message, as a whole message of its own.

    A later field repeats only the sections that differ, which ecCodes follows only within a file.
    """
    latest_sections: dict[int, bytes] = {}
    position, fields_passed = _INDICATOR_LENGTH, 0
    # A section begins with its length in four bytes, and its number in a fifth.
    while position < len(message) - 8 and (length := int.from_bytes(message[position : position + 4])) >= 5:
        section = message[position : position + length]
        position += length
        if section[4:6] != _SAME_BITMAP_AS_BEFORE:
            latest_sections[section[4]] = section
        if section[4] == _DATA_SECTION:
            if fields_passed == field:
                body = b"".join(latest_sections[number] for number in sorted(latest_sections)) + _END_MARK
                return message[:8] + (_INDICATOR_LENGTH + len(body)).to_bytes(8) + body
            fields_passed += 1
    raise DataError(f"{blob.name} is damaged: the GRIB message at byte {blob.offset} is not whole")
