"""CF's `valid_range`, `valid_min` and `valid_max`, as bounds on the stored numbers."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._codecs.packing import Packing


def with_valid_range(packing: Packing, stored: xr.Variable) -> Packing:
    """Make `packing` take the stored numbers outside a variable's valid range for missing."""
    both = np.ravel(stored.attrs.get("valid_range", ()))
    stated = both if len(both) == 2 else [stored.attrs.get(key) for key in ("valid_min", "valid_max")]
    if _are_unpacked(stated, packing):
        lowest, highest = _packed(stated, packing)
    else:
        lowest, highest = (_stored_number(bound, packing, stored) for bound in stated)
    if (lowest, highest) == (None, None):
        return packing
    decoded = np.result_type(packing.decoded, np.float32).name
    return replace(packing, valid=(lowest, highest), decoded=decoded)


def _stored_number(bound: object, packing: Packing, stored: xr.Variable) -> float | None:
    """Return a bound as a stored number. None if it is absent, or the variable's type cannot hold it."""
    number = np.ravel(np.asarray(bound))
    if number.dtype.kind not in "iuf" or number.size != 1 or not np.isfinite(number[0]):
        return None
    with np.errstate(all="ignore"):
        held = number.astype(stored.dtype)
    is_held = stored.dtype.kind == "f" or number[0] in (held[0], held.astype(packing.stored)[0])
    return held.astype(packing.stored)[0].item() if is_held and np.isfinite(held[0]) else None


def _are_unpacked(bounds: Iterable[object], packing: Packing) -> bool:
    """Tell whether the range of packed integers is in the units of the unpacked values, as NCEP's is."""
    numbers = np.array([np.ravel(np.asarray(bound))[0] for bound in bounds if bound is not None])
    is_packed = np.dtype(packing.stored).kind in "iu" and (packing.scale or packing.offset)
    if not is_packed or (packing.scale and not packing.scale[0]) or numbers.dtype.kind != "f":
        return False
    limits = np.iinfo(packing.stored)
    # A range up to the type's last number, or to that before a fill value, is of the stored numbers.
    if numbers.max(initial=-np.inf) in (limits.max, limits.max - 1):
        return False
    ends = replace(packing, missing=()).unpack(np.array([limits.min, limits.max]))
    slack = 0.01 * np.ptp(ends)
    return bool(((numbers >= ends.min() - slack) & (numbers <= ends.max() + slack)).all())


def _packed(bounds: Iterable[object], packing: Packing) -> list[float | None]:
    """Turn unpacked bounds into stored numbers. They are rounded outwards, to lose no valid value."""
    scale, offset = (packing.scale or (1,))[0], (packing.offset or (0,))[0]
    numbers = [
        None if bound is None else (np.ravel(np.asarray(bound))[0] - offset) / scale for bound in bounds
    ]
    limits = np.iinfo(packing.stored)
    return [
        None if number is None else int(np.clip(outwards(number), limits.min, limits.max))
        for number, outwards in zip(numbers if scale > 0 else numbers[::-1], (np.floor, np.ceil), strict=True)
    ]
