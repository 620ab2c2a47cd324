"""Decoding by the CF conventions."""

import xarray as xr

from .._codecs.packing import Packing
from .._core.warning_filters import quiet_libraries


def decode(raw: xr.Dataset) -> xr.Dataset:
    with quiet_libraries():
        return xr.decode_cf(raw)


def packing_of(stored: xr.Variable) -> Packing | None:
    """Say how to get from a variable's stored numbers to its values. None if they are the same."""
    decoded = decode(xr.Dataset({"values": stored}))["values"]
    return Packing.from_attributes(stored.attrs, stored.dtype, decoded.dtype)
