"""NetCDF3 (CDF-1, 2 and 5). No library gives its byte offsets for all files, so the header is read here."""

import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import DataError
from .._storage.blobs import Blob, open_stream
from .._storage.files import File
from .scan import Scan, ScanRequest, check_lengths, contiguous, decode, scan_dataset

_DTYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], start=1))


class _Variable(NamedTuple):
    dims: tuple[str, ...]
    attrs: dict[str, Any]
    dtype: np.dtype[Any]
    offset: int


class _Header:
    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size = stream, size
        version = self._bytes(4)[3]
        self._width = 8 if version == 5 else 4
        self.records = self._number()
        self.sizes = {self._name(): self._number() for _ in self._list()}
        self.attrs = self._attributes()
        self.variables: dict[str, _Variable] = {}
        for _ in self._list():
            name = self._name()
            dims = tuple(list(self.sizes)[self._number()] for _ in range(self._number()))
            attrs, dtype = self._attributes(), np.dtype(_DTYPES[self._number(4)])
            self._number()  # its size, which overflows above 4 GiB
            self.variables[name] = _Variable(dims, attrs, dtype, self._number(4 if version == 1 else 8))

    def _bytes(self, count: int) -> bytes:
        if self._stream.tell() + count > self._size:
            raise DataError("it is cut short within its header")
        return self._stream.read(count + -count % 4)[:count]

    def _number(self, width: int = 0) -> int:
        return int.from_bytes(self._bytes(width or self._width))

    def _name(self) -> str:
        return self._bytes(self._number()).decode()

    def _list(self) -> range:
        self._number(4)
        return range(self._number())

    def _attributes(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for _ in self._list():
            name, dtype = self._name(), np.dtype(_DTYPES[self._number(4)])
            data = self._bytes(self._number() * dtype.itemsize)
            values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
            is_text = dtype.kind == "S"
            attrs[name] = (
                data.rstrip(b"\0").decode(errors="replace")
                if is_text
                else values[0]
                if len(values) == 1
                else values
            )
        return attrs


def scan_netcdf3(file: File, wanted: ScanRequest) -> Scan:
    size = file.stamp().size
    header = _Header(open_stream(file), size)
    sizes = {dim: length or header.records for dim, length in header.sizes.items()}
    check_lengths(sizes)
    per_record = {
        name: math.prod(sizes[dim] for dim in one.dims[1:]) * one.dtype.itemsize
        for name, one in header.variables.items()
        if one.dims and header.sizes[one.dims[0]] == 0
    }
    # A lone record variable is not padded to four bytes.
    record_bytes = sum(length + -length % 4 * (len(per_record) > 1) for length in per_record.values())
    for name, one in header.variables.items():
        whole = math.prod(sizes[dim] for dim in one.dims) * one.dtype.itemsize
        length = (header.records - 1) * record_bytes + per_record[name] if name in per_record else whole
        if whole and one.offset + length > size:
            raise DataError(
                f"it is cut short: {name} needs {one.offset + length} bytes, and the file has {size}"
            )

    def locate(name: str) -> tuple[dict[str, Any], Array]:
        one = header.variables[name]
        shape = tuple(sizes[dim] for dim in one.dims)
        chunks, table = contiguous(
            shape, one.dtype.itemsize, one.offset, record_bytes if name in per_record else None
        )
        return {"format": "netcdf", "chunks": chunks, "dtype": one.dtype.str, "codecs": [], "fill": 0}, table

    listed = " ".join(
        str(attrs.get("coordinates", ""))
        for attrs in (header.attrs, *(one.attrs for one in header.variables.values()))
    )
    variables = {}
    for name, one in header.variables.items():
        shape, native = tuple(sizes[dim] for dim in one.dims), one.dtype.newbyteorder("=")
        values = np.broadcast_to(np.zeros((), native), shape)
        if values.size and (name in sizes or name in listed.split()):
            spans = [(offset, offset + length) for offset, length, _ in locate(name)[1].tolist()]
            values = np.frombuffer(b"".join(Blob(file).read(spans)), one.dtype).astype(native).reshape(shape)
        elif name not in (*wanted.variables, *wanted.operands) and " since " in str(one.attrs.get("units")):
            continue
        variables[name] = xr.Variable(one.dims, values, one.attrs)
    raw = xr.Dataset(variables, attrs=header.attrs)
    return scan_dataset(raw, decode(raw), wanted, locate)
