"""NetCDF as a source. Versions 3 and 4 are scanned by a module each, and are then read alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...._codecs.hdf5 import ChunkPart, codec_for_filters
from ...._core.digests import digest_number
from ...._core.errors import DataError
from ...._plan.chunking.stored_arrays import ChunkedArray, Locator
from ...._storage.blobs import Blob
from ...._storage.files import AbsentError, File
from ...._storage.recording_file import RecordingFile
from ...chunk_tables import ChunkTable
from ...scan import Scan, ScanRequest
from ...source_format import FileFormat, ScannedArray
from .netcdf3 import scan_netcdf3
from .netcdf4 import HDF5_SIGNATURE, find_hdf5, scan_netcdf4
from .unwritten_parts import UNWRITTEN

_NETCDF3_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")


class NetCdfFormat(FileFormat):
    name = "netcdf"
    title = "NetCDF"
    suffixes = (".nc", ".nc4", ".cdf", ".h5")

    def recognises(self, start: bytes) -> bool:
        return start.startswith((*_NETCDF3_SIGNATURES, HDF5_SIGNATURE))

    def begins_later(self, file: File, start: bytes) -> bool:
        return bool(find_hdf5(file, start))

    def may_have_groups(self, start: bytes) -> bool:
        return not start.startswith(_NETCDF3_SIGNATURES)

    def scan(self, file: RecordingFile, start: bytes, request: ScanRequest) -> Scan:
        if start.startswith(_NETCDF3_SIGNATURES):
            return scan_netcdf3(file, request)
        return scan_netcdf4(file, find_hdf5(file, start) or 0, request)

    def array(self, file: File, scanned: ScannedArray) -> ChunkedArray:
        layout = scanned.layout
        chunks, dtype = tuple(layout["chunks"]), np.dtype(layout["dtype"])
        codec = codec_for_filters(layout["codecs"])
        if "stored_chunks" in layout:
            codec = ChunkPart(codec, dtype, tuple(layout["stored_chunks"]), chunks)
        array = _NetCdfArray(
            name=scanned.name,
            shape=scanned.shape,
            chunks=chunks,
            dtype=dtype,
            order=tuple(range(len(scanned.shape))),
            codec=codec,
            locator=ChunkTable.of(file, scanned, chunks),
            fill=layout["fill"],
            packing=scanned.packing,
            metadata_checks=scanned.metadata_checks,
            amendments=tuple(layout.get("amendments", ())),
        )
        if UNWRITTEN not in array.amendments:
            return array
        if array.unpack(np.zeros(1, dtype)).dtype.kind != "f":
            return replace(array, locator=_CompleteLocator(array.locator, file.name, dtype.name))
        # Exports write `fill` out. They never refer to packed integers, which have no such number.
        return replace(array, fill=np.nan) if dtype.kind == "f" else array


@dataclass(frozen=True, eq=False)
class _NetCdfArray(ChunkedArray):
    #: The ways in which it is not read as its file describes it.
    amendments: tuple[str, ...] = ()

    @cached_property
    def decoding(self) -> int:
        decoding = super().decoding
        return digest_number(decoding, self.amendments) if self.amendments else decoding

    @cached_property
    def fill_value(self) -> Any:
        return np.nan if UNWRITTEN in self.amendments else super().fill_value


@dataclass(frozen=True)
class _CompleteLocator(Locator):
    """Refuses unwritten chunks of a type without NaN, even under `missing_chunks: fill`."""

    inner: Locator
    file_name: str
    type_name: str

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        try:
            return self.inner.locate(chunk)
        except AbsentError:
            raise DataError(
                f"{self.file_name} has no data for the chunk {list(chunk)} of a variable: it was never "
                f"written, and {self.type_name} has no missing value.",
                "Write those values, give the variable a `_FillValue`, or leave them out by `coord_ranges`.",
            ) from None
