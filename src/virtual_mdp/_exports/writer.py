"""What a format's writer is given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .alignment import Arrangement
from .chunk_layout import Needs


@dataclass(frozen=True)
class Staged:
    target: Path
    #: A zarr dataset with all metadata, the small variables, and any chunks that had to be copied.
    directory: Path
    arrangements: Mapping[str, Arrangement]
    remote: Mapping[str, Mapping[str, Any]]  # storage options by protocol, where chunks are on a server

    def files(self) -> Iterator[tuple[str, Path, bool]]:
        """Each key, its file, and whether it is a copied chunk of a data array."""
        for path in sorted(self.directory.rglob("*")):
            if path.is_file():
                key = path.relative_to(self.directory).as_posix()
                yield (
                    key,
                    path,
                    key.partition("/")[0] in self.arrangements
                    and not path.name.startswith((".z", "zarr.json")),
                )


class Written(NamedTuple):
    path: Path  # to be moved to the target
    code: str  # that opens the target
    beside: Mapping[Path, Path] = {}  # more to move: where to, and from where


class Format(NamedTuple):
    needs: Needs | None  # None if it refers to nothing
    write: Callable[[Staged], Written]
    advice: str
