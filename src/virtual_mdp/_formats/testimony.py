"""What a scan of a source rests on: the bytes that it read, and the software that made sense of them."""

import functools
import importlib.metadata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from .._storage.files import File
from .._storage.stores import Store
from .._storage.witnesses import FileWitness, StoreWitness
from .grib import eccodes_state
from .growth import Beginning
from .zarr_group import has_only_grown


@functools.cache
def decoder_state(file_format: str) -> str:
    """Names all the software of this process that decides what a scan of that format finds."""
    xarray = f"xarray {importlib.metadata.version('xarray')}"
    return f"{xarray}, {eccodes_state()}" if file_format == "grib" else xarray


@dataclass(frozen=True)
class Testimony:
    file_format: str
    decoder: str
    witness: FileWitness | StoreWitness
    beginning: Beginning | None = None  # of a zarr dataset

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Testimony":
        if fields["beginning"] is None:
            return cls(fields["file_format"], fields["decoder"], FileWitness(**fields["witness"]))
        witness, beginning = StoreWitness(**fields["witness"]), Beginning(**fields["beginning"])
        return cls(fields["file_format"], fields["decoder"], witness, beginning)

    def renewed(self, source: Store | File) -> "Testimony | None":
        """The same with the source's present seal; None if a new scan might find something else."""
        witness = self._renewed_witness(source, deep=False)
        is_current = witness is not None and self.decoder == decoder_state(self.file_format)
        return replace(self, witness=witness or self.witness) if is_current else None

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
