"""How one array is laid out in a zarr dataset, and the metadata that says so."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._codecs.descriptions import format_2_encoding, format_3_codecs
from .._core.errors import ConfigError, suggest
from .._core.text import jsonable
from .._core.type_aliases import JsonObject
from .._plan.features import Category
from .._plan.plan import Plan
from .._reading.batches import fits_side_by_side
from .._reading.reader import Reader

_BLOSC_SETTINGS = {"clevel": 3, "blocksize": 0}
CODECS: Mapping[str, Sequence[JsonObject]] = {
    "blosc-zstd": [{"id": "blosc", "cname": "zstd", "shuffle": 2, **_BLOSC_SETTINGS}],  # as mdp writes
    "blosc-lz4": [{"id": "blosc", "cname": "lz4", "shuffle": 1, **_BLOSC_SETTINGS}],
    "zstd": [{"id": "zstd", "level": 3}],
    "gzip": [{"id": "gzip", "level": 4}],
    "none": [],
}
DEFAULT_CODEC = "blosc-zstd"
#: As the size of a chunk or a shard, this stands for the whole dimension.
WHOLE_DIMENSION = -1
_STEPS_PER_SHARD = 64
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


@dataclass(frozen=True)
class Layout:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]  # the shape of one stored file, which is a shard if the array is sharded
    dtype: np.dtype[Any]
    fill: Any
    encoding: JsonObject  # `codecs` in format 3; `compressor`, `filters` and `order` in format 2

    @property
    def zarr_format(self) -> int:
        return 3 if "codecs" in self.encoding else 2

    def extent(self, dim: str | None) -> int:
        """Return the length of a stored file along `dim`, or 1 if the array has no such dimension."""
        return self.chunks[self.dims.index(dim)] if dim in self.dims else 1

    def key_pattern(self, name: str) -> str:
        """Return the `%` format that turns a chunk's indices into its key in the array `name`."""
        prefix, separator = ("/c/", "/") if self.zarr_format == 3 else ("/", ".")
        return name.replace("%", "%%") + prefix + separator.join(["%d"] * len(self.dims))

    def create(self, directory: Path, attrs: Mapping[str, object]) -> None:
        """Make the array's directory, with its metadata and no chunks."""
        is_nan = self.fill != self.fill
        fill = "NaN" if is_nan else self.dtype.type(self.fill).item()
        if self.zarr_format == 3:
            metadata = {
                "node_type": "array",
                "data_type": self.dtype.name,
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
                "fill_value": fill,
                "dimension_names": self.dims,
                "attributes": attrs,
            }
            documents = {"zarr.json": metadata}
        else:
            # xarray reads any value that equals format 2's fill value as NaN; null means zeros.
            metadata = {"dtype": self.dtype.str, "chunks": self.chunks, "fill_value": fill or None}
            documents = {".zarray": metadata, ".zattrs": {**attrs, "_ARRAY_DIMENSIONS": self.dims}}
        metadata |= {"zarr_format": self.zarr_format, "shape": self.shape, **self.encoding}
        directory.mkdir()
        for name, document in documents.items():
            (directory / name).write_text(json.dumps(jsonable(document)))


def new_layout(
    plan: Plan,
    category: Category,
    *,
    chunks: Mapping[str, int] | None = None,
    shards: Mapping[str, int] | None = None,
    codec: str = DEFAULT_CODEC,
    zarr_format: int = 3,
) -> Layout:
    """Lay out a category. By default a chunk is one field, and shards are rounded up to whole chunks."""
    if codec not in CODECS:
        raise ConfigError(f"the codec '{codec}' is not known.", suggest(codec, CODECS))
    dims, shape = category.array_dims, plan.shape(category)
    one_field = {**dict.fromkeys(dims, 1), category.dims[-1]: WHOLE_DIMENSION}
    chunk_shape = _clipped({**one_field, **(chunks or {})}, dims, shape)
    one_chunk = dict(zip(dims, chunk_shape, strict=True))
    wanted_shard_shape = _clipped({**one_chunk, **(shards or {})}, dims, shape)
    shard_shape = list(map(_next_multiple, wanted_shard_shape, chunk_shape))
    dtype = category.dtype.newbyteorder("<")
    fill = np.nan if dtype.kind == "f" else 0
    if zarr_format == 2:
        return Layout(dims, shape, tuple(chunk_shape), dtype, fill, format_2_encoding(CODECS[codec]))
    codecs = format_3_codecs(CODECS[codec], dtype, _axis_order(chunk_shape))
    if shard_shape != chunk_shape:
        sharding = {
            "chunk_shape": chunk_shape,
            "codecs": codecs,
            "index_codecs": [_LITTLE_ENDIAN, {"name": "crc32c"}],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return Layout(dims, shape, tuple(shard_shape), dtype, fill, {"codecs": codecs})


def _clipped(sizes: Mapping[str, int], dims: Sequence[str], shape: Sequence[int]) -> list[int]:
    """Order the sizes like `dims`, and bring each between 1 and the length of its dimension."""
    return [
        max(1, length if sizes[dim] == WHOLE_DIMENSION else min(sizes[dim], length))
        for dim, length in zip(dims, shape, strict=True)
    ]


def _next_multiple(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit


def _axis_order(chunk_shape: Sequence[int]) -> tuple[int, ...]:
    """Order a chunk's axes so that each field is contiguous, as partial reads and compression need."""
    feature_axis = len(chunk_shape) - 1
    grid_axis = feature_axis - 1
    if chunk_shape[feature_axis] > 1:
        return (*range(grid_axis), feature_axis, grid_axis)
    return tuple(range(len(chunk_shape)))


def training_layout(
    plan: Plan, category: Category, chunks: Mapping[str, int] | None = None, codec: str = DEFAULT_CODEC
) -> Layout:
    """Lay out a category for training, in shards that keep the number of files low.

    By default each field is a chunk, so that any feature can be read or referred to alone.
    """
    shards = {category.feature_dim: WHOLE_DIMENSION}
    if category.features and plan.time_dim and not fits_side_by_side(Reader.of(plan, category.name)):
        # The source has long chunks in time, so its features can only be copied one after another.
        shards = {plan.time_dim: _STEPS_PER_SHARD}
    return new_layout(plan, category, chunks=chunks, shards=shards, codec=codec)
