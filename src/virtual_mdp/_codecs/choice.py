"""The fastest codec for a numcodecs description. All but Blosc alone decode whole chunks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.arrays import Array
from .base import Codec, Configs, Uncompressed
from .blosc import Blosc, check_frame


@dataclass(frozen=True)
class Chain(Codec):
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


def codec_for(configs: Iterable[Mapping[str, Any]]) -> Codec:
    """`configs` are in encoding order."""
    chain = tuple(configs)
    if not chain:
        return Uncompressed()
    return Blosc(chain) if [config["id"] for config in chain] == ["blosc"] else Chain(chain)
