"""What scanning one source file finds: its coordinates, and where each variable's chunks are."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .._codecs.packing import Packing
from .._core import limits
from .._core.arrays import Array
from .._core.errors import DataError
from .._core.text import jsonable
from .._core.warning_filters import quiet_libraries

FRAME = ""  # the name under which a scan holds the file's dimensions and coordinates


class ScanRequest(NamedTuple):
    variables: tuple[str, ...]
    operands: tuple[str, ...]  # of derived variables: each is a variable or a coordinate
    dims: tuple[str, ...]  # all that the input may have
    frame_dims: tuple[str, ...]  # those that are renamed or stacked


@dataclass(frozen=True)
class ScannedVariable:
    sizes: Mapping[str, int]
    coords: Mapping[str, xr.Variable]
    dtype: str = ""  # decoded
    attrs: Mapping[str, Any] = field(default_factory=dict)
    layout: Mapping[str, Any] = field(default_factory=dict)  # as JSON; its `format` says who reads it
    #: A row per chunk, for formats with no keys: offset (-1 if absent), length, field within a GRIB message.
    table: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))


@dataclass(frozen=True)
class Scan:
    attrs: Mapping[str, Any]
    variables: Mapping[str, ScannedVariable]
    names: tuple[str, ...]  # of all the file's variables, for messages
    testimony: Mapping[str, Any] = field(default_factory=dict)  # as JSON: what the scan rests on


def check_lengths(lengths: Mapping[Any, int]) -> None:
    """A few bytes of header can claim any size, and memory would run out before a read failed."""
    for name, length in lengths.items():
        if length > limits.DIMENSION_LENGTH:
            raise DataError(
                f"its {name} claims {length:,} labels, above the limit of {limits.DIMENSION_LENGTH:,}"
            )


def check_chunk_count(counts: Sequence[int]) -> None:
    if math.prod(counts) > limits.CHUNKS_OF_A_VARIABLE:
        raise DataError(
            f"a variable claims {math.prod(counts):,} chunks, "
            f"above the limit of {limits.CHUNKS_OF_A_VARIABLE:,}"
        )


def coordinates(dataset: xr.Dataset, dims: Any) -> dict[str, xr.Variable]:
    """Those over `dims`, in memory."""
    found = {name: dataset.variables[name] for name in dataset.coords}
    check_lengths(
        {name: variable.size for name, variable in found.items() if set(variable.dims) <= set(dims)}
    )
    return {
        str(name): xr.Variable(one.dims, one.values, jsonable(one.attrs))
        for name, one in found.items()
        if set(one.dims) <= set(dims)
    }


def frame(dataset: xr.Dataset, wanted: ScanRequest) -> ScannedVariable:
    dims = [
        dim
        for name in wanted.frame_dims
        if name in dataset.coords or name in dataset.dims
        for dim in dataset[name].dims
    ]
    return ScannedVariable({str(dim): dataset.sizes[dim] for dim in dims}, coordinates(dataset, dims))


def scan_dataset(
    raw: xr.Dataset,
    decoded: xr.Dataset,
    wanted: ScanRequest,
    locate: Callable[[str], tuple[dict[str, Any], Array | None]],
) -> Scan:
    """For a format in which variables share their coordinates. `locate` gives one's layout and table."""
    variables = {FRAME: frame(decoded, wanted)}
    operands = (name for name in wanted.operands if name not in variables[FRAME].coords)
    for name in dict.fromkeys((*wanted.variables, *operands)):
        if name in decoded.variables:
            stored, variable = raw.variables[name], decoded.variables[name]
            if variable.dtype.kind not in "biuf":
                raise DataError(
                    f"its variable {name} holds {variable.dtype} values, and only numbers can be features"
                )
            layout, table = locate(name)
            packing = Packing.from_attributes(stored.attrs, stored.dtype, variable.dtype)
            scanned = ScannedVariable(
                sizes={str(dim): size for dim, size in variable.sizes.items()},
                coords=coordinates(decoded, variable.dims),
                dtype=variable.dtype.name,
                attrs=jsonable(variable.attrs),
                layout=jsonable({**layout, "packing": packing and asdict(packing)}),
            )
            variables[name] = scanned if table is None else replace(scanned, table=table)
    return Scan(jsonable(decoded.attrs), variables, tuple(map(str, decoded.data_vars)))


def contiguous(
    shape: tuple[int, ...], itemsize: int, offset: int, record_bytes: int | None = None
) -> tuple[tuple[int, ...], Array]:
    """Chunks and their table for an array in one piece, or in one piece per record. A chunk is a plane."""
    leading = max(len(shape) - 2, 0 if record_bytes is None else 1)
    check_chunk_count(shape[:leading])
    chunks = (*[1] * leading, *shape[leading:])
    length = math.prod(chunks) * itemsize
    offsets = offset + length * np.arange(math.prod(shape[record_bytes is not None : leading]))
    if record_bytes is not None:
        offsets = (record_bytes * np.arange(shape[0])[:, None] + offsets).ravel()
    return chunks, np.stack([offsets, np.full_like(offsets, length), np.zeros_like(offsets)], 1)


def decode(raw: xr.Dataset) -> xr.Dataset:
    with quiet_libraries():
        return xr.decode_cf(raw)
