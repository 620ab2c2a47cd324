"""The keys under which zarr formats 2 and 3 keep their metadata and chunks."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._core.type_aliases import JsonObject

#: A zarr group has at least one of these. They are tried in this order.
ROOT_KEYS = ("zarr.json", ".zmetadata", ".zgroup")
GROUP_METADATA = (*ROOT_KEYS, ".zattrs")
ARRAY_METADATA = ("zarr.json", ".zarray", ".zattrs")


class ChunkNaming(NamedTuple):
    """How the indices of a chunk become its key, within its array's directory."""

    prefix: str  # "c" and a separator in format 3's default naming, and otherwise empty
    separator: str

    @classmethod
    def of(cls, metadata: JsonObject) -> "ChunkNaming":
        """Read the naming from an array's `zarr.json` or `.zarray`."""
        if metadata["zarr_format"] == 2:
            return cls("", metadata.get("dimension_separator") or ".")
        encoding = metadata["chunk_key_encoding"]
        is_default = encoding["name"] == "default"
        separator = encoding.get("configuration", {}).get("separator", "/" if is_default else ".")
        return cls(f"c{separator}" if is_default else "", separator)


def names_among(keys: Iterable[str], group: str) -> list[str]:
    """List the names directly in a group, given all the keys of its store."""
    prefix = f"{group}/" if group else ""
    return list({key.removeprefix(prefix).partition("/")[0] for key in keys if key.startswith(prefix)})


def chunk_keys(path: str, metadata: JsonObject) -> Iterator[str]:
    """Yield the keys of all chunks or shards of the array at `path`, if it has regular ones."""
    if metadata["zarr_format"] == 3 and metadata["chunk_grid"]["name"] != "regular":
        return
    prefix, separator = ChunkNaming.of(metadata)
    extents = zip(metadata["shape"], chunk_shape(metadata), strict=True)
    for indices in itertools.product(*(range(-(-size // max(extent, 1))) for size, extent in extents)):
        # The one chunk of a scalar is `c` in format 3's default naming, and otherwise `0`.
        name = prefix + separator.join(map(str, indices)) if indices else prefix[:1] or "0"
        yield f"{path}/{name}"


def chunk_shape(metadata: JsonObject) -> tuple[int, ...]:
    """Read the shape of what lies under one key, which in a sharded array is a shard."""
    if metadata["zarr_format"] == 2:
        return tuple(metadata["chunks"])
    return tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
