"""Decoding only some blocks of a Blosc frame."""

import struct

import numcodecs
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from virtual_mdp import VirtualMDPError
from virtual_mdp._codecs.choice import codec_for
from virtual_mdp._storage.blobs import Blob
from virtual_mdp._storage.files import MemoryFile

BLOSC = codec_for([{"id": "blosc"}])


def reversed_blocks(frame):
    """The same frame as a threaded writer may leave it."""
    size, block_size, _ = struct.unpack_from("<3i", frame, 4)
    count = -(-size // block_size)
    starts = np.frombuffer(frame, "<i4", count, 16)
    stops = dict(zip(sorted(starts), [*sorted(starts)[1:], len(frame)], strict=True))
    blocks = [frame[start : stops[start]] for start in starts][::-1]
    offsets = np.cumsum([16 + 4 * count, *map(len, blocks)])[:-1][::-1]
    return frame[:16] + offsets.astype("<i4").tobytes() + b"".join(blocks)


def read_spans(frame, size, spans):
    fetched = BLOSC.fetch(Blob(MemoryFile("chunk", frame)), size, spans)
    decoded = BLOSC.decode(fetched)
    return [decoded[fetched.position(start) :][: stop - start].tobytes() for start, stop in spans]


@settings(max_examples=150)
@given(
    name=st.sampled_from(["zstd", "lz4", "zlib", "blosclz"]),
    shuffle=st.integers(0, 2),
    level=st.sampled_from([0, 1, 3]),
    block_size=st.sampled_from([0, 256, 4096, 30000]),
    dtype=st.sampled_from(["u1", "f4", "f8"]),
    count=st.integers(70_000, 150_000),
    places=st.lists(st.tuples(st.floats(0, 1), st.integers(1, 9000)), min_size=1, max_size=4),
    reverse=st.booleans(),
)
def test_partial_blosc_reads_equal_the_whole(name, shuffle, level, block_size, dtype, count, places, reverse):
    values = (np.arange(count) // 7 % 251).astype(dtype)
    frame, raw = numcodecs.Blosc(name, level, shuffle, block_size).encode(values), values.tobytes()
    frame = reversed_blocks(frame) if reverse and not frame[2] & 2 else frame
    spans = [
        (start := int(share * (len(raw) - 1)), min(start + length, len(raw))) for share, length in places
    ]
    assert read_spans(frame, len(raw), spans) == [raw[start:stop] for start, stop in spans]


def test_fuzzed_blosc_frames_never_crash():
    random, values = np.random.default_rng(5), (np.arange(40_000) % 977).astype("f4")
    frames = [
        numcodecs.Blosc(name, level, 2, 8192).encode(values)
        for name in ("zstd", "lz4", "blosclz", "zlib")
        for level in (0, 3)
    ]
    refused = 0
    for _ in range(4000):
        frame = bytearray(frames[random.integers(len(frames))])
        for at in random.integers(0, random.choice([16, 120, len(frame)]), random.integers(1, 4)):
            frame[at] = random.choice([0, 1, 127, 128, 255, random.integers(256)])
        frame = frame[: random.integers(len(frame))] if random.random() < 0.1 else frame
        start = int(random.integers(values.nbytes - 1))
        span = (0, values.nbytes) if random.random() < 0.3 else (start, min(start + 9000, values.nbytes))
        try:
            assert len(read_spans(bytes(frame), values.nbytes, [span])[0]) == span[1] - span[0]
        except VirtualMDPError:
            refused += 1
    assert refused > 1000
