"""Working out which slabs each field of a stored run lies in, for whole runs at once and without reading.

Every slab of every array that is met gets a serial number:

    serial = the array's first serial + chunk number * slabs per chunk + slab

Like an address, that is a sum of one term per axis. So the serials of a run are the terms of its time steps
and other leading dimensions, plus those of the tiles that one field lies in.
"""

import functools
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, distinct
from ..._core.digests import digest_number, mix
from ..._plan.chunking.addressing import Addresses, Placement, Segment
from ..._plan.chunking.stored_arrays import ChunkedArray, Source
from ..._plan.features import IndexMap, Stored
from ..._plan.used_runs import LeadingDims


class Member(NamedTuple):
    """One array of a source, such as one file's variable in a series."""

    source: Source
    array: ChunkedArray
    first_serial: int
    geometry: int  # the same for members whose indices lead to the same chunks and slabs
    signature: int  # a hash of how it decodes, and of its order of axes


class FieldSlabs(NamedTuple):
    """The slabs of those fields, among some that were asked for, that lie in members of one geometry.

    It has a row per time step or, where files tile other dimensions too, per cell.
    """

    where: Array  # by row: which of the time steps that were asked for
    serials: Array  # shaped (row, the leading dimensions that no files tile..., tile)
    placement: Array  # by field: a hash of how its chunks decode, and of where it lies in them
    #: The shape of an array of all the fields that were asked for, and the index of its rows in that.
    shape: tuple[int, ...]
    rows: tuple[Array | slice, ...]


class SlabNumbering:
    """Gives out serials. Arrays are numbered as they are met, so serials mean nothing to another one."""

    def __init__(self) -> None:
        self.members: list[Member] = []  # in the order of their serials
        self._members: dict[tuple[Source, int], Member] = {}
        self._geometries: dict[Hashable, int] = {}
        self._tile_serials: dict[Hashable, Array] = {}
        self._slab_count = 0
        # The files of an archive mostly decode alike.
        self._signature_of = functools.cache(digest_number)

    def of(self, run: Stored, leading: LeadingDims, steps: Array) -> Iterator[FieldSlabs]:
        """Yield the slabs of the fields at `steps` of a run, at once for all files with the same layout."""
        placement = Placement(run, leading[0], steps)
        numbers, member_of_cell = np.unique(placement.members.ravel(), return_inverse=True)
        members = [self._member(run.source, number) for number in numbers.tolist()]
        by_member = np.array([(member.first_serial, member.geometry, member.signature) for member in members])
        first_serials, geometries, signatures = by_member[member_of_cell].T
        dims = [str(dim) for dim in leading]
        untiled = [dim for dim in dims if dim not in placement.dims]
        by_row = (-1, *[1] * len(untiled))
        for geometry in np.unique(geometries).tolist():
            chosen = np.flatnonzero(geometries == geometry)
            cells = np.unravel_index(chosen, placement.members.shape)
            segment = placement.in_a_row(cells)
            fields = _addresses_of_fields(segment, [dims[0], *untiled])
            serials = first_serials[chosen].reshape(by_row) + _serials(segment.array, fields)
            sizes = dict(
                zip((*placement.dims, *untiled), (*placement.members.shape, *serials.shape[1:]), strict=True)
            )
            rows = dict(zip(placement.dims, cells, strict=True))
            yield FieldSlabs(
                where=cells[0],
                serials=serials[..., None] + self._serials_of_tiles(run, segment, leading, geometry),
                placement=mix(signatures[chosen].reshape(by_row), fields.offsets),
                shape=tuple(sizes[dim] for dim in dims),
                rows=tuple(rows.get(dim, slice(None)) for dim in dims),
            )

    def place(self, serial: int) -> tuple[ChunkedArray, int, int]:
        """Return the array, the chunk's number and the slab that a serial stands for."""
        member = next(member for member in reversed(self.members) if member.first_serial <= serial)
        return member.array, *divmod(serial - member.first_serial, member.array.slabs_per_chunk)

    def _member(self, source: Source, number: int) -> Member:
        if (source, number) not in self._members:
            array, axes = source.member(number)
            layout = (array.shape, array.chunks, array.order, array.slab_length, axes)
            geometry = self._geometries.setdefault(layout, len(self._geometries))
            signature = self._signature_of(array.decoding, array.codec.library, axes)
            self.members.append(Member(source, array, self._slab_count, geometry, signature))
            self._members[source, number] = self.members[-1]
            self._slab_count += math.prod(array.chunk_counts) * array.slabs_per_chunk
        return self._members[source, number]

    def _serials_of_tiles(self, run: Stored, segment: Segment, leading: LeadingDims, geometry: int) -> Array:
        across = [index for index in run.axes if isinstance(index, IndexMap) and index.dim not in leading]
        if not across:
            return np.zeros(1, np.int64)
        dim, points = across[0].dim, range(len(across[0].indices))
        key = (geometry, segment.maps(dim))
        if key not in self._tile_serials:
            self._tile_serials[key] = distinct(_serials(segment.array, segment.addresses(dim, points)))
        return self._tile_serials[key]


def _addresses_of_fields(segment: Segment, leading: list[str]) -> Addresses:
    """Return where each field starts, by leading dimension. One that the array lacks has length 1."""
    chunks, offsets = (np.full([1] * len(leading), term) for term in segment.fixed_address())
    for dim in leading:
        if maps := segment.maps(dim):
            terms = segment.addresses(dim, range(len(maps[0][1].indices)))
            shape = [-1 if other == dim else 1 for other in leading]
            chunks, offsets = chunks + terms.chunks.reshape(shape), offsets + terms.offsets.reshape(shape)
    return Addresses(chunks, offsets)


def _serials(array: ChunkedArray, found: Addresses) -> Array:
    return np.asarray(found.chunks * array.slabs_per_chunk + found.offsets // array.slab_length)
