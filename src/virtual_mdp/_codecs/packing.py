"""CF packing: fill values, scale and offset, undone to the same bits as by xarray."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array

ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


@dataclass(frozen=True)
class Packing:
    stored: str  # the dtype to see the stored numbers as, which `_Unsigned` can change
    decoded: str
    missing: tuple[float, ...]
    # Each number with its dtype, which decides the arithmetic's precision.
    scale: tuple[float, str] | None
    offset: tuple[float, str] | None

    @classmethod
    def from_attributes(cls, attrs: Mapping[str, Any], stored: Any, decoded: Any) -> "Packing | None":
        """`decoded` is the dtype that xarray gives the variable."""
        stored, decoded = np.dtype(stored).newbyteorder("="), np.dtype(decoded).newbyteorder("=")
        seen_as = stored
        if stored.kind in "iu" and "_Unsigned" in attrs:
            seen_as = np.dtype(f"{'u' if attrs['_Unsigned'] == 'true' else 'i'}{stored.itemsize}")
        marks = [
            mark for key in ATTRIBUTES[:2] if attrs.get(key) is not None for mark in np.ravel(attrs[key])
        ]
        if seen_as != stored:
            marks = [np.asarray(mark).astype(seen_as)[()] for mark in marks]
        missing = tuple(dict.fromkeys(mark.item() for mark in marks if mark == mark))

        def number(key: str) -> tuple[float, str] | None:
            if attrs.get(key) is None:
                return None
            kind = attrs[key].dtype.name if isinstance(attrs[key], np.generic) else ""
            return np.ravel(attrs[key])[0].item(), kind

        packing = cls(seen_as.name, decoded.name, missing, number("scale_factor"), number("add_offset"))
        return None if packing == cls(stored.name, stored.name, (), None, None) else packing

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Packing":
        scale, offset = (fields[key] and tuple(fields[key]) for key in ("scale", "offset"))
        return cls(fields["stored"], fields["decoded"], tuple(fields["missing"]), scale, offset)

    def unpack(self, values: Array) -> Array:
        values = values.astype(self.stored, copy=False)
        result = values.astype(self.decoded)
        if result.dtype.kind == "f":
            for mark in self.missing:
                result[values == mark] = np.nan
        if self.scale:
            result *= _typed(*self.scale)
        if self.offset:
            result += _typed(*self.offset)
        return result


def _typed(number: float, dtype: str) -> Any:
    return np.dtype(dtype).type(number) if dtype else number
