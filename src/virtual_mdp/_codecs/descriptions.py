"""Translating between numcodecs' descriptions of codecs, which zarr format 2 uses, and those of format 3."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.type_aliases import Json, JsonObject

_SHUFFLES = ["noshuffle", "shuffle", "bitshuffle"]
# Format 3 has these only under the prefix `numcodecs.`.
_WRAPPED = ("zlib", "lz4", "bz2", "lzma", "shuffle", "fletcher32", "crc32", "adler32")


def from_format_3(name: str, settings: JsonObject) -> dict[str, Json] | None:
    """Describe a format 3 codec as numcodecs does; None if numcodecs has no such codec."""
    if name == "blosc":
        kept = {key: settings[key] for key in ("cname", "clevel", "blocksize") if key in settings}
        return {"id": name, **kept, "shuffle": _SHUFFLES.index(settings.get("shuffle", "noshuffle"))}
    if name in ("zstd", "gzip", "crc32c") or name.startswith("numcodecs."):
        return {**settings, "id": name.removeprefix("numcodecs.")}
    return None


def format_3_codecs(
    configs: Sequence[JsonObject], dtype: np.dtype[Any], order: tuple[int, ...]
) -> list[dict[str, Json]] | None:
    """Make the codec list for chunks whose axes lie in memory in `order`; None if format 3 has none."""
    codecs: list[dict[str, Json]] = []
    if order != tuple(sorted(order)):
        codecs.append({"name": "transpose", "configuration": {"order": list(order)}})
    codecs.append({"name": "bytes", "configuration": {"endian": "big" if dtype.str[0] == ">" else "little"}})
    for config in configs:
        if (codec := _to_format_3(config, dtype)) is None:
            return None
        codecs.append(codec)
    return codecs


def _to_format_3(config: JsonObject, dtype: np.dtype[Any]) -> dict[str, Json] | None:
    name, settings = config["id"], {key: value for key, value in config.items() if key != "id"}
    if name == "crc32c":
        return None if settings else {"name": name}
    if name == "blosc":
        # A frame says itself how it was made, so these matter only to a writer.
        shuffle = _SHUFFLES[abs(settings.get("shuffle", 1))]
        defaults = {"cname": "zstd", "clevel": 3, "blocksize": 0}
        settings = {**defaults, **settings, "shuffle": shuffle, "typesize": dtype.itemsize}
    elif name == "zstd":
        settings = {"level": 0, "checksum": False, **settings}
    elif name in _WRAPPED:
        name = f"numcodecs.{name}"
    elif name != "gzip":
        return None
    return {"name": name, "configuration": settings}


def format_2_encoding(configs: Sequence[JsonObject], order: str = "C") -> dict[str, Json]:
    return {
        "filters": list(configs[:-1]) or None,
        "compressor": configs[-1] if configs else None,
        "order": order,
    }
