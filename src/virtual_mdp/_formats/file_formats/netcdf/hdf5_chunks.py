"""Where the chunks of an HDF5 dataset lie, and which of its values were never written."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ...._core.arrays import Array
from ...._core.errors import DataError
from ...._core.type_aliases import JsonObject
from ...._storage.files import File
from ...chunk_tables import chunk_counts, contiguous, grid_of_absent_chunks
from .unwritten_parts import UNWRITTEN, without_unwritten_planes

#: An `h5py.Dataset`. h5py ships no types.
HdfDataset: TypeAlias = Any
#: An `h5py.h5d.StoreInfo`.
_StoredChunk: TypeAlias = Any

#: In a layout's `amendments`: the chunks are not where HDF5's list of them says.
RELISTED = "relisted"

# numcodecs' names for HDF5's filters, by their registered numbers.
_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 307: "bz2", 32001: "blosc", 32015: "zstd"}
# HDF5's numbers for the contiguous layout, and for no-fill mode.
_CONTIGUOUS, _NEVER_FILLED = 1, 1
_CHUNKS_TO_CONFIRM = 4
_REWRITE = "Rewrite it with deflate or no compression, for instance by `nccopy -d 1`"


@dataclass(frozen=True)
class HdfVariable:
    """A NetCDF variable, and the HDF5 dataset that holds it."""

    name: str
    dataset: HdfDataset
    #: By its dimensions. Along an unlimited one, the dataset reaches only as far as it was written.
    shape: tuple[int, ...]
    file: File
    start: int  # the byte of the file from which HDF5 counts

    def locate(self) -> tuple[JsonObject, Array]:
        """Return its layout and its table of chunks."""
        layout: dict[str, object] = {
            "format": "netcdf",
            "dtype": self.dataset.dtype.str,
            "codecs": self._codecs(),
            "fill": self.dataset.fillvalue,
        }
        stored_chunks, grid, amendments = self._stored_grid()
        chunks = stored_chunks if self._pads_with_missing_values else self._within_extent(stored_chunks)
        table = self._table(grid, stored_chunks, chunks)
        if self._may_end_in_default_fill:
            table = without_unwritten_planes(table, self.file, self.dataset.dtype)
        if chunks != stored_chunks:
            layout["stored_chunks"] = stored_chunks
        if (table[:, 0] < 0).any() and not self._fill_is_missing:
            amendments.append(UNWRITTEN)
        return {**layout, "chunks": chunks, **({"amendments": amendments} if amendments else {})}, table

    @property
    def is_fully_written(self) -> bool:
        """Whether all of it has storage in the file. Values that were left out within a chunk do not show."""
        dataset = self.dataset
        if 0 in self.shape:
            return True
        if any(np.less(dataset.shape, self.shape)):
            return False
        if dataset.chunks is None:
            return not self._is_unallocated
        return bool(dataset.id.get_num_chunks() >= math.prod(chunk_counts(self.shape, dataset.chunks)))

    def unwritten(self) -> Array:
        """Return a mask of the values that have no storage."""
        stored_chunks, grid, _ = self._stored_grid()
        extents = np.minimum(self.dataset.shape, self.shape).astype(int)
        indices = (np.arange(size) // extent for size, extent in zip(extents, stored_chunks, strict=True))
        mask = np.ones(self.shape, bool)
        mask[tuple(map(slice, extents))] = grid[..., 0][np.ix_(*indices)] < 0
        return mask

    @property
    def missing_values(self) -> list[Any]:
        """List the stored numbers that are decoded as NaN."""
        dtype = self.dataset.dtype
        values = [np.nan] if dtype.kind == "f" else []
        for key in ("_FillValue", "missing_value"):
            stated = np.ravel(self.dataset.attrs.get(key, []))
            # The attribute may be a text, or a number that the variable's type does not have.
            if stated.dtype.kind in "iuf":
                with np.errstate(all="ignore"):
                    values += list(stated[stated.astype(dtype) == stated])
        return values

    @property
    def _fill_is_missing(self) -> bool:
        fill = self.dataset.fillvalue
        return bool(fill != fill) or any(fill == value for value in self.missing_values)

    @property
    def _pads_with_missing_values(self) -> bool:
        """Whether the part of a chunk beyond the dataset's extent reads as NaN by itself."""
        return self._fill_is_missing and self.dataset.id.get_create_plist().get_fill_time() != _NEVER_FILLED

    @property
    def _may_end_in_default_fill(self) -> bool:
        is_contiguous = self.dataset.chunks is None and not self._is_unallocated
        return is_contiguous and len(self.shape) > 1 and "_FillValue" not in self.dataset.attrs

    @property
    def _is_unallocated(self) -> bool:
        settings = self.dataset.id.get_create_plist()
        is_plain = settings.get_layout() == _CONTIGUOUS and not settings.get_external_count()
        return bool(is_plain and self.dataset.id.get_storage_size() == 0)

    def _within_extent(self, stored_chunks: tuple[int, ...]) -> tuple[int, ...]:
        """Divide the stored chunks into the largest that are each either all written or all unwritten."""
        return tuple(
            math.gcd(chunk, extent) if extent < size else chunk
            for chunk, extent, size in zip(stored_chunks, self.dataset.shape, self.shape, strict=True)
        )

    def _table(self, grid: Array, stored_chunks: tuple[int, ...], chunks: tuple[int, ...]) -> Array:
        """Make the table of chunks for the whole variable. A row's field is its place in its stored chunk."""
        counts, written_counts = chunk_counts(self.shape, chunks), chunk_counts(self.dataset.shape, chunks)
        if chunks == stored_chunks and counts == written_counts:
            return grid.reshape(-1, 3)
        table = grid_of_absent_chunks(counts)
        parts = np.floor_divide(stored_chunks, chunks)
        stored, within = zip(*map(divmod, np.ix_(*map(np.arange, written_counts)), parts), strict=True)
        rows = grid[stored]
        rows[..., 2] = np.ravel_multi_index(within, tuple(parts))
        table[tuple(map(slice, written_counts))] = rows
        return table.reshape(-1, 3)

    def _codecs(self) -> list[JsonObject]:
        """Describe its filters as numcodecs does, in the order of encoding."""
        settings = self.dataset.id.get_create_plist()
        codecs: list[JsonObject] = []
        for number, _, _, title in map(settings.get_filter, range(settings.get_nfilters())):
            if number not in _FILTERS:
                raise self._unreadable(f"uses the unsupported HDF5 filter {title.decode() or number}")
            if _FILTERS[number] == "shuffle":
                codecs.append({"id": "shuffle", "elementsize": self.dataset.dtype.itemsize})
            else:
                codecs.append({"id": _FILTERS[number]})
        return codecs

    def _stored_grid(self) -> tuple[tuple[int, ...], Array, list[str]]:
        """Return the shape of the dataset's own chunks, their rows in a grid, and any amendments."""
        dataset = self.dataset
        if any(np.greater(dataset.shape, self.shape)):
            raise DataError(
                f"its variable {self.name} has the shape {dataset.shape}, but its dimensions {self.shape}"
            )
        if dataset.chunks is None:
            chunks, table = self._planes()
            return chunks, table.reshape(*chunk_counts(dataset.shape, chunks), 3), []
        grid = grid_of_absent_chunks(chunk_counts(dataset.shape, dataset.chunks))
        written: list[_StoredChunk] = []
        dataset.id.chunk_iter(written.append)
        if not written:
            return dataset.chunks, grid, []
        if any(chunk.filter_mask for chunk in written):
            raise self._unreadable("has chunks that skip a filter")
        listed = np.array([chunk.chunk_offset for chunk in written]) // dataset.chunks
        indices = self._true_indices(listed, written)
        grid[(*indices.T, slice(2))] = [(self.start + chunk.byte_offset, chunk.size) for chunk in written]
        return dataset.chunks, grid, [] if indices is listed else [RELISTED]

    def _planes(self) -> tuple[tuple[int, ...], Array]:
        """Return the shape and the table of the planes that an unchunked dataset is read by."""
        dataset = self.dataset
        offset = 0 if self._is_unallocated else dataset.id.get_offset()
        if offset is None:
            raise self._unreadable("is stored in its header, or in other files")
        chunks, table = contiguous(dataset.shape, dataset.dtype.itemsize, self.start + offset)
        if self._is_unallocated:
            table = grid_of_absent_chunks([len(table)])
        return tuple(max(extent, 1) for extent in chunks), table

    def _true_indices(self, listed: Array, written: list[_StoredChunk]) -> Array:
        """Correct the indices under which HDF5 lists the chunks.

        In its latest file format, the index of a dataset with one unlimited axis has that axis first. HDF5
        minds that when it reads a chunk, but lists the index's entries as if the axes were in their order.
        """
        most = self.dataset.maxshape
        if most.count(None) != 1 or (axis := most.index(None)) == 0 or listed[:, :axis].any():
            return listed
        counts = chunk_counts([size or 1 for size in most], self.dataset.chunks)
        if math.prod(counts[:axis]) == 1:
            return listed
        corrected = listed.copy()
        corrected[:, axis], leading = divmod(listed[:, axis], math.prod(counts[:axis]))
        corrected[:, :axis] = np.transpose(np.unravel_index(leading, counts[:axis]))
        # Nothing tells the kind of index, so reading decides. Under the wrong indices, either the first
        # chunk off the leading axes' origin or the last chunk is one that does not exist.
        spread = np.linspace(0, len(written) - 1, _CHUNKS_TO_CONFIRM).astype(int).tolist()
        samples = {*spread, int(np.argmax(leading > 0))}
        for indices in (listed, corrected):
            if all(self._lies_at(written[number], indices[number]) for number in samples):
                return indices
        raise self._unreadable("has an unlimited dimension that is not its first, and HDF5 misplaces chunks")

    def _lies_at(self, chunk: _StoredChunk, indices: Array) -> bool:
        """Tell whether HDF5 reads the bytes of `chunk` when it is asked for the chunk at `indices`."""
        corner = indices * self.dataset.chunks
        if any(corner >= self.dataset.shape):
            return False
        try:
            _, data = self.dataset.id.read_direct_chunk(tuple(corner.tolist()))
        except (RuntimeError, OSError, ValueError):
            return False  # No chunk is there.
        offset = self.start + chunk.byte_offset
        return bool(data == self.file.read([(offset, offset + chunk.size)])[0])

    def _unreadable(self, cause: str) -> DataError:
        return DataError(f"its variable {self.name} {cause}. {_REWRITE}")
