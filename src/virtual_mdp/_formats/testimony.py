"""What a scan of a source rests on: the bytes that it read, and the software that made sense of them."""

from dataclasses import asdict, dataclass, replace

from .._core.type_aliases import JsonObject
from .._storage.files import File
from .._storage.stores.store import Store
from .._storage.witnesses import FileWitness, StoreWitness
from .zarr.growth import Beginning, has_only_grown


@dataclass(frozen=True)
class Testimony:
    """Builds and the cache store this as JSON, under the names of its fields."""

    file_format: str  # the `name` of the format that made the scan
    decoder: str  # that format's `decoder_state` at the time
    witness: FileWitness | StoreWitness
    beginning: Beginning | None = None  # only a zarr dataset has one

    def to_json(self) -> JsonObject:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: JsonObject) -> "Testimony":
        if fields["beginning"] is None:
            return cls(fields["file_format"], fields["decoder"], FileWitness(**fields["witness"]))
        witness, beginning = StoreWitness(**fields["witness"]), Beginning(**fields["beginning"])
        return cls(fields["file_format"], fields["decoder"], witness, beginning)

    def renewed(self, source: Store | File) -> "Testimony | None":
        """Return it with the source's present seal, or None if the bytes that the scan read have changed."""
        witness = self._renewed_witness(source, deep=False)
        return replace(self, witness=witness) if witness else None

    def still_serves(self, source: Store | File, deep: bool) -> bool:
        """Whether all that the scan found is still so. Time steps may have been appended."""
        if self._renewed_witness(source, deep):
            return True
        return (
            isinstance(source, Store)
            and self.beginning is not None
            and has_only_grown(source, self.beginning)
        )

    def _renewed_witness(self, source: Store | File, deep: bool) -> FileWitness | StoreWitness | None:
        if isinstance(self.witness, StoreWitness):
            return self.witness.renewed(source, deep) if isinstance(source, Store) else None
        return self.witness.renewed(source, deep) if isinstance(source, File) else None
