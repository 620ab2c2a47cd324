"""What a build and the cache record with each scan of a source, to tell later whether it still holds."""

from dataclasses import asdict, dataclass, replace

from ..._core.type_aliases import JsonObject
from ..._storage.files import File
from ..._storage.stores.store import Store
from .metadata_checksums import FileChecksum, MetadataChecksum, StoreChecksum
from .prefix_checksums import PrefixChecksum


@dataclass(frozen=True)
class ScanChecksum:
    """A checksum of the bytes that a scan read, with the version of the software that interpreted them."""

    file_format: str  # the `name` of the format that made the scan
    decoder: str  # that format's `decoder_state` at the time
    metadata_checksum: MetadataChecksum
    prefix_checksum: PrefixChecksum | None = None  # only a zarr dataset has one

    def to_json(self) -> JsonObject:
        """These keys, and the field names of the two checksums, are part of the format of builds."""
        metadata = vars(self.metadata_checksum)
        return {
            "file_format": self.file_format,
            "decoder": self.decoder,
            "witness": {"seal" if name == "stamp_hash" else name: value for name, value in metadata.items()},
            "beginning": self.prefix_checksum and asdict(self.prefix_checksum),
        }

    @classmethod
    def from_json(cls, fields: JsonObject) -> "ScanChecksum":
        metadata = dict(fields["witness"])
        metadata["stamp_hash"] = metadata.pop("seal")
        if fields["beginning"] is None:
            return cls(fields["file_format"], fields["decoder"], FileChecksum(**metadata))
        prefix = PrefixChecksum(**fields["beginning"])
        return cls(fields["file_format"], fields["decoder"], StoreChecksum(**metadata), prefix)

    def renewed(self, source: Store | File) -> "ScanChecksum | None":
        """Return it with the present stamp hash, or None if the bytes that the scan read have changed."""
        renewed = self.metadata_checksum.renewed(source)
        return replace(self, metadata_checksum=renewed) if renewed else None
