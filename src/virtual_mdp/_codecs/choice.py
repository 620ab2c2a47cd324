"""The fastest codec for a numcodecs description. All but Blosc alone decode whole chunks."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.errors import DataError
from .._core.type_aliases import JsonObject
from .blosc import Blosc, check_frame
from .codec import Codec, Configs, Uncompressed

_of_this_thread = threading.local()


@dataclass(frozen=True)
class Chain(Codec):
    """Any sequence of numcodecs' filters and compressors."""

    configs: Configs

    def _decode(self, data: bytes, size: int) -> Array:
        import numcodecs

        buffer: Any = data
        for config in reversed(self.configs):
            if config["id"] == "blosc":
                # numcodecs trusts the header's lengths.
                check_frame(bytes(buffer))
            buffer = numcodecs.get_codec(dict(config)).decode(buffer)
        decoded: Array = numcodecs.compat.ensure_contiguous_ndarray(buffer).view(np.uint8)
        return decoded


class Zstd(Chain):
    """zarr's default codec. zstandard decodes it faster than numcodecs, and tells its size beforehand."""

    def _decode(self, data: bytes, size: int) -> Array:
        import zstandard

        stated = zstandard.frame_content_size(data)
        if stated > size:
            raise DataError(f"it holds {stated} bytes, not {size}")
        if stated < size:
            # Several frames, or a stream that does not state its size.
            return super()._decode(data, size)
        # Making a decompressor costs a tenth of decoding a field, and threads cannot share one.
        if not hasattr(_of_this_thread, "decompressor"):
            _of_this_thread.decompressor = zstandard.ZstdDecompressor()
        return np.frombuffer(_of_this_thread.decompressor.decompress(data), np.uint8)


def codec_for(configs: Iterable[JsonObject]) -> Codec:
    """Return the fastest codec for numcodecs' descriptions, which are in encoding order."""
    chain = tuple(configs)
    if not chain:
        return Uncompressed()
    names = [config["id"] for config in chain]
    if names == ["blosc"]:
        return Blosc(chain)
    return Zstd(chain) if names == ["zstd"] else Chain(chain)
