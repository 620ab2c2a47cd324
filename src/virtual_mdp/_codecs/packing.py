"""CF packing: fill values, scale and offset, undone to the same bits as by xarray."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._core.arrays import Array
from .._core.type_aliases import JsonObject

MISSING_ATTRIBUTES = ("_FillValue", "missing_value")
ATTRIBUTES = (*MISSING_ATTRIBUTES, "scale_factor", "add_offset", "_Unsigned")


@dataclass(frozen=True)
class Packing:
    """How stored numbers become values. Builds store its fields by name, and hash them in their order."""

    stored: str  # the dtype to see the stored numbers as, which `_Unsigned` can change
    decoded: str
    missing: tuple[float, ...]
    # Each number with its dtype, which decides the arithmetic's precision.
    scale: tuple[float, str] | None
    offset: tuple[float, str] | None
    #: The lowest and the highest stored number that is not missing. Either may be open.
    valid: tuple[float | None, float | None] | None = None

    @property
    def hashed(self) -> tuple[object, ...]:
        """The fields that go into a hash. An unset `valid` does not, so that older builds keep theirs."""
        return astuple(self) if self.valid else astuple(self)[:-1]

    @classmethod
    def of_nothing(cls, dtype: DTypeLike) -> "Packing":
        """Return the packing that leaves numbers of this type as they are."""
        return cls(np.dtype(dtype).name, np.dtype(dtype).name, (), None, None)

    @classmethod
    def from_attributes(cls, attrs: JsonObject, stored: DTypeLike, decoded: DTypeLike) -> "Packing | None":
        """Read CF attributes, or return None if they pack nothing. `decoded` is xarray's dtype for them."""
        stored, decoded = np.dtype(stored).newbyteorder("="), np.dtype(decoded).newbyteorder("=")
        seen_as = stored
        if stored.kind in "iu" and attrs.get("_Unsigned") in ("true", "false"):
            seen_as = np.dtype(f"{'u' if attrs['_Unsigned'] == 'true' else 'i'}{stored.itemsize}")
        missing = _missing_values(attrs, stored, seen_as)
        scale, offset = (
            _number_and_dtype(attrs.get("scale_factor")),
            _number_and_dtype(attrs.get("add_offset")),
        )
        packing = cls(seen_as.name, decoded.name, missing, scale, offset)
        return None if packing == cls.of_nothing(stored) else packing

    @classmethod
    def from_json(cls, fields: JsonObject) -> "Packing":
        scale, offset, valid = (
            tuple(fields[key]) if fields.get(key) else None for key in ("scale", "offset", "valid")
        )
        return cls(fields["stored"], fields["decoded"], tuple(fields["missing"]), scale, offset, valid)

    def unpack(self, values: Array) -> Array:
        values = values.astype(self.stored, copy=False)
        result = values.astype(self.decoded)
        if result.dtype.kind == "f":
            for missing_value in self.missing:
                result[values == missing_value] = np.nan
            for bound, is_beyond in zip(self.valid or (), (np.less, np.greater), strict=False):
                if bound is not None:
                    result[is_beyond(values, bound)] = np.nan
        if self.scale:
            result *= _typed(*self.scale)
        if self.offset:
            result += _typed(*self.offset)
        return result


def _missing_values(attrs: JsonObject, stored: np.dtype[Any], seen_as: np.dtype[Any]) -> tuple[float, ...]:
    values = [
        value for key in MISSING_ATTRIBUTES if attrs.get(key) is not None for value in np.ravel(attrs[key])
    ]
    if seen_as != stored:
        values = [np.asarray(value).astype(seen_as)[()] for value in values]
    # NaN, which alone differs from itself, needs no replacing.
    return tuple(dict.fromkeys(value.item() for value in values if value == value))


def _number_and_dtype(attribute: Any) -> tuple[float, str] | None:
    """Split a scale or an offset. The dtype is empty for a Python number, such as one from JSON."""
    if attribute is None:
        return None
    return np.ravel(attribute)[0].item(), attribute.dtype.name if isinstance(attribute, np.generic) else ""


def _typed(number: float, dtype: str) -> Any:
    return np.dtype(dtype).type(number) if dtype else number
