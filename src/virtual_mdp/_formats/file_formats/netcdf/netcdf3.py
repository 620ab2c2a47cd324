"""NetCDF3 (CDF-1, 2 and 5). No library gives its byte offsets for all files, so the header is read here."""

import functools
import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import BackendArray

from ...._core.arrays import Array
from ...._core.errors import DataError
from ...._core.library_internals import index_by_axis, lazily_indexed
from ...._core.type_aliases import JsonObject
from ...._storage.blobs import Blob, open_stream
from ...._storage.files import File
from ...cf.coordinates import check_lengths
from ...cf.default_fill import layout_entry
from ...chunk_tables import chunk_counts, contiguous
from ...scan import Scan, ScanRequest, scan_dataset
from .unwritten_parts import UNWRITTEN, without_default_fills, without_unwritten_planes

# By the numbers that the header gives them.
_DTYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], start=1))


class _HeaderVariable(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: dict[str, object]
    dtype: np.dtype[Any]
    offset: int
    #: Whether its first dimension is the unlimited one. Such variables are interleaved, a step at a time.
    has_records: bool

    @property
    def bytes_per_record(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


class _Header:
    """The parsed header of a file: its dimensions, its attributes, and where each variable begins."""

    def __init__(self, stream: BinaryIO, file_size: int) -> None:
        self._stream, self._file_size = stream, file_size
        version = self._bytes(4)[3]
        self._number_width = 8 if version == 5 else 4
        self._offset_width = 4 if version == 1 else 8
        self._record_count = self._number()
        # A writer that cannot go back to the header sets all the bits of the count.
        is_streamed = self._record_count == 256**self._number_width - 1
        # The unlimited dimension states a length of 0.
        self._stated_sizes = {self._name(): self._number() for _ in self._list()}
        self.attrs = self._attributes()
        self.variables = {self._name(): self._variable() for _ in self._list()}
        if is_streamed:
            self._record_count = self._records_in_file()
        self.sizes = {dim: size or self._record_count for dim, size in self._stated_sizes.items()}
        for name, variable in self.variables.items():
            self.variables[name] = variable._replace(shape=tuple(self.sizes[dim] for dim in variable.dims))

    @functools.cached_property
    def record_bytes(self) -> int:
        """The distance from one record to the next."""
        lengths = [variable.bytes_per_record for variable in self.variables.values() if variable.has_records]
        # Each variable's share is padded to four bytes, unless it is the only one.
        return lengths[0] if len(lengths) == 1 else sum(length + -length % 4 for length in lengths)

    def end_of(self, variable: _HeaderVariable) -> int:
        """Return the offset just after a variable's last value."""
        if variable.has_records:
            return variable.offset + (self._record_count - 1) * self.record_bytes + variable.bytes_per_record
        return variable.offset + math.prod(variable.shape) * variable.dtype.itemsize

    def locate(self, name: str) -> tuple[JsonObject, Array]:
        """Return a variable's layout and its table of chunks."""
        variable = self.variables[name]
        record_bytes = self.record_bytes if variable.has_records else None
        chunks, table = contiguous(variable.shape, variable.dtype.itemsize, variable.offset, record_bytes)
        layout = {"format": "netcdf", "chunks": chunks, "dtype": variable.dtype.str, "codecs": [], "fill": 0}
        return layout, table

    def _records_in_file(self) -> int:
        """Count the records by the file's size. A partial one counts, so the file shows as cut short."""
        offsets = [variable.offset for variable in self.variables.values() if variable.has_records]
        if not offsets:
            return 0
        whole, rest = divmod(max(self._file_size - min(offsets), 0), self.record_bytes)
        is_padding = rest < 4 and self.record_bytes % 4 != 0
        return whole + 1 if rest and not is_padding else whole

    def _variable(self) -> _HeaderVariable:
        dims = tuple(list(self._stated_sizes)[self._number()] for _ in range(self._number()))
        attrs, dtype = self._attributes(), np.dtype(_DTYPES[self._number(4)])
        self._number()  # The stated size is skipped, because it overflows above 4 GiB.
        offset = self._number(self._offset_width)
        has_records = bool(dims) and self._stated_sizes[dims[0]] == 0
        return _HeaderVariable(
            dims, tuple(self._stated_sizes[dim] for dim in dims), attrs, dtype, offset, has_records
        )

    def _bytes(self, count: int) -> bytes:
        """Read `count` bytes, and skip the padding to a multiple of four."""
        if self._stream.tell() + count > self._file_size:
            raise DataError("it is cut short within its header")
        return self._stream.read(count + -count % 4)[:count]

    def _number(self, width: int = 0) -> int:
        return int.from_bytes(self._bytes(width or self._number_width))

    def _name(self) -> str:
        return self._bytes(self._number()).decode()

    def _list(self) -> range:
        self._number(4)  # The tag says what the list holds, which its place in the header tells too.
        return range(self._number())

    def _attributes(self) -> dict[str, object]:
        return {self._name(): self._attribute_value() for _ in self._list()}

    def _attribute_value(self) -> object:
        dtype = np.dtype(_DTYPES[self._number(4)])
        data = self._bytes(self._number() * dtype.itemsize)
        if dtype.kind == "S":
            return data.rstrip(b"\0").decode(errors="replace")
        values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        return values[0] if len(values) == 1 else values


def scan_netcdf3(file: File, request: ScanRequest) -> Scan:
    file_size = file.stamp().size
    header = _Header(open_stream(file), file_size)
    check_lengths(header.sizes)
    for name, variable in header.variables.items():
        if 0 not in variable.shape and (end := header.end_of(variable)) > file_size:
            raise DataError(f"it is cut short: {name} needs {end} bytes, and the file has {file_size}")

    raw = _raw_dataset(file, header)

    def locate(name: str) -> tuple[JsonObject, Array]:
        variable, (layout, table) = header.variables[name], header.locate(name)
        layout = {**layout, **layout_entry(raw.variables[name])}
        if len(variable.shape) > 1 and "_FillValue" not in variable.attrs:
            table = without_unwritten_planes(table, file, variable.dtype)
        return {**layout, "amendments": [UNWRITTEN]} if (table[:, 0] < 0).any() else layout, table

    return scan_dataset(without_default_fills(raw, request), request, locate)


def _raw_dataset(file: File, header: _Header) -> xr.Dataset:
    """Return the file as xarray would before decoding. Values are read when they are asked for."""
    variables = {
        name: xr.Variable(variable.dims, lazily_indexed(_LazyValues(file, header, name)), variable.attrs)
        for name, variable in header.variables.items()
    }
    return xr.Dataset(variables, attrs=header.attrs)


class _LazyValues(BackendArray):
    """A variable of which only the planes or records that are selected are read."""

    def __init__(self, file: File, header: _Header, name: str) -> None:
        self._file, self._header, self._name = file, header, name
        self._stored_dtype = header.variables[name].dtype
        self.shape, self.dtype = header.variables[name].shape, self._stored_dtype.newbyteorder("=")

    def __getitem__(self, key: object) -> Any:
        return index_by_axis(key, self.shape, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        selection = [np.arange(size)[indexer] for size, indexer in zip(self.shape, key, strict=True)]
        shape = [positions.size for positions in selection if positions.ndim]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        layout, table = self._header.locate(self._name)
        # Along each axis, a chunk holds either one position or all.
        chunks, chunk_indices, within_chunks = layout["chunks"], [], []
        for positions, extent in zip(map(np.atleast_1d, selection), chunks, strict=True):
            chunk_indices.append(positions if extent == 1 else np.zeros(1, int))
            within_chunks.append(np.arange(len(positions)) if extent == 1 else positions)
        rows = table.reshape(*chunk_counts(self.shape, chunks), 3)[np.ix_(*chunk_indices)].reshape(-1, 3)
        data = Blob(self._file).read([(offset, offset + length) for offset, length, _ in rows.tolist()])
        read_shape = [len(indices) * extent for indices, extent in zip(chunk_indices, chunks, strict=True)]
        values = np.frombuffer(b"".join(data), self._stored_dtype).reshape(read_shape)
        return np.array(values[np.ix_(*within_chunks)], self.dtype).reshape(shape)
