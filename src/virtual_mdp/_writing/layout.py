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
from .._plan.features import Category
from .._plan.plan import Plan
from .._reading.batches import MOST_BATCH_BYTES, batch_bytes
from .._reading.reader import Reader

_BLOSC = {"clevel": 3, "blocksize": 0}
CODECS: Mapping[str, Sequence[Mapping[str, Any]]] = {
    "blosc-zstd": [{"id": "blosc", "cname": "zstd", "shuffle": 2, **_BLOSC}],  # as mdp writes
    "blosc-lz4": [{"id": "blosc", "cname": "lz4", "shuffle": 1, **_BLOSC}],
    "zstd": [{"id": "zstd", "level": 3}],
    "gzip": [{"id": "gzip", "level": 4}],
    "none": [],
}
_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}


@dataclass(frozen=True)
class Layout:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]  # of the stored objects: shards, if it is sharded
    dtype: np.dtype[Any]
    fill: Any
    encoding: Mapping[str, Any]  # `codecs` in format 3; `compressor`, `filters` and `order` in format 2

    @property
    def zarr_format(self) -> int:
        return 3 if "codecs" in self.encoding else 2

    def extent(self, dim: str | None) -> int:
        return self.chunks[self.dims.index(dim)] if dim in self.dims else 1

    def key_pattern(self, name: str) -> str:
        """The `%` format that gives a chunk's key."""
        prefix, separator = ("/c/", "/") if self.zarr_format == 3 else ("/", ".")
        return name.replace("%", "%%") + prefix + separator.join(["%d"] * len(self.dims))

    def create(self, directory: Path, attrs: Mapping[str, Any]) -> None:
        fill = "NaN" if self.fill != self.fill else self.dtype.type(self.fill).item()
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
    codec: str = "blosc-zstd",
    zarr_format: int = 3,
) -> Layout:
    """By default a chunk is one field. A size of -1 is the whole dimension; shards are whole chunks."""
    if codec not in CODECS:
        raise ConfigError(f"the codec '{codec}' is not known.", f"{suggest(codec, CODECS)}")
    dims, shape = (*category.dims, category.feature_dim), plan.shape(category)
    defaults = {**dict.fromkeys(dims, 1), category.dims[-1]: -1}

    def sizes(given: Mapping[str, int]) -> list[int]:
        return [
            max(1, size if given[dim] == -1 else min(given[dim], size))
            for dim, size in zip(dims, shape, strict=True)
        ]

    inner = sizes({**defaults, **(chunks or {})})
    outer = sizes({**dict(zip(dims, inner, strict=True)), **(shards or {})})
    outer = [-(-size // extent) * extent for size, extent in zip(outer, inner, strict=True)]
    dtype = category.dtype.newbyteorder("<")
    fill = np.nan if dtype.kind == "f" else 0
    if zarr_format == 2:
        return Layout(dims, shape, tuple(inner), dtype, fill, format_2_encoding(CODECS[codec]))
    # Within a chunk each field is contiguous, which partial reads and compression both need.
    last = len(dims) - 1
    order = (*range(last - 1), last, last - 1) if inner[-1] > 1 else tuple(range(last + 1))
    codecs = format_3_codecs(CODECS[codec], dtype, order)
    if outer != inner:
        sharding = {
            "chunk_shape": inner,
            "codecs": codecs,
            "index_codecs": [_LITTLE, {"name": "crc32c"}],
            "index_location": "end",
        }
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return Layout(dims, shape, tuple(outer), dtype, fill, {"codecs": codecs})


def training_layout(
    plan: Plan, category: Category, chunks: Mapping[str, int] | None = None, codec: str = "blosc-zstd"
) -> Layout:
    """A chunk per field, so that any feature can be read or referred to alone, in shards that save files."""
    shards = {category.feature_dim: -1}
    if category.features and plan.time_dim and batch_bytes(Reader.of(plan, category.name)) > MOST_BATCH_BYTES:
        # The source has long chunks in time, so its features can only be copied one after another.
        shards = {plan.time_dim: 64}
    return new_layout(plan, category, chunks=chunks, shards=shards, codec=codec)
