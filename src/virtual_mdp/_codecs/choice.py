"""The fastest codec for a numcodecs description. All but Blosc alone decode whole chunks."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.errors import DataError
from .._core.type_aliases import JsonObject
from .blosc import Blosc, offset_table
from .codec import Codec, Configs, Fetched, Uncompressed

_of_this_thread = threading.local()


def decode_with(config: JsonObject, buffer: Any) -> Any:
    """Undo one of numcodecs' filters or compressors."""
    import numcodecs

    if config["id"] == "blosc":
        # numcodecs trusts the header's lengths.
        frame = bytes(buffer)
        offset_table(frame, len(frame))
    return numcodecs.get_codec(dict(config)).decode(buffer)


@dataclass(frozen=True)
class Chain(Codec):
    """Any sequence of numcodecs' filters and compressors."""

    configs: Configs

    def _decode(self, fetched: Fetched) -> Array:
        from numcodecs.compat import ensure_contiguous_ndarray

        buffer = fetched.data
        for config in reversed(self.configs):
            buffer = decode_with(config, buffer)
        decoded: Array = ensure_contiguous_ndarray(buffer).view(np.uint8)
        return decoded


class Zstd(Chain):
    """zarr's default codec. zstandard decodes it faster than numcodecs, and tells its size beforehand."""

    def _decode(self, fetched: Fetched) -> Array:
        import zstandard

        stated = zstandard.frame_content_size(fetched.data)
        if stated > fetched.size:
            raise DataError(f"it holds {stated} bytes, not {fetched.size}")
        if stated < fetched.size:
            # Several frames, or a stream that does not state its size.
            return super()._decode(fetched)
        # Making a decompressor costs a tenth of decoding a field, and threads cannot share one.
        if not hasattr(_of_this_thread, "decompressor"):
            _of_this_thread.decompressor = zstandard.ZstdDecompressor()
        return np.frombuffer(_of_this_thread.decompressor.decompress(fetched.data), np.uint8)


def codec_for(configs: Iterable[JsonObject]) -> Codec:
    """Return the fastest codec for numcodecs' descriptions, which are in encoding order."""
    chain = tuple(configs)
    if not chain:
        return Uncompressed()
    names = [config["id"] for config in chain]
    if names == ["blosc"]:
        return Blosc(chain)
    return Zstd(chain) if names == ["zstd"] else Chain(chain)
