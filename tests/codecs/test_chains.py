"""Filters and compressors that are undone by faster libraries than numcodecs, which is the oracle."""

import contextlib
import gzip
import tracemalloc
import zlib
from unittest import mock

import numcodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from virtual_mdp import VirtualMDPError
from virtual_mdp._codecs.choice import codec_for
from virtual_mdp._storage.blobs import Blob
from virtual_mdp._storage.files import MemoryFile

VALUES = np.random.default_rng(0).integers(0, 9, 4000).astype("u1").tobytes()


def decoded(filters, stored, size):
    codec = codec_for([one.get_config() for one in filters])
    return codec.decode(codec.fetch(Blob(MemoryFile("chunk", stored)), size, [(0, size)])).tobytes()


@settings(max_examples=200)
@given(
    width=st.sampled_from([1, 2, 4, 8, 16]),
    count=st.integers(1, 300) | st.integers(1, 40_000),
    chain=st.sampled_from(
        [
            "shuffle",
            "zlib",
            "shuffle zlib",
            "shuffle zlib fletcher32",
            "shuffle fletcher32 zlib",
            "widen shuffle zlib",
            "zlib zlib",
            "shuffle gzip",
            "gzip fletcher32",
        ]
    ),
)
def test_a_chain_gives_back_what_numcodecs_encoded(width, count, chain):
    known = {
        "shuffle": numcodecs.Shuffle(width),
        "zlib": numcodecs.Zlib(),
        "gzip": numcodecs.GZip(),
        "fletcher32": numcodecs.Fletcher32(),
        "widen": numcodecs.AsType("u2", "u1"),
    }
    filters = [known[name] for name in chain.split()]
    stored = values = np.random.default_rng(count).integers(0, 256, count * width, "u1").tobytes()
    for one in filters:
        stored = bytes(one.encode(stored))
    assert decoded(filters, stored, len(values)) == values


def test_changed_or_cut_deflated_data_is_refused_as_by_zlib():
    stored = zlib.compress(VALUES)
    changed = [stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :] for at in range(len(stored))]
    for damaged in [*changed, *(stored[:-cut] for cut in (1, 4, 5, len(stored)))]:
        with contextlib.suppress(zlib.error):
            # A few bits mean nothing, and a few changes keep the checksum.
            if len(zlib.decompress(damaged)) == len(VALUES):
                continue
        with pytest.raises(VirtualMDPError, match="chunk is damaged"):
            decoded([numcodecs.Zlib()], damaged, len(VALUES))


@pytest.mark.parametrize("extra", [-4, -1, 1, 4, 20_000_000])
def test_deflated_data_of_another_length_is_refused_in_little_memory(extra):
    filters = [numcodecs.Shuffle(4), numcodecs.Zlib()]
    stored = zlib.compress(bytes(4000 + extra), 1)
    assert decoded(filters, zlib.compress(bytes(4000)), 4000) == bytes(4000)
    tracemalloc.start()
    with pytest.raises(VirtualMDPError, match="chunk is damaged"):
        decoded(filters, stored, 4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_gzip_data_needs_numcodecs_only_for_several_members():
    stored, filters = gzip.compress(VALUES), [numcodecs.GZip()]
    with mock.patch.object(numcodecs.GZip, "decode", side_effect=AssertionError):
        assert decoded(filters, stored, len(VALUES)) == VALUES
    for cut in (0, 100, len(VALUES)):
        assert decoded(filters, gzip.compress(VALUES[:cut]) + gzip.compress(VALUES[cut:]), 4000) == VALUES
    other_checksum = stored[:-5] + bytes([stored[-5] ^ 1]) + stored[-4:]
    for damaged in (stored[:-1], other_checksum, gzip.compress(VALUES[1:]), gzip.compress(VALUES + b"1")):
        with pytest.raises(VirtualMDPError, match="chunk is damaged"):
            decoded(filters, damaged, len(VALUES))


@pytest.mark.parametrize("smallest_large", [1, 2**25])
def test_small_and_large_zstd_chunks_are_decoded_or_refused_alike(monkeypatch, smallest_large):
    monkeypatch.setattr("virtual_mdp._codecs.choice._SMALLEST_IN_FRESH_PAGES", smallest_large)
    codec = numcodecs.Zstd(checksum=True)
    stored = codec.encode(VALUES)
    assert decoded([codec], stored, len(VALUES)) == VALUES
    other_checksum = stored[:-1] + bytes([stored[-1] ^ 1])
    for damaged in (stored[:-9], other_checksum, codec.encode(VALUES[1:]), codec.encode(VALUES + b"1")):
        with pytest.raises(VirtualMDPError, match="chunk is damaged"):
            decoded([codec], damaged, len(VALUES))
