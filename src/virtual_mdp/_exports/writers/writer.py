"""What the writer of an export format is given, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..._storage.disk.atomic import disk_bytes
from ..arranging.alignment import Arrangement
from ..arranging.chunk_layout import Needs


class StagedFile(NamedTuple):
    key: str  # its name within the zarr dataset
    path: Path
    is_copied_chunk: bool  # False for metadata, and for the chunks of small variables


@dataclass(frozen=True)
class Staged:
    """An export that lacks only its references to the chunks of the base."""

    target: Path
    #: A zarr dataset with all metadata, the small variables, and any chunks that had to be copied.
    directory: Path
    arrangements: Mapping[str, Arrangement]
    remote: Mapping[str, Mapping[str, Any]]  # storage options by protocol, where chunks are on a server

    def files(self) -> Iterator[StagedFile]:
        for path in sorted(self.directory.rglob("*")):
            if path.is_file():
                key = path.relative_to(self.directory).as_posix()
                is_of_data_array = key.partition("/")[0] in self.arrangements
                is_metadata = path.name.startswith((".z", "zarr.json"))
                yield StagedFile(key, path, is_of_data_array and not is_metadata)


class Written(NamedTuple):
    """A finished export, which has yet to be moved to its target."""

    path: Path
    code: str  # Python that opens the target
    #: Further paths to move. Each key is a destination, and its value is what goes there.
    beside: Mapping[Path, Path] = {}
    cloned_bytes: int = 0  # which look like its own on disk, and are shared with the base

    def unshared_bytes(self) -> int:
        paths = (self.path, *self.beside.values())
        return sum(disk_bytes(path, unshared_only=True) for path in paths) - self.cloned_bytes


class Format(NamedTuple):
    """One format of export. `format_choice.py` lists them all."""

    needs: Needs | None  # None if the format refers to no chunks
    write: Callable[[Staged], Written]
    advice: str  # printed after the export
    #: It is a zarr directory that keeps its values whatever happens to the base.
    is_plain_zarr: bool = False
