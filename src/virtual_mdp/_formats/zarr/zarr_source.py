"""zarr as a source, in any kind of store."""

from dataclasses import replace

from ..._core.arrays import Array
from ..._core.errors import DataError
from ..._core.type_aliases import JsonObject
from ..._integrity.metadata.scan_checksums import ScanChecksum
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._storage import suffixes
from ..._storage.stores.store import Store
from ..cf.default_fill import zarr_layout_entry
from ..scan import NO_TABLE, Scan, ScanRequest, scan_dataset
from ..source_format import ScannedArray, SourceFormat
from .zarr_array import zarr_array
from .zarr_group import open_recorded_group


class ZarrFormat(SourceFormat):
    name = "zarr"
    title = "zarr"
    suffixes = suffixes.STORES

    def scan(self, store: Store, request: ScanRequest) -> tuple[Scan, ScanChecksum]:
        with open_recorded_group(store, takes_stamps=True, path=request.group) as (group, recording):
            group.fetch_ahead(str(dim) for dim in group.raw.dims if dim in group.metadata)

            def locate(name: str) -> tuple[JsonObject, Array]:
                # Making the array refuses, already now, one that could not be read later.
                group.array(name, metadata_checks=(), time_dim=None)
                layout = {"format": self.name, "array": group.paths[name], "metadata": group.metadata[name]}
                return {**layout, **zarr_layout_entry(group.raw.variables[name])}, NO_TABLE

            scan = replace(scan_dataset(group.raw, request, locate), groups=group.all_groups())
            coordinates = dict.fromkeys(
                name
                for (variable,) in scan.variables.values()
                for name in variable.coords
                if name in group.metadata
            )
            arrays = [name for name in scan.variables if name in group.metadata]
            prefix_checksum = group.prefix_checksum(coordinates, arrays)
            if lost := next(filter(None, map(group.lost_labels, coordinates)), None):
                raise DataError(
                    f"{lost}, so those labels would all read as the fill value.",
                    "Restore it. If they are all that value, write them with `write_empty_chunks=True`.",
                )
        return scan, ScanChecksum(
            self.name, self.decoder_state, recording.metadata_checksum(), prefix_checksum
        )

    def array(self, store: Store, scanned: ScannedArray) -> ChunkedArray:
        """Return the array that a scan described, without reading anything."""
        layout = scanned.layout
        return zarr_array(
            store, layout["array"], layout["metadata"], scanned.name, scanned.packing, scanned.metadata_checks
        )
