"""NetCDF's default fill value, which a variable without `_FillValue` holds where nothing was written.

As in the netCDF4 library, it counts as missing in every type but bytes, also in no-fill mode. In zarr,
which may refer to such a file or be converted from one, it does so in floats. Values outside a valid range
are missing too. Both are masked only in the variables in which a build finds them.
"""

import functools
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..._codecs.packing import Packing
from ..._core.arrays import Array
from ..._core.errors import StaleBuildError
from ..._core.text import command_text
from ..._core.type_aliases import JsonObject
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..scan import ScannedVariable
from .decoding import packing_of
from .valid_range import with_valid_range

#: In a layout: None, or the packing that would also mask the default fill value and invalid values.
_MASKING = "masking_default_fill"

_BY_TYPE = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}


def default_fill(dtype: np.dtype[Any]) -> float | None:
    return _BY_TYPE.get(dtype.str[1:])


def unstated_fill(stored: xr.Variable) -> float | None:
    """Return the default fill value of a variable that has no `_FillValue`, or else None."""
    return None if "_FillValue" in stored.attrs else default_fill(stored.dtype)


def _with_stated_fill(stored: xr.Variable, fill: float) -> xr.Variable:
    stated = stored.to_base_variable().copy(deep=False)
    stated.attrs["_FillValue"] = stored.dtype.type(fill)
    return stated


def layout_entry(stored: xr.Variable, may_hold_default_fill: bool = True) -> JsonObject:
    """Return the entry for a layout that says how to mask the variable, should a build find the need.

    A scan cannot tell, since it reads no feature's values.
    """
    fill, unpacked = unstated_fill(stored), Packing.of_nothing(stored.dtype)
    with_fill = _with_stated_fill(stored, fill) if fill is not None and may_hold_default_fill else stored
    masking = with_valid_range(packing_of(with_fill) or unpacked, stored)
    return {_MASKING: None if masking == (packing_of(stored) or unpacked) else asdict(masking)}


def zarr_layout_entry(stored: xr.Variable) -> JsonObject:
    """Return `layout_entry` for a zarr array, in which a `_FillValue` of NaN does not count.

    In converting a file, xarray gives floats that attribute, and leaves the default fill values as they are.
    """
    stored = stored.to_base_variable().copy(deep=False)
    if stored.dtype.kind == "f" and (stated := stored.attrs.get("_FillValue")) != stated:
        del stored.attrs["_FillValue"]
    entry = layout_entry(stored, may_hold_default_fill=stored.dtype.kind == "f")
    return {"dtype": stored.dtype.str, **entry} if entry[_MASKING] else {}


def masked(variable: ScannedVariable) -> ScannedVariable:
    """Return the variable with its masking applied. As in xarray, integers become floats."""
    if packing := variable.layout.get(_MASKING):
        layout = {**variable.layout, "packing": packing, _MASKING: None}
        return replace(variable, dtype=packing["decoded"], layout=layout)
    return variable


def without_unused_masking(layout: JsonObject) -> JsonObject:
    """Take away what `layout_entry` and `zarr_layout_entry` add, which changes no value."""
    added = (_MASKING, "dtype") if layout.get("format") == "zarr" else (_MASKING,)
    return {key: value for key, value in layout.items() if key not in added}


def unused_masking(layout: JsonObject) -> Packing | None:
    """Return the packing that would mask the default fill and invalid values. None if this layout does."""
    return Packing.from_json(layout[_MASKING]) if layout.get(_MASKING) else None


def unmasked_spans(layout: JsonObject) -> list[tuple[float, float]]:
    """List the ranges of unpacked values that this layout reads as data, and its masking would not."""
    if (masking := unused_masking(layout)) is None:
        return []
    stated = layout.get("packing")
    packing = Packing.from_json(stated) if stated else Packing.of_nothing(layout["dtype"])

    def value_of(number: float) -> float:
        return float(replace(packing, missing=()).unpack(np.array([number], packing.stored))[0])

    spans = [(value_of(fill), value_of(fill)) for fill in masking.missing if fill not in packing.missing]
    sign = -1 if packing.scale and packing.scale[0] < 0 else 1
    for bound, far in zip(masking.valid or (), (-sign * np.inf, sign * np.inf), strict=False):
        if bound is not None:
            near = float(np.nextafter(value_of(bound), far))
            spans.append((min(near, far), max(near, far)))
    return spans


class UnwrittenValueError(StaleBuildError):
    """A read has met the default fill value, or an invalid one, where a build takes it for data."""


def refusing(array: ChunkedArray, masking: Packing, config: Path) -> ChunkedArray:
    """Return the array whose reads raise UnwrittenValueError at what only `masking` takes for missing."""
    parts = {field.name: getattr(array, field.name) for field in fields(ChunkedArray)}
    # Only values that have a packing are sure to go through `unpack`.
    parts["packing"] = array.packing or Packing.of_nothing(array.dtype)
    return _RefusingArray(**parts, plain=array, masking=masking, config=config)


@dataclass(frozen=True, eq=False, kw_only=True)
class _RefusingArray(ChunkedArray):
    plain: ChunkedArray
    masking: Packing
    config: Path

    @functools.cached_property
    def decoding(self) -> int:
        return self.plain.decoding

    @functools.cached_property
    def fill_value(self) -> Any:
        return self.plain.fill_value

    def unpack(self, values: Array) -> Array:
        unpacked = self.plain.unpack(values)
        if (np.isnan(self.masking.unpack(values)) & ~np.isnan(unpacked)).any():
            raise UnwrittenValueError(
                f"its build is stale: it takes values of {self.name.shown} for data that are "
                "invalid or were never written.",
                f"Run {command_text('vmdp', 'build', self.config)}.",
                where=self.config,
            )
        return unpacked
