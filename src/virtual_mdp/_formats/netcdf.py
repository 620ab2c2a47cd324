"""NetCDF as a source. Versions 3 and 4 are scanned by a module each, and are then read alike."""

import numpy as np

from .._codecs.choice import codec_for
from .._plan.stored_arrays import ChunkedArray
from .._storage import suffixes
from .._storage.files import File
from .._storage.witnesses import Transcript
from .netcdf3 import scan_netcdf3
from .netcdf4 import scan_netcdf4
from .scan import Scan, ScanRequest
from .source_format import ChunkTable, FileFormat, ScannedArray

_NETCDF3_SIGNATURE = b"CDF"
_HDF5_SIGNATURE = b"\x89HDF"


class NetCdfFormat(FileFormat):
    name = "netcdf"
    title = "NetCDF"
    suffixes = suffixes.NETCDF

    def recognises(self, start: bytes) -> bool:
        return start.startswith((_NETCDF3_SIGNATURE, _HDF5_SIGNATURE))

    def scan(self, file: Transcript, start: bytes, request: ScanRequest) -> Scan:
        scan_version = scan_netcdf3 if start.startswith(_NETCDF3_SIGNATURE) else scan_netcdf4
        return scan_version(file, request)

    def array(self, file: File, scanned: ScannedArray) -> ChunkedArray:
        layout = scanned.layout
        chunks = tuple(layout["chunks"])
        return ChunkedArray(
            name=scanned.name,
            shape=scanned.shape,
            chunks=chunks,
            dtype=np.dtype(layout["dtype"]),
            order=tuple(range(len(scanned.shape))),
            codec=codec_for(layout["codecs"]),
            locator=ChunkTable.of(file, scanned, chunks),
            fill=layout["fill"],
            packing=scanned.packing,
            pins=scanned.pins,
        )
