"""The fastest codec for a numcodecs description. All but Blosc alone decode whole chunks."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .._core.arrays import Array
from .._core.errors import DataError
from .._core.type_aliases import JsonObject
from .blosc import Blosc, offset_table
from .codec import Codec, Configs, Fetched, Uncompressed
from .unshuffling import can_unshuffle, unshuffle

# These filters keep the length of their input, but for a checksum.
_ADDED_BYTES = {"shuffle": 0, "fletcher32": 4}
# Its Python binding keeps a size in 32 bits.
_MOST_FOR_LIBDEFLATE = 2**31 - 1
# From here on, the C library gives fresh pages each time. numpy asks for huge ones, which fault far less.
_SMALLEST_IN_FRESH_PAGES = 2**25
_of_this_thread = threading.local()


def size_after(configs: Sequence[JsonObject], size: int) -> int | None:
    """Tell how many bytes some filters make of `size`; None if that is not known, as under a compressor."""
    if any(config["id"] not in _ADDED_BYTES for config in configs):
        return None
    return size + sum(_ADDED_BYTES[config["id"]] for config in configs)


def decode_with(config: JsonObject, data: memoryview, size: int | None) -> memoryview:
    """Undo one of numcodecs' filters or compressors. `size` is what that should give, if it is known."""
    import numcodecs
    from numcodecs.compat import ensure_contiguous_ndarray

    name = config["id"]
    if name in ("zlib", "gzip") and size and size <= _MOST_FOR_LIBDEFLATE:
        import deflate

        # libdeflate is three times as fast as zlib. It verifies the checksum, and fails beyond `size`.
        if name == "zlib":
            return memoryview(deflate.zlib_decompress(data, size))
        # gzip may have several members, each of which ends with its size. libdeflate reads only the first.
        if data[-4:] == size.to_bytes(4, "little") and len(first := deflate.gzip_decompress(data)) == size:
            return memoryview(first)
    if name == "shuffle" and can_unshuffle(len(data), config.get("elementsize", 0)):
        return unshuffle(data, config["elementsize"]).data
    if name == "blosc":
        # numcodecs trusts the header's lengths.
        offset_table(bytes(data), len(data))
    decoded = numcodecs.get_codec(dict(config)).decode(data)
    return memoryview(ensure_contiguous_ndarray(decoded).view(np.uint8))


@dataclass(frozen=True)
class Chain(Codec):
    """Any sequence of numcodecs' filters and compressors."""

    configs: Configs

    def _decode(self, fetched: Fetched) -> Array:
        data = memoryview(fetched.data)
        for position, config in reversed(list(enumerate(self.configs))):
            data = decode_with(config, data, size_after(self.configs[:position], fetched.size))
        return np.frombuffer(data, np.uint8)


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
        if fetched.size >= _SMALLEST_IN_FRESH_PAGES:
            import numcodecs

            decoded = np.empty(fetched.size, np.uint8)
            numcodecs.Zstd().decode(fetched.data, decoded)
            return decoded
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
