"""Scheduling and scattering, against numpy's indexing of the values that were stored."""

import itertools
import threading
from dataclasses import dataclass
from unittest import mock

import numpy as np
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from virtual_mdp._codecs.choice import codec_for
from virtual_mdp._codecs.packing import Packing
from virtual_mdp._plan.chunking.stored_arrays import ArrayName, ChunkedArray, Locator, Source
from virtual_mdp._plan.features import Feature, IndexMap, Stored
from virtual_mdp._reading.reader import Reader
from virtual_mdp._reading.requests import ReadRequest
from virtual_mdp._reading.schedule import Schedule
from virtual_mdp._storage.blobs import Blob
from virtual_mdp._storage.files import MemoryFile

SHAPE = TIMES, MEMBERS, LEVELS, ROWS, COLUMNS = (12, 2, 9, 5, 6)
VALUES = np.arange(np.prod(SHAPE)).reshape(SHAPE)
DIMS = ("time", "ensemble_member", "grid_index")
HALVING = Packing("int16", "float32", (), (0.5, "float32"), None)


@dataclass
class InMemory(Locator):
    values: np.ndarray
    chunks: tuple
    order: tuple
    is_compressed: bool

    def locate(self, chunk):
        cut = (slice(at * size, (at + 1) * size) for at, size in zip(chunk, self.chunks, strict=True))
        part, whole = self.values[tuple(cut)], np.full(self.chunks, -1, self.values.dtype)
        whole[tuple(map(slice, part.shape))] = part
        data = whole.transpose(self.order).tobytes()
        return Blob(MemoryFile("chunk", zstandard.compress(data) if self.is_compressed else data))


def stored(values, chunks, order=(0, 1, 2, 3, 4), dtype="<f4", is_compressed=True):
    """Without compression only the wanted bytes are fetched, so they do not lie as in the chunk."""
    packing = HALVING if dtype == "<i2" else None
    locator = InMemory((values * (2 if packing else 1)).astype(dtype), chunks, order, is_compressed)
    codec = codec_for([{"id": "zstd"}] * is_compressed)
    name = ArrayName("array", "array", "array")
    return ChunkedArray(name, values.shape, chunks, np.dtype(dtype), order, codec, locator, 0, packing)


class Files(Source):
    series_axes, variable_name = (0,), "array"

    def __init__(self, arrays):
        self.arrays = arrays

    def member(self, number):
        return self.arrays[number].member(0)

    def find(self, indices):
        numbers, within = np.divmod(indices[0], TIMES // len(self.arrays))
        return numbers, [within]


def reader_of(source, rows, columns):
    times, members = IndexMap("time", range(TIMES)), IndexMap("ensemble_member", range(MEMBERS))
    grid = IndexMap("grid_index", rows), IndexMap("grid_index", columns)
    runs = [Stored(TIMES, source, (times, members, level, *grid)) for level in range(LEVELS)]
    features = tuple(Feature("level", DIMS, np.dtype("f4"), "time", (run,)) for run in runs)
    return Reader("state", features, dict(zip(DIMS, (TIMES, MEMBERS, len(rows)), strict=True)), None)


def positions(size):
    """All of an axis, a slice in either direction, or any positions at all."""
    sliced = st.slices(size).map(lambda part: range(size)[part]).filter(len)
    listed = st.lists(st.integers(0, size - 1), min_size=1, max_size=size)
    return (st.just(range(size)) | sliced | listed).map(np.array)


LAYOUTS = st.tuples(
    st.tuples(*(st.just(size) | st.integers(2, size) for size in SHAPE)),
    st.just((0, 1, 2, 3, 4)) | st.permutations(range(5)).map(tuple),
    st.sampled_from(["<f4", ">f8", "<i2"]),
    st.booleans(),
)


@st.composite
def sources(draw):
    if draw(st.booleans()):
        return stored(VALUES, *draw(LAYOUTS))
    layouts = itertools.cycle(draw(st.lists(LAYOUTS, min_size=1, max_size=2)))
    parts = np.split(VALUES, draw(st.sampled_from([2, 4, TIMES])))
    return Files([stored(part, *next(layouts)) for part in parts])


@st.composite
def grids(draw):
    """The row and the column of each point: a crop that is stacked either way, perhaps with holes."""
    rows, columns = np.meshgrid(draw(positions(ROWS)), draw(positions(COLUMNS)))
    order = draw(st.sampled_from("CF"))
    kept = draw(st.just(slice(None)) | positions(rows.size))
    return rows.ravel(order)[kept], columns.ravel(order)[kept]


@settings(max_examples=120)
@given(
    source=sources(),
    grid=grids(),
    times=st.lists(positions(TIMES), min_size=1, max_size=3),
    members=st.lists(positions(MEMBERS), min_size=1, max_size=2),
    levels=positions(LEVELS),
    memory_order=st.sampled_from([(0, 1, 2, 3), (0, 1, 3, 2), (3, 0, 1, 2)]),
    band_values=st.sampled_from([1, 12, 1000]),
)
def test_a_read_of_several_requests_equals_numpy(
    source, grid, times, members, levels, memory_order, band_values
):
    reader, fields = reader_of(source, *grid), VALUES[..., *grid].swapaxes(2, 3)
    outputs, pairs = {}, []
    for steps, chosen in zip(times, itertools.cycle(members)):
        expected = fields[steps][:, chosen][..., levels]
        # A margin around the output shows any write that goes astray.
        padded = np.pad(expected, 1).transpose(memory_order)
        memory = np.zeros(padded.shape, "f4")
        out = memory.transpose(np.argsort(memory_order))[1:-1, 1:-1, 1:-1, 1:-1]
        outputs[reader.request({"time": steps, "ensemble_member": chosen}, levels)] = out
        pairs.append((memory, padded))
    with mock.patch("virtual_mdp._reading.scatter._BAND_VALUES", band_values):
        reader.read_into(outputs, 1, threading.Event())
    for memory, padded in pairs:
        np.testing.assert_array_equal(memory, padded)


def test_a_long_chunk_of_a_flipped_and_transposed_grid_is_one_copy():
    rows, columns = np.meshgrid(np.arange(ROWS)[::-1], np.arange(COLUMNS))
    reader = reader_of(stored(VALUES, (TIMES, 1, 1, 3, 3)), rows.ravel(), columns.ravel())
    jobs = Schedule(reader.request({"ensemble_member": range(1)}, range(1))).jobs
    assert [[len(write.shifts) for write in job.writes] for job in jobs] == [[TIMES]] * 4
    assert all(job.writes[0].tile.rectangle for job in jobs)


def test_a_feature_without_a_grid_may_have_one_run_twice():
    axes = (IndexMap("time", range(TIMES)), 0, 0, 0, 0)
    run = Stored(TIMES, stored(VALUES + 1, SHAPE), axes)
    feature = Feature("twice", ("time",), np.dtype("f4"), "time", (run, run))
    jobs = Schedule(ReadRequest([feature], {"time": range(2 * TIMES)})).jobs
    places = [np.arange(2 * TIMES)[write.tile.target] for job in jobs for write in job.writes]
    assert np.concatenate(places).tolist() == list(range(2 * TIMES))
