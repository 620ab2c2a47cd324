"""What scanning one source file finds: its coordinates, and where each variable's chunks are."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core import limits
from .._core.arrays import Array
from .._core.errors import DataError
from .._core.text import jsonable
from .._core.type_aliases import JsonObject
from .conventions import decode, packing_of

#: The name under which a scan holds the file's own dimensions and coordinates, as if they were a variable.
FRAME = ""


class ScanRequest(NamedTuple):
    """What an input needs from each of its files. The cache's keys hash it, so the order of fields counts."""

    variables: tuple[str, ...]
    operands: tuple[str, ...]  # what derived variables take: each is a variable or a coordinate
    dims: tuple[str, ...]  # all that the input may have
    frame_dims: tuple[str, ...]  # those that are renamed or stacked
    group: str = ""  # of a NetCDF or zarr source, without a slash at either end


@dataclass(frozen=True)
class ScannedVariable:
    sizes: Mapping[str, int]
    coords: Mapping[str, xr.Variable]
    dtype: str = ""  # after decoding
    attrs: JsonObject = field(default_factory=dict)
    #: What its format needs to read it later. The key `format` has that format's name.
    layout: JsonObject = field(default_factory=dict)
    #: For a format without keys, a row per chunk: its offset (-1 if it is absent), its length, and the number
    #: of its field within a GRIB message.
    table: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))


@dataclass(frozen=True)
class Scan:
    attrs: JsonObject
    variables: Mapping[str, ScannedVariable]  # the requested ones that the file has, and FRAME
    names: tuple[str, ...]  # of all the file's variables, for messages
    groups: tuple[str, ...] = ()  # the paths of all the source's groups, for messages


def chunk_counts(shape: Sequence[int], chunks: Sequence[int]) -> list[int]:
    """Count the chunks along each axis, the last of which may be partly filled."""
    return [-(-size // extent) for size, extent in zip(shape, chunks, strict=True)]


def table_of_absent_chunks(counts: Sequence[int]) -> Array:
    return np.tile(np.array([-1, 0, 0]), (math.prod(counts), 1))


def check_lengths(lengths: Mapping[str, int]) -> None:
    """Refuse absurd lengths. A header can claim any, and memory would run out before a read failed."""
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


def coordinates(dataset: xr.Dataset, dims: Iterable[Hashable]) -> dict[str, xr.Variable]:
    """Load the coordinates that have no other dimensions than `dims`."""
    allowed = set(dims)
    candidates = {str(name): dataset.variables[name] for name in dataset.coords}
    chosen = {name: variable for name, variable in candidates.items() if set(variable.dims) <= allowed}
    check_lengths({name: variable.size for name, variable in chosen.items()})
    return {
        name: xr.Variable(variable.dims, variable.values, jsonable(variable.attrs))
        for name, variable in chosen.items()
    }


def frame(dataset: xr.Dataset, request: ScanRequest) -> ScannedVariable:
    """Describe the dimensions that the input renames or stacks, with their coordinates."""
    dims = [
        dim
        for name in request.frame_dims
        if name in dataset.coords or name in dataset.dims
        for dim in dataset[name].dims
    ]
    return ScannedVariable({str(dim): dataset.sizes[dim] for dim in dims}, coordinates(dataset, dims))


def scan_dataset(
    raw: xr.Dataset, request: ScanRequest, locate: Callable[[str], tuple[JsonObject, Array | None]]
) -> Scan:
    """Scan a dataset whose variables share their coordinates. `locate` gives their layouts and tables."""
    decoded = decode(raw)
    variables = {FRAME: frame(decoded, request)}
    operands = (name for name in request.operands if name not in variables[FRAME].coords)
    for name in dict.fromkeys((*request.variables, *operands)):
        if name in decoded.variables:
            stored, variable = raw.variables[name], decoded.variables[name]
            if variable.dtype.kind not in "biuf":
                raise DataError(
                    f"its variable {name} holds {variable.dtype} values, and only numbers can be features"
                )
            layout, table = locate(name)
            packing = packing_of(stored)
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
    """Cut an unchunked array into planes of its last two axes. Return their shape and their table.

    The array begins at byte `offset`. With `record_bytes`, the steps of its first axis lie that far apart,
    as NetCDF3's records do.
    """
    record_axes = 0 if record_bytes is None else 1
    leading_axes = max(len(shape) - 2, record_axes)
    check_chunk_count(shape[:leading_axes])
    chunks = (*[1] * leading_axes, *shape[leading_axes:])
    length = math.prod(chunks) * itemsize
    offsets = offset + length * np.arange(math.prod(shape[record_axes:leading_axes]))
    if record_bytes is not None:
        offsets = (record_bytes * np.arange(shape[0])[:, None] + offsets).ravel()
    return chunks, np.stack([offsets, np.full_like(offsets, length), np.zeros_like(offsets)], 1)
