"""Hypothesis strategies for the ways in which zarr can store a dataset."""

import numcodecs
import zarr
from hypothesis import strategies as st

FEATURES = list("abcde")
DIMS = ["time", "ensemble_member", "grid_index", "state_feature"]
FORMAT_3 = [
    {"compressors": zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
    {"compressors": zarr.codecs.ZstdCodec()},
    {"compressors": None},
    {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]},
    {"compressors": None, "serializer": zarr.codecs.BytesCodec(endian="big")},
    {"filters": [zarr.codecs.TransposeCodec(order=(2, 0, 3, 1))]},
    {"filters": [{"name": "numcodecs.bitround", "configuration": {"keepbits": 20}}]},
    {"chunk_key_encoding": {"name": "v2", "separator": "."}},
]
FORMAT_2 = [
    {"compressors": numcodecs.Blosc("lz4")},
    {"compressors": numcodecs.Zlib(), "filters": [numcodecs.Shuffle(4)]},
    {"compressors": None, "memory_order": "F"},
    {"compressors": numcodecs.LZMA(), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    {"dtype": "i2", "scale_factor": 0.5, "add_offset": 3.0, "_FillValue": -32768},
]


@st.composite
def layouts(draw):
    zarr_format = draw(st.sampled_from([2, 3]))
    chunks = {dim: draw(st.integers(1, most)) for dim, most in zip(DIMS, (4, 3, 20, 5), strict=True)}
    layout = dict(draw(st.sampled_from(FORMAT_3 if zarr_format == 3 else FORMAT_2)))
    if zarr_format == 3 and draw(st.booleans()):
        layout["shards"] = {dim: size * draw(st.integers(1, 3)) for dim, size in chunks.items()}
    order = draw(st.permutations(DIMS))
    return {
        "zarr_format": zarr_format,
        "chunks": chunks,
        "order": order,
        "consolidated": draw(st.booleans()),
        **layout,
    }


def ranges(size):
    return st.tuples(st.integers(0, size - 1), st.integers(0, size - 1), st.integers(1, 3)).map(
        lambda drawn: (*sorted(drawn[:2]), drawn[2])
    )
